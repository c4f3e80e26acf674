//! What the host is: its system, processor and memory.

use super::platform;
use crate::error::{Error, Result};

pub(crate) fn processor_name() -> String {
    platform::processor_name().unwrap_or_else(|| std::env::consts::ARCH.to_owned())
}

/// The total and the available bytes.
pub(crate) fn memory() -> Result<(usize, usize)> {
    platform::memory().map_err(Error::unavailable)
}

/// Fails unless this is one of the `systems` on which `what` works. They are named as in `std::env::consts::OS`.
pub(crate) fn require(what: &str, systems: &[&str]) -> Result<()> {
    let this = std::env::consts::OS;
    if systems.contains(&this) {
        return Ok(());
    }
    Err(Error::unsupported(format!("{what} is not supported on {this}: use it on {}", systems.join(" or "))))
}
