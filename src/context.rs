//! One object per device, for code that wants the stream, the figures and the allocator in one place.

use std::fmt;

use crate::backend::{Capabilities, PriorityRange};
use crate::runtime::{DeviceState, host};
use crate::{Allocator, Current, Device, Result, Stream, ToDevice, janitor};

/// A device's stream, name, memory figures and allocator. It holds no stream of its own.
pub struct DeviceContext {
    state: &'static DeviceState,
    name: String,
    min_chunk_size: usize,
}

impl DeviceContext {
    /// The device's one context, made on first use.
    pub fn get(device: impl ToDevice) -> Result<&'static Self> {
        device.to_device()?.resolve()?.context()
    }

    /// Its device.
    pub fn device(&self) -> Device {
        self.state.device()
    }

    /// The device's current stream on this thread: the same answer as `get_current_stream`.
    pub fn stream(&self) -> Result<Current> {
        self.state.current_stream()
    }

    /// Sets the device's process-wide stream, and returns the previous one.
    pub fn set_stream(&self, stream: &Stream) -> Result<Stream> {
        stream.check_on(self.state, "set_stream")?;
        crate::set_process_stream(stream)
    }

    /// The device's product name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The device's memory, in bytes.
    pub fn total_memory(&self) -> Result<usize> {
        Ok(self.state.memory_info()?.total)
    }

    /// The device's unallocated memory, in bytes.
    pub fn free_memory(&self) -> Result<usize> {
        Ok(self.state.memory_info()?.free)
    }

    /// The granularity of allocations, in bytes.
    pub fn min_chunk_size(&self) -> usize {
        self.min_chunk_size
    }

    /// The priorities that the device's streams can have.
    pub fn priority_range(&self) -> Result<PriorityRange> {
        self.state.priority_range()
    }

    /// What the device supports.
    pub fn capabilities(&self) -> Capabilities {
        *self.state.capabilities()
    }

    /// The source of the device's buffers.
    pub fn allocator(&self) -> Allocator {
        Allocator::new(self.state, self.min_chunk_size)
    }

    /// Waits for every stream of the device.
    pub fn synchronize(&self) -> Result<()> {
        self.state.synchronize()
    }

    /// Gives the driver back the dropped streams, events and buffers that are kept for reuse. Those with
    /// pending work follow when it is done. Freeing memory may wait for the device.
    pub fn release_unused(&self) -> Result<()> {
        self.state.release_unused()
    }
}

impl DeviceState {
    /// Its context.
    pub fn context(&'static self) -> Result<&'static DeviceContext> {
        self.call("context", |backend| {
            self.context.get_or_try_init(|| {
                let min_chunk_size = backend.min_chunk_size(self.index)?.max(1);
                Ok(DeviceContext { state: self, name: self.product_name()?, min_chunk_size })
            })
        })
    }

    pub(crate) fn release_unused(&'static self) -> Result<()> {
        self.call("release_unused", |_| {
            // One release can set another free: a buffer its events, an owner its stream.
            for _ in 0..3 {
                self.release_spare_memory();
                self.release_spare_streams();
                self.release_spare_events();
                janitor::sweep();
            }
            host::get().map_or(Ok(()), |host| host.release_unused(self.device()))
        })
    }
}

impl fmt::Debug for DeviceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceContext({}, {:?})", self.device(), self.name)
    }
}
