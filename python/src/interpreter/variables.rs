//! The objects that the calling function names: as `batch`, as `self.batch`, or as an item of `self.queue`.
//!
//! Attributes that the function's code does not name are not followed. They lead to whole models and optimizers, and
//! searching those would take fifty times as long as all the rest of a `parallel` block. The search reads objects'
//! own storage, and so runs none of the program's properties or iterators.
#![allow(unsafe_code)]

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PySet, PyWeakrefReference};
use pyo3::{ffi, intern};
use rustc_hash::{FxHashMap, FxHashSet};

use super::held::lock;
use super::hooks;

/// A queue of batches or a cache for each layer is no longer than this, and a dataset is.
const MAX_ITEMS: usize = 256;
const MAX_OBJECTS: usize = 4096;
const MAX_KNOWN_CLASSES: usize = 4096;

#[derive(Clone, Copy)]
enum Kind {
    /// Its `len` is a built-in one.
    Collection,
    /// It keeps its attributes in a dictionary.
    Namespace,
    /// It has a fixed number of fields, like a generator or an object with slots.
    Record,
    /// It is an array, a plain value, or code, which would lead to the whole program.
    Leaf,
}

/// By the address of the class. The weak reference tells when another class may have taken that address.
#[derive(Default)]
struct Kinds(FxHashMap<usize, (Py<PyWeakrefReference>, Kind)>);

static KINDS: Mutex<Option<Kinds>> = Mutex::new(None);

impl Kinds {
    fn of(&mut self, value: &Bound<'_, PyAny>) -> PyResult<Kind> {
        let (py, address) = (value.py(), value.get_type_ptr() as usize);
        if let Some((class, kind)) = self.0.get(&address)
            && class.bind(py).upgrade().is_some()
        {
            return Ok(*kind);
        }
        let class = value.get_type();
        let kind = match hooks::call(py, |hooks| &hooks.kind_of_class, (&class,))?.extract()? {
            "collection" => Kind::Collection,
            "namespace" => Kind::Namespace,
            "record" => Kind::Record,
            _ => Kind::Leaf,
        };
        if self.0.len() >= MAX_KNOWN_CLASSES {
            self.0.clear();
        }
        self.0.insert(address, (PyWeakrefReference::new(&class)?.unbind(), kind));
        Ok(kind)
    }
}

pub fn named_by_caller(py: Python<'_>) -> PyResult<Bound<'_, PyList>> {
    let (found, globals, names): (Bound<PyList>, Bound<PyDict>, Bound<PySet>) =
        hooks::call(py, |hooks| &hooks.describe_caller, ())?.extract()?;
    add_named(&globals, &names, &found)?;
    // They are taken out, since no lock may be held while Python code runs.
    let mut kinds = lock(&KINDS).take().unwrap_or_default();
    let (mut next, mut seen) = (0, FxHashSet::default());
    while next < found.len() && found.len() < MAX_OBJECTS {
        let value = found.get_item(next)?;
        next += 1;
        match kinds.of(&value)? {
            Kind::Leaf => {}
            _ if !seen.insert(value.as_ptr()) => {}
            Kind::Collection if !(1..=MAX_ITEMS).contains(&value.len()?) => {}
            Kind::Collection | Kind::Record => {
                let contents = hooks::call(py, |hooks| &hooks.get_referents, (value,))?;
                found.set_slice(found.len(), found.len(), &contents)?;
            }
            Kind::Namespace => {
                if let Some(attributes) = attributes_of(&value) {
                    add_named(&attributes, &names, &found)?;
                }
            }
        }
    }
    let _dropped_unlocked = lock(&KINDS).replace(kinds);
    Ok(found)
}

/// Unlike `vars`, it does not go through a proxy's own `__dict__`, which may load the object behind it.
fn attributes_of<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyDict>> {
    // SAFETY: the object is live, and the result is a new reference or null.
    let attributes = unsafe {
        Bound::from_owned_ptr_or_err(
            value.py(),
            ffi::PyObject_GenericGetDict(value.as_ptr(), std::ptr::null_mut()),
        )
    };
    attributes.ok()?.cast_into_exact().ok()
}

fn add_named<'py>(
    namespace: &Bound<'py, PyDict>,
    names: &Bound<'py, PySet>,
    found: &Bound<'py, PyList>,
) -> PyResult<()> {
    for name in namespace.call_method0(intern!(namespace.py(), "keys"))?.bitand(names)?.try_iter()? {
        if let Some(value) = namespace.get_item(name?)? {
            found.append(value)?;
        }
    }
    Ok(())
}
