//! Giving a stream to the attached frameworks, and taking it back. Each step reaches all of them or none.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::choice;
use super::framework::Attached;
use super::thread::{self, Choice, Frameworks, Handed};
use crate::engine::devices::DeviceState;
use crate::engine::streams::{Stream, pool};
use crate::error::Result;

/// A framework that keeps no reference may use the handle at any later time.
fn keep_valid_for(attached: &Attached, stream: &Stream) -> Result<()> {
    if attached.traits.holds_reference { Ok(()) } else { stream.make_immortal() }
}

/// Makes `stream` current in one framework until the result is undone. `None` if it is out of reach.
#[inline]
fn enter_one(attached: &Arc<Attached>, stream: &Stream) -> Result<Option<Handed>> {
    let Some(undo) = attached.framework.enter(stream.clone())? else { return Ok(None) };
    let handed = Handed { attached: attached.clone(), undo };
    keep_valid_for(attached, stream).map(|()| Some(handed))
}

/// Makes a stream current in each framework, or in none. The stream's device must be current.
pub(super) fn enter_each<'a>(
    wanted: impl IntoIterator<Item = (&'a Arc<Attached>, &'a Stream)>,
) -> Result<Vec<Handed>> {
    let wanted = wanted.into_iter();
    let mut handed = Vec::with_capacity(wanted.size_hint().0);
    for (attached, stream) in wanted {
        match enter_one(attached, stream) {
            Ok(entered) => handed.extend(entered),
            Err(error) => return undo_all(handed).and(Err(error)),
        }
    }
    Ok(handed)
}

/// Undoes all, last first, and returns the first error.
pub(super) fn undo_all(handed: Vec<Handed>) -> Result<()> {
    handed.into_iter().rev().map(|handed| handed.undo.run()).fold(Ok(()), Result::and)
}

/// Sets `stream` in each of `frameworks`, or in none, and returns the numbers of those it reached.
pub(super) fn set_all(frameworks: &[&Arc<Attached>], stream: &Stream) -> Result<Vec<u64>> {
    if frameworks.is_empty() {
        return Ok(Vec::new());
    }
    stream.device().while_current(stream.info().raw.context, || {
        // A set cannot be undone exactly. So each is entered first, which can, and which a refusal or an
        // interrupt half way does undo.
        if frameworks.len() > 1 {
            undo_all(enter_each(frameworks.iter().map(|attached| (*attached, stream)))?)?;
        }
        let mut reached = Vec::new();
        for attached in frameworks {
            if attached.framework.set(stream.clone())? {
                keep_valid_for(attached, stream)?;
                reached.push(attached.number);
            }
        }
        Ok(reached)
    })
}

/// The stream with the handle `raw`, which a framework has just given as its current one.
pub(super) fn adopt_held(attached: &Attached, device: &'static DeviceState, raw: usize) -> Result<Stream> {
    let owner = attached.framework.owner(device.name())?;
    // SAFETY: a framework's current stream is live, and stays so, by the contract of `Framework`.
    let stream = unsafe { pool::adopt(device, raw, owner) }?;
    stream.check_on(device, "get_current_stream").map(|()| stream)
}

/// What a framework holds now, or `None` if it is out of reach. Naming the `likely` stream spares adopting it.
pub(super) fn held_by(
    attached: &Attached,
    device: &'static DeviceState,
    likely: &Choice,
) -> Result<Option<Stream>> {
    match (attached.framework.current(device.name())?, likely) {
        (Some(raw), Choice::Stream(stream)) if raw == stream.info().raw.handle => Ok(Some(stream.clone())),
        (Some(0), _) => pool::default_stream(device).cloned().map(Some),
        (Some(raw), _) => adopt_held(attached, device, raw).map(Some),
        (None, _) => Ok(None),
    }
}

/// A scope is left while a later one is open. Frameworks undo only last first, so this undoes the later one,
/// undoes the one that is leaving, and enters the later one's stream again.
pub(super) fn undo_beneath(
    device: &'static DeviceState,
    leaving: Vec<Handed>,
    later: &mut Vec<Handed>,
) -> Result<()> {
    let outcomes = leaving.into_iter().rev().map(|Handed { attached, undo }| {
        let Some(index) = later.iter().position(|handed| handed.attached.number == attached.number) else {
            return undo.run();
        };
        let held = held_by(&attached, device, &Choice::None);
        let undone = later.remove(index).undo.run().and(undo.run());
        if let Some(held) = held? {
            later.extend(enter_one(&attached, &held)?);
        }
        undone
    });
    outcomes.fold(Ok(()), Result::and)
}

/// What a framework has missed on this thread: the setting, and entries by their positions, oldest first.
pub(super) fn missed_by(attached: &Attached, device: &DeviceState) -> (Option<Stream>, Vec<(usize, Choice)>) {
    thread::with(|thread| {
        let (mut entries, mut has_entered_any) = (Vec::new(), false);
        // Only those newer than the last one that it entered. Older ones would be undone out of order.
        for (position, entry) in thread.scopes.downward().filter(|(_, entry)| entry.decides(device)) {
            has_entered_any = entry.was_handed_to(attached);
            if has_entered_any {
                break;
            }
            entries.push((position, entry.choice.clone()));
        }
        entries.reverse();
        let on_device = thread.on(device);
        let is_due = !has_entered_any && !on_device.setting_reached.contains(&attached.number);
        (on_device.setting.as_ref().filter(|_| is_due).cloned(), entries)
    })
}

/// Gives the per-thread frameworks what this thread chose before they were attached, or while they were out
/// of reach. Call it within `scopes::change`, which keeps the entries where they are.
pub(super) fn catch_up(device: &'static DeviceState, frameworks: &Frameworks) -> Result<()> {
    for attached in frameworks.iter().filter(|attached| !attached.traits.process_wide) {
        let (setting, entries) = missed_by(attached, device);
        if let Some(stream) = setting {
            let reached = set_all(&[attached], &stream)?;
            thread::with(|thread| thread.on(device).setting_reached.extend(reached));
        }
        for (position, chosen) in entries {
            let stream = choice::resolve(device, chosen)?;
            let mut handed =
                device.while_current(stream.info().raw.context, || enter_one(attached, &stream))?;
            thread::with(|thread| {
                thread.scopes.get_mut(position).map(|entry| entry.handed.extend(handed.take()))
            });
        }
    }
    Ok(())
}
