//! A stream of any backend.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::c_void;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use super::builder::{Priority, StreamBuilder};
use super::devices::{OpenBackend, OpenDevice};
use super::done::Done;
use super::event::Event;
use crate::backend::HostWork;
use crate::backend::names::{Device, ToDevice};
use crate::error::Result;
use crate::link;

/// Tells streams apart, and is never reused. It is not a handle, and keeps nothing alive.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct StreamId(u64);

impl StreamId {
    /// The number, for logs and keys.
    #[inline]
    pub fn get(self) -> u64 {
        self.0
    }
}

/// A queue of work on one device. Clones are the same stream, and any of them keeps it alive.
///
/// ```
/// use onestream::Stream;
///
/// let (producer, consumer) = (Stream::new("cpu")?, Stream::new("cpu")?);
/// producer.enqueue(|| println!("first"))?;
/// consumer.wait_stream(&producer)?;
/// consumer.enqueue(|| println!("second"))?;
/// consumer.synchronize()?;
/// # Ok::<(), onestream::Error>(())
/// ```
///
/// Any call that reaches the driver can fail with [`Driver`](crate::ErrorKind::Driver) or `Plugin`, with
/// `Forked` in a forked child, and with `InvalidState` inside work that a driver calls back. Each method
/// lists its other errors.
#[derive(Clone)]
pub struct Stream(pub(super) link::Stream);

impl Stream {
    /// A new blocking stream of normal priority. It reuses an idle queue of a dropped stream if there is one.
    ///
    #[doc = vendor_call!(stream, "cuStreamCreateWithPriority", "hipStreamCreateWithPriority")]
    ///
    /// # Errors
    /// `Unavailable` if the backend does not open, `InvalidArgument` if there is no such device, and
    /// `LimitExceeded` with 65,536 live streams on it.
    pub fn new(device: impl ToDevice) -> Result<Self> {
        OpenDevice::open(device.to_device()?)?.new_stream(Priority::NORMAL, true)
    }

    /// Starts a stream with other options.
    pub fn builder(device: impl ToDevice) -> StreamBuilder {
        StreamBuilder::new(Some(device.to_device()))
    }

    /// Adopts a foreign stream, and never destroys it.
    ///
    /// # Errors
    /// `InvalidArgument` if `raw` cannot be a stream, or is on another device than the one named.
    ///
    /// # Safety
    /// `raw` must be a stream of the device's backend, and stay alive while any of these uses it:
    /// - the result and its clones, and a scope, setting, future or graph that was made from one;
    /// - whatever takes its handle without a reference: a stream from `to_cudarc`, or an attached framework in
    ///   which it was made current.
    ///
    /// A thread's read cache may hold a clone for longer, but makes no call with it. If the stream is in a
    /// context of its own, that context must outlive the events and buffers that were used on it.
    pub unsafe fn from_raw(device: impl ToDevice, raw: *mut c_void) -> Result<Self> {
        let device = device.to_device()?;
        // SAFETY: by this function's contract.
        unsafe { OpenBackend::named(&device.name)?.adopt(device.index, raw as usize, None) }
    }

    /// Adopts a foreign stream, and keeps `owner` until nothing uses the stream any more.
    ///
    /// # Errors
    /// As for [`from_raw`](Self::from_raw).
    ///
    /// # Safety
    /// `raw` must be a stream of the device's backend that lives as long as `owner`.
    pub unsafe fn from_raw_with_owner(
        device: impl ToDevice,
        raw: *mut c_void,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let device = device.to_device()?;
        // SAFETY: by this function's contract.
        unsafe { OpenBackend::named(&device.name)?.adopt(device.index, raw as usize, Some(Box::new(owner))) }
    }

    #[inline]
    pub(super) fn handle(&self) -> Cow<'_, link::Stream> {
        Cow::Borrowed(&self.0)
    }

    /// What tells this stream from all others.
    #[inline]
    pub fn id(&self) -> StreamId {
        StreamId(self.0.info().id)
    }

    /// The vendor's handle, valid while this stream lives. Null is the default stream.
    #[inline]
    pub fn raw(&self) -> *mut c_void {
        self.0.info().raw.handle as *mut c_void
    }

    /// The device that it belongs to.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.device().name()
    }

    /// The name that it was [built](StreamBuilder::name) with.
    pub fn name(&self) -> Option<String> {
        link::stream_name(self.handle()).ok()?
    }

    /// Its real priority; lower runs first.
    pub fn priority(&self) -> i32 {
        self.0.info().priority
    }

    /// Whether it keeps the [program's order](crate::guide::order). `None` for an adopted stream, since asking the
    /// driver could ruin a capture.
    pub fn is_blocking(&self) -> Option<bool> {
        self.0.info().flags_known.then_some(self.0.info().blocking)
    }

    /// Whether all its work is done.
    ///
    #[doc = vendor_call!(stream, "cuStreamQuery", "hipStreamQuery")]
    ///
    /// # Errors
    /// `WorkFailed`, once, if enqueued work has failed, and `Capturing` while the stream is captured.
    #[inline]
    pub fn query(&self) -> Result<bool> {
        link::query(self.handle())
    }

    /// Waits until all its work is done.
    ///
    #[doc = vendor_call!(stream, "cuStreamSynchronize", "hipStreamSynchronize")]
    ///
    /// # Errors
    /// As for [`query`](Self::query), and `Deadlock` inside the stream's own work.
    #[inline]
    pub fn synchronize(&self) -> Result<()> {
        link::synchronize(self.handle())
    }

    /// Waits at most `limit` for its work so far, and says whether that is done.
    ///
    /// # Errors
    /// As for [`synchronize`](Self::synchronize).
    pub fn synchronize_timeout(&self, limit: Duration) -> Result<bool> {
        self.done().wait_timeout(limit)
    }

    /// A future of the work that is in the stream now. It fails as [`synchronize`](Self::synchronize) does.
    pub fn done(&self) -> Done {
        Done::new(link::wait_for_stream(self.handle()))
    }

    /// Runs `work` on the host, after the stream's earlier work and before its later work. If it panics,
    /// the next query or synchronize returns that as an error.
    ///
    /// On every backend but cpu it runs on a driver's thread, where it may not call that driver.
    ///
    #[doc = vendor_call!("EXEC", "stream_management", "cuLaunchHostFunc", "hipLaunchHostFunc")]
    ///
    /// # Errors
    /// `Capturing` while the stream is captured, and `LimitExceeded` if a cpu stream is full and makes no
    /// progress. After an error the work never runs.
    #[inline]
    pub fn enqueue(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.try_enqueue(move || {
            work();
            Ok(())
        })
    }

    /// As [`enqueue`](Self::enqueue), for work that returns its failure. The next query or synchronize returns
    /// that very error.
    ///
    /// # Errors
    /// As for `enqueue`.
    #[inline]
    pub fn try_enqueue(&self, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        link::enqueue(self.handle(), HostWork::new(work))
    }

    /// Keeps `value` alive until the stream's work so far is over, and then drops it, on any thread. In a capture that
    /// is when the graph is gone. Use it for memory that this stream uses and another one's allocator would reuse.
    ///
    /// ```
    /// let (stream, batch) = (onestream::Stream::new("cpu")?, vec![0_u8; 1024]);
    /// stream.enqueue(|| println!("a kernel that has the batch's address"))?;
    /// stream.hold(batch)?;
    /// # Ok::<(), onestream::Error>(())
    /// ```
    ///
    /// # Errors
    /// Only the driver's. The value is leaked then, since nobody can tell when the work is over.
    pub fn hold(&self, value: impl Send + 'static) -> Result<()> {
        link::hold(self.handle(), Box::new(std::sync::Mutex::new(value)))
    }

    /// A new event that completes with the stream's work so far.
    ///
    /// # Errors
    /// Only the driver's.
    pub fn record_event(&self) -> Result<Event> {
        let event = Event::new();
        event.record(self).map(|()| event)
    }

    /// Makes this stream's later work wait for the event's latest record. The host does not wait.
    ///
    #[doc = vendor_call!(stream, "cuStreamWaitEvent", "hipStreamWaitEvent")]
    ///
    /// # Errors
    /// `InvalidArgument` if the event belongs to another backend.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        link::wait_event(self.handle(), event.handle()?)
    }

    /// Makes this stream's later work wait for the other's work so far. The host does not wait.
    ///
    /// # Errors
    /// `InvalidArgument` if the other belongs to another backend.
    #[inline]
    pub fn wait_stream(&self, other: &Stream) -> Result<()> {
        link::wait_stream(self.handle(), other.handle())
    }

    /// Whether its work now goes into a graph instead of running.
    ///
    #[doc = vendor_call!("STREAM", "graph_management", "cuStreamIsCapturing", "hipStreamIsCapturing")]
    ///
    /// # Errors
    /// Only the driver's.
    pub fn is_capturing(&self) -> Result<bool> {
        link::is_capturing(self.handle())
    }
}

/// As `wait_stream`, unless the driver orders the two already or a capture is in the way.
#[doc(hidden)]
pub fn order_after(later: &Stream, earlier: &Stream) -> Result<()> {
    link::order_after(later.handle(), earlier.handle())
}

/// For a library that asks for the stream at each launch: its work on `current` comes after its earlier work, if
/// PyTorch's own switch has moved it in between.
#[inline]
#[doc(hidden)]
pub fn move_followers(current: &Stream) -> Result<()> {
    link::move_followers(current.handle())
}

/// Makes `chosen` wait for such libraries' work that has moved away from it.
#[doc(hidden)]
pub fn recall_followers(chosen: &Stream) -> Result<()> {
    link::recall_followers(chosen.handle())
}

/// The owner that the stream was adopted with, if that was in this copy of the crate.
pub fn owner(stream: &Stream) -> Option<&(dyn std::any::Any + Send + Sync)> {
    stream.0.owner()
}

/// What the stream's backend can do.
#[inline]
pub fn capabilities(stream: &Stream) -> &'static crate::backend::Capabilities {
    stream.0.device().capabilities()
}

/// Whether it is known that no other handle or scope shares this one's reference. What the stream holds then
/// belongs to this handle alone, which a garbage collector needs to know.
pub fn is_only_handle(stream: &Stream) -> bool {
    stream.0.is_only_handle()
}

/// Tells this handle and its clones from other live handles to the same stream, such as a request's.
#[inline]
pub fn identity(stream: &Stream) -> usize {
    stream.0.identity()
}

/// Keeps the raw handle valid forever, for a library that holds it without a reference.
#[doc(hidden)]
pub fn make_immortal(stream: &Stream) -> Result<()> {
    link::make_immortal(stream.handle())
}

impl PartialEq for Stream {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Stream {}

impl Hash for Stream {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Stream({}{}, id {}, raw {:p}, priority {})",
            self.name().map(|name| format!("{name:?}, ")).unwrap_or_default(),
            self.device(),
            self.id().0,
            self.raw(),
            self.priority()
        )
    }
}

impl AsRef<Stream> for Stream {
    fn as_ref(&self) -> &Stream {
        self
    }
}
