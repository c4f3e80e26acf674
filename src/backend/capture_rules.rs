//! Calls that ruin a capture on some releases of a runtime, although they are made in relaxed mode.

use std::collections::VecDeque;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::{RawEvent, RawStream};
use crate::os::sync::lock;

/// How many of the latest foreign streams are watched.
const WATCHED: usize = 64;

#[derive(Default)]
pub(super) enum CaptureRules {
    #[default]
    AsCuda,
    /// ROCm before 6.1. Any query, wait or allocation ruins another library's capture in global mode. The foreign
    /// streams that have been adopted are the only ones on which such a capture can be seen.
    IgnoresRelaxedMode(Mutex<VecDeque<RawStream>>),
    /// ROCm 6.2 and 6.3. Asking about an event ruins a capture that its stream has begun since. This has the
    /// stream of each event's latest record.
    EventsFollowTheirStream(Mutex<FxHashMap<usize, RawStream>>),
}

impl CaptureRules {
    /// `version` is as `hipRuntimeGetVersion` gives it.
    #[cfg(feature = "hip")]
    pub fn of_rocm(version: i32) -> Self {
        match (version / 10_000_000, version / 100_000 % 100) {
            (4 | 5, _) | (6, 0) => Self::IgnoresRelaxedMode(Mutex::default()),
            (6, 2 | 3) => Self::EventsFollowTheirStream(Mutex::default()),
            _ => Self::AsCuda,
        }
    }

    /// The streams whose capture would be ruined by a query, wait or allocation, which may be about `event`.
    #[inline]
    pub fn at_risk(&self, event: Option<RawEvent>) -> Vec<RawStream> {
        match (self, event) {
            (Self::IgnoresRelaxedMode(foreign), _) => lock(foreign).iter().copied().collect(),
            (Self::EventsFollowTheirStream(streams), Some(event)) => {
                lock(streams).get(&event.handle).copied().into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn note_adopted(&self, stream: RawStream) {
        if let Self::IgnoresRelaxedMode(foreign) = self {
            let mut foreign = lock(foreign);
            foreign.retain(|known| *known != stream);
            foreign.push_front(stream);
            foreign.truncate(WATCHED);
        }
    }

    /// For a stream that is gone, or whose capture is onestream's own, which is in relaxed mode and so is safe.
    pub fn unwatch(&self, stream: RawStream) {
        if let Self::IgnoresRelaxedMode(foreign) = self {
            lock(foreign).retain(|known| known.handle != stream.handle);
        }
    }

    /// With `None`, the event is gone.
    #[inline]
    pub fn note_record(&self, event: RawEvent, stream: Option<RawStream>) {
        if let Self::EventsFollowTheirStream(streams) = self {
            match stream {
                Some(stream) => lock(streams).insert(event.handle, stream),
                None => lock(streams).remove(&event.handle),
            };
        }
    }
}
