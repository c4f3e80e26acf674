//! Lets a thread enter the same stream again without touching its count of references.
//!
//! A scope holds a reference, and the two atomic operations for that are a large part of its cost. So leaving
//! *parks* the reference on the thread, and the next scope of that stream takes it back.
//!
//! A parked reference goes when this thread drops the stream's last handle. If another thread drops it, the
//! reference stays until this one leaves a scope or ends. So only a stream whose late release nobody can
//! notice is parked: its queue merely returns to the pool later.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Origin, Record, Stream, StreamInfo};
use crate::engine::devices::DeviceState;

thread_local! {
    // It has no destructor, so it is still there for other thread-locals' destructors.
    static PARKED: ManuallyDrop<Cell<Option<Arc<Record>>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

#[inline(always)]
fn swap(record: Option<Arc<Record>>) -> Option<Arc<Record>> {
    PARKED.with(|parked| parked.replace(record))
}

#[cold]
fn let_go(record: Arc<Record>) {
    drop(Stream(record));
}

/// Whether a stream of this kind may be parked. An adopted one may not, since its owner would be released late. Nor
/// may one in a green context, which the program can destroy as soon as it has dropped the streams.
pub(super) fn is_allowed(device: &DeviceState, info: &StreamInfo, origin: &Origin) -> bool {
    let is_in_partition = device.capabilities().partitions && info.raw.state != 0;
    matches!(origin, Origin::Default | Origin::Owned { .. }) && !is_in_partition
}

/// Drops this thread's parked reference.
pub(crate) fn release() {
    drop(swap(None));
}

impl Stream {
    /// A clone, which is the parked reference if that is to this stream.
    #[inline(always)]
    pub fn unpark_or_clone(&self) -> Self {
        #[cold]
        fn clone(stream: &Stream, _other: Option<Arc<Record>>) -> Stream {
            stream.clone()
        }
        match swap(None) {
            Some(parked) if Arc::ptr_eq(&parked, &self.0) => Self(parked),
            other => clone(self, other),
        }
    }

    /// Drops this handle, or parks it. The caller must have arranged for [`release`] when the thread ends.
    #[inline(always)]
    pub fn park(self) {
        // A failure of host work is logged at the last drop.
        let may_have_failed = self.0.had_host_work.load(Ordering::Relaxed);
        let can_linger = self.0.may_be_parked & !may_have_failed & (Arc::strong_count(&self.0) > 1);
        if let Some(unwanted) =
            if can_linger { swap(Some(self.into_record())) } else { Some(self.into_record()) }
        {
            let_go(unwanted);
        }
    }

    /// Drops this thread's parked reference, if that is to this stream.
    #[inline]
    pub(super) fn release_if_parked(&self) {
        swap(swap(None).filter(|parked| !Arc::ptr_eq(parked, &self.0)));
    }
}

impl Drop for Stream {
    #[inline]
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) == 2 {
            self.release_if_parked();
        }
    }
}
