//! Errors as exceptions.

use onestream::{Error, ErrorKind};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

#[cold]
pub fn exception(error: Error) -> PyErr {
    let of_its_class = Python::try_attach(|py| {
        if let Some(original) = crate::failures::exception_in(py, &error) {
            return original;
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
    });
    // That is refused in a call that did not come through PyO3, once the interpreter has begun to exit.
    of_its_class.unwrap_or_else(|| PyRuntimeError::new_err(error.to_string()))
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
