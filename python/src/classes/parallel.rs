//! `parallel`, and the `Fork` class.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyWeakrefReference;
use pyo3::{PyTraverseError, PyVisit, intern};

use super::block::{Block, Opened};
use super::devices::{self, Argument};
use super::stream::{priority_of, refuse_pickle};
use crate::interpreter::calls::call;
use crate::interpreter::errors::Raise;
use crate::interpreter::held::HeldObject;
use crate::interpreter::variables;

/// `with parallel() as fork:` is a block whose branches overlap on the device. Its own work is a branch too.
///
/// Each branch starts after the current stream's work so far. However the block ends, that stream then waits for them
/// all. The host never waits. The objects that the calling function names at the start stay alive until the end.
#[pyfunction]
#[pyo3(signature = (device=None))]
pub fn parallel(py: Python<'_>, device: Argument) -> PyResult<Block> {
    let device = devices::resolve(py, device)?;
    Ok(Block::new(move |py, label| {
        let variables = variables::named_by_caller(py)?.into_any().unbind();
        let fork = Arc::new(onestream::Fork::begin(device).raise()?);
        Opened::new(fork.enter_branch(None, label).raise()?.0, || {
            let object = Bound::new(py, Fork { fork: fork.clone(), variables })?;
            // The collector cannot see an ending, so a strong reference there could keep a generator open forever.
            let weak = HeldObject::new(PyWeakrefReference::new(&object)?.into_any().unbind());
            let end = move |exception: &Bound<'_, PyAny>| {
                let (py, joined) = (exception.py(), fork.join().raise());
                if let Ok(object) = weak.bind(py).call0()?.cast::<Fork>() {
                    call(&object.get().variables.bind(py).getattr(intern!(py, "clear"))?, ())?;
                }
                joined
            };
            Ok((object.into_any().unbind(), Some(Box::new(end))))
        })
    }))
}

/// Opens the branches of a `parallel` block.
#[pyclass(frozen, weakref, module = "onestream")]
pub struct Fork {
    fork: Arc<onestream::Fork>,
    /// A list. An allocator would give an array that one branch frees to its next one, while another branch still reads it.
    variables: Py<PyAny>,
}

#[pymethods]
impl Fork {
    /// `with fork.branch() as stream:` runs on a stream of its own. A lower `priority` runs first.
    #[pyo3(signature = (priority=0))]
    fn branch(&self, priority: i64) -> Block {
        let fork = self.fork.clone();
        Block::new(move |py, label| {
            let (token, stream) = fork.enter_branch(Some(priority_of(priority)), label).raise()?;
            Opened::on(py, token, stream, None)
        })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.variables)
    }

    fn __reduce__(&self) -> PyResult<()> {
        Err(refuse_pickle("Fork"))
    }
}
