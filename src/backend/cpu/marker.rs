//! One record of an event: a point in a queue that threads and other queues can wait for.

use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use super::queue::Queue;
use super::workers;
use crate::error::{Error, ErrorKind, Result};
use crate::os::sync::{lock, wait};

/// How often queued work that waits looks whether it waits for itself.
const CYCLE_CHECK: Duration = Duration::from_millis(20);
const LONGEST_CYCLE: usize = 1024;

pub(super) struct Reached {
    pub at: Instant,
    pub failure: Option<Error>,
}

#[derive(Default)]
struct Waiters {
    queues: Vec<Arc<Queue>>,
    any_thread: bool,
}

pub(super) struct Marker {
    queue: Weak<Queue>,
    pub position: u64,
    reached: OnceLock<Reached>,
    waiters: Mutex<Waiters>,
    changed: Condvar,
}

impl Marker {
    pub fn new(queue: &Arc<Queue>, position: u64) -> Arc<Self> {
        let queue = Arc::downgrade(queue);
        Arc::new(Self {
            queue,
            position,
            reached: OnceLock::new(),
            waiters: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    pub fn reached(&self) -> Option<&Reached> {
        self.reached.get()
    }

    /// Whether it is reached, or the failure that came before it.
    pub fn outcome(&self) -> Result<bool> {
        self.reached().map_or(Ok(false), |reached| reached.failure.clone().map_or(Ok(true), Err))
    }

    /// Call it under the queue's lock, together with counting the marker's job as complete. Otherwise a
    /// stream could be seen done while an event in it is not, or the other way round.
    pub fn reach(&self, failure: Option<Error>) {
        self.reached.get_or_init(|| Reached { at: Instant::now(), failure });
    }

    /// Wakes the threads and queues that wait for a marker that has been reached.
    pub fn wake_waiters(&self) {
        let waiters = std::mem::take(&mut *lock(&self.waiters));
        if waiters.any_thread {
            self.changed.notify_all();
        }
        for queue in waiters.queues {
            // Only a worker reaches a marker that has waiters, so a thread exists and this cannot fail.
            let _ = workers::schedule(queue);
        }
    }

    /// Has `queue` served again once this is reached, and returns false if it already is.
    pub fn wake_later(&self, queue: &Arc<Queue>) -> bool {
        let mut waiters = lock(&self.waiters);
        let pending = self.reached().is_none();
        if pending {
            waiters.queues.push(queue.clone());
        }
        pending
    }

    /// Blocks for at most `limit`, and says whether it is reached.
    pub fn wait(self: &Arc<Self>, limit: Duration) -> Result<bool> {
        let start = Instant::now();
        let Some(own) = Queue::served_here() else { return Ok(self.sleep(limit)) };
        own.set_awaited(Some(self.clone()));
        let outcome = loop {
            if self.comes_after(&own) {
                break Err(Error::new(
                    ErrorKind::Deadlock,
                    "queued work waits for its own stream, which cannot go on until that work returns: \
                     enqueue the rest as later work instead",
                ));
            }
            let reached = self.sleep(limit.saturating_sub(start.elapsed()).min(CYCLE_CHECK));
            if reached || start.elapsed() >= limit {
                break Ok(reached);
            }
        };
        own.set_awaited(None);
        outcome
    }

    fn sleep(&self, limit: Duration) -> bool {
        let start = Instant::now();
        let mut waiters = lock(&self.waiters);
        while self.reached().is_none() {
            let Some(left) = limit.checked_sub(start.elapsed()) else { return false };
            waiters.any_thread = true;
            waiters = wait(&self.changed, waiters, left).0;
        }
        true
    }

    /// Whether this can only be reached after the work that `own` now runs.
    fn comes_after(self: &Arc<Self>, own: &Arc<Queue>) -> bool {
        let mut marker = self.clone();
        for _ in 0..LONGEST_CYCLE {
            let Some(queue) = marker.queue.upgrade() else { break };
            let awaited = queue.awaited();
            // Asked second: only while the marker is pending is the queue's wait known to precede it.
            if marker.reached().is_some() {
                break;
            }
            if Arc::ptr_eq(&queue, own) {
                return true;
            }
            let Some(awaited) = awaited else { break };
            marker = awaited;
        }
        false
    }
}
