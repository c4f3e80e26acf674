//! Just enough memory to do real work: device and pinned host buffers, with copy and fill in stream order.
//!
//! Work that conflicts on a buffer is ordered, whichever streams it is on. The host's view waits for that
//! work, and dropping a buffer waits for nothing.
#![allow(unsafe_code)]

pub(crate) mod block;
mod cache;
mod ops;

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use block::{Access, Block, Claim};
pub(crate) use cache::Cache;

use crate::backend::MemoryKind;
use crate::runtime::DeviceState;
use crate::{Device, Error, ErrorKind, Result};

/// Marks a [`Buffer`] in device memory.
#[derive(Debug)]
pub enum OnDevice {}

/// Marks a [`Buffer`] in host memory, pinned where the backend can.
#[derive(Debug)]
pub enum OnHost {}

/// Bytes in device memory.
pub type DeviceBuffer = Buffer<OnDevice>;
/// Bytes in pinned host memory.
pub type HostBuffer = Buffer<OnHost>;

/// Bytes that the streams of one device can use.
pub struct Buffer<Place> {
    block: Arc<Block>,
    len: usize,
    place: PhantomData<Place>,
}

/// Makes one device's buffers. It comes from [`DeviceContext::allocator`](crate::DeviceContext::allocator).
#[derive(Clone, Copy)]
pub struct Allocator {
    device: &'static DeviceState,
    chunk: usize,
}

impl Allocator {
    pub(crate) fn new(device: &'static DeviceState, chunk: usize) -> Self {
        Self { device, chunk }
    }

    /// `len` bytes on the device, with whatever they held before.
    pub fn device_buffer(&self, len: usize) -> Result<DeviceBuffer> {
        self.buffer(MemoryKind::Device, len)
    }

    /// `len` zeroed bytes of pinned host memory.
    pub fn host_buffer(&self, len: usize) -> Result<HostBuffer> {
        self.buffer(MemoryKind::Host, len)
    }

    fn buffer<Place>(&self, kind: MemoryKind, len: usize) -> Result<Buffer<Place>> {
        self.device.call("allocate", |backend| {
            let capacity = len
                .max(1)
                .checked_next_multiple_of(self.chunk)
                .filter(|capacity| isize::try_from(*capacity).is_ok());
            let capacity = capacity.ok_or_else(|| {
                Error::new(ErrorKind::OutOfMemory, format!("no device has {len} bytes: ask for less"))
            })?;
            let (allocation, zeroed) = self.device.allocate(backend, kind, capacity)?;
            // Safe code may make a slice of these bytes, so they must be initialized.
            if !zeroed && (kind == MemoryKind::Host || self.device.capabilities().host_memory) {
                // SAFETY: the allocation is host memory of at least `len` bytes, and no work uses it.
                unsafe { std::ptr::write_bytes(allocation.address as *mut u8, 0, len) };
            }
            Ok(Buffer { block: Block::new(self.device, allocation), len, place: PhantomData })
        })
    }
}

impl<Place> Buffer<Place> {
    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device whose streams can use it.
    pub fn device(&self) -> Device {
        self.block.device.device()
    }

    fn address(&self) -> usize {
        self.block.allocation.address
    }
}

impl HostBuffer {
    /// Waits for the work that writes the buffer, and lends its bytes.
    pub fn read(&self) -> Result<Bytes<'_>> {
        let claim = self.block.claim_for_host(Access::Read)?;
        Ok(Bytes {
            // SAFETY: the bytes are initialized, no work writes them, and the claim keeps it so.
            bytes: unsafe { std::slice::from_raw_parts(self.address() as *const u8, self.len) },
            _claim: claim,
        })
    }

    /// Waits for all work that uses the buffer, and lends its bytes to be changed.
    pub fn write(&mut self) -> Result<BytesMut<'_>> {
        let claim = self.block.claim_for_host(Access::Write)?;
        Ok(BytesMut {
            // SAFETY: the bytes are initialized, no work uses them, and the claim keeps it so.
            bytes: unsafe { std::slice::from_raw_parts_mut(self.address() as *mut u8, self.len) },
            _claim: claim,
        })
    }
}

/// A host buffer's bytes, to read.
pub struct Bytes<'a> {
    bytes: &'a [u8],
    _claim: Claim<'a>,
}

/// A host buffer's bytes, to change.
pub struct BytesMut<'a> {
    bytes: &'a mut [u8],
    _claim: Claim<'a>,
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

impl Deref for BytesMut<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

impl DerefMut for BytesMut<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.bytes
    }
}

impl<Place> std::fmt::Debug for Buffer<Place> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} bytes, {:?} memory of {})", self.len, self.block.allocation.kind, self.device())
    }
}
