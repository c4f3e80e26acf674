//! A library that enables only hip.

pub use onestream::hip as backend;
