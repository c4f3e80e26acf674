//! A task's scopes, which are on a thread's stack only while the task runs there.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::frameworks::{self, Attached};
use super::handover;
use super::scopes::{self, Label};
use super::thread::{self, Choice, Entry, Role};
use crate::os::sync::lock;
use crate::runtime::{DeviceState, host};
use crate::{Result, Stream, process};

/// The guards of suspended tasks, and whether each was dropped meanwhile, outside its task.
static SUSPENDED: Mutex<BTreeMap<u64, bool>> = Mutex::new(BTreeMap::new());

pub(super) fn end_suspended(token: u64) {
    lock(&SUSPENDED).entry(token).and_modify(|ended| *ended = true);
}

/// An entry without its ties to a thread.
struct Parked {
    token: u64,
    role: Role,
    label: Label,
    device: Option<&'static DeviceState>,
    choice: Choice,
    /// The device that was current, if the entry had switched it.
    current_device: Option<usize>,
    /// What each framework held, which the task may have changed through that framework.
    held: Vec<(Arc<Attached>, Stream)>,
}

/// One task's scopes.
pub struct Frame {
    token: u64,
    parked: Vec<Parked>,
    hosted: Option<usize>,
}

impl Frame {
    /// A frame that starts on `stream`, or on whatever the thread has.
    pub fn new(stream: Option<&Stream>) -> Result<Self> {
        crate::runtime::registry::note_use()?;
        if let Some(host) = host::get() {
            return Ok(Self { token: 0, parked: Vec::new(), hosted: Some(host.new_frame(stream.cloned())?) });
        }
        let token = thread::with(|thread| thread.new_token());
        let device = stream.map(Stream::state);
        let choice = stream.cloned().map_or(Choice::Silent, Choice::Stream);
        let current_device = device.map(|device| device.index);
        let base = Parked {
            token,
            role: Role::Frame,
            label: Label::default(),
            device,
            choice,
            current_device,
            held: Vec::new(),
        };
        Ok(Self { token, parked: vec![base], hosted: None })
    }

    /// Runs `body` inside the frame's scopes, and takes them off the thread again, even on a panic.
    pub fn run<T>(&mut self, body: impl FnOnce() -> T) -> Result<T> {
        self.resume()?;
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        let suspended = self.suspend();
        let result = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        suspended.map(|()| result)
    }

    /// Puts the scopes on this thread. If that fails, none is.
    pub fn resume(&mut self) -> Result<()> {
        process::check_not_forked()?;
        if let Some((host, frame)) = host::get().zip(self.hosted) {
            return host.resume(frame);
        }
        let ended = self.unlist();
        self.parked.retain(|parked| !ended.contains(&parked.token));
        let mut entries = Vec::with_capacity(self.parked.len());
        if let Err(error) = self.parked.iter().try_for_each(|parked| parked.revive(&mut entries)) {
            entries.iter_mut().rev().for_each(|entry| drop(scopes::undo(entry)));
            self.list();
            return Err(error);
        }
        entries.iter().filter_map(|entry| entry.device).for_each(DeviceState::forget_answer);
        thread::with(|thread| {
            thread.arrange_cleanup();
            thread.scopes.append(&mut entries);
        });
        self.parked.clear();
        Ok(())
    }

    /// Takes the scopes, and any opened since `resume`, off this thread.
    pub fn suspend(&mut self) -> Result<()> {
        process::check_not_forked()?;
        if let Some((host, frame)) = host::get().zip(self.hosted) {
            let suspended = host.suspend(frame);
            super::forget_all_answers();
            return suspended;
        }
        let entries = thread::with(|thread| {
            let base = thread
                .scopes
                .iter()
                .rposition(|entry| entry.token == self.token && entry.role == Role::Frame);
            base.map(|base| thread.scopes.split_off(base)).unwrap_or_default()
        });
        let mut outcome = Ok(());
        for mut entry in entries.into_iter().rev() {
            self.parked.push(Parked::note(&entry));
            outcome = outcome.and(scopes::undo(&mut entry));
            entry.device.inspect(|device| device.forget_answer());
        }
        self.parked.reverse();
        self.list();
        outcome
    }

    fn guards(&self) -> impl Iterator<Item = u64> {
        self.parked
            .iter()
            .filter(|parked| matches!(parked.role, Role::Scope | Role::DeviceScope))
            .map(|parked| parked.token)
    }

    fn list(&self) {
        self.guards().for_each(|token| _ = lock(&SUSPENDED).insert(token, false));
    }

    /// Returns the tokens of the guards that were dropped while the frame was suspended.
    fn unlist(&self) -> Vec<u64> {
        self.guards().filter(|token| lock(&SUSPENDED).remove(token) == Some(true)).collect()
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        match host::get().zip(self.hosted) {
            _ if process::forked() => {}
            Some((host, frame)) => drop(host.drop_frame(frame)),
            None => drop(self.unlist()),
        }
    }
}

impl Parked {
    /// What cannot be read now is left out, and the task then resumes on the entry's own stream and device.
    fn note(entry: &Entry) -> Self {
        let Entry { token, role, label, device, .. } = *entry;
        let switched = device.filter(|_| entry.saved.is_some());
        let current_device = switched.map(|device| device.runtime.device(None).unwrap_or(device).index);
        let held = entry.handed.iter().filter_map(|handed| {
            let stream = handover::held_by(&handed.attached, device?, &entry.choice).ok()??;
            Some((handed.attached.clone(), stream))
        });
        Self {
            token,
            role,
            label,
            device,
            choice: entry.choice.clone(),
            current_device,
            held: held.collect(),
        }
    }

    /// Adds its entry first, so that the caller can undo a step that fails half way.
    fn revive(&self, entries: &mut Vec<Entry>) -> Result<()> {
        let Self { token, role, label, device, .. } = *self;
        let index = entries.len();
        entries.push(Entry {
            token,
            role,
            label,
            device,
            choice: self.choice.clone(),
            saved: None,
            handed: Vec::new(),
        });
        let (Some(device), entry) = (device, &mut entries[index]) else { return Ok(()) };
        device.call("on_stream", |backend| {
            let mut context = 0;
            if let Choice::Stream(stream) = &self.choice {
                stream.check_thread()?;
                context = stream.0.facts.raw.context;
            }
            if let Some(current) = self.current_device {
                entry.saved =
                    Some(backend.switch_device(current, if current == device.index { context } else { 0 })?);
            }
            if frameworks::any() && entry.decides(device) {
                let (own, serving) = (device.stream_of(self.choice.clone())?, frameworks::serving(device));
                let wanted = serving.iter().map(|attached| {
                    let held = self.held.iter().find(|(holder, _)| Arc::ptr_eq(holder, attached));
                    (attached, held.map_or(&own, |(_, stream)| stream))
                });
                entry.handed = device.while_current(context, || handover::enter_each(wanted))?;
            }
            Ok(())
        })
    }
}
