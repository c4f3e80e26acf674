//! The stack of scopes. Leaving removes a scope's own entries, wherever they are.

use std::marker::PhantomData;

use super::frameworks::{self, Handed};
use super::thread::{self, Choice, Entry, Role};
use super::{frame, handover};
use crate::backend::Backend;
use crate::runtime::{DeviceState, host};
use crate::{Error, ErrorKind, Result, Stream, process};

const MAX_DEPTH: usize = 1 << 16;

/// What a front that keeps no token knows its scope by.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Label {
    /// The object that was entered, or 0.
    pub object: usize,
    /// The task that entered it, or 0.
    pub task: usize,
}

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

/// A scope. Dropping it puts back the stream and the device that it replaced; any drop order is right.
#[derive(Debug)]
#[must_use = "the scope ends when the guard is dropped"]
pub struct Guard {
    token: u64,
    not_send: PhantomData<*const ()>,
}

impl Guard {
    /// Ends the scope, and returns the error that a drop would have to ignore.
    #[inline]
    pub fn leave(self) -> Result<()> {
        leave(std::mem::ManuallyDrop::new(self).token)
    }

    #[inline]
    pub(crate) fn enter(device: &'static DeviceState, stream: Option<&Stream>) -> Result<Self> {
        enter(device, stream, Label::default()).map(|token| Self { token, not_send: PhantomData })
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        let _ = leave(self.token);
    }
}

/// Opens a scope of `device`, and of `stream` if there is one, and returns its token.
#[inline]
pub fn enter(device: &'static DeviceState, stream: Option<&Stream>, label: Label) -> Result<u64> {
    if host::get().is_some() || frameworks::any() {
        return enter_with_others(device, stream, label);
    }
    device.call("enter", |backend| push(device, stream, label, switch(backend, device, stream)?, Vec::new))
}

#[inline(never)]
fn enter_with_others(device: &'static DeviceState, stream: Option<&Stream>, label: Label) -> Result<u64> {
    device.call("enter", |backend| {
        if let Some(host) = host::get() {
            return host.enter(device.device(), stream.cloned(), label);
        }
        let saved = switch(backend, device, stream)?;
        let handed = stream.map_or(Ok(Vec::new()), handover::enter_all);
        let handed = handed.inspect_err(|_| drop(backend.restore_device(saved)))?;
        push(device, stream, label, saved, || handed)
    })
}

#[inline(always)]
fn switch(backend: &dyn Backend, device: &DeviceState, stream: Option<&Stream>) -> Result<usize> {
    stream.map_or(Ok(()), Stream::check_thread)?;
    backend.switch_device(device.index, stream.map_or(0, |stream| stream.0.facts.raw.context))
}

#[inline(always)]
fn push(
    device: &'static DeviceState,
    stream: Option<&Stream>,
    label: Label,
    saved: usize,
    handed: impl FnOnce() -> Vec<Handed>,
) -> Result<u64> {
    let (token, depth, _stale) = thread::with(|thread| {
        let token = thread.push_scope(|token| Entry {
            token,
            role: if stream.is_some() { Role::Scope } else { Role::DeviceScope },
            label,
            device: Some(device),
            choice: stream.cloned().map_or(Choice::Silent, Choice::Stream),
            saved: Some(saved),
            handed: handed(),
        });
        (token, thread.scopes.len(), thread.forget_answer(device))
    });
    if depth > MAX_DEPTH { leave(token).and(Err(too_deep())) } else { Ok(token) }
}

#[cold]
fn too_deep() -> Error {
    Error::new(
        ErrorKind::LimitExceeded,
        format!("this thread has {MAX_DEPTH} open scopes: look for guards that are never dropped"),
    )
}

/// Ends the scope with `token`. One that has ended already, with its task, is no error.
pub fn leave(token: u64) -> Result<()> {
    if process::forked() {
        return Ok(());
    }
    // Nearly every scope is the innermost one, and has only a device to put back.
    let plain = thread::with(|thread| {
        let top = thread.scopes.last()?;
        let (device, saved) = top.device.zip(top.saved)?;
        if top.token != token || !top.handed.is_empty() {
            return None;
        }
        Some((device, saved, thread.scopes.pop()?.choice, thread.forget_answer(device)))
    });
    match plain {
        Some((device, saved, _choice, _stale)) => {
            device.call("leave", |backend| backend.restore_device(saved))
        }
        None => leave_with_others(token),
    }
}

#[inline(never)]
fn leave_with_others(token: u64) -> Result<()> {
    if let Some(host) = host::get() {
        let left = host.leave(token);
        super::forget_all_answers();
        return left;
    }
    let innermost = thread::with(|thread| {
        let entry = thread.scopes.pop_if(|top| top.token == token && top.role != Role::Setting)?;
        let stale = entry.device.and_then(|device| thread.forget_answer(device));
        Some((entry, stale))
    });
    match innermost {
        Some((mut entry, _stale)) => undo(&mut entry),
        None => leave_from_within(token),
    }
}

/// Puts back what `entry` replaced.
pub(super) fn undo(entry: &mut Entry) -> Result<()> {
    let Some(device) = entry.device else { return Ok(()) };
    let taken_back = if entry.handed.is_empty() { Ok(()) } else { take_back(device, entry) };
    let restored = entry
        .saved
        .take()
        .map_or(Ok(()), |saved| device.call("leave", |backend| backend.restore_device(saved)));
    taken_back.and(restored)
}

fn take_back(device: &'static DeviceState, entry: &mut Entry) -> Result<()> {
    let mut handed = std::mem::take(&mut entry.handed);
    let undone = device.while_current(0, || handover::undo_all(std::mem::take(&mut handed)));
    // Still there if the device could not be selected.
    undone.and(handover::undo_all(handed))
}

/// Leaves a scope that has settings, or later scopes above it. Those inherit what it had to put back.
#[cold]
fn leave_from_within(token: u64) -> Result<()> {
    let (mut outcome, mut found) = (Ok(()), false);
    while let Some((mut entry, index)) = thread::with(|thread| {
        let index = thread.scopes.iter().rposition(|entry| entry.token == token)?;
        Some((thread.scopes.remove(index), index))
    }) {
        found = true;
        if let Some(device) = entry.device {
            outcome = outcome.and(bequeath(device, &mut entry, index)).and(undo(&mut entry));
            device.forget_answer();
        }
        if entry.role != Role::Setting {
            break;
        }
    }
    if !found {
        frame::end_suspended(token);
    }
    outcome
}

fn bequeath(device: &'static DeviceState, entry: &mut Entry, index: usize) -> Result<()> {
    let heir = thread::with(|thread| {
        let later = &mut thread.scopes[index..];
        let switched = |later: &&mut Entry| {
            later.saved.is_some() && later.device.is_some_and(|own| own.shares_runtime(device))
        };
        if let Some(heir) = later.iter_mut().find(switched).filter(|_| entry.saved.is_some()) {
            heir.saved = entry.saved.take();
        }
        let offset =
            later.iter().position(|later| later.decides(device)).filter(|_| !entry.handed.is_empty())?;
        Some((index + offset, std::mem::take(&mut later[offset].handed)))
    });
    let Some((heir, mut handed)) = heir else { return Ok(()) };
    let spliced =
        device.while_current(0, || handover::splice(device, std::mem::take(&mut entry.handed), &mut handed));
    thread::with(|thread| {
        thread.scopes.get_mut(heir).map(|heir| std::mem::swap(&mut heir.handed, &mut handed))
    });
    spliced
}

/// Ends the innermost scope that was labelled with `object`.
pub fn leave_labelled(object: usize) -> Result<Left> {
    if process::forked() {
        return Ok(Left::InOrder);
    }
    if let Some(host) = host::get() {
        let left = host.leave_labelled(object);
        super::forget_all_answers();
        return left;
    }
    let found = thread::with(|thread| {
        let index = thread.scopes.iter().rposition(|entry| entry.label.object == object)?;
        let overtaken = thread.scopes[index + 1..].iter().any(|later| later.label.object != 0);
        Some((thread.scopes[index].token, if overtaken { Left::OutOfOrder } else { Left::InOrder }))
    });
    found.map_or(Ok(Left::NotFound), |(token, left)| leave(token).map(|()| left))
}

/// The stream and label of this thread's innermost stream scope or task.
pub fn innermost() -> Result<(Option<Stream>, Label)> {
    if let Some(host) = host::get() {
        return host.innermost();
    }
    Ok(thread::with(|thread| match thread.scopes.iter().rfind(|entry| entry.role != Role::DeviceScope) {
        Some(Entry { choice: Choice::Stream(stream), label, .. }) => (Some(stream.clone()), *label),
        _ => (None, Label::default()),
    }))
}

impl Stream {
    /// Makes this stream and its device current on this thread, and in every attached framework, until the
    /// guard is dropped. In async code use [`on_stream`](crate::FutureExt::on_stream).
    #[inline]
    pub fn enter(&self) -> Result<Guard> {
        Guard::enter(self.state(), Some(self))
    }

    /// Runs `body` inside [`enter`](Self::enter).
    #[inline]
    pub fn scope<T>(&self, body: impl FnOnce() -> T) -> Result<T> {
        let guard = self.enter()?;
        let result = body();
        guard.leave().map(|()| result)
    }

    /// Runs `body` with this side stream current, after the current stream's work so far. However `body`
    /// ends, the current stream then waits for this one. The host never waits, and a capture carries over.
    pub fn fork_join<T>(&self, body: impl FnOnce() -> T) -> Result<T> {
        let main = self.state().current_stream()?.to_stream();
        self.wait_stream(&main)?;
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.scope(body)));
        let joined = main.wait_stream(self);
        let result = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        joined.map(|()| result)
    }
}
