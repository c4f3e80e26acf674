//! An event whose backend is part of its type.

use std::marker::PhantomData;

use super::{Kind, Stream};
use crate::api::devices::OpenBackend;
use crate::api::done::Done;
use crate::api::event::{Event as AnyEvent, EventBuilder};
use crate::error::{Error, Result};

/// An event of the backend `K`. It dereferences to [`onestream::Event`](crate::Event).
pub struct Event<K>(AnyEvent, PhantomData<fn() -> K>);

impl<K: Kind> Event<K> {
    /// An event with no flags, which is the cheapest.
    pub fn new() -> Self {
        Self::wrap(AnyEvent::new())
    }

    /// Starts an event with flags.
    pub fn builder() -> EventBuilder<Self> {
        EventBuilder::new()
    }

    /// Marks the stream's work so far. Waits made earlier keep the record that they saw.
    ///
    /// # Errors
    /// As for the root [`record`](crate::Event::record).
    pub fn record(&self, stream: &Stream<K>) -> Result<()> {
        self.0.record(stream)
    }

    pub(super) fn wrap(event: AnyEvent) -> Self {
        Self(event, PhantomData)
    }
}

impl<K: Kind> EventBuilder<Event<K>> {
    /// Makes the event.
    ///
    /// # Errors
    /// `Unavailable` if the backend does not open, `Unsupported` for a flag that it lacks, and `InvalidArgument` for
    /// an interprocess event that keeps time.
    pub fn build(self) -> Result<Event<K>> {
        let backend = OpenBackend::of(K::provider())?;
        let checked = self
            .flags
            .check_supported(&backend.description().capabilities)
            .and_then(|()| self.build_untyped());
        checked.map(Event::wrap).map_err(|error| error.during(backend.name(), "new_event"))
    }
}

impl<K: Kind> Default for Event<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> std::ops::Deref for Event<K> {
    type Target = AnyEvent;

    fn deref(&self) -> &AnyEvent {
        &self.0
    }
}

impl<K> From<Event<K>> for AnyEvent {
    fn from(event: Event<K>) -> Self {
        event.0
    }
}

impl<K: Kind> TryFrom<AnyEvent> for Event<K> {
    type Error = Error;

    fn try_from(event: AnyEvent) -> Result<Self> {
        event
            .device()
            .map(|device| OpenBackend::of_module(K::provider(), &device.name))
            .transpose()
            .map(|_| Self::wrap(event))
    }
}

impl<K> IntoFuture for Event<K> {
    type Output = Result<()>;
    type IntoFuture = Done;

    fn into_future(self) -> Done {
        self.0.done()
    }
}

impl<K> IntoFuture for &Event<K> {
    type Output = Result<()>;
    type IntoFuture = Done;

    fn into_future(self) -> Done {
        self.0.done()
    }
}

impl<K> Clone for Event<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<K> std::fmt::Debug for Event<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
