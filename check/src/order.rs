//! Which operation is sure to come after which, by vector clocks.
//!
//! Operations are laid out in *lanes*, within each of which they are ordered. A clock says how far each lane is
//! known to have got. An operation joins any lane whose last one it comes after, so there are about as many lanes
//! as operations that can run at once, however many streams come and go.
//!
//! All threads share one host clock. The locks and queues by which they order each other cannot be seen, so what
//! one thread has waited for counts as known to all.

use rustc_hash::FxHashMap;

use crate::trace::{EventKey, StreamKey, StreamKind};

/// An operation's place: its lane, and how many operations that lane has up to and including it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Time {
    lane: usize,
    tick: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Clock(Vec<u64>);

impl Clock {
    pub fn has_passed(&self, time: Time) -> bool {
        self.0.get(time.lane).is_some_and(|tick| *tick >= time.tick)
    }

    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }
}

struct Stream {
    device: u32,
    kind: StreamKind,
    clock: Clock,
    lane: usize,
}

/// All that has been put into a device's streams of each sort, also into those that are gone.
#[derive(Default)]
struct Device {
    default: Clock,
    blocking: Clock,
    any: Clock,
}

#[derive(Default)]
pub struct Order {
    /// The last tick of each lane.
    lanes: Vec<u64>,
    host: Clock,
    streams: FxHashMap<StreamKey, Stream>,
    events: FxHashMap<EventKey, Clock>,
    devices: FxHashMap<u32, Device>,
}

impl Order {
    pub fn host(&self) -> &Clock {
        &self.host
    }

    pub fn lanes(&self) -> usize {
        self.lanes.len()
    }

    pub fn add_stream(&mut self, key: StreamKey, device: u32, kind: StreamKind) {
        self.streams.insert(key, Stream { device, kind, clock: Clock::default(), lane: 0 });
    }

    pub fn remove_stream(&mut self, key: StreamKey) {
        self.streams.remove(&key);
    }

    pub fn remove_event(&mut self, key: EventKey) {
        self.events.remove(&key);
    }

    /// All that the stream's next operation comes after.
    pub fn before_next(&self, key: StreamKey) -> Clock {
        let mut clock = self.host.clone();
        let Some(stream) = self.streams.get(&key) else { return clock };
        clock.join(&stream.clock);
        match (stream.kind, self.devices.get(&stream.device)) {
            (StreamKind::Default, Some(device)) => clock.join(&device.blocking),
            (StreamKind::Blocking, Some(device)) => clock.join(&device.default),
            _ => {}
        }
        clock
    }

    /// Gives a time to an operation of the stream that comes after `clock`, and adds it to that clock.
    pub fn tick(&mut self, key: StreamKey, clock: &mut Clock) -> Time {
        clock.0.resize(self.lanes.len(), 0);
        // Its stream's last lane comes first, or two streams that wait for each other would keep changing places.
        let usual = self.streams.get(&key).map_or(0, |stream| stream.lane);
        let is_open = |lane: &usize| self.lanes.get(*lane).is_some_and(|last| clock.0[*lane] == *last);
        let lane = [usual].into_iter().chain(0..self.lanes.len()).find(is_open).unwrap_or_else(|| {
            self.lanes.push(0);
            clock.0.push(0);
            self.lanes.len() - 1
        });
        self.lanes[lane] += 1;
        clock.0[lane] = self.lanes[lane];
        self.streams.entry(key).and_modify(|stream| stream.lane = lane);
        Time { lane, tick: self.lanes[lane] }
    }

    /// Has the stream's later work come after `clock`.
    pub fn advance(&mut self, key: StreamKey, clock: &Clock) {
        let Some(stream) = self.streams.get_mut(&key) else { return };
        let device = self.devices.entry(stream.device).or_default();
        stream.clock.join(clock);
        device.any.join(clock);
        match stream.kind {
            StreamKind::Default => device.default.join(clock),
            StreamKind::Blocking => device.blocking.join(clock),
            StreamKind::NonBlocking => {}
        }
    }

    pub fn record(&mut self, event: EventKey, stream: StreamKey) {
        let clock = self.before_next(stream);
        self.advance(stream, &clock);
        self.events.insert(event, clock);
    }

    pub fn wait(&mut self, event: EventKey, stream: StreamKey) {
        let mut clock = self.before_next(stream);
        self.events.get(&event).inspect(|recorded| clock.join(recorded));
        self.advance(stream, &clock);
    }

    pub fn host_saw_stream(&mut self, stream: StreamKey) {
        self.host = self.before_next(stream);
    }

    pub fn host_saw_event(&mut self, event: EventKey) {
        self.events.get(&event).inspect(|recorded| self.host.join(recorded));
    }

    pub fn host_saw_device(&mut self, device: u32) {
        self.devices.get(&device).inspect(|device| self.host.join(&device.any));
    }
}
