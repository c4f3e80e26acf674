//! An event of any backend.

mod lease;

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use lease::{Lease, Pool, settled};

use crate::backend::{Backend, Capabilities, EventFlags, RawEvent};
use crate::{Device, Error, ErrorKind, Result, Stream, process};

const UNRECORDED: u8 = 0;
const RECORDED: u8 = 1;
const CAPTURED: u8 = 2;

/// A point in a stream's work. It takes its device from the first stream that it is recorded on, and is
/// complete until then. Clones are the same event.
#[derive(Clone, Default)]
pub struct Event(Arc<Shared>);

#[derive(Default)]
struct Shared {
    flags: EventFlags,
    state: AtomicU8,
    /// With the stream that keeps a foreign context alive.
    bound: OnceLock<(Lease, Option<Stream>)>,
}

impl Event {
    /// An event with no flags, which is the cheapest.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts an event with flags.
    pub fn builder() -> EventBuilder {
        EventBuilder::new()
    }

    /// Marks the stream's work so far. Waits made earlier keep the record that they saw.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        stream.call("record", |backend, raw| {
            let (lease, _) = match self.0.bound.get() {
                Some(bound) => bound,
                None => self.bind(backend, stream)?,
            };
            if !lease.device.is(stream.state()) || lease.raw.context != raw.context {
                return Err(Error::invalid(format!(
                    "the event belongs to {} and its first stream's context, and this stream of {} does not: use a new event",
                    lease.device.device(),
                    stream.device()
                )));
            }
            let state = if backend.is_capturing(raw)? { CAPTURED } else { RECORDED };
            backend.record_event(lease.raw, raw)?;
            self.0.state.store(state, Ordering::Release);
            Ok(())
        })
    }

    #[cold]
    fn bind(&self, backend: &dyn Backend, stream: &Stream) -> Result<&(Lease, Option<Stream>)> {
        check_flags(self.0.flags, stream.state().capabilities())?;
        let lease = Lease::new(backend, stream, self.0.flags)?;
        let context_holder = (lease.raw.context != 0).then(|| stream.clone());
        Ok(self.0.bound.get_or_init(|| (lease, context_holder)))
    }

    /// Whether the work before its latest record is done.
    pub fn query(&self) -> Result<bool> {
        self.ask("query", true, |backend, raw| backend.query_event(raw))
    }

    /// Waits for the work before its latest record.
    pub fn synchronize(&self) -> Result<()> {
        self.ask("synchronize", (), |backend, raw| backend.synchronize_event(raw))
    }

    /// Waits at most `limit`, and says whether the event is complete.
    pub fn synchronize_timeout(&self, limit: Duration) -> Result<bool> {
        self.done().wait_timeout(limit)
    }

    /// The time from this event to `end`. Both must keep time and be complete.
    pub fn elapsed(&self, end: &Event) -> Result<Duration> {
        Duration::try_from_secs_f64(self.elapsed_ms(end)? / 1e3)
            .map_err(|_| Error::invalid("the end event came first: swap the two, or use elapsed_ms"))
    }

    /// As [`elapsed`](Self::elapsed), in milliseconds, and negative if `end` came first.
    pub fn elapsed_ms(&self, end: &Event) -> Result<f64> {
        if !(self.0.flags.timing && end.0.flags.timing) {
            return Err(Error::invalid("an event keeps no time: make both with timing enabled"));
        }
        let (Some(first), Some(last)) = (self.recorded(), end.recorded()) else {
            return Err(Error::state("an event was never recorded: record both first"));
        };
        first.device.call("elapsed", |backend| {
            if !first.device.is(last.device) {
                return Err(Error::invalid("the events are on different devices: time on one device"));
            }
            if !(self.query()? && end.query()?) {
                return Err(Error::state("an event is not complete yet: synchronize it first"));
            }
            backend.elapsed_ms(first.raw, last.raw)
        })
    }

    /// The vendor's handle: null until the first record, then valid while this event lives.
    pub fn raw(&self) -> *mut c_void {
        self.recorded().map_or(0, |lease| lease.raw.handle) as *mut c_void
    }

    /// The device that it was recorded on.
    pub fn device(&self) -> Option<Device> {
        self.recorded().map(|lease| lease.device.device())
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline]
    pub(crate) fn recorded(&self) -> Option<&Lease> {
        let recorded = self.0.state.load(Ordering::Acquire) != UNRECORDED;
        self.0.bound.get().filter(|_| recorded).map(|(lease, _)| lease)
    }

    #[inline]
    pub(crate) fn ask<T>(
        &self,
        operation: &str,
        unrecorded: T,
        body: impl FnOnce(&dyn Backend, RawEvent) -> Result<T>,
    ) -> Result<T> {
        let Some(lease) = self.recorded() else { return process::check_not_forked().map(|()| unrecorded) };
        lease.device.call(operation, |backend| match self.0.state.load(Ordering::Acquire) {
            CAPTURED => Err(Error::new(
                ErrorKind::Capturing,
                "the event was recorded into a graph, so the host cannot wait for it: record it again after the launch",
            )),
            _ => body(backend, lease.raw),
        })
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("device", &self.device()).field("flags", &self.0.flags).finish()
    }
}

pub(crate) fn check_flags(flags: EventFlags, can: &Capabilities) -> Result<()> {
    let asked = [
        ("timing", flags.timing, can.timing_events),
        ("blocking", flags.blocking, can.blocking_events),
        ("interprocess", flags.interprocess, can.interprocess_events),
    ];
    match asked.iter().find(|(_, wanted, supported)| *wanted && !supported) {
        Some((flag, ..)) => {
            Err(Error::unsupported(format!("this backend has no {flag} events: leave that flag out")))
        }
        None => Ok(()),
    }
}

/// Gathers the flags of a new event of type `E`.
#[derive(Clone, Debug)]
#[must_use]
pub struct EventBuilder<E = Event> {
    pub(crate) flags: EventFlags,
    builds: PhantomData<fn() -> E>,
}

impl<E> EventBuilder<E> {
    pub(crate) fn new() -> Self {
        Self { flags: EventFlags::default(), builds: PhantomData }
    }

    /// Whether it keeps the time, for [`Event::elapsed`].
    pub fn timing(mut self, timing: bool) -> Self {
        self.flags.timing = timing;
        self
    }

    /// Whether [`Event::synchronize`] sleeps instead of spinning.
    pub fn blocking(mut self, blocking: bool) -> Self {
        self.flags.blocking = blocking;
        self
    }

    /// Whether its raw handle can be exported to another process.
    pub fn interprocess(mut self, interprocess: bool) -> Self {
        self.flags.interprocess = interprocess;
        self
    }

    pub(crate) fn build_untyped(self) -> Result<Event> {
        if self.flags.timing && self.flags.interprocess {
            return Err(Error::invalid("an interprocess event cannot keep time: use two events"));
        }
        Ok(Event(Arc::new(Shared {
            flags: self.flags,
            state: AtomicU8::new(UNRECORDED),
            bound: OnceLock::new(),
        })))
    }
}

impl EventBuilder {
    /// Makes the event. A flag that its backend lacks is an error at the first record.
    pub fn build(self) -> Result<Event> {
        self.build_untyped()
    }
}
