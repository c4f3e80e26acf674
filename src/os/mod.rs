//! Everything that asks the operating system for something. No other module names `libc`.

pub(crate) mod exceptions;
pub(crate) mod exit;
pub(crate) mod fork;
pub(crate) mod hint;
pub(crate) mod libraries;
pub(crate) mod memory;
mod platform;
pub(crate) mod rendezvous;
pub(crate) mod sync;
pub(crate) mod system;
pub(crate) mod thread;
