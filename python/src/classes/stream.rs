//! The `Stream` class.

use std::borrow::Cow;

use onestream::{__front as front, ErrorKind};
use pyo3::exceptions::{PyAttributeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use crate::classes::awaiting::Done;
use crate::classes::block::{self, Block, Opened};
use crate::classes::devices::{self, Argument};
use crate::classes::event::Event;
use crate::classes::graph;
use crate::classes::waits;
use crate::classes::work;
use crate::interpreter::errors::{Raise, fail};
use crate::interpreter::failures;
use crate::interpreter::held::{self, HeldObject};
use crate::interpreter::hooks;
use crate::scopes::fastcall;

/// A queue of work on one device. `with stream:` makes it current, for native code and attached frameworks too.
///
/// `device` is None, an index, or a string such as "cuda:0". A lower `priority` runs first. A `blocking` stream keeps
/// the program's order: with the default stream, and in a `with` block with the stream that it replaces. A `name` shows
/// in its repr, in the race checker's reports and in Nsight.
#[pyclass(frozen, weakref, module = "onestream")]
pub struct Stream(pub onestream::Stream);

impl Drop for Stream {
    #[inline]
    fn drop(&mut self) {
        failures::release_with(&self.0);
    }
}

/// Our stream, or a foreign one adopted.
#[inline]
pub fn any_stream<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Cow<'a, onestream::Stream>> {
    match object.cast_exact::<Stream>() {
        Ok(stream) => Ok(Cow::Borrowed(&stream.get().0)),
        Err(_) => Ok(Cow::Owned(
            hooks::call(object.py(), |hooks| &hooks.as_stream, (object,))?.cast::<Stream>()?.get().0.clone(),
        )),
    }
}

/// A number too large for the engine is still out of range once it is clamped, and gets that error.
pub fn priority_of(number: i64) -> onestream::Priority {
    (number.clamp(i32::MIN.into(), i32::MAX.into()) as i32).into()
}

/// Makes the later work of `stream` wait for the event's latest record.
pub fn wait_for(py: Python<'_>, stream: &onestream::Stream, event: &onestream::Event) -> PyResult<()> {
    waits::order(py, stream, || event.device(), || event.done(), || stream.wait_event(event))
}

pub fn build(
    py: Python<'_>,
    builder: onestream::StreamBuilder,
    priority: i64,
    name: Option<String>,
) -> PyResult<Stream> {
    let builder =
        name.into_iter().fold(builder.priority(priority_of(priority)), |builder, name| builder.name(name));
    py.detach(|| builder.build()).map(Stream).raise()
}

pub fn refuse_pickle(what: &str) -> PyErr {
    PyTypeError::new_err(format!(
        "a onestream.{what} cannot be pickled or copied, since it exists only in this process: make a new one where it is needed"
    ))
}

#[pyfunction]
#[allow(unsafe_code)]
pub fn adopt(py: Python<'_>, handle: usize, device: Argument, owner: Option<Py<PyAny>>) -> PyResult<Stream> {
    let (backend, index) = devices::parse(py, device)?;
    // SAFETY: the caller of `from_external` vouches for the handle, as with any address passed from Python.
    unsafe { backend.adopt(index, handle, owner.map(|owner| Box::new(HeldObject::new(owner)) as _)) }
        .map(Stream)
        .raise()
}

/// As `wait_stream`, unless the driver orders the two already or a capture is in the way.
#[pyfunction]
pub fn order_after(py: Python<'_>, later: &Stream, earlier: &Stream) -> PyResult<()> {
    py.detach(|| front::order_after(&later.0, &earlier.0)).raise()
}

#[pymethods]
impl Stream {
    #[new]
    #[pyo3(signature = (device=None, priority=0, *, blocking=true, name=None))]
    fn new(
        py: Python<'_>,
        device: Argument,
        priority: i64,
        blocking: bool,
        name: Option<String>,
    ) -> PyResult<Self> {
        let device = devices::resolve(py, device)?;
        build(py, onestream::Stream::builder(device.name()).blocking(blocking), priority, name)
    }

    /// Adopts a stream of PyTorch, CuPy or Paddle, anything with `__cuda_stream__`, or a raw handle, and keeps
    /// that object alive.
    #[staticmethod]
    #[pyo3(signature = (obj, device=None))]
    fn from_external<'py>(obj: &Bound<'py, PyAny>, device: Argument<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        hooks::call(obj.py(), |hooks| &hooks.from_external, (obj, device))
    }

    /// Its device, such as "cuda:0".
    #[getter]
    fn device(&self) -> String {
        self.0.device().to_string()
    }

    /// The name that it was made with, or None.
    #[getter]
    fn name(&self) -> Option<String> {
        self.0.name()
    }

    /// Its device's index.
    #[getter]
    fn device_index(&self) -> Option<usize> {
        self.0.device().index()
    }

    /// Its real priority; lower runs first.
    #[getter]
    fn priority(&self) -> i32 {
        self.0.priority()
    }

    /// The vendor's handle, valid while this stream lives.
    #[getter]
    fn raw_stream(&self) -> usize {
        graph::raw_handle(&self.0)
    }

    /// The same as `raw_stream`.
    #[getter]
    fn cuda_stream(&self) -> usize {
        self.raw_stream()
    }

    /// The value for DLPack's `stream=`.
    #[getter]
    fn dlpack_stream(&self) -> PyResult<Option<usize>> {
        match (self.0.device().backend(), self.raw_stream()) {
            ("cuda" | "xpu", 0) => Ok(Some(1)),
            ("hip", 2) => Err(fail(
                ErrorKind::Unsupported,
                "DLPack cannot name ROCm's per-thread stream: use another stream",
            )),
            ("cuda" | "xpu" | "hip", handle) => Ok(Some(handle)),
            _ => Ok(None),
        }
    }

    #[getter]
    fn _as_parameter_<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        static POINTER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        POINTER.import(py, "ctypes", "c_void_p")?.call1((self.raw_stream(),))
    }

    /// The CUDA stream protocol. hip streams have it too, as those of PyTorch's and CuPy's ROCm builds do.
    #[getter]
    fn __cuda_stream__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if !["cuda", "hip"].contains(&self.0.device().backend()) {
            return Err(PyAttributeError::new_err(format!(
                "a stream of {} is no CUDA stream: use raw_stream",
                self.0.device()
            )));
        }
        static PARTIAL: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        PARTIAL.import(py, "functools", "partial")?.call1((py.get_type::<PyTuple>(), (0, self.raw_stream())))
    }

    /// It only raises an error. PyTorch asks for it when it is given this stream in place of one of its own.
    #[getter]
    fn stream_id(&self) -> PyResult<()> {
        Err(PyAttributeError::new_err(
            "PyTorch takes only its own streams: pass `stream.to_torch()`, or write `with stream:`",
        ))
    }

    /// Whether all its work is done.
    fn query(&self, py: Python<'_>) -> PyResult<bool> {
        if waits::can_query(self.0.device()) {
            py.detach(|| self.0.query()).raise()
        } else {
            self.synchronize(py, None)
        }
    }

    /// Waits for its work so far, for at most `timeout` seconds, and says whether that is done.
    #[pyo3(signature = (timeout=None))]
    fn synchronize(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        waits::for_stream(py, &self.0, timeout)
    }

    /// Makes its later work wait for the other stream's work so far. The host does not wait.
    fn wait_stream(&self, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        let other = any_stream(stream)?;
        waits::order(
            stream.py(),
            &self.0,
            || Some(other.device()),
            || other.done(),
            || self.0.wait_stream(&other),
        )
    }

    /// Makes its later work wait for the latest record of an event, ours or another library's. The host does not wait.
    fn wait_event(slf: &Bound<'_, Self>, event: &Bound<'_, PyAny>) -> PyResult<()> {
        match event.cast_exact::<Event>() {
            Ok(ours) => wait_for(slf.py(), &slf.get().0, &ours.get().0),
            Err(_) => hooks::call(slf.py(), |hooks| &hooks.wait_for_event, (slf, event)).map(drop),
        }
    }

    /// Records `event`, which may be another library's, or a new one, and returns it.
    #[pyo3(signature = (event=None))]
    fn record_event<'py>(
        slf: &Bound<'py, Self>,
        event: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, stream) = (slf.py(), &slf.get().0);
        let event =
            event.map_or_else(|| Bound::new(py, Event(onestream::Event::new())).map(Bound::into_any), Ok)?;
        match event.cast_exact::<Event>().map(|ours| &ours.get().0) {
            Ok(native) => py.detach(|| native.record(stream)).raise()?,
            Err(_) => drop(hooks::call(py, |hooks| &hooks.record_event, (slf, &event))?),
        }
        Ok(event)
    }

    /// The same queue as a `torch.cuda.Stream`, which keeps this one alive.
    fn to_torch<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        hooks::call(slf.py(), |hooks| &hooks.to_torch, (slf,))
    }

    /// The same queue as a `cupy.cuda.Stream`, which keeps this one alive.
    fn to_cupy<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        hooks::call(slf.py(), |hooks| &hooks.to_cupy, (slf,))
    }

    /// The object that it was adopted from, or None.
    fn _owner(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        front::owner(&self.0)?.downcast_ref::<HeldObject>().map(|owner| owner.object().clone_ref(py))
    }

    /// Keeps its handle valid forever.
    fn _keep(&self) -> PyResult<()> {
        front::make_immortal(&self.0).raise()
    }

    /// Runs `fn()` as the work of a cpu stream. Its exception comes back from the next synchronize.
    fn enqueue(&self, r#fn: &Bound<'_, PyAny>) -> PyResult<()> {
        work::enqueue(&self.0, r#fn)
    }

    /// Runs `fn()` on a thread of onestream's once the work so far is done. The stream does not wait for it.
    fn add_done_callback(&self, py: Python<'_>, r#fn: &Bound<'_, PyAny>) -> PyResult<()> {
        hooks::call(py, |hooks| &hooks.call_when_done, (Done::new(py.detach(|| self.0.done()))?, r#fn))
            .map(drop)
    }

    /// Keeps `objects` alive until its work so far is over. It is `record_stream` for the memory of any library.
    #[pyo3(signature = (*objects))]
    fn hold(&self, objects: &Bound<'_, PyTuple>) -> PyResult<()> {
        let (py, objects) = (objects.py(), HeldObject::new(objects.clone().into_any().unbind()));
        let outcome = py.detach(|| self.0.hold(objects));
        // Earlier objects have just been let go, without the GIL.
        held::discard_orphans(py);
        outcome.raise()
    }

    /// Whether its work now goes into a graph instead of running.
    fn is_capturing(&self) -> PyResult<bool> {
        self.0.is_capturing().raise()
    }

    /// `with stream.capture() as graph:` makes it current and captures its work into `graph`.
    fn capture(&self) -> Block {
        graph::capture(self.0.clone())
    }

    /// `with side.fork_join():` is `with side:`, and keeps the program's order on a non-blocking or foreign stream too.
    fn fork_join(&self) -> Block {
        let side = self.0.clone();
        Block::new(move |py, label| {
            let token = front::enter_with_waits(&side, label, front::Waits::Always).raise()?;
            Opened::on(py, token, side, None)
        })
    }

    /// `await stream.run(coro)` has this stream current whenever `coro` runs, and at no other time. The tasks
    /// and `asyncio.to_thread` calls that it starts inherit its stream. Its work starts after the caller's, and the await
    /// ends when that work is over.
    fn run<'py>(slf: &Bound<'py, Self>, coro: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        hooks::call(slf.py(), |hooks| &hooks.run_request, (slf, coro))
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Done::new(py.detach(|| self.0.done()))?.awaiter(py)
    }

    #[classattr]
    fn __enter__(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        fastcall::method::<block::Enter>(py)
    }

    #[classattr]
    fn __exit__(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        block::exit_method(py)
    }

    /// Shows the collector the objects that the engine holds for this stream alone.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        if !front::is_only_handle(&self.0) {
            return Ok(());
        }
        visit.call(front::owner(&self.0).and_then(|owner| owner.downcast_ref()).map(HeldObject::object))?;
        failures::traverse(&self.0, &visit)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn __hash__(&self) -> u64 {
        self.0.id().get()
    }

    fn __repr__(&self) -> String {
        format!(
            "<onestream.Stream {}device={} raw_stream={:#x} priority={}>",
            self.name().map(|name| format!("{name:?} ")).unwrap_or_default(),
            self.0.device(),
            self.raw_stream(),
            self.0.priority()
        )
    }

    fn __reduce__(&self) -> PyResult<()> {
        Err(refuse_pickle("Stream"))
    }
}
