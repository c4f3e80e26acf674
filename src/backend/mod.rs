//! What a backend implements, the helpers for that, and the backends that come with the crate.

pub(crate) mod built_in;
mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(feature = "custom-device")]
mod custom;
pub(crate) mod drivers;
mod failures;
#[cfg(any(feature = "cuda", feature = "hip", feature = "xpu"))]
mod handles;
#[cfg(feature = "hip")]
mod hip;
pub(crate) mod host_calls;
mod interface;
pub(crate) mod library;
pub(crate) mod names;
pub(crate) mod polling;
mod types;
pub(crate) mod work;
#[cfg(feature = "xpu")]
mod xpu;

pub use interface::Backend;
pub(crate) use interface::no_capture;
pub use types::{
    Adopted, Capabilities, Description, Direction, EventFlags, MemoryInfo, MemoryKind, PriorityRange,
    RawEvent, RawStream,
};
pub use work::HostWork;

pub use crate::runtime::Provider;
