#![doc = include_str!("../docs/rust.md")]
#![deny(unsafe_code)]

#[cfg(not(target_os = "linux"))]
compile_error!("onestream supports Linux only");

#[cfg(any(feature = "hip", feature = "xpu"))]
#[macro_use]
#[path = "../macros/runtime_api.rs"]
mod runtime_api;
#[path = "../macros/stream_api.rs"]
mod stream_api;
#[macro_use]
#[path = "../macros/c_table.rs"]
mod c_table;

pub mod backend;
mod capture;
mod context;
mod current;
mod done;
mod error;
mod event;
mod janitor;
pub mod memory;
mod os;
mod process;
#[path = "api/root.rs"]
mod root;
mod runtime;
pub mod share;
mod stream;
mod swallowed;
mod sys;
pub mod typed;

#[path = "api/cpu.rs"]
pub mod cpu;
#[cfg(feature = "cuda")]
#[path = "api/cuda.rs"]
pub mod cuda;
#[cfg(feature = "custom-device")]
#[path = "api/custom.rs"]
pub mod custom;
#[cfg(feature = "hip")]
#[path = "api/hip.rs"]
pub mod hip;
#[cfg(feature = "xpu")]
#[path = "api/xpu.rs"]
pub mod xpu;

// `native` is the one name whose meaning depends on the feature set, so it is for applications. A library
// names a backend's module, or uses the root types.
cfg_if::cfg_if! {
    if #[cfg(feature = "custom-device")] {
        pub use custom as native;
    } else if #[cfg(feature = "cuda")] {
        pub use cuda as native;
    } else if #[cfg(feature = "hip")] {
        pub use hip as native;
    } else if #[cfg(feature = "xpu")] {
        pub use xpu as native;
    } else {
        pub use cpu as native;
    }
}

pub use backend::Capabilities;
pub use backend::names::{Device, ToDevice};
pub use capture::Graph;
pub use context::DeviceContext;
pub use current::future::{FutureExt, OnStream};
pub use current::read::Current;
pub use current::scopes::Guard;
pub use current::set::{set_current_stream, set_process_stream};
pub use done::Done;
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, EventBuilder};
pub use memory::{Allocator, DeviceBuffer, HostBuffer};
use os::libraries as loaded;
pub use root::{
    BackendInfo, backends, clear_current_stream, default_stream, device_count, enter_device,
    get_current_stream, get_device, set_device, synchronize,
};
pub use stream::{Priority, Stream, StreamBuilder, StreamId};

/// Other libraries whose current stream is kept in step with this one.
pub mod frameworks {
    pub use crate::current::frameworks::{Holding, detach, register, status};
    pub use crate::current::pytorch::attach_pytorch;
}

/// Longer explanations.
pub mod guide {
    #[doc = include_str!("../docs/adding-a-device.md")]
    pub mod adding_a_device {}
    #[doc = include_str!("../docs/async-and-capture.md")]
    pub mod async_and_capture {}
    #[doc = include_str!("../docs/frameworks.md")]
    pub mod frameworks {}
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

/// For this workspace's C and Python fronts, which are built with the very same version. Not a public API.
#[doc(hidden)]
pub mod __front {
    pub use crate::capture::Recording;
    pub use crate::current::frame::Frame;
    pub use crate::current::frameworks::{Framework, Traits, attach, undo};
    pub use crate::current::scopes::{Label, Left, enter, innermost, leave, leave_labelled};
    pub use crate::error::contain;
    pub use crate::root::open;
    pub use crate::runtime::registry::{load_plugin, plugin_errors};
    pub use crate::runtime::{DeviceState, Runtime};
    pub use crate::share::{CAPSULE_NAME, holds_gil, join_loaded, table};
    pub use crate::stream::Owner;
}
