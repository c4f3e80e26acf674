//! Errors that have nobody to be returned to: those of a drop, or of a helper thread.
//!
//! Each is a warning of the `log` facade, with the target `onestream`. Every copy of the crate has a facade
//! of its own, so the engine passes its warnings on to the copies that have joined it.

use std::sync::{Arc, Mutex};

use crate::error::{Result, contain};
use crate::os::fork;
use crate::os::sync::lock;

pub(crate) type Listener = Arc<dyn Fn(&str) + Send + Sync>;

static LISTENERS: Mutex<Vec<Listener>> = Mutex::new(Vec::new());

pub(crate) fn listen(listener: Listener) {
    fork::postponed(|| lock(&LISTENERS).push(listener));
}

/// Logs in this copy alone. A logger is foreign code, and may panic.
pub(crate) fn log_here(message: &str) {
    let _ = contain(|| {
        log::warn!(target: "onestream", "{message}");
        Ok(())
    });
}

#[cold]
pub(crate) fn warn(message: &str) {
    log_here(message);
    for listener in fork::postponed(|| lock(&LISTENERS).clone()) {
        listener(message);
    }
}

pub(crate) trait OrWarn<T> {
    /// The value, or `None` after a warning that `action` failed.
    fn or_warn(self, action: &str) -> Option<T>;
}

impl<T> OrWarn<T> for Result<T> {
    #[inline]
    fn or_warn(self, action: &str) -> Option<T> {
        self.map_err(|error| warn(&format!("could not {action}: {error}"))).ok()
    }
}
