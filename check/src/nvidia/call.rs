//! One driver call of the program's.
//!
//! The driver reports a call's start, what it does on the way, and its end. The messages wait for the end, and are
//! sent only if the call succeeded.
#![allow(unsafe_code)]

use std::cell::Cell;

use super::copies::Reported;
use super::kernels::{self, Plan};
use super::launches::{Launch, Mode, Part, Prepared};
use super::origin::{self, DRIVERS_THREAD, INTERPRETER};
use super::pace::{Launching, Loading, Waiting};
use super::recorder::{Recorder, Stream};
use super::{graph_launches, host_races, sys};
use crate::trace::{Message, StreamKind};

thread_local! {
    /// How many captures this thread has begun and not ended.
    pub static OWN_CAPTURES: Cell<usize> = const { Cell::new(0) };
}

/// What has happened on a thread during its outermost driver call.
#[derive(Default)]
pub struct Call {
    pub depth: usize,
    /// For a call that launches a kernel, or a graph.
    pub plan: Option<Plan>,
    pub prepared_graph: Option<Prepared>,
    /// For a call that allocates or queues a host function, which can take long enough for the program to seem quiet.
    pub preparing: Option<Launching>,
    pub waiting: Option<Waiting>,
    pub loading: Option<Loading>,
    pub launches: Vec<Launch>,
    /// The driver can run a small graph's copies as plain ones, and then leaves their nodes empty.
    pub copies_in_graph: Vec<Reported>,
    pub messages: Vec<Message>,
    /// What a stream has told the host, which counts only for a thread that waits to be told.
    pub signals: Vec<Message>,
    /// The default stream, if an operation went there.
    pub on_default: Option<Stream>,
    pub created: Option<sys::Stream>,
    /// What the driver has waited for, which counts only in a call that is a wait.
    pub synchronized: Option<Message>,
    /// It has freed memory in a way that waits for the device.
    pub has_freed: bool,
    /// The size of the pinned buffer that it allocates, before that was padded.
    pub pinned_size: Option<u64>,
}

impl Call {
    pub fn mode(&self) -> Option<Mode> {
        self.plan
            .as_ref()
            .map(|plan| &plan.prepared)
            .or(self.prepared_graph.as_ref())
            .map(|prepared| prepared.mode)
    }

    fn note_stream(&mut self, stream: Stream) {
        self.on_default = self.on_default.or((stream.kind == StreamKind::Default).then_some(stream));
    }

    pub fn run(&mut self, recorder: &Recorder, stream: Stream, reported: Reported) {
        self.note_stream(stream);
        self.messages.push(Message::Run {
            stream: stream.key(),
            operation: reported.here(recorder),
            current: None,
        });
    }

    /// # Safety
    /// The call must not have returned.
    pub unsafe fn finish(&mut self, recorder: &Recorder) -> Result<(), String> {
        for mut launch in std::mem::take(&mut self.launches) {
            let stream = launch.stream;
            self.note_stream(stream);
            let Some(graph) = launch.graph else {
                self.messages.extend(kernels::finish(
                    recorder,
                    launch,
                    self.plan.as_ref(),
                    OWN_CAPTURES.get() > 0,
                )?);
                continue;
            };
            let mut empty = launch.parts.iter_mut().filter_map(|(_, part)| match part {
                Part::Other(node) if node.operation.accesses.is_empty() => Some(node),
                _ => None,
            });
            for copy in std::mem::take(&mut self.copies_in_graph) {
                match empty.next() {
                    Some(node) => *node = copy,
                    None if launch.mode == Mode::Estimated => {}
                    None => self.run(recorder, stream, copy),
                }
            }

            // SAFETY: the call has not returned.
            self.messages.extend(unsafe { graph_launches::finish(recorder, launch, graph) }?);
            let tells_host =
                recorder.state().graphs.get(&graph).is_some_and(|graph| graph.outline.has_host_function);
            self.signals.extend(tells_host.then_some(Message::HostSawStream { stream: stream.key() }));
        }
        // Only here, outside the driver's locks, may the program's libraries be asked.
        let handle = self
            .on_default
            .take()
            .and_then(|default| (INTERPRETER.get()?.current_stream)(default.device as usize));
        let now_current = handle.and_then(|handle| recorder.state().stream_with_handle(handle));
        for message in &mut self.messages {
            if let Message::Run { current, .. } = message {
                *current = now_current.map(Stream::key);
            }
        }
        self.send(recorder);
        Ok(())
    }

    pub fn send(&mut self, recorder: &Recorder) {
        for message in &mut self.messages {
            match message {
                Message::Run { operation, .. } => recorder.memory().resolve_aliases(operation),
                Message::RunGraph { nodes, .. } => {
                    nodes.iter_mut().for_each(|node| recorder.memory().resolve_aliases(&mut node.operation));
                }
                _ => {}
            }
        }
        for (thread, messages) in
            [(origin::thread(), &mut self.messages), (DRIVERS_THREAD, &mut self.signals)]
        {
            if !messages.is_empty() {
                host_races::send_and_guard(recorder, thread, std::mem::take(messages));
            }
        }
    }
}
