//! The streams that a scope replaces, and its waits for them. `engine::order` has the rules.
//!
//! There can be several, since outside a scope each library may have a stream of its own, and a scope moves them all.
//!
//! A *follower* is a library that asks for the stream at each launch. When PyTorch switches streams by itself, the
//! follower's work moves with it, away from the stream that onestream has chosen. It must keep its order all the same.
//! So the stream that it last moved to is remembered for each chosen stream, and the next one waits for that.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::FxHashMap;

use super::thread::{Choice, Frameworks};
use super::{attached, choice, handover};
use crate::engine::devices::{DeviceState, PerDevice};
use crate::engine::order::{self, Waits};
use crate::engine::streams::Stream;
use crate::error::Result;
use crate::os::sync::lock;

#[derive(Default)]
struct Moved {
    /// Where the followers' latest work went, by the id of the chosen stream.
    to: Mutex<FxHashMap<u64, Stream>>,
    any: AtomicBool,
}

static MOVED: PerDevice<Moved> = PerDevice::new();

/// The device's current stream, and any others that onestream or a framework has current.
pub(in crate::engine) fn streams(device: &'static DeviceState) -> Result<(Stream, Vec<Stream>)> {
    let own = choice::own_stream(device)?;
    recall_followers(&own)?;
    let (mut leader, mut others) = (None::<Stream>, Vec::<Stream>::new());
    if attached::any() {
        let likely = Choice::Stream(own.clone());
        for attached in attached::on(device).iter() {
            let held = handover::held_by(attached, device, &likely)?;
            let held = held.filter(|held| attached.leads_to(held.info().raw.handle));
            if leader.is_none() { leader = held } else { others.extend(held) }
        }
    }
    let current = leader.unwrap_or_else(|| own.clone());
    others.retain(|other| other.info().id != current.info().id && other.info().id != own.info().id);
    others.extend((own.info().id != current.info().id).then_some(own));
    Ok((current, others))
}

/// For a scope of `inner` that is about to open. Says whether it must [`join`] at its end.
pub(super) fn fork(inner: &Stream, waits: Waits, frameworks: &Frameworks) -> Result<bool> {
    if waits == Waits::Never || (waits == Waits::IfBlocking && inner.enters_without_waits(|| false)) {
        return Ok(false);
    }
    let cover_default = || if frameworks.is_empty() { Ok(()) } else { order::cover_default(inner) };
    // The usual case, which needs none of the handles below.
    if inner.misses_default_when_idle()
        && inner.enters_without_waits(|| true)
        && all_are_on_default(inner.device(), frameworks)?
    {
        return cover_default().map(|()| false);
    }
    let (current, others) = streams(inner.device())?;
    if waits.forks(inner, &current) {
        order::change_outer(inner, Some(&current))?;
    }
    let mut must_join = false;
    // The current one comes last, since it may draw `inner` into a capture.
    for outer in others.iter().chain([&current]).filter(|outer| waits.forks(inner, outer)) {
        order::fork(inner, outer)?;
        must_join |= waits.joins(inner, outer) && !order::is_implied(inner, outer);
    }
    if current.is_default() {
        cover_default()?;
    }
    Ok(must_join)
}

/// It may say no even if they are.
fn all_are_on_default(device: &'static DeviceState, frameworks: &Frameworks) -> Result<bool> {
    if !choice::is_surely_default() || MOVED.of(device).any.load(Ordering::Acquire) {
        return Ok(false);
    }
    for attached in frameworks.iter() {
        if attached.framework.current(device.name())?.is_some_and(|raw| raw != 0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// For a scope of `inner` that has just ended.
pub(super) fn join(inner: &Stream, waits: Waits) -> Result<()> {
    recall_followers(inner)?;
    let (current, others) = streams(inner.device())?;
    let outers = others.iter().chain([&current]).filter(|outer| waits.joins(inner, outer));
    outers.map(|outer| order::after(outer, inner)).fold(Ok(true), Result::and).map(drop)
}

/// Call it before a follower's launch on `current`, which then comes after the followers' earlier work.
#[inline]
pub(crate) fn move_followers(current: &Stream) -> Result<()> {
    let chosen = choice::own_stream(current.device())?;
    let is_moved =
        current.info().id != chosen.info().id || MOVED.of(current.device()).any.load(Ordering::Acquire);
    if is_moved { move_from(&chosen, current) } else { Ok(()) }
}

/// Makes `chosen` wait for the followers' work that has moved away from it.
#[inline]
pub(crate) fn recall_followers(chosen: &Stream) -> Result<()> {
    if MOVED.of(chosen.device()).any.load(Ordering::Acquire) { move_from(chosen, chosen) } else { Ok(()) }
}

fn move_from(chosen: &Stream, next: &Stream) -> Result<()> {
    chosen.device().gate().check_not_inherited("follow")?;
    let (moved, id) = (MOVED.of(chosen.device()), chosen.info().id);
    let last = lock(&moved.to).get(&id).cloned().unwrap_or_else(|| chosen.clone());
    if last.info().id == next.info().id || !order::after(next, &last)? {
        return Ok(());
    }
    let stays_away = next.info().id != id && next.can_be_remembered();
    let mut to = lock(&moved.to);
    let before = if stays_away { to.insert(id, next.clone()) } else { to.remove(&id) };
    moved.any.store(!to.is_empty(), Ordering::Release);
    drop(to);
    drop(before);
    Ok(())
}
