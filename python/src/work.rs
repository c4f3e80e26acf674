//! Python functions as the work of a cpu stream.

use std::sync::atomic::{AtomicBool, Ordering};

use onestream::ErrorKind;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::calls::call;
use crate::errors::{Raise, carry, fail};

static CLOSED: AtomicBool = AtomicBool::new(false);

pub fn is_closed() -> bool {
    CLOSED.load(Ordering::Acquire)
}

fn run(py: Python<'_>, function: Py<PyAny>) -> onestream::Result<()> {
    call(function.bind(py), ()).map(drop).map_err(|raised| carry(py, ErrorKind::WorkFailed, raised))
}

pub fn enqueue(stream: &onestream::Stream, function: &Bound<'_, PyAny>) -> PyResult<()> {
    if !function.is_callable() {
        return Err(PyTypeError::new_err(format!(
            "enqueue takes a function, not {}",
            function.get_type().name()?
        )));
    }
    if stream.device().backend() != "cpu" {
        let message = format!(
            "Python cannot be the work of a {} stream, since a driver's thread must not wait for the GIL: use add_done_callback",
            stream.device()
        );
        return Err(fail(ErrorKind::Unsupported, message));
    }
    let (py, function) = (function.py(), function.clone().unbind());
    let work = move || match is_closed() {
        true => Ok(()),
        false => Python::try_attach(|py| run(py, function)).unwrap_or(Ok(())),
    };
    py.detach(|| stream.try_enqueue(work)).raise()
}

/// Starts no more Python work, because the interpreter is about to end.
#[pyfunction]
pub fn close() {
    CLOSED.store(true, Ordering::Release);
}
