//! The backend that other copies are given. Copies of release 0.1.0 call it directly, so it too passes the gate.
#![allow(unsafe_code)]

use std::time::Duration;

use super::tables::backend_methods;
use crate::backend::{
    Adopted, Backend, Description, Direction, EventFlags, HostWork, MemoryInfo, MemoryKind, PriorityRange,
    RawEvent, RawStream,
};
use crate::engine::devices::Runtime;
use crate::engine::{capture, current};
use crate::error::Result;

pub(super) struct Gated(pub &'static Runtime);

/// Forwards each method through the gate, but for the two that are written out below.
macro_rules! through_the_gate {
    (@one [] fn describe $($rest:tt)*) => {};
    (@one [] fn synchronize_device $($rest:tt)*) => {};
    (@one [$($qualifier:tt)?] fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty) => {
        #[allow(unsafe_op_in_unsafe_fn)]
        $($qualifier)? fn $method(&self, $($argument: $type),*) -> Result<$output> {
            self.0.gate.pass(stringify!($method), |driver| driver.$method($($argument),*))
        }
    };
    ($($qualifier:tt fn $method:ident $arguments:tt -> $output:ty;)*) => {
        $(through_the_gate!(@one $qualifier fn $method $arguments -> $output);)*
    };
}

// SAFETY: every call goes to a backend that keeps the contract, with the arguments that it was given.
unsafe impl Backend for Gated {
    fn describe(&self) -> Result<Description> {
        Ok(self.0.description.clone())
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        capture::synchronize_device(&current::read::stream(self.0.device(device)?)?)
    }

    backend_methods!(through_the_gate);
}
