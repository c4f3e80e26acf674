//! The `StreamPool` class.

use std::sync::Mutex;

use onestream::__front::{self as front, Waits};
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::classes::block::{Block, Opened};
use crate::classes::devices::{self, Argument};
use crate::classes::stream::{Stream, priority_of, refuse_pickle};
use crate::interpreter::errors::Raise;
use crate::interpreter::held::{HeldObject, lock};
use crate::interpreter::hooks;
use crate::interpreter::interrupts::despite_interrupts;
use crate::scopes::last_read;

/// A fixed number of streams that a server's requests share.
///
/// PyTorch keeps 33 MiB for each stream that has run a matmul, so a new stream for each request can fill a GPU.
#[pyclass(frozen, module = "onestream")]
pub struct StreamPool(onestream::StreamPool);

#[pymethods]
impl StreamPool {
    #[new]
    #[pyo3(signature = (size, device=None, priority=0, *, blocking=true))]
    fn new(py: Python<'_>, size: i64, device: Argument, priority: i64, blocking: bool) -> PyResult<Self> {
        let builder = onestream::Stream::builder(devices::resolve(py, device)?.name());
        let builder = builder.priority(priority_of(priority)).blocking(blocking);
        py.detach(|| onestream::StreamPool::with_builder(size.try_into().unwrap_or(0), builder))
            .map(Self)
            .raise()
    }

    /// `with pool.stream() as stream:` is on the stream with the fewest users, and of those the first. It never waits.
    ///
    /// Its work comes after that of the earlier such blocks of this thread or task.
    fn stream(slf: &Bound<'_, Self>) -> Block {
        let (pool, object) = (&slf.get().0, HeldObject::new(slf.clone().into_any().unbind()));
        let waits = if pool.streams().any(|stream| stream.is_blocking() == Some(false)) {
            Waits::ForkAlways
        } else {
            Waits::IfBlocking
        };
        Block::new(move |py, label| {
            let lease = hooks::call(py, |hooks| &hooks.lease_in_order, (object.bind(py),))?;
            let use_of_pool = lock(&lease.cast::<Lease>()?.get().1).take();
            let stream = lease.cast::<Lease>()?.get().0.clone();
            let token = front::enter_with_waits(&stream, label, waits).raise()?;
            let own = Stream(stream.clone());
            let give_back = move |exception: &Bound<'_, PyAny>| {
                let (py, _until_here) = (exception.py(), use_of_pool);
                let note = || hooks::call(py, |hooks| &hooks.note_pool_block, (Stream(own.0.clone()),));
                despite_interrupts(py, note).map(drop)
            };
            Opened::on(py, token, stream, Some(Box::new(give_back)))
        })
    }

    /// `await pool.run(coro)` is `Stream.run` on the stream that `stream` would give.
    fn run<'py>(slf: &Bound<'py, Self>, coro: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        hooks::call(slf.py(), |hooks| &hooks.run_request, (slf, coro))
    }

    /// `previous` is the hash of a stream whose work the user must wait for anyway.
    fn _lease(&self, previous: Option<u64>) -> Lease {
        let pooled = self
            .0
            .stream_after(self.0.streams().map(|stream| stream.id()).find(|id| Some(id.get()) == previous));
        Lease(pooled.clone(), Mutex::new(Some(Box::new(pooled))))
    }

    #[getter]
    fn _device(&self) -> Option<String> {
        self.0.streams().next().map(|stream| stream.device().to_string())
    }

    /// Its streams, to prepare something for each one, such as a graph.
    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        Vec::from_iter(self.0.streams().cloned().map(Stream)).into_pyobject(py)?.try_iter()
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

/// One request's use of a stream, which may be a pool's.
#[pyclass(frozen, module = "onestream._native")]
pub struct Lease(onestream::Stream, Mutex<Option<Box<dyn Send>>>);

#[pymethods]
impl Lease {
    #[new]
    fn new(stream: &Stream) -> PyResult<Self> {
        let request = front::Request::begin(&stream.0).raise()?;
        Ok(Self(request.stream.clone(), Mutex::new(Some(Box::new(request)))))
    }

    /// The request's own handle.
    #[getter]
    fn stream(&self) -> Stream {
        Stream(self.0.clone())
    }

    /// Ends it now. A traceback could keep this object for long.
    fn end(&self, py: Python<'_>) {
        last_read::forget(py);
        let _dropped_unlocked = lock(&self.1).take();
    }
}
