//! The package's Python functions that native code calls. `onestream._hooks` has their types, and hands them over at
//! import. So a name that differs between the halves fails there, and nothing is looked up or imported later: the
//! collector can call onestream in the middle of another import, or during exit.

use std::sync::OnceLock;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::calls;

#[derive(FromPyObject)]
pub struct Hooks {
    pub make_exception: Py<PyAny>,
    pub describe_exception: Py<PyAny>,
    pub log: Py<PyAny>,
    pub device_of: Py<PyAny>,
    pub as_stream: Py<PyAny>,
    pub from_external: Py<PyAny>,
    pub to_torch: Py<PyAny>,
    pub to_cupy: Py<PyAny>,
    pub borrow_event: Py<PyAny>,
    pub wait_for_event: Py<PyAny>,
    pub record_event: Py<PyAny>,
    pub test_cupy: Py<PyAny>,
    pub switch_with_cupy: Py<PyAny>,
    pub await_done: Py<PyAny>,
    pub call_when_done: Py<PyAny>,
    pub run_request: Py<PyAny>,
    pub lease_in_order: Py<PyAny>,
    pub note_pool_block: Py<PyAny>,
    pub begin_capture: Py<PyAny>,
    pub is_about_to_enter: Py<PyAny>,
    pub describe_caller: Py<PyAny>,
    pub kind_of_class: Py<PyAny>,
    pub get_referents: Py<PyAny>,
    pub warn_of_generators: Py<PyAny>,
    pub warn_of_threads: Py<PyAny>,
    pub warn_not_entered: Py<PyAny>,
}

/// Picks one.
pub type Hook = fn(&Hooks) -> &Py<PyAny>;

static HOOKS: OnceLock<Hooks> = OnceLock::new();

#[pyfunction]
pub fn set_hooks(hooks: Hooks) {
    HOOKS.get_or_init(|| hooks);
}

pub fn call<'py>(
    py: Python<'py>,
    hook: Hook,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> PyResult<Bound<'py, PyAny>> {
    let hooks =
        HOOKS.get().ok_or_else(|| PyImportError::new_err("onestream is not imported to its end yet"))?;
    calls::call(hook(hooks).bind(py), arguments)
}
