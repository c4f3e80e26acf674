//! The `StreamPool` class.

use std::sync::Mutex;

use onestream::PooledStream;
use pyo3::prelude::*;

use crate::calls::call_python;
use crate::devices::{self, Argument};
use crate::errors::Raise;
use crate::held::lock;
use crate::stream::{Stream, priority_of, refuse_pickle};

/// A fixed number of streams that a server's requests share.
///
/// PyTorch keeps 33 MiB for each stream that has run a matmul, so a new stream for each request can fill a GPU.
#[pyclass(frozen, module = "onestream")]
pub struct StreamPool(onestream::StreamPool);

#[pymethods]
impl StreamPool {
    #[new]
    #[pyo3(signature = (size, device=None, priority=0))]
    fn new(py: Python<'_>, size: i64, device: Argument, priority: i64) -> PyResult<Self> {
        let (size, device) = (size.try_into().unwrap_or(0), devices::resolve(py, device)?.name());
        py.detach(|| onestream::StreamPool::with_priority(size, device, priority_of(priority)))
            .map(Self)
            .raise()
    }

    /// `with pool.stream() as stream:` is on the stream with the fewest users, and of those the first. It never waits.
    fn stream<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        call_python(slf.py(), "_scopes", "pooled", (slf,))
    }

    /// `await pool.run(coro)` is `Stream.run` on the stream that `stream` would give.
    fn run<'py>(slf: &Bound<'py, Self>, coro: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        call_python(slf.py(), "_scopes", "run_pooled", (slf, coro))
    }

    fn _lease(&self) -> (Stream, Lease) {
        let pooled = self.0.stream();
        (Stream(pooled.clone()), Lease(Mutex::new(Some(pooled))))
    }

    fn __len__(&self) -> usize {
        self.0.size()
    }

    fn __repr__(&self) -> String {
        format!("<onestream.StreamPool size={}>", self.0.size())
    }

    fn __reduce__(&self) -> PyResult<()> {
        Err(refuse_pickle("StreamPool"))
    }
}

/// One use of a pool's stream.
#[pyclass(frozen, module = "onestream._native")]
pub struct Lease(Mutex<Option<PooledStream>>);

#[pymethods]
impl Lease {
    /// Ends it now. A traceback could keep this object for long.
    fn end(&self) {
        let _dropped_unlocked = lock(&self.0).take();
    }
}
