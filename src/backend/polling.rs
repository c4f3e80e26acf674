//! Waiting by asking again, for drivers that have no wait with a time limit.

use std::time::{Duration, Instant};

use crate::error::Result;

/// Short work finishes sooner than a sleeping thread wakes, so waits spin this long first.
pub(crate) const SPIN: Duration = Duration::from_micros(20);

/// How long to sleep when a wait has lasted `age`: it ends at most a sixteenth, or a millisecond, late.
pub(crate) fn pause(age: Duration) -> Duration {
    (age / 16).clamp(Duration::from_micros(10), Duration::from_millis(1))
}

/// Asks `is_done` until it says yes or `limit` has passed, and returns its last answer. It spins for a few
/// microseconds, and then sleeps for longer the longer it has waited.
///
/// # Errors
/// The first error of `is_done`.
pub fn poll_until(limit: Duration, mut is_done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !is_done()? {
        let age = start.elapsed();
        if age >= limit {
            return Ok(false);
        }
        if age > SPIN {
            std::thread::sleep(pause(age).min(limit - age));
        }
    }
    Ok(true)
}
