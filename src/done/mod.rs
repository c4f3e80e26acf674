//! Awaiting a stream or an event, on any executor.

mod signal;
mod watcher;

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use watcher::Watch;
pub(crate) use watcher::Watcher;

use crate::backend::polling::{self, SPIN};
use crate::os::sync::lock;
use crate::{ErrorKind, Event, Result, Stream, process};

static NEXT_ORDER: AtomicU64 = AtomicU64::new(1);

/// Completes when some work is done, with an error if it failed. It may be dropped at any moment, and that
/// changes nothing about the work.
#[must_use = "futures do nothing unless awaited"]
pub struct Done(State);

enum State {
    Finished(Result<()>),
    Pending(Pending),
}

struct Pending {
    watch: Arc<Watch>,
    watched: bool,
    /// The stream whose failed host work this reports, up to a mark.
    reports: Option<(Stream, u64)>,
}

impl Stream {
    /// A future of the work that is in the stream now.
    pub fn done(&self) -> Done {
        Done::new(self.outside_capture("done", |backend, raw| {
            // Two threads must number their events in the order of their records.
            static RECORDING: [Mutex<()>; 16] = [const { Mutex::new(()) }; 16];
            let id = self.id().get();
            let _recording = lock(&RECORDING[id as usize % RECORDING.len()]);
            let event = self.record_event()?;
            let reports = Some((self.clone(), backend.work_mark(raw)?));
            Ok(Pending::new(event, Some(id)).map(|pending| pending.reporting(reports)))
        }))
    }
}

impl Event {
    /// A future of the work before the event's latest record. An event can also be awaited itself.
    pub fn done(&self) -> Done {
        Done::new(self.ask("done", None, |_, _| Ok(Pending::new(self.clone(), None))))
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = Done;

    fn into_future(self) -> Done {
        self.done()
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Done;

    fn into_future(self) -> Done {
        self.done()
    }
}

impl Pending {
    fn new(event: Event, stream: Option<u64>) -> Option<Self> {
        let (device, order) = (event.recorded()?.device, NEXT_ORDER.fetch_add(1, Ordering::Relaxed));
        let lane = stream.map_or((0, order), |id| (id, 0));
        let watch = Arc::new(Watch { event, device, lane, order, signal: Default::default() });
        Some(Self { watch, watched: false, reports: None })
    }

    fn reporting(mut self, reports: Option<(Stream, u64)>) -> Self {
        self.reports = reports;
        self
    }

    fn poll(&mut self, waker: &Waker, spin: Duration) -> Poll<Result<()>> {
        let Watch { event, device, signal, .. } = &*self.watch;
        process::check_not_forked()?;
        if !self.watched {
            if device.capabilities().query && polling::poll_until(spin, || event.query())? {
                return Poll::Ready(Ok(()));
            }
            device.runtime.watcher.add(self.watch.clone())?;
            self.watched = true;
        }
        signal.poll(waker)
    }

    /// Adds the stream's failed host work to what the event said.
    fn conclude(&self, outcome: Result<()>) -> Result<()> {
        let complete = outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::WorkFailed);
        let Some((stream, mark)) = self.reports.as_ref().filter(|_| complete) else { return outcome };
        outcome.and(stream.state().call("done", |backend| backend.take_failure(stream.0.facts.raw, *mark)))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.watched && !process::is_over() {
            self.watch.device.runtime.watcher.remove(&self.watch);
        }
    }
}

struct Unpark(std::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Done {
    fn new(pending: Result<Option<Pending>>) -> Self {
        Self(pending.transpose().map_or(State::Finished(Ok(())), |pending| {
            pending.map_or_else(|error| State::Finished(Err(error)), State::Pending)
        }))
    }

    /// Blocks for at most `limit`, and says whether the work is done.
    pub fn wait_timeout(&mut self, limit: Duration) -> Result<bool> {
        if let State::Pending(pending) = &self.0
            && pending.watch.device.capabilities().query
        {
            return match pending
                .watch
                .event
                .ask("synchronize", true, |backend, raw| backend.synchronize_event_for(raw, limit))
            {
                Ok(false) => Ok(false),
                answer => self.finish(answer.map(drop)).map(|()| true),
            };
        }
        // A query would block past the limit, so the watcher's thread makes it.
        let (start, waker) = (Instant::now(), Waker::from(Arc::new(Unpark(std::thread::current()))));
        loop {
            if let Poll::Ready(outcome) = self.step(&waker, Duration::ZERO) {
                return outcome.map(|()| true);
            }
            let Some(left) = limit.checked_sub(start.elapsed()) else { return Ok(false) };
            std::thread::park_timeout(left);
        }
    }

    /// Leaves failed host work for the stream's next query or synchronize, and never spins.
    #[doc(hidden)]
    pub fn observe(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let State::Pending(pending) = &mut self.0 else { return self.step(waker, Duration::ZERO) };
        pending.reports = None;
        if !std::mem::replace(&mut pending.watched, true) {
            // Always through the watcher, which wakes one stream's futures in order.
            let _ = pending.watch.signal.poll(waker);
            pending.watch.device.runtime.watcher.add(pending.watch.clone())?;
            return Poll::Pending;
        }
        self.step(waker, Duration::ZERO)
    }

    /// The error that it was made with, if it was.
    #[doc(hidden)]
    pub fn check_started(&self) -> Result<()> {
        if let State::Finished(outcome) = &self.0 { outcome.clone() } else { Ok(()) }
    }

    fn step(&mut self, waker: &Waker, spin: Duration) -> Poll<Result<()>> {
        match &mut self.0 {
            State::Finished(outcome) => Poll::Ready(outcome.clone()),
            State::Pending(pending) => pending.poll(waker, spin).map(|outcome| self.finish(outcome)),
        }
    }

    fn finish(&mut self, mut outcome: Result<()>) -> Result<()> {
        if let State::Pending(pending) = &self.0 {
            outcome = pending.conclude(outcome);
        }
        self.0 = State::Finished(outcome.clone());
        outcome
    }
}

impl Future for Done {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.step(context.waker(), SPIN)
    }
}

impl std::fmt::Debug for Done {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if matches!(self.0, State::Pending(_)) { "Done(pending)" } else { "Done(finished)" })
    }
}
