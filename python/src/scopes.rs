//! The current stream, and `with`.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::OnceLock;

use onestream::__front::{self as front, Label, Left};
use pyo3::prelude::*;

use crate::devices::{self, Argument};
use crate::errors::Raise;
use crate::stream::{Stream, any_stream};

/// The object that `current_stream` last returned, since making one costs more than the read.
struct LastRead(Cell<Option<Py<Stream>>>);

// SAFETY: it is reached only with the GIL, which the module declares that it needs.
unsafe impl Sync for LastRead {}

static LAST_READ: LastRead = LastRead(Cell::new(None));

impl LastRead {
    /// The old object is dropped by the caller, after the cell is whole again.
    #[inline]
    fn replace(&self, _: Python<'_>, object: Option<Py<Stream>>) -> Option<Py<Stream>> {
        self.0.replace(object)
    }
}

/// asyncio's `_get_running_loop` and `current_task`, once asyncio is imported.
static TASK_FINDERS: OnceLock<[Py<PyAny>; 2]> = OnceLock::new();

#[pyfunction]
pub fn watch_tasks(running_loop: Py<PyAny>, current_task: Py<PyAny>) {
    TASK_FINDERS.get_or_init(|| [running_loop, current_task]);
}

#[inline]
fn current_task(py: Python<'_>) -> PyResult<usize> {
    let Some([running_loop, current_task]) = TASK_FINDERS.get() else { return Ok(0) };
    if running_loop.bind(py).call0()?.is_none() {
        return Ok(0);
    }
    let task = crate::calls::call(current_task.bind(py), ())?;
    Ok(if task.is_none() { 0 } else { task.as_ptr() as usize })
}

/// Even, unlike the C API's labels.
#[inline]
pub fn label_of(stream: &onestream::Stream) -> usize {
    stream.id().get() as usize * 2
}

#[cold]
fn warn(py: Python<'_>, function: &str) -> PyResult<()> {
    crate::calls::call_python(py, "_errors", function, ()).map(drop)
}

#[inline]
pub fn enter(py: Python<'_>, stream: &onestream::Stream) -> PyResult<()> {
    let label = Label { object: label_of(stream), task: current_task(py)? };
    if label.task != 0 {
        let (_, open) = front::innermost().raise()?;
        if open.task != 0 && open.task != label.task && open.object != label.object {
            warn(py, "warn_interleaved")?;
        }
    }
    front::enter(stream, label).map(drop).raise()
}

#[inline]
pub fn leave(py: Python<'_>, label: usize) -> PyResult<()> {
    let left = front::leave_labelled(label);
    LAST_READ.replace(py, None);
    match left.raise()? {
        Left::InOrder => Ok(()),
        Left::OutOfOrder => warn(py, "warn_interleaved"),
        Left::NotFound => warn(py, "warn_not_entered"),
    }
}

#[pyfunction]
pub fn leave_device(py: Python<'_>, label: usize) -> PyResult<()> {
    leave(py, label)
}

#[pyfunction]
pub fn innermost_stream() -> PyResult<Option<Stream>> {
    Ok(front::innermost().raise()?.0.map(Stream))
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
    LAST_READ.replace(stream.py(), None);
    onestream::set_current_stream(&*any_stream(stream)?).map(Stream).raise()
}

/// Makes a stream current on every thread that has no setting of its own, and returns the previous one.
#[pyfunction]
pub fn set_process_stream(stream: &Bound<'_, PyAny>) -> PyResult<Stream> {
    LAST_READ.replace(stream.py(), None);
    onestream::set_process_stream(&*any_stream(stream)?).map(Stream).raise()
}

/// Has this thread follow the process's stream again.
#[pyfunction]
#[pyo3(signature = (device=None))]
pub fn clear_stream(py: Python<'_>, device: Argument) -> PyResult<()> {
    LAST_READ.replace(py, None);
    devices::resolve(py, device)?.clear_stream().raise()
}
