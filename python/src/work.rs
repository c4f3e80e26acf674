//! Python functions as the work of a cpu stream.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

use onestream::ErrorKind;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use crate::errors::{Raise, carry, fail};

static CLOSED: AtomicBool = AtomicBool::new(false);

unsafe extern "C-unwind" {
    fn PyObject_CallNoArgs(callable: *mut PyObject) -> *mut PyObject;
}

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

fn call(py: Python<'_>, function: Py<PyAny>) -> onestream::Result<()> {
    let stop = StopUnwinding;
    // SAFETY: this thread holds the GIL and a reference.
    let result = unsafe { PyObject_CallNoArgs(function.as_ptr()) };
    std::mem::forget(stop);
    // SAFETY: the result is a new reference or null.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
        .map(drop)
        .map_err(|raised| carry(py, ErrorKind::WorkFailed, raised))
}

pub fn enqueue(stream: &onestream::Stream, function: &Bound<'_, PyAny>) -> PyResult<()> {
    if !function.is_callable() {
        return Err(PyTypeError::new_err(format!(
            "enqueue takes a function, not {}",
            function.get_type().name()?
        )));
    }
    if stream.state().runtime().name() != "cpu" {
        let message = format!(
            "Python cannot be the work of a {} stream, since a driver's thread must not wait for the GIL: use add_done_callback",
            stream.device()
        );
        return Err(fail(ErrorKind::Unsupported, message));
    }
    let (py, function) = (function.py(), function.clone().unbind());
    let work = move || match CLOSED.load(Ordering::Acquire) {
        true => Ok(()),
        false => Python::try_attach(|py| call(py, function)).unwrap_or(Ok(())),
    };
    py.detach(|| stream.try_enqueue(work)).raise()
}

/// Starts no more Python work, because the interpreter is about to end.
#[pyfunction]
pub fn close() {
    CLOSED.store(true, Ordering::Release);
}
