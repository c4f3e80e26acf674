//! A counted handle to a queue of work, and the calls that concern only that queue.
//!
//! Who owns the queue is its [`Origin`]. What happens when the last handle goes is the pool's business.
#![allow(unsafe_code)]

pub(crate) mod parked;
pub(crate) mod pool;
mod record;
pub(crate) mod request;

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use record::Origin;
pub use record::Owner;
pub(super) use record::{LastOuter, Order};
pub(crate) use record::{Record, StreamInfo};

use super::capture_lock::CaptureLock;
use super::devices::DeviceState;
use super::driver_events::DriverEvent;
use super::gate::{Pass, StreamGate};
use crate::backend::{EventFlags, HostWork, RawEvent};
use crate::error::Result;
use crate::os::sync::lock;

#[derive(Clone)]
pub(crate) struct Stream(pub Arc<Record>);

impl Stream {
    /// The same reference, which stays counted.
    #[inline(always)]
    pub fn into_record(self) -> Arc<Record> {
        // SAFETY: the handle is never dropped, so the reference has one holder.
        unsafe { std::ptr::read(&std::mem::ManuallyDrop::new(self).0) }
    }

    #[inline]
    pub fn info(&self) -> &StreamInfo {
        &self.0.info
    }

    #[inline]
    pub fn device(&self) -> &'static DeviceState {
        self.0.device
    }

    #[inline]
    pub fn gate(&self) -> StreamGate<'_> {
        let Record { info, device, lock, .. } = &*self.0;
        StreamGate { gate: device.gate(), raw: &info.raw, thread: info.thread, lock }
    }

    /// The default stream's lock, if a capture of this stream bars calls on that one.
    pub(super) fn barred_by_capture(&self) -> Option<&'static CaptureLock> {
        (self.0.order == Order::Driver && !self.is_default()).then(|| pool::default_lock(self.device()))
    }

    /// Whether it is foreign, and its owner is known to keep it alive.
    pub(super) fn is_kept_by_owner(&self) -> bool {
        self.owner().is_some() && !self.outlives_its_handles() && self.info().thread == 0
    }

    /// Whether it may be noted for a later wait. A foreign stream without an owner may be gone by then.
    pub(super) fn can_be_remembered(&self) -> bool {
        self.outlives_its_handles() || self.is_kept_by_owner()
    }

    /// The record that all handles to this queue have in common.
    #[inline]
    pub(super) fn listed(&self) -> &Record {
        if let Origin::WithOwner { listed, .. } = &self.0.origin { &listed.0 } else { &self.0 }
    }

    /// Whether the queue is sure to exist for as long as the engine wants to ask about it.
    #[inline]
    pub(super) fn outlives_its_handles(&self) -> bool {
        matches!(self.listed().origin, Origin::Default | Origin::Owned { .. })
    }

    pub fn set_name(&self, name: String) -> Result<()> {
        self.listed().name.get_or_init(|| name.as_str().into());

        self.gate().pass("name", |driver, raw| driver.name_stream(raw, name))
    }

    pub fn listed_name(&self) -> Option<String> {
        self.listed().name.get().map(ToString::to_string)
    }

    #[inline]
    pub fn is_default(&self) -> bool {
        matches!(self.listed().origin, Origin::Default)
    }

    pub(super) fn is_made_here(&self) -> bool {
        matches!(self.0.origin, Origin::Owned { .. })
    }

    pub fn owner(&self) -> Option<&(dyn Any + Send + Sync)> {
        if let Origin::WithOwner { owner, .. } = &self.0.origin { Some(&**owner) } else { None }
    }

    /// Keeps the raw handle valid forever, for a library that holds it without a reference. For a stream
    /// that was adopted without an owner, that is the adopter's duty.
    #[inline]
    pub fn make_immortal(&self) -> Result<()> {
        self.device().gate().check_not_inherited("keep")?;
        match &self.listed().origin {
            Origin::Owned { immortal } => immortal.store(true, Ordering::Relaxed),
            Origin::Borrowed if self.owner().is_some() && self.info().thread == 0 => pool::leak_foreign(self),
            _ => {}
        }
        Ok(())
    }

    pub fn check_on(&self, device: &DeviceState, operation: &str) -> Result<()> {
        if self.device().is(device) {
            return Ok(());
        }
        // After a fork, cpu has two devices of each name.
        self.device().gate().check_not_inherited(operation)?;
        device.gate().check_not_inherited(operation)?;
        Err(self.device().name().is_not(device.name(), operation))
    }

    /// On a GPU, asking an idle blocking stream says nothing of the default stream's earlier work. An event does.
    #[inline]
    pub(super) fn misses_default_when_idle(&self) -> bool {
        self.0.order == Order::Driver
            && !self.device().capabilities().waits_cover_default
            && !self.is_default()
    }

    fn ask_through_event<T>(&self, pass: &Pass, ask: impl FnOnce(RawEvent) -> Result<T>) -> Result<T> {
        let event = DriverEvent::new(pass.driver, self.device(), pass.raw, EventFlags::default())?;
        pass.driver.record_event(event.raw, pass.raw)?;
        let answer = ask(event.raw)?;
        pass.driver.take_failure(pass.raw, pass.driver.work_mark(pass.raw)?).map(|()| answer)
    }

    #[inline]
    pub fn query(&self) -> Result<bool> {
        let is_done = self.gate().outside_capture("query", |pass| match self.misses_default_when_idle() {
            true => self.ask_through_event(pass, |event| pass.driver.query_event(event)),
            false => pass.driver.query_stream(pass.raw),
        })?;
        self.report_to_request(u64::MAX).map(|()| is_done)
    }

    #[inline]
    pub fn synchronize(&self) -> Result<()> {
        self.gate().outside_capture("synchronize", |pass| match self.misses_default_when_idle() {
            true => self.ask_through_event(pass, |event| pass.driver.synchronize_event(event)),
            false => pass.driver.synchronize_stream(pass.raw),
        })?;
        self.report_to_request(u64::MAX)
    }

    pub fn is_capturing(&self) -> Result<bool> {
        self.gate().pass("is_capturing", |driver, raw| driver.is_capturing(raw))
    }

    /// Runs `work` exactly once, in stream order, or returns an error and never runs it.
    #[inline]
    pub fn enqueue(&self, work: HostWork) -> Result<()> {
        self.gate().outside_capture("enqueue", |pass| self.submit_host_work(pass, work))
    }

    #[inline]
    pub(super) fn submit_host_work(&self, pass: &Pass, work: HostWork) -> Result<()> {
        // Written only once, since threads that enqueue would otherwise fight over its cache line.
        if !self.listed().had_host_work.load(Ordering::Relaxed) {
            self.listed().had_host_work.store(true, Ordering::Relaxed);
            self.release_if_parked();
        }
        let work = self.keeping_failure(work);
        if !self.device().capabilities().capture {
            return pass.driver.enqueue(pass.raw, work);
        }
        // Another library may begin a capture after the gate's check, and its graph would swallow the work.
        // So the work is submitted in a slot, from which it can be taken back.
        let slot = Arc::new(Mutex::new(Some(work)));
        let take = |slot: &Mutex<Option<HostWork>>| lock(slot).take();
        let in_stream = slot.clone();
        let submitted =
            HostWork(Box::new(move |in_driver| take(&in_stream).map_or(Ok(()), |work| work.0(in_driver))));
        pass.run_user_code(|| {
            let outcome = pass.driver.enqueue(pass.raw, submitted).and_then(|()| pass.check_unchanged());
            outcome.or_else(|error| take(&slot).map_or(Ok(()), |_never_ran| Err(error)))
        })
    }
}
