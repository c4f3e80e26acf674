//! Turning the trace of one process into findings.
//!
//! An estimate covers whole blocks, so a conflict with one is only a *possible* race. It has the recorder watch both
//! sites from then on. A second shadow keeps what the estimates of watched kernels would have been. A conflict there
//! says that the two have met while both were watched, which settles the question either way. It also has the recorder
//! go on watching sites that share a block, so that they never come up as a possible race at all.
//!
//! A store through a tensor map cannot be watched, and is taken to cover the whole map. The exception is one kernel that is
//! launched twice on the same tensors and loads other tiles each time. That is how work is split among streams, so the two
//! are taken to store other tiles too, and the summary names the kernel.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::bytes::Pages;
use crate::order::{Clock, Order, Ordering, Time};
use crate::shadow::{Conflict, Shadow, Touch};
use crate::trace::{
    Access, Block, EventKey, Flaw, Gap, Line, Message, Node, Operation, Sight, Site, SiteId, SiteRef,
    StreamKey, StreamKind, Unseen,
};

/// A stream as it was when an operation was put into it.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct StreamLabel {
    pub key: StreamKey,
    pub kind: StreamKind,
    pub handle: u64,
    pub name: Option<String>,
    pub made_at: Option<Arc<Site>>,
}

/// An operation that has been analysed.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Seen {
    /// Its position among the process's operations.
    pub number: u64,
    pub site: Arc<Site>,
    site_id: SiteId,
    pub stream: Arc<StreamLabel>,
    /// The stream that was current meanwhile, if that was another.
    pub current: Option<Arc<StreamLabel>>,
    /// For a node of a graph: the number of the launch's first node, and the line of the launch.
    pub graph: Option<(u64, Option<Line>)>,
    pub sight: Sight,
    pub unseen: Option<Unseen>,
    pub is_estimate: bool,
    /// It is the CPU's own access, and its stream is that of the operation that it races with.
    pub is_on_host: bool,
    blocks: Vec<Block>,
    /// For a watched kernel whose stores are guesses: a hash of what it has read.
    tiles: Option<u64>,
}

impl Seen {
    fn has_other_tiles_than(&self, other: &Self) -> bool {
        self.tiles.zip(other.tiles).is_some_and(|(own, others)| own != others)
            && self.site.name == other.site.name
            && self.blocks.iter().map(Block::range).eq(other.blocks.iter().map(Block::range))
    }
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
    /// How sure it is.
    pub certainty: Certainty,
    /// What the second one's allocator had at that address, if that is known.
    pub memory: Option<Memory>,
}

/// How sure a race is.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Certainty {
    /// Both accesses are known.
    Certain,
    /// One is a guess.
    Possible,
    /// The two were in order, but only because of a wait by a thread that submitted neither.
    OrderedByAnotherThread,
}

/// The block in which a race is.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Memory {
    pub len: u64,
    pub allocated_at: Arc<Site>,
    /// If the first operation had another block at that address: where that was allocated, and where it was freed.
    pub reused_from: Option<(Arc<Site>, Option<Arc<Site>>)>,
}

/// What a message has shown.
#[allow(missing_docs)]
pub enum Finding {
    Operation(Rc<Seen>),
    Race(Box<Race>),
    /// Two sites have been watched while they shared a block with nothing to order them.
    Compared(Arc<Site>, Arc<Site>),
    /// Two launches of one kernel are taken to store different tiles of a tensor.
    Tiled(Arc<Site>, Arc<Site>),
    Flaw(Flaw, Rc<Seen>),
    /// Work on the default stream is all that makes one blocking stream wait for another.
    Barrier(Rc<Seen>),
    Gap(Gap),
    Failure(String),
}

#[derive(Default)]
struct Barriers {
    latest_blocking: Option<(StreamKey, Time)>,
    /// An operation on the default stream, with the blocking stream that was busy when it was submitted.
    latest: Option<(Rc<Seen>, StreamKey)>,
    latest_record: Option<(EventKey, StreamKey)>,
}

/// The state of one process.
#[derive(Default)]
pub struct Analysis {
    order: Order,
    shadow: Shadow,
    /// What would have been estimated of the operations that were not.
    reach: Shadow,
    sites: FxHashMap<SiteId, Arc<Site>>,
    streams: FxHashMap<StreamKey, Arc<StreamLabel>>,
    /// Streams that wait for a value which no operation so far sets, with its address and their first operation since.
    waiting_for_value: FxHashMap<StreamKey, (u64, u64)>,
    barriers: Barriers,
    suspects: FxHashSet<SiteId>,
    /// The suspects that the recorder has not been told of.
    pub to_watch: Vec<SiteId>,
    operations: u64,
}

impl Analysis {
    /// Takes the next message.
    ///
    /// # Errors
    /// If the message cannot be part of a trace.
    pub fn step(&mut self, message: Message) -> Result<Vec<Finding>, String> {
        self.order.step(&message);
        let mut found = Vec::new();
        match message {
            Message::Site { id, site } => drop(self.sites.insert(id, Arc::new(site))),
            Message::NewStream { stream, kind, handle, made_at, .. } => {
                let made_at = self.sites.get(&made_at).cloned();
                self.streams
                    .insert(stream, Arc::new(StreamLabel { key: stream, kind, handle, name: None, made_at }));
            }
            Message::NameStream { stream, name } => {
                let name = Some(name).filter(|name| !name.is_empty());
                self.streams.entry(stream).and_modify(|label| Arc::make_mut(label).name = name);
            }
            Message::DestroyStream { stream } => {
                self.streams.remove(&stream);
                self.waiting_for_value.remove(&stream);
            }
            Message::Run { stream, operation, current } => {
                let mut clock = self.order.before_next(stream);
                if operation.starts_early {
                    self.order.leave_out_latest(stream, &mut clock);
                }
                self.run(stream, operation, current, None, &mut clock, &mut found)?;
                self.order.advance(stream, &clock);
                self.end_waits_for_values();
            }
            Message::RunGraph { stream, line, nodes } => self.run_graph(stream, line, nodes, &mut found)?,
            Message::HostAccess { site, access, start, len } => {
                let site = self.sites.get(&site).ok_or("an access's site was never given")?.clone();
                for conflict in
                    self.shadow.conflicts_with_host(access, &(start..start.saturating_add(len)), &self.order)
                {
                    let (site, first) = (site.clone(), Seen::clone(&conflict.earlier));
                    let second = Seen {
                        site,
                        sight: Sight::Reported,
                        is_on_host: true,
                        graph: None,
                        current: None,
                        unseen: None,
                        ..first
                    };
                    found.extend(self.race(conflict, &second));
                }
            }
            Message::Record { event, stream } => self.barriers.latest_record = Some((event, stream)),
            // A stream's wait for its own event orders nothing. Any other shows that the program wants an order.
            Message::Wait { event, stream } if self.barriers.latest_record != Some((event, stream)) => {
                self.barriers = Barriers::default();
            }
            Message::WaitForValue { stream, address } => {
                self.waiting_for_value.entry(stream).or_insert((address, self.operations)).0 = address;
                self.end_waits_for_values();
            }
            Message::HostSawStream { stream } | Message::HostSawOwnWork { stream } => {
                self.waiting_for_value.remove(&stream);
            }
            Message::HostSawDevice { .. } => self.waiting_for_value.clear(),
            Message::Forget { start, len } => {
                let range = start..start.saturating_add(len);
                self.shadow.forget(&range);
                self.reach.forget(&range);
            }
            Message::Gap { gap } => found.push(Finding::Gap(gap)),
            Message::Failure { reason } => found.push(Finding::Failure(reason)),
            _ => {}
        }
        Ok(found)
    }

    /// How many accesses and lanes it keeps, which is what its memory follows.
    pub fn size(&self) -> usize {
        self.shadow.len() + self.reach.len() + self.order.lanes()
    }

    /// A stream that waits for a value comes after the stream that sets it.
    fn end_waits_for_values(&mut self) {
        self.waiting_for_value.retain(|waiter, (address, _)| {
            let writer =
                self.shadow.writer_of(*address, &self.order).filter(|writer| writer.stream.key != *waiter);
            let clock = writer.map(|writer| self.order.before_next(writer.stream.key));
            clock.inspect(|clock| self.order.advance(*waiter, clock)).is_none()
        });
    }

    fn run_graph(
        &mut self,
        stream: StreamKey,
        line: Option<Line>,
        nodes: Vec<Node>,
        found: &mut Vec<Finding>,
    ) -> Result<(), String> {
        let (start, graph) = (self.order.before_next(stream), (self.operations, line));
        let mut clocks = Vec::<Clock>::new();
        for Node { operation, after } in nodes {
            let mut clock = start.clone();
            for position in after {
                clock.join(clocks.get(position).ok_or("a graph's node waits for a later one")?);
            }
            self.run(stream, operation, None, Some(graph.clone()), &mut clock, found)?;
            clocks.push(clock);
        }
        clocks.iter().chain([&start]).for_each(|clock| self.order.advance(stream, clock));
        Ok(())
    }

    fn run(
        &mut self,
        stream: StreamKey,
        operation: Operation,
        current: Option<StreamKey>,
        graph: Option<(u64, Option<Line>)>,
        clock: &mut Clock,
        found: &mut Vec<Finding>,
    ) -> Result<(), String> {
        let Operation { site, accesses, blocks, sight, unseen, is_estimate, flaw, .. } = operation;
        let (site_id, site) = match site {
            SiteRef::Id(0) => (0, Arc::default()),
            SiteRef::Id(id) => {
                (id, self.sites.get(&id).ok_or("an operation's site was never given")?.clone())
            }
            SiteRef::Whole(site) => (0, Arc::from(site)),
        };
        let label =
            self.streams.get(&stream).ok_or("an operation is on a stream that was never made")?.clone();
        let (number, current) =
            (self.operations, current.and_then(|current| self.streams.get(&current).cloned()));
        // NVIDIA's libraries make a tensor map of just what they write. Others may write a part of one. Version 1 has no blocks.
        let writes_are_guesses =
            is_estimate && !blocks.is_empty() && !["cuBLAS", "cuDNN"].contains(&&*site.library);
        let reads = accesses.iter().filter(|(access, _)| *access == Access::Read);
        // A sum, since the same reads may be listed in any order.
        let tiles = writes_are_guesses
            .then(|| reads.map(|read| FxBuildHasher.hash_one(read)).fold(0, u64::wrapping_add));
        let seen = Rc::new(Seen {
            number,
            site,
            site_id,
            stream: label,
            current,
            graph,
            sight,
            unseen,
            is_estimate,
            is_on_host: false,
            blocks,
            tiles,
        });
        self.operations += 1;
        let time = self.order.tick(stream, clock);
        let touched = |counts: fn(&Block) -> bool| {
            let mut touched = BTreeMap::<Touch, Pages>::new();
            for (access, extent) in &accesses {
                touched
                    .entry((*access, writes_are_guesses && *access == Access::Write))
                    .or_default()
                    .add(extent);
            }
            for block in seen.blocks.iter().filter(|block| counts(block)) {
                touched.entry((block.access, block.is_guess)).or_default().add_range(&block.range());
            }
            touched
        };

        let conflicts = self.shadow.add(&seen, time, touched(|block| block.is_guess), clock, &self.order);
        for conflict in conflicts {
            found.extend(self.race(conflict, &seen));
        }
        if sight != Sight::Estimated && !writes_are_guesses {
            let reach = if sight == Sight::Watched { touched(|_| true) } else { touched(|_| false) };
            for Conflict { earlier, touches: (one, other), .. } in
                self.reach.add(&seen, time, reach, clock, &self.order)
            {
                self.suspect(&earlier, &seen);
                found.extend(
                    (!one.1 && !other.1).then(|| Finding::Compared(earlier.site.clone(), seen.site.clone())),
                );
            }
        }
        found.extend(self.barrier_before(&seen, time).map(Finding::Barrier));
        found.extend(flaw.map(|flaw| Finding::Flaw(flaw, seen.clone())));
        found.push(Finding::Operation(seen));
        Ok(())
    }

    fn suspect(&mut self, first: &Seen, second: &Seen) {
        for seen in [first, second].into_iter().filter(|seen| seen.sight != Sight::Reported) {
            self.to_watch.extend(self.suspects.insert(seen.site_id).then_some(seen.site_id));
        }
    }

    fn race(&mut self, conflict: Conflict, second: &Seen) -> Option<Finding> {
        let Conflict { earlier: first, ordering, touches: (one, other), address, len } = conflict;
        // What will set the value may yet turn out to come after the second.
        if self.waiting_for_value.get(&first.stream.key).is_some_and(|(_, since)| first.number >= *since) {
            return None;
        }
        self.suspect(&first, second);
        let certainty = match (ordering, one.1 || other.1) {
            (Ordering::ByAnotherThread, true) => return None,
            (Ordering::ByAnotherThread, false) => Certainty::OrderedByAnotherThread,
            _ if one.1 && other.1 && first.has_other_tiles_than(second) => {
                return Some(Finding::Tiled(first.site.clone(), second.site.clone()));
            }
            (_, true) => Certainty::Possible,
            (_, false) => Certainty::Certain,
        };
        let block_of =
            |seen: &Seen| seen.blocks.iter().find(|block| block.range().contains(&address)).copied();
        let site = |id| self.sites.get(&id).cloned();
        let memory = block_of(second).or(block_of(&first)).and_then(|block| {
            let earlier = block_of(&first).filter(|earlier| earlier.serial != block.serial);
            let reused_from =
                earlier.and_then(|earlier| Some((site(earlier.allocated_at)?, site(block.freed_at))));
            Some(Memory { len: block.len, allocated_at: site(block.allocated_at)?, reused_from })
        });
        let (first, second) = ((one.0, Seen::clone(&first)), (other.0, second.clone()));
        Some(Finding::Race(Box::new(Race { first, second, address, len, certainty, memory })))
    }

    fn barrier_before(&mut self, seen: &Rc<Seen>, time: Time) -> Option<Rc<Seen>> {
        let Barriers { latest_blocking, latest, .. } = &mut self.barriers;
        let busy =
            latest_blocking.filter(|(_, time)| !self.order.host_has_seen(*time)).map(|(stream, _)| stream);
        match seen.stream.kind {
            StreamKind::Default => *latest = latest.take().or(busy.map(|busy| (seen.clone(), busy))),
            StreamKind::Blocking => {
                *latest_blocking = Some((seen.stream.key, time));
                return latest
                    .take()
                    .filter(|(_, was)| busy == Some(*was) && *was != seen.stream.key)
                    .map(|(by, _)| by);
            }
            StreamKind::NonBlocking => {}
        }
        None
    }
}
