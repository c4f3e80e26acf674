//! A framework that was attached above the seam, as the engine sees it.
#![allow(unsafe_code)]

use super::handles::Stream;
use super::{Framework, Owner, Traits};
use crate::backend::HostWork;
use crate::backend::names::Device;
use crate::engine::streams;
use crate::error::Result;

/// It is given handles in place of the engine's own streams.
pub(super) struct TakesHandles(pub Box<dyn Framework<Stream>>);

// SAFETY: it only forwards to a framework that keeps the contract.
unsafe impl Framework<streams::Stream> for TakesHandles {
    fn traits(&self) -> Result<Traits> {
        self.0.traits()
    }

    fn current(&self, device: Device) -> Result<Option<usize>> {
        self.0.current(device)
    }

    fn owner(&self, device: Device) -> Result<Option<Owner>> {
        self.0.owner(device)
    }

    fn set(&self, stream: streams::Stream) -> Result<bool> {
        self.0.set(Stream::Local(stream))
    }

    fn enter(&self, stream: streams::Stream) -> Result<Option<HostWork>> {
        self.0.enter(Stream::Local(stream))
    }
}
