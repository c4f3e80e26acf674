//! Releases that a drop could not make at once, because they would wait or call a driver from its callback.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::Duration;

use crate::error::contain;
use crate::os::sync::lock;
use crate::process;

const PAUSE: Duration = Duration::from_millis(5);

/// Says whether it is finished; otherwise it is run again later.
type Chore = Box<dyn FnMut() -> bool + Send>;

struct Chores {
    waiting: Vec<Chore>,
    thread_runs: bool,
}

static CHORES: Mutex<Chores> = Mutex::new(Chores { waiting: Vec::new(), thread_runs: false });
static SWEEPING: Mutex<()> = Mutex::new(());

thread_local! {
    static IN_SWEEP: Cell<bool> = const { Cell::new(false) };
    static IS_JANITOR: Cell<bool> = const { Cell::new(false) };
}

/// Runs `chore` on the janitor's thread until it returns true.
pub(crate) fn retry(chore: impl FnMut() -> bool + Send + 'static) {
    let mut chores = lock(&CHORES);
    chores.waiting.push(Box::new(chore));
    if !chores.thread_runs {
        // If no thread can start, the chore waits for the next one or for `sweep`.
        chores.thread_runs = process::spawn("onestream-clean", serve).is_ok();
    }
}

/// Drops `value` now, or on the janitor's thread where this one may not run foreign code.
pub(crate) fn release(value: impl Send + 'static) {
    if process::is_restricted() {
        let mut value = Some(value);
        retry(move || value.take().is_some());
    }
}

/// Whether this thread is ours, so that its current device matters to nobody.
pub(crate) fn is_this_thread() -> bool {
    IS_JANITOR.get()
}

/// Gives every waiting chore one try, on this thread.
pub(crate) fn sweep() {
    // An owner's drop may come back here.
    if IN_SWEEP.replace(true) {
        return;
    }
    let _alone = lock(&SWEEPING);
    let mut chores = std::mem::take(&mut lock(&CHORES).waiting);
    chores.retain_mut(|chore| !contain(|| Ok(chore())).unwrap_or(true));
    lock(&CHORES).waiting.append(&mut chores);
    IN_SWEEP.set(false);
}

fn serve() {
    IS_JANITOR.set(true);
    while process::unless_exiting(sweep).is_some() {
        std::thread::sleep(PAUSE);
        let _no_chore_is_out = lock(&SWEEPING);
        let mut chores = lock(&CHORES);
        if chores.waiting.is_empty() {
            chores.thread_runs = false;
            return;
        }
    }
}
