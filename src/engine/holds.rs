//! Values that are kept alive until a stream's work so far is over.
//!
//! Each hold lets go of the stream's earlier values whose work is over, so a loop that holds every batch releases them
//! on its own thread. The reaper sees to those that are left. Captured work runs at each launch, so there a value goes with
//! the graph.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::devices::{DeviceState, PerDevice};
use super::driver_events::is_over;
use super::events::Mark;
use super::reaper;
use super::streams::{Owner, Stream};
use crate::backend::EventFlags;
use crate::error::Result;
use crate::os::sync::lock;

#[derive(Default)]
struct Holds {
    /// By the id of the stream, oldest first.
    values: FxHashMap<u64, VecDeque<(Arc<Mark>, Owner)>>,
    /// By the number of a capture of onestream's own that has not ended.
    captured: FxHashMap<u64, Vec<Owner>>,
    reaper_has_chore: bool,
}

static HOLDS: PerDevice<Mutex<Holds>> = PerDevice::new();

/// What was held during a capture that is ending.
pub(super) fn take_captured(device: &DeviceState, number: u64) -> Vec<Owner> {
    lock(HOLDS.of(device)).captured.remove(&number).unwrap_or_default()
}

/// After an error the value is leaked, since nobody can tell when its work is over.
pub(crate) fn hold(stream: &Stream, value: Owner) -> Result<()> {
    let (device, id, value) = (stream.device(), stream.info().id, ManuallyDrop::new(value));
    let marked = stream.gate().in_either_state("hold", |pass| {
        if let Some(capture) = pass.capture {
            let value = ManuallyDrop::into_inner(value);
            match capture.is_own {
                true => lock(HOLDS.of(device)).captured.entry(capture.number).or_default().push(value),
                false => reaper::keep_with_graph(pass, value),
            }
            return Ok(None);
        }
        Mark::new(stream, pass, EventFlags::default())
            .map(|mark| Some((mark, ManuallyDrop::into_inner(value))))
    })?;
    let Some(marked) = marked else { return Ok(()) };
    if device.capabilities().query {
        // The reaper meets the same error, and logs it.
        let _ = release_finished(device, id);
    }
    let mut holds = lock(HOLDS.of(device));
    holds.values.entry(id).or_default().push_back(marked);
    if !std::mem::replace(&mut holds.reaper_has_chore, true) {
        drop(holds);
        reaper::later(device, "release what streams hold", move |_| release_all_finished(device));
    }
    Ok(())
}

fn release_finished(device: &DeviceState, stream: u64) -> Result<()> {
    let oldest = |holds: &Holds| Some(holds.values.get(&stream)?.front()?.0.clone());
    loop {
        let Some(mark) = oldest(&lock(HOLDS.of(device))) else { return Ok(()) };
        if !is_over(mark.query())? {
            return Ok(());
        }
        let mut holds = lock(HOLDS.of(device));
        // Another thread may have released it meanwhile.
        let is_oldest = oldest(&holds).is_some_and(|oldest| Arc::ptr_eq(&oldest, &mark));
        let released = holds.values.get_mut(&stream).filter(|_| is_oldest).and_then(VecDeque::pop_front);
        drop(holds);
        drop(released);
    }
}

/// Says whether nothing is held any more.
fn release_all_finished(device: &DeviceState) -> Result<bool> {
    let streams = Vec::from_iter(lock(HOLDS.of(device)).values.keys().copied());
    streams.into_iter().try_for_each(|stream| release_finished(device, stream))?;
    let mut holds = lock(HOLDS.of(device));
    holds.values.retain(|_, values| !values.is_empty());
    holds.reaper_has_chore = !holds.values.is_empty();
    Ok(!holds.reaper_has_chore)
}
