//! The `Frame` class: one task's scopes, which are on a thread only while that task runs.

use std::cell::Cell;

use onestream::__front as front;
use onestream::ErrorKind;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::calls::call;
use crate::errors::{Raise, fail};
use crate::stream::Stream;
use crate::tasks;

/// The innermost frame on a thread.
#[derive(Clone, Copy)]
struct Running {
    /// The address of its object, or 0 if there is none.
    frame: usize,
    /// The id of the task whose scopes it takes. Without one, it takes those of any.
    task: Option<usize>,
}

thread_local! {
    static RUNNING: Cell<Running> = const { Cell::new(Running { frame: 0, task: Some(0) }) };
}

/// The `id` of the innermost frame on this thread, or 0.
#[pyfunction]
pub fn running_frame() -> usize {
    RUNNING.get().frame
}

/// Whether a scope that `task` opens now leaves the thread when that task does.
#[inline]
pub fn isolates(task: usize) -> bool {
    RUNNING.get().task.is_none_or(|owner| owner == task)
}

/// One task's scopes.
#[pyclass(module = "onestream._native")]
pub struct Frame {
    scopes: front::Frame,
    /// While it runs: the frame that it hides.
    beneath: Option<Running>,
    /// How often it has been put on a thread.
    #[pyo3(get)]
    steps: u64,
}

impl From<front::Frame> for Frame {
    fn from(scopes: front::Frame) -> Self {
        Self { scopes, beneath: None, steps: 0 }
    }
}

#[pymethods]
impl Frame {
    /// A frame that starts on `stream`, and otherwise on whatever its thread has.
    #[new]
    fn new(stream: Option<&Stream>) -> PyResult<Self> {
        front::Frame::new(stream.map(|stream| &stream.0)).map(Self::from).raise()
    }

    /// A frame that starts with the streams that are current here and now.
    #[staticmethod]
    fn inheriting() -> PyResult<Self> {
        front::Frame::inheriting().map(Self::from).raise()
    }

    /// A frame that starts as this one, which has never run, would.
    fn copy(&self) -> PyResult<Self> {
        self.scopes.copy().map(Self::from).raise()
    }

    /// Puts the scopes on this thread, for the task with the id `task`, or for any.
    fn resume(slf: &Bound<'_, Self>, task: Option<usize>) -> PyResult<()> {
        let busy = || fail(ErrorKind::InvalidState, "this coroutine is running already: await it only once");
        let mut frame = slf.try_borrow_mut().ok().filter(|frame| frame.beneath.is_none()).ok_or_else(busy)?;
        frame.scopes.resume().raise()?;
        frame.beneath = Some(RUNNING.replace(Running { frame: slf.as_ptr().addr(), task }));
        frame.steps += 1;
        Ok(())
    }

    /// Takes the scopes off this thread, if they are on it.
    fn suspend(&mut self) -> PyResult<()> {
        let Some(beneath) = self.beneath.take() else { return Ok(()) };
        RUNNING.set(beneath);
        self.scopes.suspend().raise()
    }

    /// Calls `function` between `resume` and `suspend`, with no bytecode in between for a signal to strike at.
    fn call_for<'py>(
        slf: &Bound<'py, Self>,
        task: Option<usize>,
        function: &Bound<'py, PyAny>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // A coroutine that is stepped from inside itself gives its own, well-known error.
        if slf.try_borrow().is_ok_and(|frame| frame.beneath.is_some()) {
            return call(function, arguments.clone());
        }
        Self::resume(slf, task)?;
        let result = call(function, arguments.clone());
        slf.try_borrow_mut()?.suspend().and(result)
    }

    /// As `call_for`, for the task that is running.
    fn call<'py>(
        slf: &Bound<'py, Self>,
        function: &Bound<'py, PyAny>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let task = tasks::current(slf.py())?.map_or(0, |task| task.id);
        Self::call_for(slf, Some(task), function, arguments)
    }
}
