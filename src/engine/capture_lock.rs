//! The read/write lock that keeps a capture from beginning or ending between a check and a driver call.
//!
//! Ordinary calls share it, and beginning or ending a capture takes it alone. It has three states: free or
//! shared; *wanted*, in which a capture waits for the sharers to leave and new ones wait behind it; and *held*.
//!
//! `RwLock` would not do, because a user's launch closure runs under the lock and may call onestream again.
//! Such a nested call must pass a capture that is only waiting, or the two would wait for each other.

use std::cell::RefCell;
use std::time::Duration;

use crate::backend::polling::poll_until;
use crate::error::{Error, ErrorKind, Result};
use crate::os::sync::{AtomicUsize, Ordering};

const WANTED: usize = 1 << (usize::BITS - 1);
const HELD: usize = WANTED >> 1;
/// How long a launch closure waits to begin or end a capture. Another thread's closure may be waiting for it.
const NESTED_PATIENCE: Duration = Duration::from_secs(10);

thread_local! {
    /// The addresses of the locks that this thread shares while a user's code runs on it.
    static UNDER_USER_CODE: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

/// The number of sharers, and the two flags.
#[derive(Default)]
pub(super) struct CaptureLock(AtomicUsize);

pub(super) struct Shared<'a>(&'a CaptureLock);
pub(super) struct Exclusive<'a>(&'a CaptureLock);

fn count_under_user_code(matches: impl Fn(usize) -> bool) -> usize {
    let count = |locks: &RefCell<Vec<usize>>| locks.borrow().iter().filter(|lock| matches(**lock)).count();
    UNDER_USER_CODE.try_with(count).unwrap_or(0)
}

impl CaptureLock {
    #[inline]
    pub fn share(&self) -> Shared<'_> {
        self.share_or_wait(false)
    }

    /// For a thread that has another of these locks already, and so must not queue behind a capture.
    #[inline]
    pub fn share_nested(&self) -> Shared<'_> {
        self.share_or_wait(true)
    }

    #[inline]
    fn share_or_wait(&self, nested: bool) -> Shared<'_> {
        if self.0.fetch_add(1, Ordering::Acquire) & WANTED != 0 {
            self.wait_to_share(nested);
        }
        Shared(self)
    }

    #[cold]
    fn wait_to_share(&self, nested: bool) {
        self.0.fetch_sub(1, Ordering::Relaxed);
        let obstacle = if nested || count_under_user_code(|_| true) > 0 { HELD } else { WANTED };
        self.update_within(Duration::MAX, |state| (state & obstacle == 0).then_some(state + 1));
    }

    /// Waits until the other threads' calls have returned.
    pub fn take(&self) -> Result<Exclusive<'_>> {
        let own = count_under_user_code(|lock| lock == self.address());
        let limit = if count_under_user_code(|_| true) > 0 { NESTED_PATIENCE } else { Duration::MAX };
        let wanted = self.update_within(limit, |state| (state & WANTED == 0).then_some(state | WANTED));
        let exclusive = wanted.then(|| Exclusive(self));
        let held = |_: &Exclusive| {
            self.update_within(limit, |state| (state == WANTED | own).then_some(state | HELD))
        };
        exclusive.filter(held).ok_or_else(|| {
            Error::new(
                ErrorKind::Deadlock,
                "a capture cannot begin or end inside launch_with while another thread uses its streams: \
                 put the capture around launch_with",
            )
        })
    }

    fn update_within(&self, limit: Duration, update: impl Fn(usize) -> Option<usize>) -> bool {
        poll_until(limit, || Ok(self.0.fetch_update(Ordering::AcqRel, Ordering::Relaxed, &update).is_ok()))
            .unwrap_or(false)
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Shared<'_> {
    /// Runs `body`, which must not unwind, so that it may take this lock again.
    pub fn run_user_code<T>(&self, body: impl FnOnce() -> T) -> T {
        let _ = UNDER_USER_CODE.try_with(|locks| locks.borrow_mut().push(self.0.address()));
        let result = body();
        let _ = UNDER_USER_CODE.try_with(|locks| locks.borrow_mut().pop());
        result
    }
}

impl Drop for Shared<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}

impl Drop for Exclusive<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_and(!(WANTED | HELD), Ordering::Release);
    }
}
