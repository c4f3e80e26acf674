//! Keeping a plugin from being finalized while a thread is inside it.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The number of threads inside a plugin, and in the top bit whether it is finalized.
#[derive(Default)]
pub(super) struct InUse(AtomicUsize);

const CLOSED: usize = 1 << (usize::BITS - 1);

impl InUse {
    /// Runs `body`, unless the plugin is finalized.
    #[inline]
    pub fn enter<T>(&self, body: impl FnOnce() -> T) -> Option<T> {
        let open = self.0.fetch_add(1, Ordering::Acquire) & CLOSED == 0;
        let result = open.then(body);
        self.0.fetch_sub(1, Ordering::Release);
        result
    }

    /// Succeeds only if nobody is inside.
    pub fn close(&self) -> bool {
        self.0.compare_exchange(0, CLOSED, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }
}
