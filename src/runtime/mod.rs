//! An opened backend and its devices: where indices are checked and per-device state is kept.

pub(crate) mod host;
mod plugins;
pub(crate) mod registry;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use registry::Provider;

use crate::backend::names::Name;
use crate::backend::{Backend, Capabilities, Description, MemoryInfo, PriorityRange};
use crate::current::slot::ProcessSlot;
use crate::{Device, DeviceContext, Error, Result, Stream, janitor, process};
use once_cell::sync::OnceCell;

/// An opened backend. It lives as long as the process.
pub struct Runtime {
    pub(crate) name: Name,
    pub(crate) is_plugin: bool,
    pub(crate) backend: &'static dyn Backend,
    pub(crate) description: Description,
    pub(crate) watcher: crate::done::Watcher,
    devices: OnceLock<Box<[DeviceState]>>,
    next: OnceLock<&'static Runtime>,
}

/// A device that exists. Making one asks the driver nothing.
pub struct DeviceState {
    pub(crate) runtime: &'static Runtime,
    pub(crate) index: usize,
    /// This device's place in each thread's table.
    pub(crate) slot: usize,
    pub(crate) process_stream: ProcessSlot<Stream>,
    pub(crate) default_stream: OnceCell<Stream>,
    pub(crate) context: OnceCell<DeviceContext>,
    pub(crate) streams: crate::stream::Pool,
    pub(crate) events: crate::event::Pool,
    pub(crate) memory: crate::memory::Cache,
    pub(crate) captures: crate::capture::Active,
    /// The host copy's handle for this device.
    pub(crate) hosted: OnceCell<usize>,
    priorities: OnceCell<PriorityRange>,
}

impl Runtime {
    fn leak(
        name: Name,
        is_plugin: bool,
        backend: &'static dyn Backend,
        description: Description,
    ) -> &'static Self {
        static NEXT_SLOT: AtomicUsize = AtomicUsize::new(0);
        let count = description.device_count;
        let (devices, next, watcher) = Default::default();
        let runtime: &Self =
            Box::leak(Box::new(Self { name, is_plugin, backend, description, watcher, devices, next }));
        let device = |index| DeviceState {
            runtime,
            index,
            slot: NEXT_SLOT.fetch_add(1, Ordering::Relaxed),
            process_stream: Default::default(),
            default_stream: Default::default(),
            context: Default::default(),
            streams: Default::default(),
            events: Default::default(),
            memory: Default::default(),
            captures: Default::default(),
            hosted: Default::default(),
            priorities: Default::default(),
        };
        runtime.devices.get_or_init(|| (0..count).map(device).collect());
        runtime
    }

    /// The backend's name, or the plugin's device type.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Whether it is a custom-device plugin.
    pub fn is_plugin(&self) -> bool {
        self.is_plugin
    }

    /// What it loaded and what it supports.
    pub fn description(&self) -> &Description {
        &self.description
    }

    #[inline]
    pub(crate) fn devices(&self) -> &[DeviceState] {
        self.devices.get().map_or(&[], |devices| devices)
    }

    /// Device `index`, or the one that the driver has current.
    #[inline]
    pub fn device(&'static self, index: Option<usize>) -> Result<&'static DeviceState> {
        let devices = self.devices();
        let index = match index {
            Some(index) => index,
            // With one device the driver can give only one answer.
            None if devices.len() == 1 => 0,
            None => self.current_index()?,
        };
        devices.get(index).ok_or_else(|| self.no_such_device(index))
    }

    #[inline(never)]
    fn current_index(&self) -> Result<usize> {
        self.callable()?.current_device()
    }

    /// The backend, if this thread may call it now.
    #[inline]
    pub(crate) fn callable(&self) -> Result<&'static dyn Backend> {
        process::check_not_forked()?;
        if self.must_defer() { Err(self.inside_callback()) } else { Ok(self.backend) }
    }

    #[inline]
    pub(crate) fn must_defer(&self) -> bool {
        !self.description.capabilities.reentrant && process::is_restricted()
    }

    #[cold]
    fn inside_callback(&self) -> Error {
        Error::state("work that a driver calls back may not call a driver: do this after the work, or on another thread")
            .during(self.name(), "enqueue")
    }

    #[cold]
    fn no_such_device(&self, index: usize) -> Error {
        let (name, count) = (self.name(), self.devices().len());
        Error::invalid(format!(
            "there is no {name}:{index}: {name} has {count} device(s), so use an index below {count}"
        ))
        .during(name, "device")
    }
}

impl DeviceState {
    /// Its name.
    #[inline]
    pub fn device(&self) -> Device {
        Device { name: self.runtime.name, index: Some(self.index) }
    }

    /// Its backend.
    pub fn runtime(&self) -> &'static Runtime {
        self.runtime
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    pub(crate) fn shares_runtime(&self, other: &Self) -> bool {
        std::ptr::eq(self.runtime, other.runtime)
    }

    #[inline]
    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.runtime.description.capabilities
    }

    /// Runs `body` on the backend, and says in its error where that arose.
    #[inline]
    pub(crate) fn call<T>(
        &self,
        operation: &str,
        body: impl FnOnce(&'static dyn Backend) -> Result<T>,
    ) -> Result<T> {
        self.runtime.callable().and_then(body).map_err(|error| self.blame(error, operation))
    }

    #[cold]
    pub(crate) fn blame(&self, error: Error, operation: &str) -> Error {
        error.during(self.runtime.name(), operation)
    }

    /// Runs `body` with this device current.
    pub(crate) fn while_current<T>(&self, context: usize, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let backend = self.runtime.callable()?;
        let saved = backend.switch_device(self.index, context)?;
        let result = crate::error::contain(body);
        let restored = backend.restore_device(saved);
        result.and_then(|value| restored.map(|()| value))
    }

    /// Has the janitor run `chore` until it returns true. It is given up after a few errors.
    pub(crate) fn later(
        &'static self,
        mut chore: impl FnMut(&'static dyn Backend) -> Result<bool> + Send + 'static,
    ) {
        let mut errors = 0;
        janitor::retry(move || {
            let backend = self.runtime.backend;
            if janitor::is_this_thread() {
                // Never switched back, since selecting device 0 again could start it.
                let _ = backend.switch_device(self.index, 0);
            }
            chore(backend).unwrap_or_else(|_| {
                errors += 1;
                errors > 3
            })
        });
    }

    /// Makes it this thread's device.
    pub fn make_current(&self) -> Result<()> {
        self.call("set_device", |backend| backend.switch_device(self.index, 0).map(drop))
    }

    /// Fails if waiting for the device is known to ruin a capture.
    pub fn check_not_capturing(&'static self) -> Result<()> {
        let current = self.current_stream()?;
        if self.captures.any() {
            Err(self.blame(crate::capture::refusal(), "synchronize"))
        } else {
            current.not_capturing("synchronize")
        }
    }

    /// Waits for all its streams.
    pub fn synchronize(&'static self) -> Result<()> {
        self.check_not_capturing()?;
        self.call("synchronize", |backend| backend.synchronize_device(self.index))
    }

    /// The priorities that its streams can have.
    pub fn priority_range(&self) -> Result<PriorityRange> {
        self.call("priority_range", |backend| {
            self.priorities.get_or_try_init(|| backend.priority_range(self.index)).copied()
        })
    }

    /// Its total and free memory.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.call("memory_info", |backend| backend.memory_info(self.index))
    }

    /// Its product name.
    pub fn product_name(&self) -> Result<String> {
        self.call("device_name", |backend| backend.device_name(self.index))
    }
}

impl Device {
    /// Opens the backend and checks the index.
    #[doc(hidden)]
    #[inline(always)]
    pub fn resolve(&self) -> Result<&'static DeviceState> {
        match registry::lookup(&self.name) {
            Some(runtime) => runtime.device(self.index),
            None => self.open(),
        }
    }

    #[cold]
    fn open(&self) -> Result<&'static DeviceState> {
        registry::find(self.name)?.device(self.index)
    }
}
