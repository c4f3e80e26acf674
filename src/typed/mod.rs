//! The generic types behind every module that [`stream_api!`](crate::stream_api) generates.
//!
//! A typed stream or event dereferences to the root one, which has most of the methods.

#[doc(hidden)]
pub mod calls;
mod event;
mod stream;

pub use event::Event;
pub use stream::Stream;

use crate::backend::Provider;
use crate::runtime::DeviceState;
use crate::{Device, Result};

/// Names a backend at compile time. The macro implements it.
pub trait Kind: 'static {
    /// The backend.
    fn provider() -> &'static Provider;
}

/// How a backend's module takes a device: `None` for the current one, an index with or without `Some`, a
/// [`Device`], or its text.
pub trait DeviceArg {
    #[doc(hidden)]
    fn resolve_in(self, provider: &'static Provider) -> Result<&'static DeviceState>;

    #[doc(hidden)]
    fn names_index(&self) -> bool {
        self.bare_index().is_some()
    }

    /// The index, if it is all that this says.
    #[doc(hidden)]
    #[inline]
    fn bare_index(&self) -> Option<usize> {
        None
    }
}

impl DeviceArg for Option<usize> {
    #[inline]
    fn resolve_in(self, provider: &'static Provider) -> Result<&'static DeviceState> {
        provider.runtime()?.device(self)
    }

    #[inline]
    fn bare_index(&self) -> Option<usize> {
        *self
    }
}

impl DeviceArg for usize {
    #[inline]
    fn resolve_in(self, provider: &'static Provider) -> Result<&'static DeviceState> {
        Some(self).resolve_in(provider)
    }

    #[inline]
    fn bare_index(&self) -> Option<usize> {
        Some(*self)
    }
}

impl DeviceArg for Device {
    #[inline]
    fn resolve_in(self, provider: &'static Provider) -> Result<&'static DeviceState> {
        provider.claim(self.name)?.device(self.index)
    }

    fn names_index(&self) -> bool {
        self.index.is_some()
    }
}

impl DeviceArg for &str {
    fn resolve_in(self, provider: &'static Provider) -> Result<&'static DeviceState> {
        self.parse::<Device>()?.resolve_in(provider)
    }

    fn names_index(&self) -> bool {
        self.contains(':')
    }
}
