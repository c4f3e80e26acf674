//! What a recorder says of one process, in the order in which its calls returned. Each message is a line of JSON.
//!
//! Saved traces must stay readable. So a message or a field is never changed or removed, and a new field has a default
//! that means what its absence meant.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Memory is tracked in pages of this many bytes.
pub const PAGE: u64 = 1 << 14;

/// The recorder's number for a stream. It may be reused once that is destroyed.
pub type StreamKey = u64;
/// The same for an event.
pub type EventKey = u64;
/// The recorder's number for a [`Site`]. They count from 1, and 0 stands for none.
pub type SiteId = u32;
/// The recorder's number for a thread.
pub type ThreadId = u32;

/// Stands for the threads whose waits count for all: onestream's own, which wait on behalf of the others.
pub const ANY_THREAD: ThreadId = 0;

/// The name of the site at which the driver allocated a pinned buffer. An allocator may since have handed it out again.
pub const PINNED_MEMORY: &str = "pinned memory";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One step of a trace.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Message {
    /// It comes before any other message that has this id.
    Site {
        id: SiteId,
        site: Site,
    },
    /// The messages up to the next one of these are that thread's. Before the first, they are [`ANY_THREAD`]'s.
    Thread {
        id: ThreadId,
    },
    /// It comes before any other message about the stream. `handle` is what the program knows it by.
    NewStream {
        stream: StreamKey,
        device: u32,
        kind: StreamKind,
        handle: u64,
        #[serde(default)]
        made_at: SiteId,
    },
    /// An empty name takes the name away.
    NameStream {
        stream: StreamKey,
        name: String,
    },
    DestroyStream {
        stream: StreamKey,
    },
    /// `current` is the stream that was current on the thread, if that is known and is another one.
    Run {
        stream: StreamKey,
        operation: Operation,
        #[serde(default, skip_serializing_if = "is_default")]
        current: Option<StreamKey>,
    },
    /// A launch of a graph. Each node comes after those that it depends on.
    RunGraph {
        stream: StreamKey,
        line: Option<Line>,
        nodes: Vec<Node>,
    },
    Record {
        event: EventKey,
        stream: StreamKey,
    },
    Wait {
        event: EventKey,
        stream: StreamKey,
    },
    DestroyEvent {
        event: EventKey,
    },
    /// The CPU has touched pinned memory that the GPU may still be using.
    HostAccess {
        site: SiteId,
        access: Access,
        start: u64,
        len: u64,
    },
    /// The stream waits until a value in memory is set.
    WaitForValue {
        stream: StreamKey,
        address: u64,
    },
    /// The host knows that the stream's work so far is done, and all that its next work would come after.
    HostSawStream {
        stream: StreamKey,
    },
    /// The same, except that an idle blocking stream says nothing of the default one.
    HostSawOwnWork {
        stream: StreamKey,
    },
    HostSawEvent {
        event: EventKey,
    },
    HostSawDevice {
        device: u32,
    },
    /// The driver gives this memory out afresh, or takes it back, so what touched it no longer counts.
    Forget {
        start: u64,
        len: u64,
    },
    /// The program uses something that the checker does not cover.
    Gap {
        gap: Gap,
    },
    /// Asks for an [`Answer`]. It is not saved.
    Ask {
        for_report: bool,
    },
    /// The recorder could not do its job, so the run proves nothing.
    Failure {
        reason: String,
    },
}

/// The command's reply to [`Message::Ask`], as a line of JSON.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Answer {
    /// Sites whose memory has met another stream's, and which must be watched from now on.
    pub watch: Vec<SiteId>,
    /// If one was asked for: the errors of this process since the last such question.
    pub report: String,
}

/// What a whole process can do that the checker does not cover.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Gap {
    Textures,
    ConstantMemory,
    SharedWithProcesses,
    PinnedEdges,
    UnknownGraphNode,
}

/// How a stream is ordered against others without being told.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamKind {
    /// The legacy default stream. It and the device's blocking streams wait for each other.
    Default,
    /// A blocking stream. A per-thread default stream is one.
    Blocking,
    /// It waits for nothing by itself.
    NonBlocking,
}

/// A kernel, a copy or a fill.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Operation {
    /// Who asked for it.
    pub site: SiteRef,
    /// What it is known to touch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accesses: Vec<(Access, Extent)>,
    /// The blocks of memory that it was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<Block>,
    /// How its accesses are known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sight: Sight,
    /// Why it may have touched more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unseen: Option<Unseen>,
    /// Its accesses were worked out from its tensor maps, and may cover more than it touched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_estimate: bool,
    /// It may start before its stream's previous operation has ended, and does not wait for that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starts_early: bool,
    /// What is wrong with it, whatever else runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flaw: Option<Flaw>,
}

/// What is wrong with one operation.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    /// Its thread was capturing a graph on another stream.
    EscapesCapture,
    /// It is a graph's upload, whose pinned source has since been filled for an upload to somewhere else.
    StaleInput,
}

/// How an operation's accesses are known.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Sight {
    /// The driver reports them, as for a copy.
    #[default]
    Reported,
    /// It is a kernel whose accesses were noted as it ran. Its blocks say what an estimate of it would have been.
    Watched,
    /// It is a kernel that ran at full speed, and is taken to touch its blocks as its watched launches did.
    Estimated,
}

/// One allocation of an allocator, such as a tensor's storage, as an operation uses it.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(from = "BlockTuple", into = "BlockTuple")]
#[allow(missing_docs)]
pub struct Block {
    pub access: Access,
    /// The operation is taken to touch all of it, though that was not seen.
    pub is_guess: bool,
    pub start: u64,
    pub len: u64,
    /// Tells it from other blocks that have had its address.
    pub serial: u64,
    pub allocated_at: SiteId,
    /// Where the block was freed that had this memory before.
    pub freed_at: SiteId,
}

/// Blocks are most of a trace, so they are written without their fields' names.
type BlockTuple = (Access, bool, u64, u64, u64, SiteId, SiteId);

impl From<BlockTuple> for Block {
    fn from((access, is_guess, start, len, serial, allocated_at, freed_at): BlockTuple) -> Self {
        Self { access, is_guess, start, len, serial, allocated_at, freed_at }
    }
}

impl From<Block> for BlockTuple {
    fn from(Block { access, is_guess, start, len, serial, allocated_at, freed_at }: Block) -> Self {
        (access, is_guess, start, len, serial, allocated_at, freed_at)
    }
}

impl Block {
    /// Its addresses.
    pub fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.len)
    }
}

/// A site by its number or, as in version 1, in full.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum SiteRef {
    Id(SiteId),
    Whole(Box<Site>),
}

impl Default for SiteRef {
    fn default() -> Self {
        Self::Id(0)
    }
}

/// A node of a graph.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Node {
    /// Its line is that of the capture, where that is known.
    pub operation: Operation,
    /// The positions of the earlier nodes that it waits for.
    pub after: Vec<usize>,
}

/// What was done, and where. It tells operations apart in a report.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Site {
    /// A kernel's symbol, or words such as "copy to host".
    pub name: String,
    /// The library that called the driver.
    pub library: String,
    /// Where the program was.
    #[serde(flatten)]
    pub place: Place,
}

/// A short stack.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Place {
    /// The innermost line of the user's code.
    pub line: Option<Line>,
    /// The user's lines that led there, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<Line>,
    /// The line inside a library to which the user's line led.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub library_line: Option<Line>,
}

/// A line of source code.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Line {
    pub file: Arc<str>,
    pub number: u32,
}

impl std::fmt::Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.number)
    }
}

/// How memory is touched.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Access {
    Read,
    /// Two atomic updates may come in either order, so they do not race with each other.
    Atomic,
    Write,
}

impl Access {
    /// Whether the two race if nothing orders them.
    pub fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }

    /// Whether everything that conflicts with `other` conflicts with this too.
    pub fn covers(self, other: Self) -> bool {
        self == other || self == Self::Write
    }
}

/// A set of bytes.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Extent {
    Range {
        start: u64,
        len: u64,
    },
    /// `count` ranges whose starts lie `pitch` apart.
    Rows {
        start: u64,
        len: u64,
        pitch: u64,
        count: u64,
    },
    /// One bit for each byte of a page, as words of 64 with the number of times that each repeats.
    Bits {
        page: u64,
        words: Vec<(u64, u16)>,
    },
}

/// Why not all accesses of a kernel were seen.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unseen {
    /// It touched more pages than the table holds.
    TableFull,
    /// Its code could not be instrumented.
    NotPatched,
    /// It was left out on request, or because it waits for other processes.
    Skipped,
    /// Its stream was held by a host function or a wait for a value, so it could not be waited for.
    Held,
    /// It may store through a tensor map that could not be found or read.
    TensorMap,
    /// It is a copy in three dimensions, of which only the first layer could be placed.
    Layers,
    /// It was not seen to write anything, which is rare for a kernel.
    NoWrite,
    /// It shares a tensor map with another launch, and is taken to store other tiles because it loads other ones.
    Tiles,
}
