//! When a driver must not be called: after a fork, during exit, and inside its own callbacks.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result};

/// How long exit waits for a helper thread to come out of a driver.
const EXIT_PATIENCE: Duration = Duration::from_millis(500);

static FORKED: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
static HELPERS_IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static RESTRICTED: Cell<bool> = const { Cell::new(false) };
    static NUMBER: Cell<u64> = const { Cell::new(0) };
}

/// Starts to watch for fork. Drivers do not reveal one, and a lock may be held across it.
pub(crate) fn watch_fork() {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    if !WATCHING.swap(true, SeqCst) {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Stops the helper threads at exit. Handlers run last to first, so this is called after each vendor
/// library has registered its own.
pub(crate) fn watch_exit() {
    // SAFETY: the handler takes no lock and does not unwind.
    unsafe { libc::atexit(stop_helpers) };
}

pub(crate) extern "C" fn stop_helpers() {
    if EXITING.swap(true, SeqCst) || forked() {
        return;
    }
    let start = Instant::now();
    while HELPERS_IN_DRIVER.load(SeqCst) > 0 && start.elapsed() < EXIT_PATIENCE {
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
pub(crate) fn forked() -> bool {
    FORKED.load(Relaxed)
}

/// Whether a drop must leave everything alone: no lock, no driver.
#[inline]
pub(crate) fn is_over() -> bool {
    forked() || EXITING.load(Relaxed)
}

#[inline]
pub(crate) fn check_not_forked() -> Result<()> {
    if forked() { Err(fork_error()) } else { Ok(()) }
}

#[cold]
fn fork_error() -> Error {
    Error::new(
        ErrorKind::Forked,
        "this process was forked after onestream was first used, and streams do not survive a fork: fork \
         earlier, or start the child afresh (multiprocessing's \"spawn\" method)",
    )
}

/// Whether this thread is in a driver's callback or is ending, so that releases must be put off.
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

/// A number that no other thread ever has. Unlike `thread::current`, it works while a thread ends.
pub(crate) fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Relaxed));
    }
    NUMBER.get()
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.to_owned()).spawn(body).map(drop).map_err(|cause| {
        let message = format!("could not start the thread {name} ({cause}): raise the limit on threads");
        Error::new(ErrorKind::LimitExceeded, message)
    })
}
