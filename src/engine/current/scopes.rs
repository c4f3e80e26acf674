//! Entering and leaving scopes. Leaving ends the entries with the scope's token, wherever they are, and no other.

use std::mem::ManuallyDrop;

use super::thread::{self, Choice, Entry, Handed, Key, Label, Labeller, Role};
use super::{attached, choice, handover, outer, posted};
use crate::engine::devices::DeviceState;
use crate::engine::order::Waits;
use crate::engine::streams::Stream;
use crate::error::{Error, ErrorKind, Result, contain};
use crate::os::hint::cold_path;
use crate::swallowed::OrWarn;

const MAX_DEPTH: usize = 1 << 16;

/// How a labelled scope was left.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum Left {
    /// It was the innermost labelled scope.
    InOrder,
    /// A later labelled scope is still open.
    OutOfOrder,
    /// This thread has no such scope.
    NotFound,
}

/// Runs `body`, which changes this thread's state and may call frameworks, as one step.
///
/// Their code may call onestream. It can open and close scopes of its own, but the entries that are there now
/// keep their positions: one that it leaves is posted, and ends after `body`.
#[inline]
pub(super) fn change<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = thread::with(|thread| thread.change_in_progress.replace(thread.scopes.height()));
    let result = contain(body);
    let needs_notice = thread::with(|thread| {
        thread.change_in_progress = outer;
        thread.needs_notice()
    });
    if needs_notice {
        after_change();
    }
    result
}

#[inline(never)]
fn after_change() {
    thread::forget_answers();
    end_posted();
}

/// Ends this thread's scopes that were left from elsewhere.
#[inline]
pub(crate) fn end_posted() {
    #[cold]
    fn end_them(count: u64) {
        let tokens = thread::with(|thread| {
            thread.posted_seen = count;
            posted::collect(thread.scopes.downward().filter_map(|(_, entry)| entry.scope_token()))
        });
        if !tokens.is_empty() {
            let end_each = || tokens.into_iter().map(end_entries).fold(Ok(()), Result::and);
            change(end_each).or_warn("end a scope that was left from elsewhere");
        }
    }
    let count = posted::count();
    if thread::with(|thread| thread.posted_seen != count && thread.change_in_progress.is_none()) {
        end_them(count);
    }
}

/// Opens a scope of `device`, and of `stream` if there is one, and returns its token.
#[inline(always)]
pub(crate) fn enter(device: &'static DeviceState, stream: Option<Stream>, label: Label) -> Result<u64> {
    let (token, has_more_to_do) = match stream {
        Some(stream) if attached::any() || !stream.enters_without_waits(choice::is_surely_default) => {
            cold_path();
            return enter_with_waits(stream, label, Waits::IfBlocking);
        }
        stream => {
            let saved_device = switch_to(device, stream.as_ref())?;
            push(device, stream, label, saved_device, || (Vec::new(), None))
        }
    };
    if has_more_to_do {
        cold_path();
        finish_entering(token)
    } else {
        Ok(token)
    }
}

#[inline(never)]
fn finish_entering(token: u64) -> Result<u64> {
    after_change();
    if thread::with(|thread| thread.scopes.len()) > MAX_DEPTH {
        leave_any(token).and(Err(too_deep()))
    } else {
        Ok(token)
    }
}

/// As [`enter`], for any stream and any frameworks.
#[inline(never)]
pub(crate) fn enter_with_waits(stream: Stream, label: Label, waits: Waits) -> Result<u64> {
    end_posted();
    let (token, has_more_to_do) = change(|| {
        let device = stream.device();
        let saved_device = switch_to(device, Some(&stream))?;
        let frameworks = attached::on(device);
        let prepared = outer::fork(&stream, waits, &frameworks).and_then(|must_join| {
            let wanted = frameworks.iter().map(|attached| (attached, &stream));
            Ok((handover::enter_each(wanted)?, must_join.then(|| stream.clone())))
        });
        match prepared {
            Ok(to_undo) => Ok(push(device, Some(stream), label, saved_device, || to_undo)),
            Err(error) => {
                restore_device(device, saved_device).and(Err(device.gate().explain(error, "enter")))
            }
        }
    })?;
    if has_more_to_do { finish_entering(token) } else { Ok(token) }
}

#[inline(always)]
fn switch_to(device: &DeviceState, stream: Option<&Stream>) -> Result<usize> {
    device.gate().pass("enter", |driver| {
        stream.map_or(Ok(()), |stream| stream.gate().check_thread())?;
        driver.switch_device(device.index, stream.map_or(0, |stream| stream.info().raw.context))
    })
}

#[inline(always)]
fn restore_device(device: &DeviceState, saved: usize) -> Result<()> {
    device.gate().pass("leave", |driver| driver.restore_device(saved))
}

/// Returns the token, and whether `finish_entering` may have anything to do.
#[inline(always)]
fn push(
    device: &'static DeviceState,
    stream: Option<Stream>,
    label: Label,
    saved_device: usize,
    to_undo: impl FnOnce() -> (Vec<Handed>, Option<Stream>),
) -> (u64, bool) {
    // A closure that owns something to drop is kept in memory in case of a panic, which slows every scope. So a
    // panic in here leaks the stream instead.
    let stream = ManuallyDrop::new(stream);
    thread::with(
        #[inline(always)]
        move |thread| {
            let token = thread.new_token();
            thread.scopes.push_with(move || {
                let (handed, joins) = to_undo();
                Entry {
                    token,
                    role: if stream.is_some() { Role::StreamScope } else { Role::DeviceScope },
                    label,
                    device: Some(device),
                    choice: ManuallyDrop::into_inner(stream).map_or(Choice::None, Choice::Stream),
                    saved_device: Some(saved_device),
                    handed,
                    joins,
                }
            });
            (token, (thread.scopes.height() > MAX_DEPTH) | thread.needs_notice())
        },
    )
}

#[cold]
fn too_deep() -> Error {
    Error::new(
        ErrorKind::LimitExceeded,
        format!("this thread has {MAX_DEPTH} open scopes: look for guards that are never dropped"),
    )
}

/// Ends the scope with `token`, on whichever thread or in whichever task it is. Call it once for each token.
#[inline(always)]
pub(crate) fn leave(token: u64) -> Result<()> {
    // Nearly every scope is the innermost one, and has only a device to put back.
    let take = |top: &mut Entry| {
        let (device, saved_device) = top.device.zip(top.saved_device)?;
        (top.token == token && top.handed.capacity() == 0 && top.joins.is_none())
            .then(|| (device, saved_device, std::mem::replace(&mut top.choice, Choice::None)))
    };
    let plain = thread::with(|thread| match thread.change_in_progress {
        None => Some((thread.scopes.pop_quickly(take)?, thread.needs_notice())),
        Some(_) => None,
    });
    let Some(((device, saved_device, choice), needs_notice)) = plain else {
        cold_path();
        return leave_any(token);
    };
    let restored = restore_device(device, saved_device);
    if needs_notice {
        cold_path();
        after_change();
    }
    if let Choice::Stream(stream) = choice {
        stream.park();
    }
    restored
}

#[inline(never)]
fn leave_any(token: u64) -> Result<()> {
    let innermost = thread::with(|thread| {
        let is_own = |top: &Entry| top.scope_token() == Some(token) && thread.change_in_progress.is_none();
        thread.scopes.top().is_some_and(is_own).then(|| thread.scopes.pop())?
    });
    if let Some(mut entry) = innermost {
        let outcome = change(|| end(&mut entry));
        if let Choice::Stream(stream) = entry.choice {
            stream.park();
        }
        return outcome;
    }
    let can_end_now = thread::with(|thread| {
        let position = thread.scopes.find(Key::Token(token));
        position.is_some_and(|position| thread.change_in_progress.is_none_or(|height| position >= height))
    });
    if !can_end_now {
        posted::post(token);
        return Ok(());
    }
    let outcome = change(|| end_entries(token));
    thread::with(|thread| {
        if thread.change_in_progress.is_none() {
            thread.scopes.compact();
        }
    });
    outcome
}

/// Ends a scope's settings, and then the scope.
fn end_entries(token: u64) -> Result<()> {
    let mut outcome = Ok(());
    while let Some((mut entry, later)) = thread::with(|thread| take_out(thread, token)) {
        if let Some((device, position)) = entry.device.zip(later) {
            outcome = outcome.and(undo_beneath(device, &mut entry, position));
        }
        outcome = outcome.and(end(&mut entry));
        if entry.role != Role::Setting {
            break;
        }
    }
    outcome
}

/// Takes out the topmost entry with `token`. If a later entry has switched the same backend's device, that one
/// now puts the earlier device back. Also returns the position of the next entry that frameworks must keep.
fn take_out(thread: &mut thread::Thread, token: u64) -> Option<(Entry, Option<usize>)> {
    let position = thread.scopes.find(Key::Token(token))?;
    let leaving = thread.scopes.get(position)?;
    let next = |wanted: &dyn Fn(&Entry, &DeviceState) -> bool| {
        let device = leaving.device?;
        thread.scopes.above(position).find(|(_, later)| wanted(later, device)).map(|(position, _)| position)
    };
    let switches = |later: &Entry, device: &DeviceState| {
        later.saved_device.is_some() && later.device.is_some_and(|own| own.shares_runtime(device))
    };
    let next_switch = leaving.saved_device.and_then(|_| next(&switches));
    let next_choice = leaving.handed.first().and_then(|_| next(&Entry::decides));
    let next_stream =
        leaving.device.filter(|device| leaving.decides(device)).and_then(|_| next(&Entry::decides));
    let had_to_join = leaving.joins.is_some();
    let mut entry = thread.scopes.remove(position)?;
    thread.note_lower_stack();
    // That one will end on another stream than it began on, and passes on the join of this one.
    if let Some(later) = next_stream.and_then(|position| thread.scopes.get_mut(position))
        && let Choice::Stream(stream) = &later.choice
        && (had_to_join || stream.info().blocking)
    {
        later.joins.get_or_insert_with(|| stream.clone());
    }
    if let Some(later) = next_switch.and_then(|position| thread.scopes.get_mut(position)) {
        later.saved_device = entry.saved_device.take();
    }
    Some((entry, next_choice))
}

fn undo_beneath(device: &'static DeviceState, entry: &mut Entry, later: usize) -> Result<()> {
    let swap_with_later = |handed: &mut Vec<Handed>| {
        thread::with(|thread| {
            thread.scopes.get_mut(later).map(|later| std::mem::swap(&mut later.handed, handed))
        })
    };
    let mut handed = Vec::new();
    swap_with_later(&mut handed);
    let outcome = device
        .while_current(0, || handover::undo_beneath(device, std::mem::take(&mut entry.handed), &mut handed));
    swap_with_later(&mut handed);
    outcome
}

/// For an entry that has left the stack, and will not be resumed.
pub(super) fn end(entry: &mut Entry) -> Result<()> {
    let undone = undo(entry);
    undone.and(match (entry.joins.take(), &entry.choice) {
        (Some(inner), _) => outer::join(&inner, Waits::Always),
        (None, Choice::Stream(inner)) => outer::recall_followers(inner),
        (None, _) => Ok(()),
    })
}

/// Puts back what `entry` replaced.
pub(super) fn undo(entry: &mut Entry) -> Result<()> {
    let Some(device) = entry.device else { return Ok(()) };
    let (handed, mut saved) = (std::mem::take(&mut entry.handed), entry.saved_device.take());
    let mut outcome = Ok(());
    if !handed.is_empty() {
        // Frameworks want the device current. If that fails, they are put back all the same.
        let switched = switch_to(device, None).map(|before| _ = saved.get_or_insert(before));
        outcome = switched.and(handover::undo_all(handed));
    }
    outcome.and(saved.map_or(Ok(()), |saved| restore_device(device, saved)))
}

/// Ends this thread's innermost scope that has `label`.
#[inline]
pub(crate) fn leave_labelled(label: Label) -> Result<Left> {
    let found = thread::with(|thread| {
        let position = thread.scopes.find(Key::Label(label))?;
        let overtaken = thread.scopes.above(position).any(|(_, later)| later.label.by != Labeller::Nobody);
        Some((thread.scopes.get(position)?.token, if overtaken { Left::OutOfOrder } else { Left::InOrder }))
    });
    match found {
        Some((token, left)) => leave(token).map(|()| left),
        // A forked child has dropped its parent's scopes, and leaving one of those is no mistake.
        None if crate::os::fork::generation() > 0 => Ok(Left::InOrder),
        None => Ok(Left::NotFound),
    }
}

/// The stream and label of this thread's innermost stream scope, setting or task.
pub(crate) fn innermost() -> (Option<Stream>, Label) {
    end_posted();
    thread::with(|thread| match thread.scopes.downward().find(|(_, entry)| entry.role != Role::DeviceScope) {
        Some((_, Entry { choice: Choice::Stream(stream), label, .. })) => (Some(stream.clone()), *label),
        _ => (None, Label::default()),
    })
}
