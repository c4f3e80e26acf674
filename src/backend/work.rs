//! Host work on its way through a backend.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, ErrorKind, Result};
use crate::os::thread;

/// A closure to run in stream order. Running it never unwinds: a panic comes back as an error.
pub struct HostWork(pub(crate) Callback);

/// The argument says whether the thread is inside a driver's callback.
pub(crate) type Callback = Box<dyn FnOnce(bool) -> Result<()> + Send>;

/// A function and its argument.
type AtReturn = (fn(u64), u64);

#[derive(Clone, Copy)]
enum ThreadState {
    Elsewhere,
    InWork(Option<AtReturn>),
}

thread_local! {
    static STATE: Cell<ThreadState> = const { Cell::new(ThreadState::Elsewhere) };
}

/// Whether this thread is running a stream's work, as one of the cpu backend's.
pub(crate) fn is_running() -> bool {
    matches!(STATE.get(), ThreadState::InWork(_))
}

/// Has `call(argument)` run when the work for which [`is_running`] is true returns.
pub(crate) fn at_return(call: fn(u64), argument: u64) {
    STATE.set(ThreadState::InWork(Some((call, argument))));
}

impl HostWork {
    /// As `run`, on a thread that goes on to other streams' work.
    #[inline]
    pub(super) fn run_on_worker(self) -> Result<()> {
        STATE.set(ThreadState::InWork(None));
        let outcome = self.run();
        if let ThreadState::InWork(Some((call, argument))) = STATE.replace(ThreadState::Elsewhere) {
            call(argument);
        }
        outcome
    }

    /// Wraps `work`. A backend that runs its own queues can use this for its copies and fills too.
    pub fn new(work: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self(Box::new(move |in_driver| {
            let run = || catch_unwind(AssertUnwindSafe(work));
            let outcome = if in_driver { thread::restricted(run) } else { run() };
            outcome
                .unwrap_or_else(|panic| Err(Error::from_panic(ErrorKind::WorkFailed, "queued work", panic)))
        }))
    }

    /// Runs the work on a thread that may call the backend.
    ///
    /// # Errors
    /// The work's own, or `WorkFailed` if it panicked.
    pub fn run(self) -> Result<()> {
        (self.0)(false)
    }

    /// Runs the work inside a driver's callback. What it drops is released later, on another thread.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn run_in_driver(self) -> Result<()> {
        thread::restricted(|| (self.0)(true))
    }
}

impl std::fmt::Debug for HostWork {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("HostWork")
    }
}
