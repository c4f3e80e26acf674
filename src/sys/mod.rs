//! bindgen's output for the headers in this folder. build.rs says whether the committed or a fresh one is used.
#![allow(
    unsafe_code,
    unsafe_op_in_unsafe_fn,
    dead_code,
    nonstandard_style,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]

#[cfg(feature = "hip")]
pub(crate) mod hip {
    include!(concat!(env!("ONESTREAM_BINDINGS"), "/hip.rs"));
}

#[cfg(feature = "xpu")]
pub(crate) mod xpu {
    include!(concat!(env!("ONESTREAM_BINDINGS"), "/xpu.rs"));
}

#[cfg(feature = "xpu")]
pub(crate) mod xpurt {
    include!(concat!(env!("ONESTREAM_BINDINGS"), "/xpurt.rs"));
}

#[cfg(feature = "custom-device")]
pub(crate) mod plugin {
    include!(concat!(env!("ONESTREAM_BINDINGS"), "/plugin.rs"));
}
