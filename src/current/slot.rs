//! A process-wide value that threads cache, with an epoch that tells them when to look again.

use crate::os::sync::{AtomicU64, Mutex, Ordering, lock};

/// Aligned so that no other write lands on the line that every read loads.
#[repr(align(128))]
pub(crate) struct ProcessSlot<T> {
    epoch: AtomicU64,
    value: Mutex<Option<T>>,
}

impl<T> Default for ProcessSlot<T> {
    fn default() -> Self {
        Self { epoch: AtomicU64::new(1), value: Mutex::new(None) }
    }
}

impl<T: Clone> ProcessSlot<T> {
    /// Never 0. Read it before `get`: what is then cached is at least as new as its epoch.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    pub fn get(&self) -> Option<T> {
        lock(&self.value).clone()
    }

    /// Returns the old value, so that it is dropped outside the lock.
    pub fn replace(&self, value: T) -> Option<T> {
        let old = lock(&self.value).replace(value);
        self.invalidate();
        old
    }

    pub fn invalidate(&self) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }
}
