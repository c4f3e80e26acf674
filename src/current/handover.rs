//! Giving a stream to the attached frameworks, and taking it back.

use std::sync::Arc;

use super::frameworks::{self, Attached, Handed, Serving};
use super::thread::{self, Choice, Entry};
use crate::runtime::DeviceState;
use crate::{Result, Stream};

/// Makes `stream` current in one framework until the result is undone. `None` if it is out of reach.
pub(super) fn enter_one(attached: &Arc<Attached>, stream: &Stream) -> Result<Option<Handed>> {
    let Some(undo) = attached.framework.enter(stream.clone())? else { return Ok(None) };
    let handed = Handed { attached: attached.clone(), undo };
    attached.note_lent(stream).map(|()| Some(handed))
}

/// Makes a stream current in each framework, or in none. The stream's device must be current.
pub(super) fn enter_each<'a>(
    wanted: impl IntoIterator<Item = (&'a Arc<Attached>, &'a Stream)>,
) -> Result<Vec<Handed>> {
    let mut handed = Vec::new();
    for (attached, stream) in wanted {
        match enter_one(attached, stream) {
            Ok(entered) => handed.extend(entered),
            Err(error) => return undo_all(handed).and(Err(error)),
        }
    }
    Ok(handed)
}

pub(super) fn enter_all(stream: &Stream) -> Result<Vec<Handed>> {
    enter_each(frameworks::serving(stream.state()).iter().map(|attached| (attached, stream)))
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
    stream.state().while_current(stream.0.facts.raw.context, || {
        if frameworks.len() > 1 {
            // A set cannot be undone exactly, so find out first whether any would refuse.
            undo_all(enter_each(frameworks.iter().map(|attached| (*attached, stream)))?)?;
        }
        let mut told = Vec::new();
        for attached in frameworks {
            if attached.framework.set(stream.clone())? {
                attached.note_lent(stream)?;
                told.push(attached.number);
            }
        }
        Ok(told)
    })
}

/// What a framework holds now, as a stream.
pub(super) fn held_by(
    attached: &Attached,
    device: &'static DeviceState,
    likely: &Choice,
) -> Result<Option<Stream>> {
    match (attached.framework.current(device.device())?, likely) {
        (Some(raw), Choice::Stream(stream)) if raw == stream.0.facts.raw.handle => Ok(Some(stream.clone())),
        (Some(raw), _) => device.adopt_held(attached, raw).map(Some),
        (None, _) => Ok(None),
    }
}

/// Takes a scope out from under `heir`, so that leaving `heir` puts back what both had replaced.
///
/// A framework's scopes end only last first, so both are ended and one is begun afresh.
pub(super) fn splice(
    device: &'static DeviceState,
    leaving: Vec<Handed>,
    heir: &mut Vec<Handed>,
) -> Result<()> {
    let spliced = leaving.into_iter().rev().map(|old| {
        let attached = old.attached;
        let Some(index) = heir.iter().position(|handed| Arc::ptr_eq(&handed.attached, &attached)) else {
            return old.undo.run();
        };
        let held = held_by(&attached, device, &Choice::Silent);
        heir.remove(index).undo.run().and(old.undo.run())?;
        if let Some(held) = held? {
            heir.extend(enter_one(&attached, &held)?);
        }
        Ok(())
    });
    spliced.fold(Ok(()), Result::and)
}

/// Tells the per-thread frameworks what this thread chose before they were attached or while they were out
/// of reach. Returns whether any was told.
pub(super) fn catch_up(device: &'static DeviceState, serving: &Serving) -> Result<bool> {
    let mut changed = false;
    for attached in serving.iter().filter(|attached| !attached.traits.process_wide) {
        let lacks = |entry: &Entry| {
            entry.decides(device)
                && !entry.handed.iter().any(|handed| Arc::ptr_eq(&handed.attached, attached))
        };
        let (setting, entries) = thread::with(|thread| {
            // Whatever lies under an entry that the framework knows must wait until that entry ends.
            let known = thread.scopes.iter().rposition(|entry| entry.decides(device) && !lacks(entry));
            let entries = thread.scopes.iter().enumerate().skip(known.map_or(0, |index| index + 1));
            let entries: Vec<_> = entries
                .filter(|(_, entry)| lacks(entry))
                .map(|(index, entry)| (index, entry.choice.clone()))
                .collect();
            let slot = thread.slot(device);
            (
                slot.setting.clone().filter(|_| known.is_none() && !slot.told.contains(&attached.number)),
                entries,
            )
        });
        if let Some(stream) = setting {
            let told = set_all(&[attached], &stream)?;
            changed |= !told.is_empty();
            thread::with(|thread| thread.slot(device).told.extend(told));
        }
        for (index, choice) in entries {
            let stream = device.stream_of(choice)?;
            let mut handed =
                device.while_current(stream.0.facts.raw.context, || enter_one(attached, &stream))?;
            changed |= handed.is_some();
            thread::with(|thread| {
                thread.scopes.get_mut(index).map(|entry| entry.handed.extend(handed.take()))
            });
        }
    }
    Ok(changed)
}

/// Runs `catch_up` on each device where this thread has chosen a stream.
pub(super) fn catch_up_everywhere() -> Result<()> {
    for device in crate::runtime::registry::opened().flat_map(|runtime| runtime.devices()) {
        let has_chosen = thread::with(|thread| {
            thread.scopes.iter().any(|entry| entry.decides(device))
                || thread.slots.get(device.slot).is_some_and(|slot| slot.setting.is_some())
        });
        if has_chosen {
            catch_up(device, &frameworks::serving(device))?;
        }
    }
    Ok(())
}
