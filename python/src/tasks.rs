//! Which task is running on this thread: one of asyncio or trio, or a greenlet.

use std::sync::OnceLock;

use pyo3::prelude::*;

use crate::calls::call;
use crate::getter::Getter;
use crate::held::Shared;

/// asyncio's `_get_running_loop` and `current_task`, once asyncio is imported.
static ASYNCIO: OnceLock<(Getter, Py<PyAny>)> = OnceLock::new();
/// For each other scheduler that is imported, a function that gives its running task or None.
static OTHERS: Shared<Vec<Py<PyAny>>> = Shared::new(Vec::new());

#[derive(Clone, Copy)]
pub struct Task {
    /// The address of its object.
    pub id: usize,
    pub is_asyncio: bool,
}

#[pyfunction]
pub fn watch_asyncio(running_loop: Bound<'_, PyAny>, current_task: Py<PyAny>) {
    ASYNCIO.get_or_init(|| (Getter::new(running_loop), current_task));
}

/// Adds a scheduler. One that is added `first` is asked before the others.
#[pyfunction]
pub fn watch_scheduler(py: Python<'_>, current_task: Py<PyAny>, first: bool) {
    OTHERS.with(py, |others| others.insert(if first { 0 } else { others.len() }, current_task));
}

#[inline(always)]
pub fn current(py: Python<'_>) -> PyResult<Option<Task>> {
    let has_loop = match ASYNCIO.get() {
        Some((running_loop, _)) => !running_loop.gives_none(py)?,
        None => false,
    };
    if has_loop || OTHERS.with(py, |others| !others.is_empty()) {
        ask_schedulers(py, has_loop)
    } else {
        Ok(None)
    }
}

#[inline(never)]
fn ask_schedulers(py: Python<'_>, has_loop: bool) -> PyResult<Option<Task>> {
    let ask = |current_task: &Bound<'_, PyAny>, is_asyncio| {
        call(current_task, ())
            .map(|task| (!task.is_none()).then(|| Task { id: task.as_ptr().addr(), is_asyncio }))
    };
    if let Some((_, current_task)) = ASYNCIO.get().filter(|_| has_loop) {
        return ask(current_task.bind(py), true);
    }
    let other = |index: usize| {
        OTHERS.with(py, |others| others.get(index).map(|current_task| current_task.bind(py).clone()))
    };
    (0..).map_while(other).find_map(|current_task| ask(&current_task, false).transpose()).transpose()
}
