//! Releases that a drop cannot make at once, because they would wait, or call a driver from its callback.
//!
//! Each is a *chore*: a closure that is tried again until it says that it is finished. One thread runs them,
//! and exists only while there are any.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::devices::DeviceState;
use super::gate::{Driver, Pass};
use crate::backend::HostWork;
use crate::error::{Result, contain};
use crate::os::fork::PerProcess;
use crate::os::sync::lock;
use crate::os::{exit, thread};
use crate::swallowed::OrWarn;

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// A pause is this many times as long as the round before it, so that many chores do not take a whole core.
const PAUSE_FACTOR: u32 = 10;
/// A chore that has failed this often is given up, and what it would have released is leaked.
const MAX_ERRORS: usize = 4;

type Chore = Box<dyn FnMut() -> bool + Send>;

#[derive(Default)]
struct Chores {
    waiting: Vec<Chore>,
    thread_runs: bool,
}

static CHORES: PerProcess<Mutex<Chores>> = PerProcess::new();
/// Held while the chores are out of their list, being tried.
static ROUND: PerProcess<Mutex<()>> = PerProcess::new();

thread_local! {
    static IN_ROUND: Cell<bool> = const { Cell::new(false) };
    static IS_REAPER: Cell<bool> = const { Cell::new(false) };
}

fn add(chore: impl FnMut() -> bool + Send + 'static) {
    let mut chores = lock(CHORES.get());
    chores.waiting.push(Box::new(chore));
    if !chores.thread_runs {
        // If no thread can start, the chore waits for the next one or for `try_all`.
        let started = thread::spawn("onestream-clean", serve);
        chores.thread_runs = started.is_ok();
        drop(chores);
        started.or_warn("release in the background");
    }
}

/// Drops `value` now, or on the reaper's thread if this one may not run a user's code.
pub(crate) fn drop_safely(value: impl Send + 'static) {
    if thread::is_restricted() {
        let mut value = Some(value);
        add(move || value.take().is_some());
    }
}

/// Tries `chore` in the background until it returns true. `action` says what it does, for the log.
pub(super) fn later(
    device: &'static DeviceState,
    action: &'static str,
    mut chore: impl FnMut(Driver) -> Result<bool> + Send + 'static,
) {
    let mut errors = 0;
    add(move || {
        if IS_REAPER.get() {
            // Never switched back, since selecting device 0 again could start it. A failure shows below.
            let _ = device.make_current();
        }
        let outcome = device.gate().pass(action, &mut chore);
        errors += usize::from(outcome.is_err());
        if errors < MAX_ERRORS { outcome.unwrap_or(false) } else { outcome.or_warn(action).unwrap_or(true) }
    });
}

/// Gives every waiting chore one try, on this thread.
pub(super) fn try_all() {
    // An owner's drop may come back here.
    if IN_ROUND.replace(true) {
        return;
    }
    let _alone = lock(ROUND.get());
    let mut chores = std::mem::take(&mut lock(CHORES.get()).waiting);
    chores.retain_mut(|chore| !contain(|| Ok(chore())).or_warn("release in the background").unwrap_or(true));
    lock(CHORES.get()).waiting.append(&mut chores);
    IN_ROUND.set(false);
}

fn serve() {
    IS_REAPER.set(true);
    loop {
        let start = Instant::now();
        if exit::unless_exiting(try_all).is_none() {
            return;
        }
        std::thread::sleep((start.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        let _no_chore_is_out = lock(ROUND.get());
        let mut chores = lock(CHORES.get());
        if chores.waiting.is_empty() {
            chores.thread_runs = false;
            return;
        }
    }
}

/// Keeps `value` for as long as the graph that `pass` captures into, or forever if the driver cannot tell.
pub(super) fn keep_with_graph(pass: &Pass, value: impl Send + 'static) {
    let value = std::mem::ManuallyDrop::new(value);
    let release = HostWork::new(move || {
        drop_safely(std::mem::ManuallyDrop::into_inner(value));
        Ok(())
    });
    let _leaked_after_an_error = pass.driver.run_when_graph_is_gone(pass.raw, release);
}
