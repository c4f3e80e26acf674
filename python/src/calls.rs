//! Calling Python code from native frames, which must never be unwound by the interpreter.
#![allow(unsafe_code)]

use pyo3::ffi::{PyObject, PyObject_CallObject};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

/// Python before 3.14 ends a thread that wants the GIL during exit by unwinding it, which would abort the
/// process at the first Rust frame that catches. Such a thread stops here instead, as it does from 3.14.
struct StopUnwinding;

impl Drop for StopUnwinding {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> PyResult<Bound<'py, PyAny>> {
    type Unwinding = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
    let arguments = arguments.into_pyobject(function.py()).map_err(Into::into)?;
    let stop = StopUnwinding;
    // SAFETY: the types differ only in that the second may unwind; this thread holds the GIL and both objects.
    let result = unsafe {
        let call = std::mem::transmute::<*const (), Unwinding>(PyObject_CallObject as *const ());
        // Hidden from the optimizer, which would trust PyO3's declaration and remove `stop`.
        std::hint::black_box(call)(function.as_ptr(), arguments.as_ptr())
    };
    std::mem::forget(stop);
    // SAFETY: the result is a new reference or null.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}

pub fn call_method<'py>(
    object: &Py<PyAny>,
    name: &Bound<'py, PyString>,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> PyResult<Bound<'py, PyAny>> {
    call(&object.bind(name.py()).getattr(name)?, arguments)
}

/// Calls a function of one of the package's Python modules.
pub fn call_python<'py>(
    py: Python<'py>,
    module: &str,
    function: &str,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> PyResult<Bound<'py, PyAny>> {
    call(&py.import(format!("onestream.{module}"))?.getattr(function)?, arguments)
}
