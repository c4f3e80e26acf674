//! Noticing `fork`. Drivers do not reveal one, and the child inherits locks that no thread of its own holds.
//!
//! Each process has a *generation*: 0 in the first, and one more in each child. State that records its
//! generation can tell that it was inherited.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};

use crate::error::{Error, ErrorKind};

static GENERATION: AtomicU64 = AtomicU64::new(0);
static IN_CHILD: OnceLock<fn()> = OnceLock::new();
/// Held across each fork, and by [`postponed`].
static FORK_LOCK: AtomicBool = AtomicBool::new(false);

/// How many forks lie between the first process and this one.
#[inline]
pub fn generation() -> u64 {
    GENERATION.load(Ordering::Relaxed)
}

#[cold]
pub(crate) fn refusal() -> Error {
    Error::new(
        ErrorKind::Forked,
        "this process was forked after its parent had used this backend, and streams do not survive a fork: \
         fork earlier, or start the child afresh (multiprocessing's \"spawn\" method)",
    )
}

extern "C" fn take_lock() {
    while FORK_LOCK.swap(true, Ordering::Acquire) {
        std::thread::yield_now();
    }
}

extern "C" fn release_lock() {
    FORK_LOCK.store(false, Ordering::Release);
}

/// Starts to count generations. `in_child` runs in each child, on the thread that forked, and must not
/// allocate or lock. Only the first call counts.
pub(crate) fn watch(in_child: fn()) {
    extern "C" fn begin_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
        release_lock();
        super::exit::forget_helpers();
        IN_CHILD.get().inspect(|in_child| in_child());
    }
    if IN_CHILD.set(in_child).is_ok() {
        // SAFETY: the handlers do not unwind, and the child's writes only atomics and its thread's own state.
        unsafe { super::platform::around_fork(take_lock, release_lock, begin_child) };
    }
}

/// Runs `body` while no fork can happen, so that a child never inherits a lock that `body` takes.
/// It must be short, and must not unwind.
pub(crate) fn postponed<T>(body: impl FnOnce() -> T) -> T {
    take_lock();
    let result = body();
    release_lock();
    result
}

/// A `static` that a forked child sees afresh. The parent's value is leaked there, since it may be half changed.
pub(crate) struct PerProcess<T>(AtomicPtr<(u64, T)>);

impl<T: Default + Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn get(&'static self) -> &'static T {
        loop {
            let seen = self.0.load(Ordering::Acquire);
            // SAFETY: the pointer is null or a published box, and those are never freed.
            if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|(made_in, _)| *made_in == generation())
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((generation(), T::default())));
            if self.0.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Relaxed).is_err() {
                // SAFETY: another thread's box was published, so nobody has seen this one.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
