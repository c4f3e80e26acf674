//! When a driver must not be called: after a fork, during exit, and inside its own callbacks.

pub(crate) use crate::os::exit::unless_exiting;
pub(crate) use crate::os::thread::{is_restricted, number as thread_number, restricted, spawn};
use crate::os::{exit, fork};

pub(crate) fn watch_fork() {
    fork::watch(|| ());
}

pub(crate) fn watch_exit() {
    exit::at_exit(exit::stop_helpers);
}

#[inline]
pub(crate) fn forked() -> bool {
    fork::generation() != 0
}

/// Whether a drop must leave everything alone: no lock, no driver.
#[inline]
pub(crate) fn is_over() -> bool {
    forked() || exit::is_exiting()
}

#[inline]
pub(crate) fn check_not_forked() -> crate::Result<()> {
    if forked() { Err(fork::refusal()) } else { Ok(()) }
}
