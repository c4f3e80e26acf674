//! Starting threads, telling them apart, and knowing when one must not call a driver.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Error, ErrorKind, Result};

thread_local! {
    static RESTRICTED: Cell<bool> = const { Cell::new(false) };
    static NUMBER: Cell<u64> = const { Cell::new(0) };
}

/// Whether this thread is inside a driver's callback, or is ending. It may then call no driver, and drop
/// nothing that could.
#[inline]
pub(crate) fn is_restricted() -> bool {
    RESTRICTED.get()
}

/// Runs `body`, which must not unwind, with [`is_restricted`] true.
pub(crate) fn restricted<T>(body: impl FnOnce() -> T) -> T {
    let before = RESTRICTED.replace(true);
    let result = body();
    RESTRICTED.set(before);
    result
}

/// A number, never 0, that no other thread ever has. Unlike `thread::current`, it works while a thread ends.
pub(crate) fn number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    NUMBER.get()
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.to_owned()).spawn(body).map(drop).map_err(|cause| {
        let message = format!("could not start the thread {name} ({cause}): raise the limit on threads");
        Error::new(ErrorKind::LimitExceeded, message)
    })
}

/// Has `clean_up`, which must not unwind, run when this thread ends, in place of any given earlier.
pub(crate) fn on_end(clean_up: fn()) {
    super::platform::on_thread_end(clean_up);
}
