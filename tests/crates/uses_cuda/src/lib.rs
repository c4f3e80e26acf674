//! A library that enables only cuda.

pub use onestream::cuda as backend;
