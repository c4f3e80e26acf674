//! The immutable record behind a [`Stream`], and what its last handle releases.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::Stream;
use crate::backend::RawStream;
use crate::event::Lease;
use crate::runtime::{DeviceState, host};
use crate::{Result, janitor, process};

/// Whatever keeps a foreign stream alive.
pub type Owner = Box<dyn Any + Send + Sync>;

/// What is known of a queue. It passes between copies of the crate, so its layout is frozen.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Facts {
    pub id: u64,
    pub raw: RawStream,
    /// The only thread that may use it, or 0.
    pub thread: u64,
    pub priority: i32,
    /// False for a foreign stream, since asking for its flags can ruin a capture.
    pub flags_known: bool,
    pub blocking: bool,
}

impl Facts {
    pub fn new(raw: RawStream, priority: i32, blocking: Option<bool>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self {
            id,
            raw,
            thread: 0,
            priority,
            flags_known: blocking.is_some(),
            blocking: blocking == Some(true),
        }
    }
}

#[derive(Default)]
pub(crate) enum Origin {
    /// Nothing to release: a default stream, or one adopted on a promise.
    #[default]
    Borrowed,
    /// Made here. Once lent, its queue is reused but never destroyed.
    Owned { lent: AtomicBool },
    /// Adopted with an owner. `base` is the one record that the pool lists for this queue.
    Kept { base: Stream, owner: Owner },
    /// A reference to the host copy's record.
    Hosted(crate::share::HostRecord),
}

pub(crate) struct Record {
    pub facts: Facts,
    pub device: &'static DeviceState,
    pub origin: Origin,
    /// The event that `wait_stream` records on this stream, again and again.
    pub join: Mutex<Option<Lease>>,
}

impl Drop for Record {
    fn drop(&mut self) {
        // The event goes first: the owner may hold the context that it belongs to.
        let parts = (self.join.get_mut().ok().and_then(Option::take), std::mem::take(&mut self.origin));
        if process::is_over() {
            return std::mem::forget(parts);
        }
        match &parts.1 {
            Origin::Owned { lent } => self.device.retire_stream(self, lent.load(Ordering::Relaxed)),
            Origin::Borrowed => self.device.streams.unlist(self),
            Origin::Kept { .. } | Origin::Hosted(_) => janitor::release(parts),
        }
    }
}

impl Stream {
    pub(crate) fn from_parts(device: &'static DeviceState, facts: Facts, origin: Origin) -> Self {
        Self(Arc::new(Record { facts, device, origin, join: Mutex::new(None) }))
    }

    /// The owner that it was adopted with.
    #[doc(hidden)]
    pub fn owner(&self) -> Option<&(dyn Any + Send + Sync)> {
        match &self.0.origin {
            Origin::Kept { owner, .. } => Some(&**owner),
            _ => None,
        }
    }

    /// Keeps the raw handle valid for good, for a library that holds it without a reference.
    #[doc(hidden)]
    pub fn lend(&self) -> Result<()> {
        process::check_not_forked()?;
        match &self.0.origin {
            Origin::Borrowed => {}
            Origin::Owned { lent } => lent.store(true, Ordering::Relaxed),
            Origin::Kept { base, .. } if matches!(base.0.origin, Origin::Owned { .. }) => base.lend()?,
            Origin::Kept { .. } if self.0.facts.raw.handle <= 2 => {}
            Origin::Kept { .. } => self.0.device.streams.keep_for_good(self),
            Origin::Hosted(_) => host::get().map_or(Ok(()), |host| host.lend(self.clone()))?,
        }
        Ok(())
    }
}
