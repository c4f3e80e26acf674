//! Setting the stream of a thread, of a scope, or of the process.

use super::scopes::Label;
use super::thread::{self, Choice, Entry, Role};
use super::{frameworks, handover};
use crate::runtime::{DeviceState, host};
use crate::{Error, Result, Stream, process};

impl DeviceState {
    /// Sets this thread's stream, or with `None` has it follow the process. Inside a scope, that ends with
    /// the scope.
    pub fn set_for_thread(&'static self, stream: Option<&Stream>) -> Result<()> {
        process::check_not_forked()?;
        let done = match host::get() {
            Some(host) => host.set_for_thread(self.device(), stream.cloned()),
            None => stream.map_or(Ok(()), Stream::check_thread).and_then(|()| self.choose(stream)),
        };
        self.forget_answer();
        done.map_err(|error| self.blame(error, "set_current_stream"))
    }

    fn choose(&'static self, stream: Option<&Stream>) -> Result<()> {
        let choice = stream.cloned().map_or(Choice::Process, Choice::Stream);
        let effective = self.stream_of(choice.clone())?;
        let serving = frameworks::serving(self);
        // A process-wide framework is the process's stream, so following the process asks nothing of it.
        let concerned: Vec<_> =
            serving.iter().filter(|attached| stream.is_some() || !attached.traits.process_wide).collect();
        let scope = thread::with(|thread| {
            let token =
                thread.scopes.iter().rfind(|entry| matches!(entry.role, Role::Scope | Role::Frame))?.token;
            let own = thread
                .scopes
                .iter()
                .rev()
                .take_while(|entry| entry.token == token || entry.role == Role::DeviceScope);
            let existing = own
                .enumerate()
                .find(|(_, entry)| entry.decides(self))
                .map(|(depth, _)| thread.scopes.len() - 1 - depth);
            Some((token, existing))
        });
        let Some((token, existing)) = scope else {
            let told = handover::set_all(&concerned, &effective)?;
            let _dropped_unborrowed = thread::with(|thread| {
                thread.slot(self).told = told;
                std::mem::replace(&mut thread.slot(self).setting, stream.cloned())
            });
            return Ok(());
        };
        if let Some(index) = existing {
            // Once each framework has entered this entry, leaving it undoes the set too.
            handover::catch_up(self, &serving)?;
            let entered = |attached: &&std::sync::Arc<frameworks::Attached>| {
                thread::with(|thread| {
                    thread.scopes[index].handed.iter().any(|handed| handed.attached.number == attached.number)
                })
            };
            handover::set_all(&concerned.iter().copied().filter(entered).collect::<Vec<_>>(), &effective)?;
            let _dropped_unborrowed =
                thread::with(|thread| std::mem::replace(&mut thread.scopes[index].choice, choice));
            return Ok(());
        }
        let handed = match concerned.is_empty() {
            true => Vec::new(),
            false => self.while_current(0, || {
                handover::enter_each(concerned.iter().map(|attached| (*attached, &effective)))
            })?,
        };
        let entry = Entry {
            token,
            role: Role::Setting,
            label: Label::default(),
            device: Some(self),
            choice,
            saved: None,
            handed,
        };
        thread::with(|thread| thread.scopes.push(entry));
        Ok(())
    }

    fn set_for_process(&'static self, stream: &Stream) -> Result<Stream> {
        if let Some(host) = host::get() {
            return host.set_for_process(stream.clone());
        }
        if stream.0.facts.thread != 0 {
            return Err(crate::stream::bound_to_thread());
        }
        let serving = frameworks::serving(self);
        let (process_wide, per_thread): (Vec<_>, Vec<_>) =
            serving.iter().partition(|attached| attached.traits.process_wide);
        if let Some(attached) = per_thread.first().filter(|_| !stream.0.facts.raw.is_default()) {
            return Err(Error::unsupported(format!(
                "{0} is attached and has no process-wide stream, so it would disagree: set the stream on each thread, or detach {0}",
                attached.name
            )));
        }
        let theirs = process_wide
            .first()
            .map(|attached| handover::held_by(attached, self, &Choice::Silent))
            .transpose()?;
        let default = self.default_stream()?;
        handover::set_all(&process_wide, stream)?;
        let ours = self.process_stream.replace(stream.clone());
        Ok(theirs.flatten().or(ours).unwrap_or_else(|| default.clone()))
    }
}

/// Makes `stream` current for its device on this thread, and returns what was. Inside a scope, this ends
/// with that scope. The current device does not change.
pub fn set_current_stream(stream: &Stream) -> Result<Stream> {
    let previous = stream.state().current_stream()?.to_stream();
    stream.state().set_for_thread(Some(stream)).map(|()| previous)
}

/// Makes `stream` current for its device on every thread that has no setting of its own, and returns the
/// process's previous stream.
pub fn set_process_stream(stream: &Stream) -> Result<Stream> {
    let device = stream.state();
    process::check_not_forked()?;
    let previous =
        device.set_for_process(stream).map_err(|error| device.blame(error, "set_process_stream"))?;
    device.forget_answer();
    Ok(previous)
}
