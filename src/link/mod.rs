//! The link between the public handles and the process's one engine.
//!
//! Every shared library that links this crate has its own *copy* of it. At its first use a copy either becomes
//! the one that runs the engine, or *joins* the one that does. Every call then crosses one *seam*: locally it
//! is a plain call, and from a joined copy it goes through a C table. Nothing outside this module can tell.
//!
//! The copies may come from different compilers and releases. So only the C forms in `wire` and `objects`
//! cross, each side frees what it allocated, tables only grow, and `layout` pins all that has been released.
//!
//! The engine of release 0.1.0 serves only backends, streams and the current stream. A copy that joins one
//! does the rest in its own engine, on the other's backends, as the copies of that release do. See `Route`.

pub(crate) mod directory;
pub(crate) mod election;
mod frameworks;
mod gated;
mod handles;
mod layout;
mod local;
mod objects;
mod older;
pub(crate) mod python;
mod seam;
mod tables;
mod wire;

pub(crate) use handles::{Callback, DeviceRef, FrameHandle, Object, Ref, Stream, enter_stream};
pub(crate) use older::{Validity, inherit_frame, read_current, release_unused};
pub(crate) use seam::*;

pub use crate::engine::current::framework::{Framework, Holding, Traits};
pub use crate::engine::current::scopes::Left;
pub use crate::engine::current::thread::Label;
pub(crate) use crate::engine::memory::Access;
pub use crate::engine::streams::Owner;

/// The engine's objects, which the rest of the crate holds only through an [`Object`].
pub(crate) mod kinds {
    pub(crate) use crate::engine::capture::{Graph, Recording};
    pub(crate) use crate::engine::events::Event;
    pub(crate) use crate::engine::memory::Claim;
    pub(crate) use crate::engine::waits::Wait;
    pub(crate) type Block = std::sync::Arc<crate::engine::memory::Block>;
}
