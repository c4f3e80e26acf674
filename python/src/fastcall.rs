//! The calls between Python and Rust that every `with` makes, without the layers that are usual on the way.
//!
//! As a class with `__call__`, `__exit__` would get its arguments in a new tuple, through PyO3. That alone makes
//! `with stream:` a fifth slower.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use onestream::__front as front;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use crate::errors::Raise;

pub trait Callee: Send + 'static {
    /// `function` is the object that was called. PyO3 does not know that this thread is attached, so it puts
    /// off releasing a `Py` that is dropped in here: drop a `Bound` instead.
    fn call(&self, function: &Bound<'_, PyAny>, arguments: &[Bound<'_, PyAny>]) -> PyResult<()>;
}

/// What the function's capsule holds.
struct Closure<T> {
    callee: T,
    /// Not counted, since the function owns this. It is read only while the function is being called.
    function: *mut PyObject,
}

unsafe extern "C" fn call<T: Callee>(
    capsule: *mut PyObject,
    arguments: *mut *mut PyObject,
    count: ffi::Py_ssize_t,
) -> *mut PyObject {
    // SAFETY: Python holds the GIL, the function and `count` arguments for the call. The capsule is the one that
    // `function` made, and a `Bound` is just the pointer.
    let (py, closure, function, arguments) = unsafe {
        let (py, closure) = (
            Python::assume_attached(),
            &*ffi::PyCapsule_GetPointer(capsule, null_mut()).cast::<Closure<T>>(),
        );
        let arguments =
            if count == 0 { &[] } else { std::slice::from_raw_parts(arguments.cast(), count as usize) };
        (py, closure, ManuallyDrop::new(Bound::from_owned_ptr(py, closure.function)), arguments)
    };
    match front::contain(|| Ok(closure.callee.call(&function, arguments))).raise() {
        Ok(Ok(())) => py.None().into_ptr(),
        Ok(Err(raised)) | Err(raised) => {
            Python::attach(|py| raised.restore(py));
            null_mut()
        }
    }
}

unsafe extern "C" fn destroy<T>(capsule: *mut PyObject) {
    let _ = front::contain(|| {
        // SAFETY: the capsule holds the box from `function`, and is destroyed once.
        drop(unsafe { Box::from_raw(ffi::PyCapsule_GetPointer(capsule, null_mut()).cast::<Closure<T>>()) });
        Ok(())
    });
}

/// A Python function named `__exit__` that calls `callee`, and drops it when it goes.
pub fn function<T: Callee>(py: Python<'_>, callee: T) -> PyResult<Py<PyAny>> {
    let definition: &'static ffi::PyMethodDef = &const {
        ffi::PyMethodDef {
            ml_name: c"__exit__".as_ptr(),
            ml_meth: ffi::PyMethodDefPointer { PyCFunctionFast: call::<T> },
            ml_flags: ffi::METH_FASTCALL,
            ml_doc: std::ptr::null(),
        }
    };
    let closure = Box::into_raw(Box::new(Closure { callee, function: null_mut() }));
    // SAFETY: the capsule owns the box, the function owns the capsule, and Python only reads the definition.
    unsafe {
        let capsule = Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(closure.cast(), null_mut(), Some(destroy::<T>)),
        )?;
        let function =
            ffi::PyCFunction_NewEx(std::ptr::from_ref(definition).cast_mut(), capsule.as_ptr(), null_mut());
        (*closure).function = function;
        Bound::from_owned_ptr_or_err(py, function).map(Bound::unbind)
    }
}

/// Whether this is the only reference to `object`.
#[inline]
pub fn is_unshared(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the object is live.
    unsafe {
        // Without the GIL the count is in two parts, which cannot be read together.
        #[cfg(Py_GIL_DISABLED)]
        return ffi::PyUnstable_Object_IsUniquelyReferenced(object.as_ptr()) != 0;
        #[cfg(not(Py_GIL_DISABLED))]
        return ffi::Py_REFCNT(object.as_ptr()) == 1;
    }
}

/// A function of Python's that takes no arguments. One that is written in C is called directly.
pub struct Getter {
    function: Py<PyAny>,
    /// The C function and its module, if it is one.
    direct: Option<(ffi::PyCFunction, usize)>,
}

impl Getter {
    pub fn new(function: Bound<'_, PyAny>) -> Self {
        let object = function.as_ptr();
        // SAFETY: the object is live, and is asked only once it is known to be a C function.
        let direct = unsafe {
            (ffi::PyCFunction_CheckExact(object) != 0
                && ffi::PyCFunction_GetFlags(object) == ffi::METH_NOARGS)
                .then(|| {
                    Some((ffi::PyCFunction_GetFunction(object)?, ffi::PyCFunction_GetSelf(object) as usize))
                })
        };
        Self { function: function.unbind(), direct: direct.flatten() }
    }

    /// Calls it, and says whether the result is `None`.
    #[inline(always)]
    pub fn gives_none(&self, py: Python<'_>) -> PyResult<bool> {
        // SAFETY: this is how Python calls such a function, and `self.function` keeps the module alive. The result
        // is a new reference, or null with an exception.
        unsafe {
            let result = match self.direct {
                Some((function, module)) => function(module as _, null_mut()),
                None => ffi::PyObject_CallNoArgs(self.function.as_ptr()),
            };
            Ok(Bound::from_owned_ptr_or_err(py, result)?.is_none())
        }
    }
}
