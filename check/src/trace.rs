//! What a recorder says of one process, in the order in which its calls returned. Each message is a line of JSON.

use serde::{Deserialize, Serialize};

/// Memory is tracked in pages of this many bytes.
pub const PAGE: u64 = 1 << 14;

/// The recorder's number for a stream. It may be reused once that is destroyed.
pub type StreamKey = u64;
/// The same for an event.
pub type EventKey = u64;

/// One step of a trace.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Message {
    /// It comes before any other message about the stream. `handle` is what the program knows it by.
    NewStream {
        stream: StreamKey,
        device: u32,
        kind: StreamKind,
        handle: u64,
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
    /// The host knows, or could know, that the stream's work so far is done.
    HostSawStream {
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
    /// The recorder could not do its job, so the run proves nothing.
    Failure {
        reason: String,
    },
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
    pub site: Site,
    /// What it was seen to touch.
    pub accesses: Vec<(Access, Extent)>,
    /// Why it may have touched more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unseen: Option<Unseen>,
    /// Its accesses were worked out from its tensor maps, and may cover more than it touched.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_estimate: bool,
}

/// A node of a graph.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Node {
    /// Its line is that of the capture, where that is known.
    pub operation: Operation,
    /// The positions of the earlier nodes that it waits for.
    pub after: Vec<usize>,
}

/// What tells operations apart in a report.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Site {
    /// A kernel's symbol, or words such as "copy to host".
    pub name: String,
    /// The library that called the driver.
    pub library: String,
    /// The innermost line of the user's code.
    pub line: Option<Line>,
}

/// A line of source code.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Line {
    pub file: String,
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
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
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
}
