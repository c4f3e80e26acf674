//! One stream's failed host work.
//!
//! A failure is reported to everything that was already waiting on it when it was first reported, and to
//! nothing that starts later. So no waiter misses it, and the stream is usable again afterwards.

use std::collections::VecDeque;

use crate::error::{Error, Result};

const REMEMBERED: usize = 16;

struct Failure {
    position: u64,
    error: Error,
    reported_through: Option<u64>,
}

impl Failure {
    fn concerns(&self, mark: u64) -> bool {
        self.position <= mark && self.reported_through.is_none_or(|through| mark <= through)
    }
}

#[derive(Default)]
pub(crate) struct Failures(VecDeque<Failure>);

impl Failures {
    /// Returns an error that found no room, for the caller to drop outside its lock.
    #[must_use]
    pub fn push(&mut self, position: u64, error: Error) -> Option<Error> {
        let full = self.0.len() == REMEMBERED;
        if full && self.0[0].reported_through.is_none() {
            // The next report gives the earliest failure and covers this one.
            return Some(error);
        }
        let oldest = if full { self.0.pop_front() } else { None };
        self.0.push_back(Failure { position, error, reported_through: None });
        oldest.map(|failure| failure.error)
    }

    /// The first failure that a wait for position `mark` must report.
    pub fn before(&self, mark: u64) -> Option<Error> {
        self.0.iter().find(|failure| failure.concerns(mark)).map(|failure| failure.error.clone())
    }

    /// As `before`, and hides those failures from marks that are taken after position `now`.
    pub fn report(&mut self, mark: u64, now: u64) -> Result<()> {
        let Some(error) = self.before(mark) else { return Ok(()) };
        for failure in self.0.iter_mut().filter(|failure| failure.position <= mark) {
            failure.reported_through.get_or_insert(now);
        }
        Err(error)
    }
}
