//! Events, and waits between streams.
//!
//! An [`Event`] is what the user holds, and may be recorded again and again. A [`Mark`] is *one* record: the
//! point in a stream that a waiter waits for. Waiters hold the mark, so a later record never changes their wait.
//!
//! Recording again reuses the driver's event if nobody holds the latest mark. Otherwise the event takes a new
//! one, unless its raw handle has been given out and so must follow every record. Then the waiters move
//! instead: a spare stream waits for the old record, and they wait for a mark in that stream.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::devices::DeviceState;
use super::driver_events::DriverEvent;
use super::gate::{Driver, Pass};
use super::reaper;
use super::streams::{Stream, pool};
use crate::backend::polling::poll_until;
use crate::backend::{EventFlags, ExportedEvent, RawEvent, RawStream};
use crate::error::{Error, ErrorKind, Result};

pub(crate) struct Mark {
    event: Arc<DriverEvent>,
    /// Its place among the marks of its stream, or 0 if it was recorded elsewhere.
    pub(super) number: u64,
    /// It went into a graph, so only other streams of that capture can wait for it.
    captured: bool,
    /// Stands in for this mark once `event` is recorded again.
    moved_to: OnceLock<Arc<Mark>>,
    /// Keeps a foreign context alive. It is dropped after `event`, which belongs to that context.
    context_holder: Option<Stream>,
}

impl Mark {
    /// Marks the stream's work so far.
    pub(super) fn new(stream: &Stream, pass: &Pass, flags: EventFlags) -> Result<Arc<Self>> {
        let event = Arc::new(DriverEvent::new(pass.driver, stream.device(), pass.raw, flags)?);
        Self::record(event, stream, pass, (pass.raw.context != 0).then(|| stream.clone()))
    }

    fn record(
        event: Arc<DriverEvent>,
        stream: &Stream,
        pass: &Pass,
        context_holder: Option<Stream>,
    ) -> Result<Arc<Self>> {
        let number = stream.listed().numbering.number(|| pass.driver.record_event(event.raw, pass.raw))?;
        pass.capture.inspect(|capture| event.note_captured(*capture));
        Ok(Arc::new(Self {
            event,
            number,
            captured: pass.capture.is_some(),
            moved_to: OnceLock::new(),
            context_holder,
        }))
    }

    fn outside_capture(event: DriverEvent) -> Arc<Self> {
        Arc::new(Self {
            event: Arc::new(event),
            number: 0,
            captured: false,
            moved_to: OnceLock::new(),
            context_holder: None,
        })
    }

    pub fn device(&self) -> &'static DeviceState {
        self.event.device
    }

    /// Whether its event may be recorded on `stream`.
    #[inline]
    fn fits(&self, stream: &Stream) -> bool {
        self.device().is(stream.device()) && self.event.raw.context == stream.info().raw.context
    }

    /// Runs `call` on the driver's event, and again on the stand-in if the mark has moved meanwhile.
    fn follow<T>(&self, mut call: impl FnMut(RawEvent) -> Result<T>) -> Result<T> {
        if self.moved_to.get().is_none() {
            let answer = call(self.event.raw);
            if self.moved_to.get().is_none() {
                return answer;
            }
        }
        call(self.moved_to.get().map_or(self, |stand_in| stand_in).event.raw)
    }

    /// For the calls by which the host learns of the mark, which would ruin the capture of a captured one.
    pub(super) fn ask<T>(&self, operation: &str, call: impl Fn(Driver, RawEvent) -> Result<T>) -> Result<T> {
        self.device().gate().pass(operation, |driver| match self.captured {
            true => Err(Error::new(
                ErrorKind::Capturing,
                "the event was recorded into a graph, so the host cannot wait for it: record it again after the launch",
            )),
            false => self.follow(|raw| call(driver, raw)),
        })
    }

    pub fn query(&self) -> Result<bool> {
        self.ask("query", |driver, raw| driver.query_event(raw))
    }

    pub fn synchronize(&self) -> Result<()> {
        self.ask("synchronize", |driver, raw| driver.synchronize_event(raw))
    }

    /// Makes a stream wait whose state is known to be the same as the mark's.
    pub(super) fn hold(&self, pass: &Pass) -> Result<()> {
        self.follow(|raw| pass.driver.wait_event(pass.raw, raw))
    }

    /// Gives the waiters a mark of their own that completes when this one does.
    #[cold]
    fn move_waiters(&self, driver: Driver, flags: EventFlags) -> Result<()> {
        if self.moved_to.get().is_none() {
            // Nobody else has this stream, so it needs none of the gate's locks.
            let relay = pool::new_stream(self.device(), pool::Wanted::PLAIN)?;
            let (raw, flags) =
                (relay.info().raw, EventFlags { interprocess: false, external: false, ..flags });
            let event = DriverEvent::new(driver, self.device(), raw, flags)?;
            driver.wait_event(raw, self.event.raw).and_then(|()| driver.record_event(event.raw, raw))?;
            self.moved_to.get_or_init(|| Mark::outside_capture(event));
        }
        Ok(())
    }
}

#[derive(Default)]
struct State {
    latest: Option<Arc<Mark>>,
    handle_given_out: bool,
}

pub(crate) struct Event {
    flags: EventFlags,
    /// Unlocking this is a plain store. `Mutex` would make a record a tenth slower.
    state: SpinMutex<State>,
    /// That of its first record. It is outside the lock, which a forked child must not take.
    device: OnceLock<&'static DeviceState>,
}

impl Event {
    pub fn new(flags: EventFlags) -> Self {
        let state = State { latest: None, handle_given_out: flags.interprocess || flags.external };
        Self { flags, state: SpinMutex::new(state), device: OnceLock::new() }
    }

    /// One whose latest record was made elsewhere.
    fn recorded_elsewhere(event: DriverEvent, flags: EventFlags) -> Self {
        let device = event.device;
        let state = State { latest: Some(Mark::outside_capture(event)), handle_given_out: true };
        Self { flags, state: SpinMutex::new(state), device: device.into() }
    }

    /// Another library's event. Whether it keeps time is left for the driver to say.
    ///
    /// # Safety
    /// `handle` must be an event of the device's backend that outlives the result and every wait for it.
    pub unsafe fn borrowed(device: &'static DeviceState, handle: usize) -> Self {
        let flags = EventFlags { timing: true, ..EventFlags::default() };
        Self::recorded_elsewhere(
            DriverEvent::unpooled(device, RawEvent::new(RawStream::new(device.index, 0), handle), true),
            flags,
        )
    }

    /// Opens another process's event.
    pub fn import(device: &'static DeviceState, exported: Vec<u8>) -> Result<Self> {
        let flags = EventFlags { interprocess: true, ..EventFlags::default() };
        let raw = device.gate().pass("from_ipc_handle", |driver| {
            flags.check_supported(device.capabilities()).and(ExportedEvent::parse(&exported))?;
            driver.import_event(device.index, exported)
        })?;
        Ok(Self::recorded_elsewhere(DriverEvent::unpooled(device, raw, false), flags))
    }

    pub fn export(&self) -> Result<Vec<u8>> {
        if !self.flags.interprocess {
            return Err(Error::invalid("only an interprocess event can be exported: make it with that flag"));
        }
        let mark = self
            .mark("ipc_handle")?
            .ok_or_else(|| Error::state("the event has no device yet: record it first"))?;
        mark.device().gate().pass("ipc_handle", |driver| driver.export_event(mark.event.raw))
    }

    /// Makes the later work of `waiter` wait for the latest record.
    pub fn hold(&self, waiter: &Stream) -> Result<()> {
        if self.flags.external && self.capture_external(waiter, true)? {
            return Ok(());
        }
        wait_for_mark(waiter, self.mark("wait_event")?.as_deref(), "wait_event")
    }

    /// If the stream captures, gives its graph a node that records this event or `waits` for it, and says so.
    #[cold]
    fn capture_external(&self, stream: &Stream, waits: bool) -> Result<bool> {
        if !stream.is_capturing()? {
            return Ok(false);
        }
        if self.device().is_none() {
            // The node needs the driver's event, which a record makes. One on an idle stream is complete.
            self.record(&pool::new_stream(stream.device(), pool::Wanted::PLAIN)?)?;
        }
        let Some(mark) = self.mark("capture")? else { return Ok(false) };
        if !mark.fits(stream) {
            return Err(belongs_elsewhere(mark.device(), stream));
        }
        stream.gate().in_either_state("capture", |pass| {
            if pass.capture.is_some() {
                reaper::keep_with_graph(pass, mark.event.clone());
                pass.driver.capture_external(pass.raw, mark.event.raw, waits)?;
            }
            Ok(pass.capture.is_some())
        })
    }

    pub fn device(&self) -> Option<&'static DeviceState> {
        self.device.get().copied()
    }

    #[inline(always)]
    fn state(&self, operation: &str) -> Result<SpinMutexGuard<'_, State>> {
        self.device().map_or(Ok(()), |device| device.gate().check_not_inherited(operation))?;
        loop {
            match self.state.try_lock() {
                Some(state) => return Ok(state),
                None => self.wait_until_unlocked()?,
            }
        }
    }

    /// It sleeps after a short spin, since the holder may be waiting in the driver.
    #[cold]
    fn wait_until_unlocked(&self) -> Result<()> {
        poll_until(Duration::MAX, || Ok(!self.state.is_locked())).map(drop)
    }

    /// Its latest record, if it has one.
    pub fn mark(&self, operation: &str) -> Result<Option<Arc<Mark>>> {
        Ok(self.state(operation)?.latest.clone())
    }

    /// The driver's handle, or 0 before the first record. It follows every later record.
    pub fn give_out_handle(&self) -> Result<usize> {
        let mut state = self.state("raw")?;
        state.handle_given_out |= state.latest.is_some();
        Ok(state.latest.as_ref().map_or(0, |latest| latest.event.raw.handle))
    }

    #[inline]
    pub fn record(&self, stream: &Stream) -> Result<()> {
        if self.record_in_place(stream)? { Ok(()) } else { self.record_new_mark(stream) }
    }

    /// The quick way, for a running stream and a latest mark that nobody holds. It says whether that applied.
    #[inline(always)]
    fn record_in_place(&self, stream: &Stream) -> Result<bool> {
        stream.gate().pass("record", |driver, raw| {
            let _cannot_begin_capture = stream.gate().share();
            // An event from before a fork is locked forever or fits no usable stream, so it goes the long way.
            let Some(state) = self.state.try_lock() else { return Ok(false) };
            let fits = |latest: &&Arc<Mark>| {
                latest.fits(stream) && !latest.captured && Arc::strong_count(latest) == 1
            };
            match state.latest.as_ref().filter(fits) {
                Some(latest) if !driver.is_capturing(raw)? => {
                    driver.record_event(latest.event.raw, raw).map(|()| true)
                }
                _ => Ok(false),
            }
        })
    }

    #[inline(never)]
    fn record_new_mark(&self, stream: &Stream) -> Result<()> {
        if self.flags.external && self.capture_external(stream, false)? {
            return Ok(());
        }
        let mut _dropped_unlocked = None;
        stream.gate().in_either_state("record", |pass| {
            let mut state = self.state("record")?;
            if let Some(latest) = state.latest.as_ref().filter(|latest| !latest.fits(stream)) {
                return Err(belongs_elsewhere(latest.device(), stream));
            }
            let mark = self.new_mark(&state, stream, pass)?;
            self.device.get_or_init(|| stream.device());
            _dropped_unlocked = state.latest.replace(mark);
            Ok(())
        })
    }

    fn new_mark(&self, state: &State, stream: &Stream, pass: &Pass) -> Result<Arc<Mark>> {
        self.flags.check_supported(stream.device().capabilities())?;
        let Some(latest) = state.latest.as_ref().filter(|_| state.handle_given_out) else {
            return Mark::new(stream, pass, self.flags);
        };
        if Arc::strong_count(latest) > 1 && !latest.captured {
            latest.move_waiters(pass.driver, self.flags)?;
        }
        let record = || Mark::record(latest.event.clone(), stream, pass, latest.context_holder.clone());
        if latest.captured {
            stream.device().gate().pass_into_capture("record", |_| record())
        } else {
            record()
        }
    }

    /// Milliseconds from this event to `end`.
    pub fn elapsed_ms(&self, end: &Self) -> Result<f64> {
        if let Some(device) =
            self.device().or(end.device()).filter(|device| !device.capabilities().timing_events)
        {
            let which = if device.runtime.is_plugin { "plugins have" } else { "this backend has" };
            return Err(Error::unsupported(format!(
                "{which} no timing events: synchronize, and use a host clock"
            )));
        }
        if !(self.flags.timing && end.flags.timing) {
            return Err(Error::invalid("an event keeps no time: make both with timing enabled"));
        }
        let (Some(first), Some(last)) = (self.mark("elapsed")?, end.mark("elapsed")?) else {
            return Err(Error::state("an event was never recorded: record both first"));
        };
        first.device().gate().pass("elapsed", |driver| {
            if !first.device().is(last.device()) {
                return Err(Error::invalid("the events are on different devices: time on one device"));
            }
            if !(first.query()? && last.query()?) {
                return Err(Error::state("an event is not complete yet: synchronize it first"));
            }
            let elapsed = driver.elapsed_ms(first.event.raw, last.event.raw);
            match first.moved_to.get().or(last.moved_to.get()) {
                Some(_) => Err(Error::state("an event was recorded again meanwhile: synchronize it first")),
                None => elapsed,
            }
        })
    }
}

#[cold]
fn belongs_elsewhere(device: &DeviceState, stream: &Stream) -> Error {
    Error::invalid(format!(
        "the event belongs to {} and its first stream's context, and this stream of {} does not: use a new event",
        device.name(),
        stream.device().name()
    ))
}

#[inline]
fn check_same_backend(waiter: &Stream, other: &DeviceState, operation: &str) -> Result<()> {
    if waiter.device().shares_runtime(other) {
        return Ok(());
    }
    other.gate().check_not_inherited(operation)?;
    let (own, other) = (waiter.device().name(), other.name());
    Err(Error::invalid(format!(
        "a stream of {own} cannot wait for work on {other}: synchronize or await that work first"
    )))
}

/// Makes the later work of `waiter` wait for `mark`, if there is one.
pub(crate) fn wait_for_mark(waiter: &Stream, mark: Option<&Mark>, operation: &str) -> Result<()> {
    let gate = waiter.gate();
    gate.pass(operation, |_, _| {
        let Some(mark) = mark else { return Ok(()) };
        check_same_backend(waiter, mark.device(), operation)?;
        // Nobody can tell whether another library's event went into a capture.
        match mark.captured || mark.event.is_borrowed {
            true => gate.joining_capture(operation, waiter.barred_by_capture(), |driver, raw| {
                driver.wait_event(raw, mark.event.raw)
            }),
            false => gate.in_either_state(operation, |pass| mark.hold(pass)),
        }
    })
}

/// Makes the later work of `waiter` wait for the work that `other` has so far.
#[inline]
pub(crate) fn wait_for_stream(waiter: &Stream, other: &Stream) -> Result<()> {
    const OPERATION: &str = "wait_stream";
    waiter.gate().pass(OPERATION, |driver, _| {
        check_same_backend(waiter, other.device(), OPERATION)?;
        other.gate().check_thread()?;
        let touches_default = waiter.is_default() || other.is_default();
        if waiter.info().id == other.info().id
            || wait_with_reused_event(driver, waiter, other, touches_default)?
        {
            return Ok(());
        }
        let mark =
            other.gate().in_either_state(OPERATION, |pass| Mark::new(other, pass, EventFlags::default()))?;
        wait_for_mark(waiter, Some(&mark), OPERATION)
    })
}

/// The quick way, which on cuda asks the driver nothing. It returns false where it does not apply, which
/// `only_if_running` extends to another library's capture of either stream.
///
/// The event may go into another library's capture unnoticed. That is harmless, since it is only ever recorded
/// on this stream, and is released only once the stream is known not to capture.
#[inline]
pub(super) fn wait_with_reused_event(
    driver: Driver,
    waiter: &Stream,
    other: &Stream,
    only_if_running: bool,
) -> Result<bool> {
    let shared = other.gate().share();
    let is_other_lock = |_: &_| !std::ptr::eq(waiter.gate().lock, other.gate().lock);
    let _both = shared.as_ref().filter(is_other_lock).map(|_| waiter.gate().lock.share_nested());
    if other.device().gate().has_own_capture() || !other.outlives_its_handles() {
        return Ok(false);
    }
    let raw = other.info().raw;
    // Such a backend's event is queried before it is destroyed, which fails for one that was captured.
    let must_ask = only_if_running || !other.device().capabilities().prompt_release;
    if (must_ask && driver.is_capturing(raw)?)
        || (only_if_running && driver.is_capturing(waiter.info().raw)?)
    {
        return Ok(false);
    }
    let Some(mut reused) = other.listed().reused_event.try_lock() else { return Ok(false) };
    let event = match &mut *reused {
        Some(event) => event,
        none => none.insert(DriverEvent::new(driver, other.device(), raw, EventFlags::default())?),
    };
    driver.record_event(event.raw, raw)?;
    driver.wait_event(waiter.info().raw, event.raw).map(|()| true)
}
