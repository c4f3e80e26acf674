//! An opened backend and its devices. Both live as long as the process.
//!
//! A device here is only an identity. Each part of the engine keeps its own state for it in a [`PerDevice`].

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;

use super::gate::Gate;
use crate::backend::names::{Device, Name};
use crate::backend::{Backend, Capabilities, Description, PriorityRange, no_partitions};
use crate::error::{Result, contain};

/// An opened backend.
pub(crate) struct Runtime {
    pub name: Name,
    pub is_plugin: bool,
    pub description: Description,
    pub gate: Gate,
    devices: OnceLock<Box<[DeviceState]>>,
}

/// A device that exists. Making one asks the driver nothing.
pub(crate) struct DeviceState {
    pub runtime: &'static Runtime,
    pub index: usize,
    /// Its number among the devices of all backends.
    pub(super) slot: usize,
    priorities: OnceCell<PriorityRange>,
}

impl Runtime {
    pub(super) fn leak(
        name: Name,
        is_plugin: bool,
        backend: &'static dyn Backend,
        description: Description,
    ) -> &'static Self {
        static NEXT_SLOT: AtomicUsize = AtomicUsize::new(0);
        let gate = Gate::new(name, backend, &description.capabilities);
        let runtime =
            &*Box::leak(Box::new(Self { name, is_plugin, description, gate, devices: OnceLock::new() }));
        let device = |index| {
            let slot = NEXT_SLOT.fetch_add(1, Ordering::Relaxed);
            DeviceState { runtime, index, slot, priorities: OnceCell::new() }
        };
        runtime.devices.get_or_init(|| (0..runtime.description.device_count).map(device).collect());
        runtime
    }

    #[inline]
    pub fn devices(&self) -> &[DeviceState] {
        self.devices.get().map_or(&[], |devices| devices)
    }

    pub fn device(&self, index: usize) -> Result<&DeviceState> {
        self.devices().get(index).ok_or_else(|| self.name.no_such_device(index, self.devices().len()))
    }

    /// The index of the device that the driver has current on this thread.
    #[inline]
    pub fn current_index(&self) -> Result<usize> {
        self.gate.pass("get_device", |driver| driver.current_device())
    }
}

impl DeviceState {
    #[inline]
    pub fn name(&self) -> Device {
        Device { name: self.runtime.name, index: Some(self.index) }
    }

    #[inline]
    pub fn gate(&self) -> &'static Gate {
        &self.runtime.gate
    }

    #[inline]
    pub fn capabilities(&self) -> &'static Capabilities {
        &self.runtime.description.capabilities
    }

    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    #[inline]
    pub fn shares_runtime(&self, other: &Self) -> bool {
        std::ptr::eq(self.runtime, other.runtime)
    }

    /// Makes it this thread's device.
    pub fn make_current(&self) -> Result<()> {
        self.gate().pass("set_device", |driver| driver.switch_device(self.index, 0).map(drop))
    }

    /// Runs `body` with this device current, and `context` too unless that is 0.
    pub fn while_current<T>(&self, context: usize, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let saved = self.gate().pass("enter", |driver| driver.switch_device(self.index, context))?;
        let result = contain(body);
        let restored = self.gate().pass("leave", |driver| driver.restore_device(saved));
        result.and_then(|value| restored.map(|()| value))
    }

    /// Its number and its units.
    pub fn new_partition(&self, units: usize) -> Result<(usize, usize)> {
        self.gate().pass("partition", |driver| match self.capabilities().partitions {
            true => driver.create_partition(self.index, units),
            false => Err(no_partitions()),
        })
    }

    pub fn priority_range(&self) -> Result<PriorityRange> {
        self.gate().pass("priority_range", |driver| {
            self.priorities.get_or_try_init(|| driver.priority_range(self.index)).copied()
        })
    }
}

/// One `T` for each device, made on first use. Finding it takes no lock.
///
/// Block `n` holds the 2ⁿ devices from slot 2ⁿ − 1 on, so nothing ever moves.
pub(super) struct PerDevice<T>([OnceBox<Vec<OnceBox<T>>>; 32]);

impl<T: Default + Send + Sync> PerDevice<T> {
    pub const fn new() -> Self {
        Self([const { OnceBox::new() }; 32])
    }

    #[inline]
    pub fn of(&'static self, device: &DeviceState) -> &'static T {
        let position = device.slot + 1;
        let (block, start) = (position.ilog2() as usize, 1 << position.ilog2());
        let block = self.0[block].get_or_init(|| Box::new((0..start).map(|_| OnceBox::new()).collect()));
        block[position - start].get_or_init(Box::default)
    }
}
