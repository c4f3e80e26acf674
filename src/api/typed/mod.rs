//! The generic types behind every module that [`stream_api!`](crate::stream_api) generates.
//!
//! A typed stream or event dereferences to the root one, which has most of the methods.

mod event;
mod stream;

pub use event::Event;
pub use stream::Stream;

use super::current::Current;
use super::devices::{OpenBackend, OpenDevice};
use crate::backend::Provider;
use crate::backend::names::Device;
use crate::error::Result;

/// Names a backend at compile time. The macro implements it.
pub trait Kind: 'static {
    /// The backend.
    fn provider() -> &'static Provider;
}

/// How a backend's module takes a device: `None` for the current one, an index with or without `Some`, a
/// [`Device`], or its text.
///
/// It cannot be implemented elsewhere, because a typed stream relies on it for the backend that it is of.
///
/// ```compile_fail,E0277
/// struct Anywhere;
/// impl onestream::typed::DeviceArg for Anywhere {}
/// ```
pub trait DeviceArg: sealed::Locate {}

impl<T: sealed::Locate> DeviceArg for T {}

mod sealed {
    use super::{Device, OpenBackend, Provider, Result};

    pub trait Locate {
        /// The backend, which is the provider's, and the index if one is named.
        fn locate(self, provider: &'static Provider) -> Result<(OpenBackend, Option<usize>)>;
    }

    impl Locate for Option<usize> {
        #[inline]
        fn locate(self, provider: &'static Provider) -> Result<(OpenBackend, Option<usize>)> {
            Ok((OpenBackend::of(provider)?, self))
        }
    }

    impl Locate for usize {
        #[inline]
        fn locate(self, provider: &'static Provider) -> Result<(OpenBackend, Option<usize>)> {
            Some(self).locate(provider)
        }
    }

    impl Locate for Device {
        #[inline]
        fn locate(self, provider: &'static Provider) -> Result<(OpenBackend, Option<usize>)> {
            Ok((OpenBackend::of_module(provider, &self.name)?, self.index))
        }
    }

    impl Locate for &str {
        fn locate(self, provider: &'static Provider) -> Result<(OpenBackend, Option<usize>)> {
            self.parse::<Device>()?.locate(provider)
        }
    }
}

/// For `stream_api!`.
#[doc(hidden)]
#[inline]
pub fn open_device<K: Kind>(device: impl DeviceArg) -> Result<OpenDevice> {
    device.locate(K::provider()).and_then(|(backend, index)| backend.device(index))
}

/// For `stream_api!`.
#[doc(hidden)]
#[inline]
pub fn current_stream<K: Kind>(device: impl DeviceArg) -> Result<Current<Stream<K>>> {
    let (backend, index) = device.locate(K::provider())?;
    backend.current_stream(index).map(Current::retype)
}
