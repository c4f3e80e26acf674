//! Just enough memory to do real work: device and pinned host buffers, with copy and fill in stream order.
//!
//! Work that conflicts on a buffer is ordered, whichever streams it is on. The host's view waits for that
//! work, and dropping a buffer waits for nothing.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::devices::OpenDevice;
use crate::backend::MemoryKind;
use crate::backend::names::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::link::kinds::{Block, Claim};
use crate::link::{self, Access, Object, Ref};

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
///
/// ```
/// let (stream, allocator) = (onestream::Stream::new("cpu")?, onestream::DeviceContext::get("cpu")?.allocator());
/// let (mut on_host, mut on_device) = (allocator.host_buffer(3)?, allocator.device_buffer(3)?);
/// on_host.write()?.copy_from_slice(b"abc");
/// stream.copy(&on_host, &mut on_device)?;
/// stream.fill(&mut on_device, b'z')?;
/// stream.copy(&on_device, &mut on_host)?;
/// assert_eq!(*on_host.read()?, *b"zzz"); // waits for the copy
/// # Ok::<(), onestream::Error>(())
/// ```
pub struct Buffer<Place> {
    block: Object<Block>,
    pub(super) device: OpenDevice,
    pub(super) kind: MemoryKind,
    pub(super) address: usize,
    len: usize,
    place: PhantomData<Place>,
}

/// Makes one device's buffers. It comes from [`DeviceContext::allocator`](crate::DeviceContext::allocator).
#[derive(Clone, Copy)]
pub struct Allocator {
    device: OpenDevice,
    chunk: usize,
}

impl Allocator {
    pub(crate) fn new(device: OpenDevice, chunk: usize) -> Self {
        Self { device, chunk }
    }

    /// `len` bytes on the device, with whatever they held before.
    ///
    #[doc = vendor_call!(memory, "cuMemAlloc", "hipMalloc")]
    ///
    /// # Errors
    /// `OutOfMemory`, after what is kept for reuse has been released.
    pub fn device_buffer(&self, len: usize) -> Result<DeviceBuffer> {
        self.buffer(MemoryKind::Device, len)
    }

    /// `len` zeroed bytes of pinned host memory.
    ///
    #[doc = vendor_call!(memory, "cuMemHostAlloc", "hipHostMalloc")]
    ///
    /// # Errors
    /// As for [`device_buffer`](Self::device_buffer).
    pub fn host_buffer(&self, len: usize) -> Result<HostBuffer> {
        self.buffer(MemoryKind::Host, len)
    }

    fn buffer<Place>(&self, kind: MemoryKind, len: usize) -> Result<Buffer<Place>> {
        let capacity = len
            .max(1)
            .checked_next_multiple_of(self.chunk)
            .filter(|capacity| isize::try_from(*capacity).is_ok());
        let capacity = capacity.ok_or_else(|| {
            Error::new(ErrorKind::OutOfMemory, format!("no device has {len} bytes: ask for less"))
                .during(self.device.backend().name(), "allocate")
        })?;
        let (block, address) = link::allocate(self.device.handle(), kind, capacity, len)?;
        Ok(Buffer { block, device: self.device, kind, address, len, place: PhantomData })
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
        self.device.name()
    }

    pub(super) fn block(&self) -> Ref<'_, Block> {
        self.block.as_ref()
    }
}

impl HostBuffer {
    /// Waits for the work that writes the buffer, and lends its bytes.
    ///
    /// # Errors
    /// `WorkFailed`, once, if that work failed on cpu, and the driver's error if it cannot be waited for.
    pub fn read(&self) -> Result<Bytes<'_>> {
        self.lend(Access::Read)
    }

    /// Waits for all work that uses the buffer, and lends its bytes to be changed.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn write(&mut self) -> Result<BytesMut<'_>> {
        self.lend(Access::Write).map(BytesMut)
    }

    fn lend(&self, access: Access) -> Result<Bytes<'_>> {
        let _claim = link::claim(self.block(), access)?;
        Ok(Bytes { address: self.address, len: self.len, _claim, borrows: PhantomData })
    }
}

/// A host buffer's bytes, to read.
pub struct Bytes<'a> {
    // Not a slice: a reference in an argument must stay valid for that whole call, even after the callee has
    // dropped this and launched a graph that writes the buffer.
    address: usize,
    len: usize,
    _claim: Object<Claim>,
    borrows: PhantomData<&'a [u8]>,
}

/// A host buffer's bytes, to change.
pub struct BytesMut<'a>(Bytes<'a>);

impl Deref for Bytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialized, no work writes them, and the claim keeps it so.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }
    }
}

impl Deref for BytesMut<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for BytesMut<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialized, no work uses them, and the claim to write keeps it so.
        unsafe { std::slice::from_raw_parts_mut(self.0.address as *mut u8, self.0.len) }
    }
}

impl<Place> std::fmt::Debug for Buffer<Place> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} bytes, {:?} memory of {})", self.len, self.kind, self.device())
    }
}
