//! What a library with a current stream of its own must provide, to be kept in step.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

use crate::backend::HostWork;
use crate::backend::names::{Device, Name};
use crate::engine::streams::{Owner, Stream};
use crate::error::Result;

/// How a framework behaves.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Traits {
    /// Reads follow the reachable framework of the lowest rank.
    pub rank: u32,
    /// It has one stream for all threads.
    pub process_wide: bool,
    /// It keeps a reference for as long as it uses a handle, so the stream need not be kept forever.
    pub holds_reference: bool,
}

impl Traits {
    /// Those of a framework that a user registers.
    pub const REGISTERED: Self = Self { rank: 100, process_wide: false, holds_reference: false };

    /// Those of a library that merely carries a stream for its callers. Its default stream says nothing about
    /// the program's choice, and it does not stand in the way of a process-wide stream.
    pub const PASSIVE: Self = Self { rank: 1000, process_wide: false, holds_reference: true };

    pub(super) fn is_passive(self) -> bool {
        self.rank >= Self::PASSIVE.rank
    }
}

/// A library with its own current stream, to which streams are given as handles of type `S`. The stream's
/// device is current during `set`, `enter` and the undo.
///
/// # Safety
/// `current` must return a stream of that device that lives as long as `owner`'s result, or forever.
#[doc(hidden)]
pub unsafe trait Framework<S>: Send + Sync + 'static {
    /// How it behaves.
    fn traits(&self) -> Result<Traits>;
    /// Its stream's handle, or `None` if this thread cannot reach it now.
    fn current(&self, device: Device) -> Result<Option<usize>>;
    /// What keeps its current stream alive.
    fn owner(&self, _device: Device) -> Result<Option<Owner>> {
        Ok(None)
    }
    /// Sets its stream, and returns false if it is out of reach.
    fn set(&self, stream: S) -> Result<bool>;
    /// Sets its stream, and returns the work that puts back exactly what it had. `None` if it is out of reach.
    fn enter(&self, stream: S) -> Result<Option<HostWork>>;
}

/// What one library holds as current on this thread.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holding {
    /// The library.
    pub name: String,
    /// Its stream's handle, or `None` if this thread cannot reach it now.
    pub raw: Option<usize>,
    /// False if that is not the stream that onestream reports.
    pub agrees: bool,
}

pub(super) struct Attached {
    /// Never reused, so it tells a framework from one that was attached later under its name.
    pub number: u64,
    pub name: String,
    pub backend: Name,
    pub traits: Traits,
    /// It is imported, but has not touched a device yet.
    pub unused: AtomicBool,
    pub framework: Box<dyn Framework<Stream>>,
}

impl Attached {
    #[inline]
    pub fn is_unused(&self) -> bool {
        self.unused.load(Ordering::Relaxed)
    }

    /// Whether reads follow it to the stream with the handle `raw`.
    #[inline]
    pub fn leads_to(&self, raw: usize) -> bool {
        raw != 0 || !(self.traits.is_passive() || self.is_unused())
    }
}
