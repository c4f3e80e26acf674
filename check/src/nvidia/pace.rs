//! Making the GPU seem busy.
//!
//! Under the checker, work is often done sooner than the program could count on, above all because a watched kernel
//! is waited for. A query that then says "done" would order what a busier GPU would not. So work counts as running, for
//! queries and for the host functions behind it, until one of these holds:
//! - a real wait covers it;
//! - the program has stopped submitting and computing, and so is evidently waiting;
//! - it is old enough that a timer would expect it to be done.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::origin::ThreadClock;
use crate::lock;
use crate::order::{Order, Time};
use crate::trace::{EventKey, Message, ThreadId};

/// Work is old after this much of the program's own time, which leaves out the time of its launches.
const OLD: Duration = Duration::from_secs(1);
/// A program that has submitted nothing for this long is quiet.
const QUIET: Duration = Duration::from_millis(20);
/// While it is, this many queries of one thing are a poll.
const POLLS_WHILE_QUIET: u32 = 3;
/// So are this many by the thread that submits the work, since it cannot submit any meanwhile.
const POLLS_BY_SUBMITTER: u32 = 50;

struct State {
    order: Order,
    /// The time of each event's record and of each stream's latest work, by the program's own clock.
    submitted_at: FxHashMap<u64, Instant>,
    /// How often each was queried since the latest work.
    polls: FxHashMap<u64, u32>,
    latest_work: (Instant, ThreadId),
    /// The clock of the thread that submitted it, and a reading from after that.
    submitter: (Option<ThreadClock>, Option<(Instant, Duration)>),
    /// How many launches are in progress, and since when there have been any.
    launching: (usize, Instant),
    time_in_launches: Duration,
    /// How many calls are in progress that may wait for the device. Those spin, and so look like computing.
    waiting: usize,
    /// How many calls are in progress that load a module, and when the latest one ended.
    loading: (usize, Instant),
    signals: Vec<EventKey>,
}

impl State {
    fn own_time(&self) -> Instant {
        (if self.launching.0 > 0 { self.launching.1 } else { Instant::now() }) - self.time_in_launches
    }

    fn is_quiet(&self) -> bool {
        self.launching.0 == 0 && self.latest_work.0.elapsed() >= QUIET
    }

    /// A thread that prepares its next launch on the CPU, as by tokenizing or collecting garbage, is not waiting.
    fn submitter_rests(&mut self) -> bool {
        let (clock, reading) = &mut self.submitter;
        let Some(used) = clock.and_then(ThreadClock::read) else { return true };
        let (since, before) = *reading.get_or_insert((Instant::now(), used));
        if since.elapsed() < QUIET {
            return false;
        }
        let rests = used.saturating_sub(before) < since.elapsed() / 4;
        if !rests {
            *reading = Some((Instant::now(), used));
        }
        rests
    }

    fn may_let_go(&mut self, held_since: Instant) -> bool {
        let is_idle = (self.submitter_rests() || self.waiting > 0) && self.is_quiet();
        let has_met_a_load = self.loading.0 > 0 || self.loading.1 > held_since;
        is_idle || has_met_a_load || held_since.elapsed() >= OLD
    }
}

pub struct Pace(Mutex<State>);

/// A launch in progress.
pub struct Launching(&'static Pace);

impl Drop for Launching {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.launching.0 -= 1;
        state.latest_work.0 = Instant::now();

        if let (0, since) = state.launching {
            state.time_in_launches += since.elapsed();
        }
    }
}

/// A call in progress that may wait for the device, or asks about it.
pub struct Waiting(&'static Pace);

impl Drop for Waiting {
    fn drop(&mut self) {
        lock(&self.0.0).waiting -= 1;
    }
}

/// A call in progress that loads a module. The driver then waits for the whole device, and so for the host functions.
pub struct Loading(&'static Pace);

impl Drop for Loading {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.loading = (state.loading.0 - 1, Instant::now());
    }
}

impl Pace {
    pub fn new() -> Self {
        let now = Instant::now();
        Self(Mutex::new(State {
            order: Order::default(),
            submitted_at: FxHashMap::default(),
            polls: FxHashMap::default(),
            latest_work: (now, 0),
            submitter: (None, None),
            launching: (0, now),
            time_in_launches: Duration::ZERO,
            waiting: 0,
            loading: (0, now),
            signals: Vec::new(),
        }))
    }

    pub fn launching(&'static self) -> Launching {
        let mut state = lock(&self.0);
        state.launching =
            (state.launching.0 + 1, if state.launching.0 == 0 { Instant::now() } else { state.launching.1 });
        Launching(self)
    }

    pub fn waiting(&'static self) -> Waiting {
        lock(&self.0).waiting += 1;
        Waiting(self)
    }

    pub fn loading(&'static self) -> Loading {
        lock(&self.0).loading.0 += 1;
        Loading(self)
    }

    pub fn note(&self, thread: ThreadId, messages: &[Message]) {
        let state = &mut *lock(&self.0);
        for message in messages {
            state.order.step(message);
            match *message {
                Message::Run { stream, .. } | Message::RunGraph { stream, .. } => {
                    let mut clock = state.order.before_next(stream);
                    state.order.tick(stream, &mut clock);
                    state.order.advance(stream, &clock);
                    state.submitted_at.insert(stream, state.own_time());
                    state.latest_work = (Instant::now(), thread);
                    state.submitter = (ThreadClock::own(), None);
                    state.polls.clear();
                }
                Message::Record { event: key, .. } | Message::Wait { stream: key, .. } => {
                    state.submitted_at.insert(key, state.own_time());
                }
                Message::DestroyEvent { event: key } | Message::DestroyStream { stream: key } => {
                    state.submitted_at.remove(&key);
                }
                _ => {}
            }
        }
    }

    /// The place of the stream's latest work.
    pub fn latest_time(&self, stream: u64) -> Option<Time> {
        lock(&self.0).order.latest_time(stream)
    }

    pub fn host_has_seen(&self, time: Time) -> bool {
        lock(&self.0).order.host_has_seen(time)
    }

    /// Whether a query of the event or stream `key` may say "done", of which `message` would then tell.
    pub fn may_be_done(&self, thread: ThreadId, key: u64, message: &Message) -> bool {
        let state = &mut *lock(&self.0);
        if state.order.is_known(message) {
            return true;
        }
        let (now, is_quiet) = (state.own_time(), state.submitter_rests() && state.is_quiet());
        let age = now.saturating_duration_since(*state.submitted_at.entry(key).or_insert(now));
        let polls = state.polls.entry(key).or_default();
        *polls += 1;
        age >= OLD
            || (is_quiet && *polls >= POLLS_WHILE_QUIET)
            || (state.latest_work.1 == thread && *polls >= POLLS_BY_SUBMITTER)
    }

    /// Call it in a stream, ahead of a host function. `signal` is an event that was recorded at that point.
    pub fn hold_back(&self, signal: EventKey) {
        let start = Instant::now();
        loop {
            let mut state = lock(&self.0);
            if state.may_let_go(start) {
                return state.signals.push(signal);
            }
            drop(state);
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// The signals whose host functions have been let go since the last call.
    pub fn take_signals(&self) -> Vec<EventKey> {
        std::mem::take(&mut lock(&self.0).signals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Operation, StreamKind};

    #[test]
    fn a_poller_hears_of_work_once_its_submitter_rests_and_not_while_that_computes() {
        let (pace, stream) = (Pace::new(), 7);
        let made =
            Message::NewStream { stream, device: 0, kind: StreamKind::Blocking, handle: 7, made_at: 0 };
        pace.note(1, &[made, Message::Run { stream, operation: Operation::default(), current: None }]);
        let poll = || pace.may_be_done(2, stream, &Message::HostSawStream { stream });
        let pretend = |busy: Duration| {
            let state = &mut *lock(&pace.0);
            let (since, used) = (Instant::now() - 2 * QUIET, ThreadClock::own().unwrap().read().unwrap());
            (state.latest_work.0, state.submitter.1) = (since, Some((since, used - busy)));
            state.submitted_at.clear();
        };
        while ThreadClock::own().unwrap().read().unwrap() < 2 * QUIET {}
        for _ in 0..2 * POLLS_WHILE_QUIET {
            pretend(2 * QUIET);
            assert!(!poll());
        }
        pretend(Duration::ZERO);
        assert!(poll());
    }

    /// A program that has submitted nothing for a while, and whose thread has not been seen to rest.
    fn computing() -> &'static Pace {
        let pace = Box::leak(Box::new(Pace::new()));
        let state = pace.0.get_mut().unwrap();
        state.latest_work.0 -= QUIET;
        state.submitter = (ThreadClock::own(), Some((Instant::now() + 3600 * OLD, Duration::ZERO)));
        pace
    }

    #[test]
    fn a_host_function_is_held_while_the_program_computes_and_not_while_it_waits_for_the_device() {
        let pace = computing();
        let may_let_go = || lock(&pace.0).may_let_go(Instant::now());
        assert!(!may_let_go());
        let waiting = pace.waiting();
        assert!(may_let_go());
        drop(waiting);
        assert!(!may_let_go());
        assert!(lock(&pace.0).may_let_go(Instant::now() - OLD));
    }

    #[test]
    fn loading_a_module_lets_go_of_earlier_host_functions_and_not_of_later_ones() {
        let (earlier, pace) = (Instant::now() - QUIET, computing());
        drop(pace.loading());
        assert!(lock(&pace.0).may_let_go(earlier));
        assert!(!lock(&pace.0).may_let_go(Instant::now()));
    }

    #[test]
    fn no_host_function_is_held_until_every_thread_has_loaded_its_module() {
        let pace = computing();
        let (first, second) = (pace.loading(), pace.loading());
        drop(first);
        assert!(lock(&pace.0).may_let_go(Instant::now()));
        drop(second);
        assert!(!lock(&pace.0).may_let_go(Instant::now()));
    }
}
