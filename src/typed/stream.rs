//! A stream whose backend is part of its type.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Deref;

use super::{DeviceArg, Event, Kind};
use crate::stream::Owner;
use crate::{Current, Device, Error, Priority, Result, StreamBuilder};

/// A stream of the backend `K`. It dereferences to [`onestream::Stream`](crate::Stream).
#[repr(transparent)]
pub struct Stream<K>(crate::Stream, PhantomData<fn() -> K>);

impl<K: Kind> Stream<K> {
    /// A new non-blocking stream of normal priority.
    pub fn new(device: impl DeviceArg) -> Result<Self> {
        device.resolve_in(K::provider())?.new_stream(Priority::NORMAL, false).map(Self::wrap)
    }

    /// Starts a stream with other options.
    pub fn builder() -> StreamBuilder<Self> {
        StreamBuilder::new(None)
    }

    /// Adopts a foreign stream, and never destroys it.
    ///
    /// # Safety
    /// `raw` must be a stream of this backend, and stay alive while the result or a clone is in use.
    pub unsafe fn from_raw(device: impl DeviceArg, raw: *mut c_void) -> Result<Self> {
        // SAFETY: by this function's contract.
        unsafe { Self::adopt(device, raw, None) }
    }

    /// Adopts a foreign stream, and keeps `owner` until the last clone is dropped.
    ///
    /// # Safety
    /// `raw` must be a stream of this backend that lives as long as `owner`.
    pub unsafe fn from_raw_with_owner(
        device: impl DeviceArg,
        raw: *mut c_void,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        // SAFETY: by this function's contract.
        unsafe { Self::adopt(device, raw, Some(Box::new(owner))) }
    }

    unsafe fn adopt(device: impl DeviceArg, raw: *mut c_void, owner: Option<Owner>) -> Result<Self> {
        let named = device.names_index();
        let device = device.resolve_in(K::provider())?.device();
        let device = Device { index: device.index.filter(|_| named), ..device };
        // SAFETY: by the callers' contracts.
        unsafe { crate::Stream::adopt(device, raw as usize, owner) }.map(Self::wrap)
    }

    /// A new event that completes with the stream's work so far.
    pub fn record_event(&self) -> Result<Event<K>> {
        self.0.record_event().map(Event::wrap)
    }

    /// Makes this stream's later work wait for the event's latest record. The host does not wait.
    pub fn wait_event(&self, event: &Event<K>) -> Result<()> {
        self.0.wait_event(event)
    }

    /// Makes this stream's later work wait for the other's work so far. The host does not wait.
    pub fn wait_stream(&self, other: &Self) -> Result<()> {
        self.0.wait_stream(other)
    }

    pub(super) fn wrap(stream: crate::Stream) -> Self {
        Self(stream, PhantomData)
    }
}

impl<K: Kind> StreamBuilder<Stream<K>> {
    /// Sets the device. By default it is the current one.
    pub fn device(mut self, device: impl DeviceArg) -> Self {
        self.device = Some(device.resolve_in(K::provider()).map(|state| state.device()));
        self
    }

    /// Makes the stream.
    pub fn build(self) -> Result<Stream<K>> {
        let device =
            self.device.map_or_else(|| None.resolve_in(K::provider()), |device| device?.resolve())?;
        device.new_stream(self.priority, self.blocking).map(Stream::wrap)
    }
}

impl<K> Deref for Stream<K> {
    type Target = crate::Stream;

    #[inline]
    fn deref(&self) -> &crate::Stream {
        &self.0
    }
}

impl<K> Deref for Current<Stream<K>> {
    type Target = Stream<K>;

    #[inline]
    fn deref(&self) -> &Stream<K> {
        // SAFETY: `Stream<K>` is a transparent wrapper of the root stream.
        unsafe { &*(&raw const *self.stream).cast() }
    }
}

impl<K> From<Stream<K>> for crate::Stream {
    fn from(stream: Stream<K>) -> Self {
        stream.0
    }
}

impl<K: Kind> TryFrom<crate::Stream> for Stream<K> {
    type Error = Error;

    fn try_from(stream: crate::Stream) -> Result<Self> {
        K::provider().claim(stream.device().name).map(|_| Self::wrap(stream))
    }
}

impl<K> AsRef<crate::Stream> for Stream<K> {
    fn as_ref(&self) -> &crate::Stream {
        &self.0
    }
}

impl<K> Clone for Stream<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<K, Other: AsRef<crate::Stream>> PartialEq<Other> for Stream<K> {
    fn eq(&self, other: &Other) -> bool {
        self.0 == *other.as_ref()
    }
}

impl<K> Eq for Stream<K> {}

impl<K> std::hash::Hash for Stream<K> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<K> std::fmt::Debug for Stream<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
