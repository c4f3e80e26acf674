//! A stream of any backend.
#![allow(unsafe_code)]

mod builder;
mod pool;
pub(crate) mod record;

use std::ffi::c_void;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

pub use builder::{Priority, StreamBuilder};
pub(crate) use pool::Pool;
pub use record::Owner;
use record::Record;

use crate::backend::{Backend, EventFlags, HostWork, RawStream};
use crate::event::Lease;
use crate::os::sync::lock;
use crate::runtime::DeviceState;
use crate::{Device, Error, Event, Result, ToDevice, capture, process};

/// Tells streams apart, and is never reused. It is not a handle, and keeps nothing alive.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct StreamId(u64);

impl StreamId {
    /// The number, for logs and keys.
    pub fn get(self) -> u64 {
        self.0
    }
}

/// A queue of work on one device. Clones are the same stream, and any of them keeps it alive.
#[derive(Clone)]
pub struct Stream(pub(crate) Arc<Record>);

impl Stream {
    /// A new non-blocking stream of normal priority.
    pub fn new(device: impl ToDevice) -> Result<Self> {
        device.to_device()?.resolve()?.new_stream(Priority::NORMAL, false)
    }

    /// Starts a stream with other options.
    pub fn builder(device: impl ToDevice) -> StreamBuilder {
        StreamBuilder::new(Some(device.to_device()))
    }

    /// Adopts a foreign stream, and never destroys it.
    ///
    /// # Safety
    /// `raw` must be a stream of the device's backend, and stay alive while the result or a clone is in use.
    pub unsafe fn from_raw(device: impl ToDevice, raw: *mut c_void) -> Result<Self> {
        // SAFETY: by this function's contract.
        unsafe { Self::adopt(device.to_device()?, raw as usize, None) }
    }

    /// Adopts a foreign stream, and keeps `owner` until the last clone is dropped.
    ///
    /// # Safety
    /// `raw` must be a stream of the device's backend that lives as long as `owner`.
    pub unsafe fn from_raw_with_owner(
        device: impl ToDevice,
        raw: *mut c_void,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        // SAFETY: by this function's contract.
        unsafe { Self::adopt(device.to_device()?, raw as usize, Some(Box::new(owner))) }
    }

    /// As [`DeviceState::adopt`], and checks that the stream is on the device named, if one is.
    ///
    /// # Safety
    /// As for that function.
    #[doc(hidden)]
    pub unsafe fn adopt(device: Device, handle: usize, owner: Option<Owner>) -> Result<Self> {
        let named = device.resolve()?;
        // SAFETY: by this function's contract.
        let stream = unsafe { named.adopt(handle, owner) }?;
        if device.index.is_some() {
            stream.check_on(named, "adopt")?;
        }
        Ok(stream)
    }

    /// What tells this stream from all others.
    #[inline]
    pub fn id(&self) -> StreamId {
        StreamId(self.0.facts.id)
    }

    /// The vendor's handle, valid while this stream lives. Null is the default stream.
    #[inline]
    pub fn raw(&self) -> *mut c_void {
        self.0.facts.raw.handle as *mut c_void
    }

    /// The device that it belongs to.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.device.device()
    }

    /// Its real priority; lower runs first.
    pub fn priority(&self) -> i32 {
        self.0.facts.priority
    }

    /// Whether it synchronizes with the default stream. `None` for an adopted stream, since asking the
    /// driver could ruin a capture.
    pub fn is_blocking(&self) -> Option<bool> {
        self.0.facts.flags_known.then_some(self.0.facts.blocking)
    }

    /// Whether all its work is done.
    #[inline]
    pub fn query(&self) -> Result<bool> {
        self.outside_capture("query", |backend, raw| backend.query_stream(raw))
    }

    /// Waits until all its work is done.
    #[inline]
    pub fn synchronize(&self) -> Result<()> {
        self.outside_capture("synchronize", |backend, raw| backend.synchronize_stream(raw))
    }

    /// Waits at most `limit` for its work so far, and says whether that is done.
    pub fn synchronize_timeout(&self, limit: Duration) -> Result<bool> {
        self.done().wait_timeout(limit)
    }

    /// Runs `work` on the host, after the stream's earlier work and before its later work. If it panics,
    /// the next query or synchronize returns that as an error.
    ///
    /// On every backend but cpu it runs on a driver's thread, where it may not call that driver.
    #[inline]
    pub fn enqueue(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.try_enqueue(move || {
            work();
            Ok(())
        })
    }

    /// As [`enqueue`](Self::enqueue), for work that returns its failure.
    #[doc(hidden)]
    #[inline]
    pub fn try_enqueue(&self, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let work = HostWork::new(work);
        self.outside_capture("enqueue", |backend, raw| backend.enqueue(raw, work))
    }

    /// A new event that completes with the stream's work so far.
    pub fn record_event(&self) -> Result<Event> {
        let event = Event::new();
        event.record(self).map(|()| event)
    }

    /// Makes this stream's later work wait for the event's latest record. The host does not wait.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        self.call("wait_event", |backend, raw| {
            let Some(lease) = event.recorded() else { return Ok(()) };
            self.check_same_backend(lease.device)?;
            backend.wait_event(raw, lease.raw)
        })
    }

    /// Makes this stream's later work wait for the other's work so far. The host does not wait.
    pub fn wait_stream(&self, other: &Stream) -> Result<()> {
        self.call("wait_stream", |backend, raw| {
            self.check_same_backend(other.0.device)?;
            other.check_thread()?;
            if self == other {
                return Ok(());
            }
            let mut join = lock(&other.0.join);
            let lease = match &mut *join {
                Some(lease) => lease,
                empty => empty.insert(Lease::new(backend, other, EventFlags::default())?),
            };
            backend.record_event(lease.raw, other.0.facts.raw)?;
            backend.wait_event(raw, lease.raw)
        })
    }

    /// Whether its work now goes into a graph instead of running.
    pub fn is_capturing(&self) -> Result<bool> {
        self.call("is_capturing", |backend, raw| backend.is_capturing(raw))
    }

    /// Its device.
    #[doc(hidden)]
    #[inline]
    pub fn state(&self) -> &'static DeviceState {
        self.0.device
    }

    #[inline]
    pub(crate) fn call<T>(
        &self,
        operation: &str,
        body: impl FnOnce(&'static dyn Backend, RawStream) -> Result<T>,
    ) -> Result<T> {
        self.0.device.call(operation, |backend| {
            self.check_thread()?;
            body(backend, self.0.facts.raw)
        })
    }

    /// For calls that would ruin a capture of this stream, so the driver must not see them.
    #[inline]
    pub(crate) fn outside_capture<T>(
        &self,
        operation: &str,
        body: impl FnOnce(&'static dyn Backend, RawStream) -> Result<T>,
    ) -> Result<T> {
        self.call(operation, |backend, raw| {
            if backend.is_capturing(raw)? { Err(capture::refusal()) } else { body(backend, raw) }
        })
    }

    pub(crate) fn not_capturing(&self, operation: &str) -> Result<()> {
        self.outside_capture(operation, |_, _| Ok(()))
    }

    #[inline]
    pub(crate) fn check_thread(&self) -> Result<()> {
        if self.0.facts.thread == 0 || self.is_threads_own() { Ok(()) } else { Err(bound_to_thread()) }
    }

    #[cold]
    fn is_threads_own(&self) -> bool {
        // Thread numbers are the host's, so a guest asks it for this thread's stream of that handle.
        match crate::runtime::host::get() {
            Some(host) => {
                host.adopt(self.device(), self.0.facts.raw.handle, None).is_ok_and(|own| own == *self)
            }
            None => self.0.facts.thread == process::thread_number(),
        }
    }

    pub(crate) fn check_on(&self, device: &DeviceState, operation: &str) -> Result<()> {
        if self.0.device.is(device) {
            return Ok(());
        }
        let (has, wanted) = (self.device(), device.device());
        Err(device.blame(
            Error::invalid(format!("the stream is on {has}, not on {wanted}: use a stream of {wanted}")),
            operation,
        ))
    }

    #[inline]
    fn check_same_backend(&self, other: &DeviceState) -> Result<()> {
        if self.0.device.shares_runtime(other) {
            return Ok(());
        }
        let (own, other) = (self.device(), other.device());
        Err(Error::invalid(format!(
            "a stream of {own} cannot wait for work on {other}: synchronize or await that work first"
        )))
    }
}

#[cold]
pub(crate) fn bound_to_thread() -> Error {
    Error::state(
        "handle 2 means another stream on every thread, so only the thread that adopted it may use it: make a new stream to share",
    )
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
            "Stream({}, id {}, raw {:p}, priority {})",
            self.device(),
            self.0.facts.id,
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
