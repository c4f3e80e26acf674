//! The only way to a driver. No other part of the engine holds a backend.
//!
//! [`Gate`] refuses every call that is made after a fork, or from inside a driver's callback.
//!
//! [`StreamGate`] adds what depends on one stream. A stream is either *running* its work or *capturing* it
//! into a graph, and many calls are right in only one of the two. So its state must not change between the
//! check and the call:
//! - A stream starts to capture when a capture begins on it, or when it waits for a captured event. Both take
//!   the stream's lock alone, which every other call shares. For a blocking stream they take the default stream's
//!   too, since any call on that one would ruin the capture.
//! - All streams of a capture stop when it ends. That takes the backend's `ending` lock alone, which every
//!   call into a capture shares. NVIDIA's driver crashes if such a call runs beside the end.
//!
//! Another library's capture takes none of these locks. Calls that could be harmed by it look again afterwards.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::capture_lock::{CaptureLock, Shared};
use crate::backend::names::Name;
use crate::backend::{Backend, Capabilities, RawStream};
use crate::error::{Error, ErrorKind, Result};
use crate::os::sync::lock;
use crate::os::{exit, fork, thread};

/// A backend that may be called. It is valid only inside the closure that it was passed to.
pub(crate) type Driver<'a> = &'a dyn Backend;

#[cold]
pub(crate) fn capture_refusal() -> Error {
    Error::new(
        ErrorKind::Capturing,
        "a graph is being captured, and this would invalidate it: do it before or after the capture",
    )
}

#[cold]
pub(crate) fn bound_to_thread() -> Error {
    Error::state(
        "this handle means another stream on every thread, so only the thread that adopted it may use it: \
         make a new stream to share",
    )
}

/// The gate of one backend.
pub(crate) struct Gate {
    backend: &'static dyn Backend,
    name: Name,
    generation: u64,
    reentrant: bool,
    can_capture: bool,
    ending: CaptureLock,
    /// The ids of the captures that onestream began, and their number.
    own_captures: Mutex<HashSet<u64>>,
    own_capture_count: AtomicUsize,
}

impl Gate {
    pub(super) fn new(name: Name, backend: &'static dyn Backend, can: &Capabilities) -> Self {
        Self {
            backend,
            name,
            generation: fork::generation(),
            reentrant: can.reentrant,
            can_capture: can.capture,
            ending: CaptureLock::default(),
            own_captures: Mutex::default(),
            own_capture_count: AtomicUsize::new(0),
        }
    }

    /// Runs `body` on the driver, and names the backend and `operation` in its error.
    #[inline(always)]
    pub fn pass<T>(&self, operation: &str, body: impl FnOnce(Driver) -> Result<T>) -> Result<T> {
        // `|` and `&` cost fewer branches than `||` and `&&`, and every driver call passes here.
        let outcome = match self.is_inherited() | (thread::is_restricted() & !self.reentrant) {
            true => Err(self.refusal()),
            false => body(self.backend),
        };
        outcome.map_err(|error| self.explain(error, operation))
    }

    /// As `pass`, for a call on something that is part of a capture.
    pub(super) fn pass_into_capture<T>(
        &self,
        operation: &str,
        body: impl FnOnce(Driver) -> Result<T>,
    ) -> Result<T> {
        self.pass(operation, |driver| {
            let _cannot_end = self.ending.share_nested();
            body(driver)
        })
    }

    /// Whether the backend was opened by a process that this one was forked from.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    #[inline]
    pub fn check_not_inherited(&self, operation: &str) -> Result<()> {
        if self.is_inherited() { Err(self.explain(fork::refusal(), operation)) } else { Ok(()) }
    }

    /// Whether a drop must leave everything alone: no lock, no driver.
    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.is_inherited() || exit::is_exiting()
    }

    /// Whether onestream itself is capturing on any stream of the backend.
    #[inline]
    pub(super) fn has_own_capture(&self) -> bool {
        self.own_capture_count.load(Ordering::Acquire) > 0
    }

    pub(super) fn forget_capture(&self, number: u64) {
        if lock(&self.own_captures).remove(&number) {
            self.own_capture_count.fetch_sub(1, Ordering::AcqRel);
        }
    }

    #[cold]
    pub fn explain(&self, error: Error, operation: &str) -> Error {
        error.during(self.name.as_str(), operation)
    }

    #[cold]
    fn refusal(&self) -> Error {
        if self.is_inherited() {
            return fork::refusal();
        }
        let message = "work that a driver calls back may not call a driver: do this after the work, or on another thread";
        self.explain(Error::state(message), "enqueue")
    }
}

/// The capture that a stream is part of.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) struct CaptureId {
    pub number: u64,
    /// Whether onestream began it. Otherwise its end, and the launches of its graph, cannot be seen.
    pub is_own: bool,
}

/// The right to call the driver about one stream, whose state stays as `capture` says.
pub(super) struct Pass<'a> {
    pub driver: Driver<'a>,
    pub raw: RawStream,
    pub capture: Option<CaptureId>,
    locks: [Option<Shared<'a>>; 2],
}

impl Pass<'_> {
    /// Runs `body`, which must not unwind, so that it may use onestream.
    pub fn run_user_code<T>(&self, body: impl FnOnce() -> T) -> T {
        match &self.locks {
            [Some(stream), Some(ending)] => stream.run_user_code(|| ending.run_user_code(body)),
            [Some(only), None] | [None, Some(only)] => only.run_user_code(body),
            [None, None] => body(),
        }
    }

    /// Fails if another library has begun or ended a capture of the stream since the check.
    pub fn check_unchanged(&self) -> Result<()> {
        if self.driver.is_capturing(self.raw)? == self.capture.is_some() {
            return Ok(());
        }
        let message = "another library began or ended a capture of this stream during the call: \
                       keep other threads off a stream while it is captured";
        Err(Error::new(ErrorKind::Capturing, message))
    }
}

/// The gate of one stream.
#[derive(Clone, Copy)]
pub(crate) struct StreamGate<'a> {
    pub(super) gate: &'a Gate,
    pub(super) raw: &'a RawStream,
    /// The only thread that may use the stream, or 0 for any.
    pub(super) thread: u64,
    pub(super) lock: &'a CaptureLock,
}

impl<'a> StreamGate<'a> {
    #[inline]
    pub fn check_thread(self) -> Result<()> {
        #[cold]
        fn check_is(owner: u64) -> Result<()> {
            if owner == thread::number() { Ok(()) } else { Err(bound_to_thread()) }
        }
        if self.thread == 0 { Ok(()) } else { check_is(self.thread) }
    }

    /// For a call that is right whatever the stream's state, and that changes nothing in a capture.
    #[inline(always)]
    pub(super) fn pass<T>(
        self,
        operation: &str,
        body: impl FnOnce(Driver, RawStream) -> Result<T>,
    ) -> Result<T> {
        self.gate.pass(operation, |driver| self.check_thread().and_then(|()| body(driver, *self.raw)))
    }

    /// Keeps the stream from starting to capture. `None` where onestream cannot capture.
    #[inline]
    pub(super) fn share(self) -> Option<Shared<'a>> {
        self.gate.can_capture.then(|| self.lock.share())
    }

    /// For a call that would ruin a capture of the stream, so the driver must not see it then.
    #[inline(always)]
    pub(super) fn outside_capture<T>(
        self,
        operation: &str,
        body: impl FnOnce(&Pass) -> Result<T>,
    ) -> Result<T> {
        self.pass(operation, |driver, _| {
            // The lock comes first, because its atomic operation waits for every store before it.
            let locks = [self.share(), None];
            if driver.is_capturing(*self.raw)? {
                return Err(capture_refusal());
            }
            body(&Pass { driver, raw: *self.raw, capture: None, locks })
        })
    }

    /// For a call that does one thing in a capture and another outside.
    #[inline(always)]
    pub(super) fn in_either_state<T>(
        self,
        operation: &str,
        body: impl FnOnce(&Pass) -> Result<T>,
    ) -> Result<T> {
        self.pass(operation, |driver, raw| {
            let mut pass = Pass { driver, raw, capture: None, locks: [self.share(), None] };
            if driver.is_capturing(raw)? {
                // The default stream cannot capture. It says this while a blocking stream does, which a call would ruin.
                if raw.is_default() {
                    return Err(capture_refusal());
                }
                pass.locks[1] = Some(self.gate.ending.share());
                pass.capture = self.capture_id(driver)?;
            }
            body(&pass)
        })
    }

    /// The capture may have ended since the caller's check, so this checks again. `ending` must be shared.
    #[cold]
    fn capture_id(self, driver: Driver) -> Result<Option<CaptureId>> {
        if !driver.is_capturing(*self.raw)? {
            return Ok(None);
        }
        let number = driver.capture_id(*self.raw)?;
        Ok(Some(CaptureId { number, is_own: lock(&self.gate.own_captures).contains(&number) }))
    }

    /// For a wait for a captured event, which draws the stream into that capture.
    pub(super) fn joining_capture(
        self,
        operation: &str,
        barred: Option<&CaptureLock>,
        wait: impl FnOnce(Driver, RawStream) -> Result<()>,
    ) -> Result<()> {
        self.pass(operation, |_, raw| {
            let _alone = self.lock.take_with(barred)?;
            self.gate.pass_into_capture(operation, |driver| wait(driver, raw))
        })
    }

    /// Begins a capture, and returns its number.
    pub(super) fn begin_capture(self, barred: Option<&CaptureLock>) -> Result<u64> {
        self.pass("capture", |driver, raw| {
            let _alone = self.lock.take_with(barred)?;
            if driver.is_capturing(raw)? {
                return Err(capture_refusal());
            }
            driver.begin_capture(raw)?;
            self.claim_capture().inspect_err(|_| abandon_capture(driver, raw))
        })
    }

    /// Counts the stream's capture as onestream's own until it is forgotten, and returns its number.
    pub(super) fn claim_capture(self) -> Result<u64> {
        let number = self.pass("capture", |driver, raw| driver.capture_id(raw))?;
        lock(&self.gate.own_captures).insert(number);
        self.gate.own_capture_count.fetch_add(1, Ordering::AcqRel);
        Ok(number)
    }

    /// Ends the capture that began on this stream, even if it fails, and returns the driver's graph.
    pub(super) fn end_capture(self, number: u64) -> Result<usize> {
        self.pass("capture", |driver, raw| {
            let _alone = self.gate.ending.take()?;
            let graph = driver.end_capture(raw).inspect_err(|_| abandon_capture(driver, raw));
            self.gate.forget_capture(number);
            graph
        })
    }
}

/// A stream must not be left capturing because some call on the way failed. The caller reports that failure.
fn abandon_capture(driver: Driver, raw: RawStream) {
    if driver.is_capturing(raw).unwrap_or(true) {
        let _ = driver.end_capture(raw).and_then(|graph| driver.destroy_graph(graph, raw));
    }
}
