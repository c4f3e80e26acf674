//! The counter that tells threads to read the current stream again.
//!
//! A thread may reuse an answer for as long as the epoch has the value that it had *before* the answer was
//! looked up. Whoever changes what another thread would read advances the epoch *after* that change.

use std::sync::atomic::{AtomicU64, Ordering};

/// Aligned so that no other write lands on the cache line that every read loads.
#[repr(align(128))]
struct Aligned(AtomicU64);

static EPOCH: Aligned = Aligned(AtomicU64::new(1));

/// The counter itself, for read caches. It is never 0.
pub(crate) fn counter() -> &'static AtomicU64 {
    &EPOCH.0
}

#[inline]
pub(crate) fn now() -> u64 {
    EPOCH.0.load(Ordering::Acquire)
}

pub(crate) fn advance() {
    EPOCH.0.fetch_add(1, Ordering::AcqRel);
}
