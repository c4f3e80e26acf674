//! The one thread per backend that polls the events of pending futures.
//!
//! It polls because a driver's callback takes several times longer to arrive, holds the stream up, and never
//! comes after a device fault.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::signal::Signal;
use crate::backend::polling;
use crate::error::contain;
use crate::os::sync::{lock, wait};
use crate::runtime::DeviceState;
use crate::{Event, Result, process};

const LINGER: Duration = Duration::from_secs(1);
/// With more lanes than this, a new future does not cut the pause short.
const FEW_LANES: usize = 64;
/// The pause is at least this many times the last fruitless pass, which bounds the thread's share of a core.
const REST_FACTOR: u32 = 25;
const LONGEST_REST: Duration = Duration::from_millis(50);

pub(super) struct Watch {
    pub event: Event,
    pub device: &'static DeviceState,
    /// The events of a lane complete in `order`, so only its first is asked.
    pub lane: (u64, u64),
    pub order: u64,
    pub signal: Signal<Result<()>>,
}

#[derive(Default)]
struct State {
    lanes: HashMap<(u64, u64), BTreeMap<u64, Arc<Watch>>>,
    latest_change: Option<Instant>,
    thread_runs: bool,
}

#[derive(Default)]
pub(crate) struct Watcher {
    state: Mutex<State>,
    arrived: Condvar,
}

impl Watcher {
    pub(super) fn add(&'static self, watch: Arc<Watch>) -> Result<()> {
        let mut state = lock(&self.state);
        if !state.thread_runs {
            process::spawn("onestream-await", || self.serve())?;
            state.thread_runs = true;
        }
        state.lanes.entry(watch.lane).or_default().insert(watch.order, watch);
        state.latest_change = Some(Instant::now());
        if state.lanes.len() <= FEW_LANES {
            self.arrived.notify_one();
        }
        Ok(())
    }

    /// Returns the lane's first watch from now on.
    pub(super) fn remove(&self, watch: &Watch) -> Option<Arc<Watch>> {
        let mut state = lock(&self.state);
        let lane = state.lanes.get_mut(&watch.lane)?;
        // The caller has a reference, so this is not the last.
        lane.remove(&watch.order);
        let first = lane.values().next().cloned();
        if first.is_none() {
            state.lanes.remove(&watch.lane);
        }
        first
    }

    fn serve(&self) {
        let mut selected = None;
        while let Some(firsts) = self.await_work() {
            let start = Instant::now();
            let mut any_done = false;
            for first in firsts {
                let Some(done) = process::unless_exiting(|| self.drain_lane(first, &mut selected)) else {
                    return;
                };
                any_done |= done;
            }
            let rest =
                if any_done { Duration::ZERO } else { (start.elapsed() * REST_FACTOR).min(LONGEST_REST) };
            let mut state = lock(&self.state);
            if any_done {
                state.latest_change = Some(Instant::now());
            }
            let age = state.latest_change.map_or(Duration::ZERO, |change| change.elapsed());
            drop(wait(&self.arrived, state, polling::pause(age).max(rest)));
        }
    }

    /// The first watch of each lane, or `None` once there has been none for a while.
    fn await_work(&self) -> Option<Vec<Arc<Watch>>> {
        let (mut state, mut lingered) = (lock(&self.state), false);
        while state.lanes.is_empty() {
            if lingered {
                state.thread_runs = false;
                return None;
            }
            (state, lingered) = wait(&self.arrived, state, LINGER);
        }
        Some(state.lanes.values().filter_map(|lane| lane.values().next().cloned()).collect())
    }

    fn drain_lane(&self, first: Arc<Watch>, selected: &mut Option<usize>) -> bool {
        let (mut next, mut any_done) = (Some(first), false);
        while let Some(watch) = next {
            if selected.replace(watch.device.index) != Some(watch.device.index) {
                // Runtimes start the thread's current device on any call, and that must be one in use.
                let _ = watch.device.make_current();
            }
            let answer = contain(|| watch.event.query());
            if matches!(answer, Ok(false)) {
                break;
            }
            next = self.remove(&watch);
            any_done = true;
            let _ = contain(move || {
                watch.signal.complete(answer.map(drop));
                Ok(())
            });
        }
        any_done
    }
}
