//! Frameworks that are reached through Python, and so only on a thread that already holds the GIL.
#![allow(unsafe_code)]

use std::cell::RefCell;

use onestream::__front::{self as front, Framework, Owner, Traits};
use onestream::backend::HostWork;
use onestream::{Device, ErrorKind, Result};
use pyo3::intern;
use pyo3::prelude::*;

use crate::calls::{call, call_method};
use crate::devices::{self, Argument};
use crate::errors::{Raise, carry};
use crate::stream::Stream;

thread_local! {
    /// What scopes that ended without the GIL could not put back, oldest first.
    static OWED: RefCell<Vec<Py<PyAny>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body` if this thread holds the GIL, after what it owes.
fn if_reachable<T>(body: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<Option<T>> {
    let run = |py: Python<'_>| {
        let owed = OWED.try_with(RefCell::take).unwrap_or_default();
        let result =
            owed.iter().try_for_each(|undo| call(undo.bind(py), ()).map(drop)).and_then(|()| body(py));
        result.map_err(|raised| carry(py, ErrorKind::Framework, raised))
    };
    front::holds_gil().then(|| Python::try_attach(run)).flatten().transpose()
}

/// An adapter from `onestream._adapters`.
struct Adapter(Py<PyAny>, Traits);

// SAFETY: each adapter's `owner` is the object whose handle `current` gives.
unsafe impl Framework<onestream::Stream> for Adapter {
    fn traits(&self) -> Result<Traits> {
        Ok(self.1)
    }

    fn current(&self, device: Device) -> Result<Option<usize>> {
        if_reachable(|py| call_method(&self.0, intern!(py, "current"), (device.index(),))?.extract())
    }

    fn owner(&self, device: Device) -> Result<Option<Owner>> {
        if_reachable(|py| {
            Ok(Box::new(call_method(&self.0, intern!(py, "owner"), (device.index(),))?.unbind()) as Owner)
        })
    }

    fn set(&self, stream: onestream::Stream) -> Result<bool> {
        if_reachable(|py| call_method(&self.0, intern!(py, "set"), (Stream(stream),)).map(drop))
            .map(|set| set.is_some())
    }

    fn enter(&self, stream: onestream::Stream) -> Result<Option<HostWork>> {
        let Some(undo) = if_reachable(|py| {
            call_method(&self.0, intern!(py, "enter"), (Stream(stream),)).map(Bound::unbind)
        })?
        else {
            return Ok(None);
        };
        Ok(Some(HostWork::new(move || {
            if if_reachable(|py| call(undo.bind(py), ()).map(drop))?.is_none() {
                let _ = OWED.try_with(|owed| owed.borrow_mut().push(undo));
            }
            Ok(())
        })))
    }
}

#[pyfunction]
pub fn attach_adapter(name: &str, backend: &str, adapter: &Bound<'_, PyAny>) -> PyResult<()> {
    let traits = Traits {
        rank: adapter.getattr("rank")?.extract()?,
        process_wide: adapter.getattr("process_wide")?.extract()?,
        holds_reference: adapter.getattr("holds_reference")?.extract()?,
    };
    onestream::frameworks::attach(name, backend, Adapter(adapter.clone().unbind(), traits)).raise()
}

#[pyfunction]
pub fn attach_pytorch() -> PyResult<()> {
    onestream::frameworks::attach_pytorch().raise()
}

#[pyfunction]
pub fn detach(name: &str) -> PyResult<bool> {
    onestream::frameworks::detach(name).raise()
}

#[pyfunction]
pub fn holdings(py: Python<'_>, device: Argument) -> PyResult<Vec<(String, Option<usize>, bool)>> {
    let holdings = onestream::frameworks::status(devices::resolve(py, device)?.name()).raise()?;
    Ok(holdings.into_iter().map(|holding| (holding.name, holding.raw, holding.agrees)).collect())
}
