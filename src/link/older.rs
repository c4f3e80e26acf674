//! Working with the engine of release 0.1.0, whose table ends before the calls on events, buffers and graphs.

use std::sync::atomic::AtomicU64;

use super::directory::Device;
use super::election::Seam;
use super::handles::{DeviceRef, FrameHandle, Stream};
use super::seam::{self, EngineTable, RELEASED_TABLE_SIZE};
use super::tables::Remote;
use super::wire::Epoch;
use crate::engine::current::thread::{self, ForgetAnswers};
use crate::engine::epoch;
use crate::error::Result;

/// Where a call goes when the engine is of that release. With any other, every call goes to the engine.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Route {
    /// To that engine. If its table lacks the call, the result is an `Unsupported` error.
    Engine,
    /// Likewise, and this copy then empties its read cache, since that engine tells nobody of a change.
    ChangesCurrent,
    /// To this copy's own engine, which then has the other's backends and stand-ins for its streams.
    Work,
}

impl Remote<EngineTable> {
    #[inline]
    fn is_first_release(&self) -> bool {
        self.size() == RELEASED_TABLE_SIZE
    }

    #[inline]
    pub(super) fn after_call(&self, route: Route) {
        if route == Route::ChangesCurrent && self.is_first_release() {
            thread::forget_answers();
        }
    }
}

impl Seam {
    #[inline]
    pub fn route(self, route: Route) -> Self {
        if route == Route::Work && self.is_first_release() { Self::Local } else { self }
    }

    #[inline]
    fn is_first_release(&self) -> bool {
        matches!(self, Self::Remote(engine) if engine.is_first_release())
    }
}

/// For how long an answer of [`read_current`] holds, if its thread changes nothing.
pub(crate) struct Validity {
    /// It does not hold once this counter has left `value`.
    pub counter: &'static AtomicU64,
    pub value: u64,
    /// Until then it holds only if `current_id` says so, because something can change it unannounced.
    pub must_confirm: bool,
}

/// The device's current stream. `forget` is called on this thread when the thread next changes it, or ends.
#[inline]
pub(crate) fn read_current(device: &'static Device, forget: ForgetAnswers) -> Result<(Stream, Validity)> {
    if !Seam::get()?.is_first_release() {
        let (stream, Epoch(counter, value), must_confirm) = seam::watch_current(device.handle, forget)?;
        return Ok((stream, Validity { counter, value, must_confirm }));
    }
    let stream = seam::current_stream(device.into())?;
    thread::watch(forget);
    Ok((stream, Validity { counter: epoch::counter(), value: epoch::now(), must_confirm: true }))
}

pub(crate) fn release_unused(device: DeviceRef) -> Result<()> {
    if Seam::get()?.is_first_release() {
        seam::release_work_spares(device)?;
    }
    seam::release_spares(device)
}

/// A frame that starts with this thread's streams. That release can only give it the innermost scope's.
pub(crate) fn inherit_frame() -> Result<FrameHandle> {
    if Seam::get()?.is_first_release() {
        seam::new_frame(seam::innermost()?.0)
    } else {
        seam::new_inheriting_frame()
    }
}
