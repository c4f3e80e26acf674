//! Which stream is current: an attached framework's; else the innermost scope's; else the thread's; else
//! the process's; else the device's default.

pub(crate) mod frame;
pub(crate) mod frameworks;
pub(crate) mod future;
mod handover;
pub(crate) mod pytorch;
pub(crate) mod read;
mod recent;
pub(crate) mod scopes;
pub(crate) mod set;
pub(crate) mod slot;
mod thread;

/// A guest does not learn which device a scope was on, and its cache must not keep that stream alive.
fn forget_all_answers() {
    while let Some(answer) =
        thread::with(|thread| thread.slots.iter_mut().find_map(|slot| slot.answer.take()))
    {
        drop(answer);
    }
}
