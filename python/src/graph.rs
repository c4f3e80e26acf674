//! The `Graph` class.

use std::sync::Mutex;

use onestream::__front::Recording;
use onestream::ErrorKind;
use pyo3::intern;
use pyo3::prelude::*;

use crate::calls::call_method;
use crate::devices::Argument;
use crate::errors::{Raise, fail};
use crate::held::{Held, lock};
use crate::stream::{Stream, any_stream, refuse_pickle};

/// Captured work, from `with stream.capture() as graph:`. It keeps the memory that PyTorch and CuPy
/// allocated during the capture. Keep alive what it uses from before.
#[pyclass(frozen, module = "onestream")]
pub struct Graph {
    recording: Mutex<Option<Recording>>,
    finished: std::sync::OnceLock<onestream::Graph>,
    /// A `_temporaries.Kept`.
    kept: Option<Held>,
}

#[pymethods]
impl Graph {
    #[staticmethod]
    fn _begin(py: Python<'_>, stream: &Stream, kept: Option<Py<PyAny>>) -> PyResult<Self> {
        let recording = py.detach(|| Recording::begin(&stream.0)).raise()?;
        Ok(Self {
            recording: Mutex::new(Some(recording)),
            finished: Default::default(),
            kept: kept.map(Held::new),
        })
    }

    fn _end(&self, py: Python<'_>, keep: bool) -> PyResult<()> {
        let recording = lock(&self.recording).take();
        let graph = py.detach(|| recording.filter(|_| keep).map(Recording::end).transpose()).raise()?;
        graph.map(|graph| self.finished.set(graph));
        Ok(())
    }

    /// Runs the work in `stream`, or in the current stream of the graph's device.
    #[pyo3(signature = (stream=None))]
    fn launch(&self, py: Python<'_>, stream: Argument) -> PyResult<()> {
        let unfinished =
            || fail(ErrorKind::InvalidState, "the capture has not ended well: launch after its `with` block");
        let graph = self.finished.get().ok_or_else(unfinished)?;
        let stream = match stream {
            Some(stream) => any_stream(stream)?.into_owned(),
            None => onestream::get_current_stream(graph.device()).raise()?.to_stream(),
        };
        py.detach(|| graph.launch(&stream)).raise()?;
        let note =
            |kept: &Held| call_method(kept.object(), intern!(py, "note_launch"), (Stream(stream),)).map(drop);
        self.kept.as_ref().map_or(Ok(()), note)
    }

    fn __reduce__(&self) -> PyResult<()> {
        Err(refuse_pickle("Graph"))
    }
}
