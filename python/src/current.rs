//! Reading and setting the current stream.

use pyo3::prelude::*;

use crate::devices::{self, Argument};
use crate::errors::Raise;
use crate::held::Shared;
use crate::interrupts;
use crate::stream::{Stream, any_stream};

/// The object that `current_stream` last returned, since making one costs more than the read.
static LAST_READ: Shared<Option<Py<Stream>>> = Shared::new(None);

/// Call it when the current stream changes, so that the cache keeps no stream alive.
#[inline]
pub fn forget_last_read(py: Python<'_>) {
    drop(LAST_READ.replace(py, None).map(|last| last.into_bound(py)));
    crate::cupy_slots::forget_last_object(py);
}

/// A device's current stream on this thread.
#[pyfunction]
#[pyo3(signature = (device=None))]
pub fn current_stream(py: Python<'_>, device: Argument) -> PyResult<Py<Stream>> {
    let (backend, index) = devices::parse(py, device)?;
    let current = backend.current_stream(index).raise()?;
    let object = match LAST_READ.replace(py, None).filter(|last| current == last.get().0) {
        Some(last) => last,
        None => Py::new(py, Stream(current.to_stream()))?,
    };
    LAST_READ.replace(py, Some(object.clone_ref(py)));
    Ok(object)
}

/// A device's own stream: the null stream on a GPU.
#[pyfunction]
#[pyo3(signature = (device=None))]
pub fn default_stream(py: Python<'_>, device: Argument) -> PyResult<Stream> {
    devices::resolve(py, device)?.default_stream().map(Stream).raise()
}

/// Makes a stream current for its device on this thread, and returns what was. Inside a `with`, this ends
/// with that block.
#[pyfunction]
pub fn set_stream(stream: &Bound<'_, PyAny>) -> PyResult<Stream> {
    forget_last_read(stream.py());
    let before = onestream::set_current_stream(&*any_stream(stream)?).raise()?;
    interrupts::raise_deferred(stream.py()).map(|()| Stream(before))
}

/// Makes a stream current on every thread that has no setting of its own, and returns the previous one.
#[pyfunction]
pub fn set_process_stream(stream: &Bound<'_, PyAny>) -> PyResult<Stream> {
    forget_last_read(stream.py());
    onestream::set_process_stream(&*any_stream(stream)?).map(Stream).raise()
}

/// Has this thread follow the process's stream again.
#[pyfunction]
#[pyo3(signature = (device=None))]
pub fn clear_stream(py: Python<'_>, device: Argument) -> PyResult<()> {
    forget_last_read(py);
    devices::resolve(py, device)?.clear_stream().raise()
}
