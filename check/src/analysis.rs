//! Turning the trace of one process into races.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::bytes::Pages;
use crate::order::{Clock, Order};
use crate::shadow::Shadow;
use crate::trace::{Access, Line, Message, Node, Operation, Site, StreamKey, StreamKind};

/// A stream as it was when an operation was put into it.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct StreamLabel {
    pub kind: StreamKind,
    pub handle: u64,
    pub name: Option<String>,
}

/// An operation that has been analysed.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Seen {
    /// Its position among the process's operations.
    pub number: u64,
    pub site: Site,
    pub stream: StreamLabel,
    /// The stream that was current meanwhile, if that was another.
    pub current: Option<StreamLabel>,
    /// For a node of a graph: the number of the launch's first node, and the line of the launch.
    pub graph: Option<(u64, Option<Line>)>,
    pub is_estimate: bool,
}

/// Two operations that touch the same memory, at least one writing, with nothing to order them.
#[derive(Clone, Debug)]
pub struct Race {
    /// The one that was submitted first.
    pub first: (Access, Seen),
    /// The other.
    pub second: (Access, Seen),
    /// The first byte that both touch.
    pub address: u64,
    /// How many bytes both touch.
    pub len: u64,
}

/// The state of one process.
#[derive(Default)]
pub struct Analysis {
    order: Order,
    shadow: Shadow,
    streams: FxHashMap<StreamKey, StreamLabel>,
    operations: u64,
}

impl Analysis {
    /// Takes the next message, and returns the races of which it is the second half.
    ///
    /// # Errors
    /// If the message cannot be part of a trace.
    pub fn step(&mut self, message: Message) -> Result<Vec<Race>, String> {
        match message {
            Message::NewStream { stream, device, kind, handle } => {
                self.order.add_stream(stream, device, kind);
                self.streams.insert(stream, StreamLabel { kind, handle, name: None });
            }
            Message::NameStream { stream, name } => {
                self.streams
                    .entry(stream)
                    .and_modify(|label| label.name = Some(name).filter(|name| !name.is_empty()));
            }
            Message::DestroyStream { stream } => {
                self.order.remove_stream(stream);
                self.streams.remove(&stream);
            }
            Message::Run { stream, operation, current } => {
                let mut clock = self.order.before_next(stream);
                let races = self.run(stream, operation, current, None, &mut clock)?;
                self.order.advance(stream, &clock);
                return Ok(races);
            }
            Message::RunGraph { stream, line, nodes } => return self.run_graph(stream, line, nodes),
            Message::Record { event, stream } => self.order.record(event, stream),
            Message::Wait { event, stream } => self.order.wait(event, stream),
            Message::DestroyEvent { event } => self.order.remove_event(event),
            Message::HostSawStream { stream } => self.order.host_saw_stream(stream),
            Message::HostSawEvent { event } => self.order.host_saw_event(event),
            Message::HostSawDevice { device } => self.order.host_saw_device(device),
            Message::Forget { start, len } => self.shadow.forget(&(start..start.saturating_add(len))),
            Message::Failure { .. } => {}
        }
        Ok(Vec::new())
    }

    /// How many accesses and lanes it keeps, which is what its memory follows.
    pub fn size(&self) -> usize {
        self.shadow.len() + self.order.lanes()
    }

    fn run_graph(
        &mut self,
        stream: StreamKey,
        line: Option<Line>,
        nodes: Vec<Node>,
    ) -> Result<Vec<Race>, String> {
        let (start, graph) = (self.order.before_next(stream), (self.operations, line));
        let (mut races, mut clocks) = (Vec::new(), Vec::<Clock>::new());
        for Node { operation, after } in nodes {
            let mut clock = start.clone();
            for position in after {
                clock.join(clocks.get(position).ok_or("a graph's node waits for a later one")?);
            }
            races.extend(self.run(stream, operation, None, Some(graph.clone()), &mut clock)?);
            clocks.push(clock);
        }
        clocks.iter().chain([&start]).for_each(|clock| self.order.advance(stream, clock));
        Ok(races)
    }

    fn run(
        &mut self,
        stream: StreamKey,
        Operation { site, accesses, is_estimate, .. }: Operation,
        current: Option<StreamKey>,
        graph: Option<(u64, Option<Line>)>,
        clock: &mut Clock,
    ) -> Result<Vec<Race>, String> {
        let label =
            self.streams.get(&stream).ok_or("an operation is on a stream that was never made")?.clone();
        let current = current.and_then(|current| self.streams.get(&current).cloned());
        let seen =
            Rc::new(Seen { number: self.operations, site, stream: label, current, graph, is_estimate });
        self.operations += 1;

        let mut touched = BTreeMap::<Access, Pages>::new();
        accesses.iter().for_each(|(access, extent)| touched.entry(*access).or_default().add(extent));
        let time = self.order.tick(stream, clock);
        let races = self.shadow.conflicts(&touched, clock).into_iter().map(|conflict| Race {
            first: (conflict.accesses.0, Seen::clone(&conflict.earlier)),
            second: (conflict.accesses.1, Seen::clone(&seen)),
            address: conflict.address,
            len: conflict.len,
        });
        let races = races.collect();
        self.shadow.add(&seen, time, touched, clock, self.order.host());
        Ok(races)
    }
}
