//! Keeping our helper threads out of a driver that is shutting down.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long exit waits for a helper thread to come out of a driver.
const PATIENCE: Duration = Duration::from_millis(500);

static EXITING: AtomicBool = AtomicBool::new(false);
static HELPERS_IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

/// Has `handler`, which must not unwind, run at exit. Handlers run last to first.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler stays loaded, since a copy of the crate pins its library at first use.
    unsafe { libc::atexit(handler) };
}

/// Turns the helper threads away from now on, and waits for those that are inside a driver.
pub(crate) extern "C" fn stop_helpers() {
    if EXITING.swap(true, SeqCst) {
        return;
    }
    let start = Instant::now();
    while HELPERS_IN_DRIVER.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Runs a helper thread's driver calls, unless the process is exiting.
pub(crate) fn unless_exiting<T>(body: impl FnOnce() -> T) -> Option<T> {
    HELPERS_IN_DRIVER.fetch_add(1, SeqCst);
    let result = (!EXITING.load(SeqCst)).then(body);
    HELPERS_IN_DRIVER.fetch_sub(1, SeqCst);
    result
}

#[inline]
pub(crate) fn is_exiting() -> bool {
    EXITING.load(Relaxed)
}

/// A forked child has none of its parent's threads.
pub(super) fn forget_helpers() {
    HELPERS_IN_DRIVER.store(0, Relaxed);
}
