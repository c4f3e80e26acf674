//! A task's scopes, which are on a thread's stack only while the task runs there.
//!
//! A [`Frame`] is either *suspended*, and then holds its entries itself, or *running*. Resuming enters each
//! entry again, and suspending undoes each, so the thread is exactly as it was between two steps of the task.
//!
//! A task can also switch streams through a framework, which onestream does not see happen. So suspending
//! first notes what each framework holds, and resuming gives that back to it.

use std::sync::Arc;

use super::framework::Attached;
use super::thread::{self, Choice, Entry, Key, Role};
use super::{attached, choice, handover, outer, posted, read, scopes};
use crate::engine::devices::DeviceState;
use crate::engine::order::Waits;
use crate::engine::registry;
use crate::engine::streams::Stream;
use crate::error::Result;
use crate::swallowed::OrWarn;

/// A framework, with a stream that it holds.
type HeldStream = (Arc<Attached>, Stream);

/// An entry of a suspended frame.
struct Suspended {
    /// It has changed nothing in the driver or the frameworks.
    entry: Entry,
    /// The index of the device to make current, if the entry had switched it.
    current_device: Option<usize>,
    held: Vec<HeldStream>,
}

#[derive(Default)]
pub(crate) struct Frame {
    token: u64,
    /// Bottom first. Empty while it runs.
    suspended: Vec<Suspended>,
    /// What the task gave a framework itself, outside all its entries for that device.
    own: Vec<HeldStream>,
    /// While it runs: what the frameworks held before, and the undoing of `own`.
    thread_held: Vec<HeldStream>,
    own_entered: Vec<Entry>,
    /// Whether it hides its thread's choices, on the devices for which it has none of its own.
    hides_thread: bool,
    /// Whether its task may be inside a framework's own block that began before this frame did.
    is_late: bool,
    posted_seen: u64,
}

impl Frame {
    fn starting_on(device: Option<&'static DeviceState>, choice: Choice) -> Self {
        let token = thread::with(|thread| thread.new_token());
        let entry = Entry::new(token, Role::Frame, device, choice);
        let mut frame = Self::default();
        (frame.token, frame.posted_seen) = (token, posted::count());
        frame.suspended.push(Suspended {
            entry,
            current_device: device.map(|device| device.index),
            held: Vec::new(),
        });
        frame
    }

    /// A frame that starts on `stream`, and on other devices on whatever its thread has.
    pub fn new(stream: Option<Stream>) -> Self {
        Self::starting_on(stream.as_ref().map(Stream::device), stream.map_or(Choice::None, Choice::Stream))
    }

    /// A frame for a task that is under way already.
    pub fn late() -> Self {
        let mut frame = Self::new(None);
        frame.is_late = true;
        frame
    }

    /// A frame that starts with the streams that are current here and now, on every device.
    pub fn inheriting() -> Result<Self> {
        let switched = thread::with(|thread| {
            thread.scopes.downward().find_map(|(_, entry)| entry.saved_device.and(entry.device))
        });
        let mut frame = Self::starting_on(switched, Choice::None);
        for device in registry::usable_devices() {
            if let Some(stream) = chosen_here(device)? {
                frame.add_setting(device, Choice::Stream(stream));
            }
        }
        frame.hides_thread = true;
        Ok(frame)
    }

    /// A frame that starts as this one, which has never been resumed, would.
    pub fn copy(&self) -> Self {
        let mut copy = Self::default();
        copy.token = thread::with(|thread| thread.new_token());
        (copy.hides_thread, copy.posted_seen) = (self.hides_thread, posted::count());
        copy.suspended.extend(self.suspended.iter().map(|Suspended { entry, current_device, .. }| {
            Suspended {
                entry: Entry::new(copy.token, entry.role, entry.device, entry.choice.clone()),
                current_device: *current_device,
                held: Vec::new(),
            }
        }));
        copy
    }

    /// It goes beneath the task's scopes.
    fn add_setting(&mut self, device: &'static DeviceState, choice: Choice) {
        let entry = Entry::new(self.token, Role::Setting, Some(device), choice);
        self.suspended
            .insert(self.suspended.len().min(1), Suspended { entry, current_device: None, held: Vec::new() });
    }

    fn scope_tokens(&self) -> impl Iterator<Item = u64> {
        self.suspended.iter().filter_map(|suspended| suspended.entry.scope_token())
    }

    pub fn has_streams(&self) -> bool {
        self.suspended.iter().any(|suspended| matches!(suspended.entry.choice, Choice::Stream(_)))
    }

    /// Orders the frame with this thread, as if it were a scope that opens here, or with `is_end` one that has ended.
    pub fn order_with_thread(&self, is_end: bool, waits: Waits) -> Result<()> {
        scopes::end_posted();
        let mut seen: Vec<&DeviceState> = Vec::new();
        for Suspended { entry, .. } in self.suspended.iter().rev() {
            if let (Choice::Stream(inner), Some(device)) = (&entry.choice, entry.device)
                && !seen.iter().any(|known| known.is(device))
            {
                seen.push(device);
                device.gate().check_not_inherited("on_stream")?;
                if is_end {
                    outer::join(inner, waits)
                } else {
                    outer::fork(inner, waits, &attached::on(inner.device())).map(drop)
                }?;
            }
        }
        Ok(())
    }

    fn hide_thread(&mut self) -> Result<()> {
        for device in registry::usable_devices() {
            let has_own = |suspended: &Suspended| {
                suspended.entry.token == self.token && suspended.entry.decides(device)
            };
            if !self.suspended.iter().any(has_own) && chosen_here(device)?.is_some() {
                self.add_setting(device, Choice::Process);
            }
        }
        Ok(())
    }

    /// Puts the scopes on this thread. If that fails, none is.
    pub fn resume(&mut self) -> Result<()> {
        scopes::end_posted();
        if self.hides_thread {
            self.hide_thread()?;
        }
        let count = posted::count();
        let mut ended = Vec::new();
        if std::mem::replace(&mut self.posted_seen, count) != count {
            let tokens = posted::collect(self.scope_tokens());
            ended.extend(self.suspended.extract_if(.., |suspended| tokens.contains(&suspended.entry.token)));
        }
        scopes::change(|| {
            let mut entries = Vec::with_capacity(self.suspended.len());
            let revived = self.enter_own().and_then(|()| {
                self.suspended.iter().try_for_each(|suspended| suspended.revive(&mut entries))
            });
            if revived.is_err() {
                // The first error is the one to report.
                entries.iter_mut().rev().for_each(|entry| drop(scopes::undo(entry)));
                let own = self.own.clone();
                drop(self.leave_own());
                self.own = own;
                return revived;
            }
            thread::with(|thread| {
                thread.arrange_cleanup();
                // A token may have been posted, and passed over by this thread, since it was looked for above.
                thread.posted_seen = thread.posted_seen.min(count);
                entries.into_iter().for_each(|entry| thread.scopes.push_with(|| entry));
            });
            self.suspended.clear();
            for mut left_from_elsewhere in ended {
                scopes::end(&mut left_from_elsewhere.entry)
                    .or_warn("end a scope that was left from elsewhere");
            }
            Ok(())
        })
    }

    /// Notes what the frameworks hold, and gives them what the task had given them itself.
    fn enter_own(&mut self) -> Result<()> {
        self.thread_held.clear();
        for device in registry::usable_devices().filter(|_| attached::any()) {
            for attached in attached::on(device).iter().filter(|attached| !attached.traits.process_wide) {
                // One that cannot be read on some device has nothing there for a task to change.
                let held = handover::held_by(attached, device, &Choice::None).ok().flatten();
                self.thread_held.extend(held.map(|stream| (attached.clone(), stream)));
            }
        }
        for (attached, stream) in &self.own {
            // A set loses nothing for one that holds whole streams, and `leave_own` sets it back. To enter it
            // would tell one that asks for its stream that a scope has begun.
            if attached.traits.holds_reference {
                handover::set_all(&[attached], stream)?;
                continue;
            }
            let mut entry = Entry::new(self.token, Role::Setting, Some(stream.device()), Choice::None);
            entry.handed = stream.device().while_current(0, || handover::enter_each([(attached, stream)]))?;
            self.own_entered.push(entry);
        }
        Ok(())
    }

    /// Takes the scopes, and any opened since `resume`, off this thread.
    pub fn suspend(&mut self) -> Result<()> {
        scopes::change(|| {
            let mut entries = thread::with(|thread| {
                let mut entries: Vec<Entry> = Vec::new();
                // It is not there in a forked child.
                if thread.scopes.find(Key::Token(self.token)).is_some() {
                    while entries
                        .last()
                        .is_none_or(|last| last.token != self.token || last.role != Role::Frame)
                    {
                        let Some(entry) = thread.scopes.pop() else { break };
                        entries.push(entry);
                    }
                }
                thread.note_lower_stack();
                entries
            });
            if entries.is_empty() {
                return Ok(());
            }
            let mut outcome = Ok(());
            for mut entry in entries.drain(..) {
                let (current_device, held) = (current_device_under(&entry), held_under(&entry));
                outcome = outcome.and(scopes::undo(&mut entry));
                self.suspended.push(Suspended { entry, current_device, held });
            }
            self.suspended.reverse();
            outcome.and(self.leave_own())
        })
    }

    /// Notes what the task has given the frameworks itself, and puts back what the thread had.
    fn leave_own(&mut self) -> Result<()> {
        let changed = |(attached, before): &HeldStream| {
            let now =
                handover::held_by(attached, before.device(), &Choice::Stream(before.clone())).ok()??;
            // The task has ended a block that the thread was in on its behalf, and the thread must not go back there.
            let has_left_early_block = self.is_late && now.is_default();
            (now.info().raw != before.info().raw && !has_left_early_block).then(|| (attached.clone(), now))
        };
        self.own = self.thread_held.iter().filter_map(changed).collect();
        let undone = self
            .own_entered
            .drain(..)
            .rev()
            .map(|mut entry| scopes::undo(&mut entry))
            .fold(Ok(()), Result::and);
        let still_changed =
            self.thread_held.drain(..).filter(|held| !self.own.is_empty() && changed(held).is_some());
        still_changed
            .map(|(attached, before)| handover::set_all(&[&attached], &before).map(drop))
            .fold(undone, Result::and)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        posted::abandon(self.scope_tokens());
    }
}

/// The current stream, unless it is just the process's.
fn chosen_here(device: &'static DeviceState) -> Result<Option<Stream>> {
    // Reading can start a plugin's device, so one that nothing per thread could have changed is not read.
    let is_per_thread = |attached: &Arc<Attached>| !attached.traits.process_wide;
    if !read::has_choice(device)? && !attached::on(device).iter().any(is_per_thread) {
        return Ok(None);
    }
    let (current, of_process) = (read::stream(device)?, choice::resolve(device, Choice::Process)?);
    Ok((current.info().id != of_process.info().id).then_some(current))
}

/// The task may have changed the device itself. If that cannot be read, it resumes on the entry's own.
fn current_device_under(entry: &Entry) -> Option<usize> {
    let device = entry.saved_device.and(entry.device)?;
    Some(if device.runtime.devices().len() == 1 {
        0
    } else {
        device.runtime.current_index().unwrap_or(device.index)
    })
}

/// A framework that cannot be read is left out, and resumes on the entry's own stream.
fn held_under(entry: &Entry) -> Vec<HeldStream> {
    let held = entry.handed.iter().filter_map(|handed| {
        let stream = handover::held_by(&handed.attached, entry.device?, &entry.choice).ok()??;
        Some((handed.attached.clone(), stream))
    });
    held.collect()
}

impl Suspended {
    /// Adds its entry first, so that the caller can undo a step that fails half way.
    fn revive(&self, entries: &mut Vec<Entry>) -> Result<()> {
        let Entry { token, role, label, device, ref choice, ref joins, .. } = self.entry;
        let position = entries.len();
        entries.push(Entry {
            label,
            joins: joins.clone(),
            ..Entry::new(token, role, device, choice.clone())
        });
        let (Some(device), entry) = (device, &mut entries[position]) else { return Ok(()) };
        device.gate().pass("on_stream", |driver| {
            let mut context = 0;
            if let Choice::Stream(stream) = choice {
                stream.gate().check_thread()?;
                context = stream.info().raw.context;
            }
            if let Some(current) = self.current_device {
                entry.saved_device =
                    Some(driver.switch_device(current, if current == device.index { context } else { 0 })?);
            }
            if attached::any() && entry.decides(device) {
                let (own, frameworks) = (choice::resolve(device, choice.clone())?, attached::on(device));
                let wanted = frameworks.iter().map(|attached| {
                    let held = self.held.iter().find(|(holder, _)| holder.number == attached.number);
                    (attached, held.map_or(&own, |(_, stream)| stream))
                });
                entry.handed = device.while_current(context, || handover::enter_each(wanted))?;
            }
            Ok(())
        })
    }
}
