//! One driver call of the program's.
//!
//! The driver reports a call's start, what it does on the way, and its end. The messages wait for the end, and are
//! sent only if the call succeeded.
#![allow(unsafe_code)]

use super::graph::Passed;
use super::launches::Launch;
use super::origin::{self, INTERPRETER};
use super::recorder::{Recorder, Stream};
use super::sys;
use crate::trace::{Message, Operation, Site, StreamKind};

/// What has happened on a thread during its outermost driver call.
#[derive(Default)]
pub struct Call {
    pub depth: usize,
    pub launches: Vec<Launch>,
    pub messages: Vec<Message>,
    /// The default stream, if an operation went there.
    pub on_default: Option<Stream>,
    pub created: Option<sys::Stream>,
    /// What the driver has waited for, which counts only in a call that is a wait.
    pub synchronized: Option<Message>,
}

impl Call {
    pub fn run(&mut self, stream: Stream, operation: Operation) {
        self.on_default = self.on_default.or((stream.kind == StreamKind::Default).then_some(stream));
        self.messages.push(Message::Run { stream: stream.key(), operation, current: None });
    }

    /// # Safety
    /// `passed` must be the arguments of this call's kernel, if it has one.
    pub unsafe fn send(&mut self, recorder: &Recorder, passed: Option<Passed>) -> Result<(), String> {
        let mut site = None;
        for launch in std::mem::take(&mut self.launches) {
            self.on_default =
                self.on_default.or((launch.stream.kind == StreamKind::Default).then_some(launch.stream));
            let site = site.get_or_insert_with(|| site_of_call(launch.first_symbol())).clone();
            // SAFETY: the call has not returned.
            self.messages.extend(unsafe { launch.finish(recorder, site, passed) }?);
        }
        // Only here, outside the driver's locks, may the program's libraries be asked.
        let handle = self
            .on_default
            .take()
            .filter(|_| self.depth == 0)
            .and_then(|default| (INTERPRETER.get()?.current_stream)(default.device as usize));
        let now_current = handle.and_then(|handle| recorder.state().stream_with_handle(handle));
        for message in &mut self.messages {
            if let Message::Run { current, .. } = message {
                *current = now_current.map(Stream::key);
            }
        }
        self.send_messages(recorder, &mut site);
        Ok(())
    }

    pub fn send_messages(&mut self, recorder: &Recorder, site: &mut Option<Site>) {
        for mut message in self.messages.drain(..) {
            if let Message::Run { operation, .. } = &mut message {
                let name = std::mem::take(&mut operation.site.name);
                operation.site = Site { name, ..site.get_or_insert_with(|| site_of_call("")).clone() };
            }
            recorder.send(message);
        }
    }
}

pub fn site_of_call(kernel: &str) -> Site {
    let (library, line) = origin::of_call(kernel);
    Site { name: String::new(), library, line }
}
