//! Keeping Ctrl-C from splitting a change that must reach every library.
//!
//! A signal's exception can come out of any Python code that we call. The call is then made again, and the
//! exception is *deferred*: it is raised once the change is complete.

use std::cell::Cell;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::held::WithGil;
use crate::main_thread;

/// Code that is interrupted this often raises the exception itself.
const ATTEMPTS: usize = 8;

static DEFERRED: WithGil<Cell<Option<PyErr>>> = WithGil::new(Cell::new(None));
static IS_DEFERRED: WithGil<Cell<bool>> = WithGil::new(Cell::new(false));

/// Runs `attempt`, again if KeyboardInterrupt or SystemExit comes out of it.
#[inline]
pub fn despite_interrupts<T>(py: Python<'_>, attempt: impl Fn() -> PyResult<T>) -> PyResult<T> {
    attempt().or_else(|raised| try_again(py, raised, &attempt))
}

#[cold]
fn try_again<T>(py: Python<'_>, first: PyErr, attempt: &dyn Fn() -> PyResult<T>) -> PyResult<T> {
    let is_interrupt = |raised: &PyErr| !raised.is_instance_of::<PyException>(py);
    if !(is_interrupt(&first) && main_thread::is_current()) {
        return Err(first);
    }
    let mut attempts = (1..ATTEMPTS).map(|_| attempt());
    let Some(outcome) = attempts.find(|outcome| !outcome.as_ref().is_err_and(is_interrupt)) else {
        return Err(first);
    };
    DEFERRED.get(py).set(Some(first));
    IS_DEFERRED.get(py).set(true);
    // The caller may be native code that never asks. If this strikes in a later step, it is deferred again.
    main_thread::soon(raise_deferred);
    outcome
}

#[inline]
pub fn raise_deferred(py: Python<'_>) -> PyResult<()> {
    if IS_DEFERRED.get(py).get() && main_thread::is_current() { take_deferred(py) } else { Ok(()) }
}

#[cold]
fn take_deferred(py: Python<'_>) -> PyResult<()> {
    IS_DEFERRED.get(py).set(false);
    DEFERRED.get(py).take().map_or(Ok(()), Err)
}
