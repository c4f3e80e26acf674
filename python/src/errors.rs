//! Errors as exceptions, and exceptions on their way through native code.

use std::error::Error as _;
use std::fmt;

use onestream::{Error, ErrorKind};
use pyo3::prelude::*;

/// Printing it needs no GIL, unlike a `PyErr`.
struct Raised(PyErr);

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Python exception")
    }
}

impl fmt::Debug for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Raised {}

/// An error that is `exception` again, traceback and all, when it comes back to Python.
pub fn carry(py: Python<'_>, kind: ErrorKind, exception: PyErr) -> Error {
    Error::new(kind, exception.to_string()).with_source(Raised(exception.clone_ref(py)))
}

#[cold]
pub fn exception(error: Error) -> PyErr {
    Python::attach(|py| {
        if let Some(Raised(original)) = error.source().and_then(|source| source.downcast_ref()) {
            return original.clone_ref(py);
        }
        let details = (
            format!("{:?}", error.kind()),
            error.to_string(),
            error.backend(),
            error.operation(),
            error.code(),
            error.code_name(),
        );
        crate::calls::call_python(py, "_errors", "from_native", details)
            .map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn fail(kind: ErrorKind, message: impl Into<String>) -> PyErr {
    exception(Error::new(kind, message))
}

pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for onestream::Result<T> {
    #[inline]
    fn raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}
