//! The work that a stream can do on buffers.
#![allow(unsafe_code)]

use std::ops::Range;

use super::memory::{Buffer, DeviceBuffer};
use super::stream::Stream;
use crate::backend::{HostWork, MemoryKind};
use crate::error::{Error, Result};
use crate::link::{self, Access, Callback};

impl Stream {
    /// Copies all of `from` into `to`, which must have the same length.
    ///
    /// # Errors
    /// `InvalidArgument` if the lengths differ, and otherwise as for [`copy_range`](Self::copy_range).
    pub fn copy<From, To>(&self, from: &Buffer<From>, to: &mut Buffer<To>) -> Result<()> {
        if from.len() != to.len() {
            let message = format!(
                "the source has {} bytes and the target {}: use copy_range for a part",
                from.len(),
                to.len()
            );
            return Err(Error::invalid(message).during(self.device().backend(), "copy"));
        }
        self.copy_range(from, 0..from.len(), to, 0)
    }

    /// Copies the bytes `range` of `from` into `to`, starting at `offset`.
    ///
    #[doc = vendor_call!(memory, "cuMemcpy*Async", "hipMemcpyAsync")]
    ///
    /// # Errors
    /// `InvalidArgument` if the bytes do not fit, or if a buffer is of another device. `Capturing` for a host
    /// buffer in another library's capture, and for a copy between two host buffers in any.
    pub fn copy_range<From, To>(
        &self,
        from: &Buffer<From>,
        range: Range<usize>,
        to: &mut Buffer<To>,
        offset: usize,
    ) -> Result<()> {
        let len = range.len();
        if range.start > range.end || range.end > from.len() || offset > to.len() || len > to.len() - offset {
            let message = format!(
                "bytes {range:?} of {} do not fit at {offset} of {}: keep within both buffers",
                from.len(),
                to.len()
            );
            return Err(Error::invalid(message).during(self.device().backend(), "copy"));
        }
        // SAFETY: both ranges were checked, and the mutable borrow makes the buffers two.
        unsafe { link::copy(self.handle(), (from.block(), range.start), (to.block(), offset), len) }
    }

    /// Sets every byte of `buffer` to `value`.
    ///
    #[doc = vendor_call!(memory, "cuMemsetD8Async", "hipMemsetAsync")]
    ///
    /// # Errors
    /// `InvalidArgument` if the buffer is of another device.
    pub fn fill(&self, buffer: &mut DeviceBuffer, value: u8) -> Result<()> {
        // SAFETY: the length is the buffer's.
        unsafe { link::fill(self.handle(), buffer.block(), value, buffer.len()) }
    }

    /// Gives `launch` the buffer's address, to put work that reads or writes it into this stream, such as a
    /// kernel. The buffer counts as in use until that work is done. Nest calls for several buffers.
    ///
    /// No other thread can begin or end a capture of the stream while `launch` runs, so keep it short.
    ///
    /// # Errors
    /// `InvalidArgument` if the buffer is of another device, and `Capturing` for a host buffer in another
    /// library's capture.
    pub fn launch_with<Place, T>(
        &self,
        buffer: &mut Buffer<Place>,
        launch: impl FnOnce(u64) -> T,
    ) -> Result<T> {
        self.lend(buffer, Access::Write, launch)
    }

    /// As [`launch_with`](Self::launch_with), for work that only reads the buffer. It follows earlier writes, and
    /// may run beside other streams' reads. Work that writes through this address races with those.
    ///
    /// ```
    /// let (stream, allocator) = (onestream::Stream::new("cpu")?, onestream::DeviceContext::get("cpu")?.allocator());
    /// let (weights, mut output) = (allocator.device_buffer(64)?, allocator.device_buffer(64)?);
    /// stream.try_launch_reading(&weights, |from| {
    ///     stream.launch_with(&mut output, |to| println!("launch a kernel from {from:#x} to {to:#x} here"))
    /// })?;
    /// # Ok::<(), onestream::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `launch_with`.
    pub fn launch_reading<Place, T>(
        &self,
        buffer: &Buffer<Place>,
        launch: impl FnOnce(u64) -> T,
    ) -> Result<T> {
        self.lend(buffer, Access::Read, launch)
    }

    /// As [`launch_with`](Self::launch_with), for a `launch` that can fail.
    ///
    /// # Errors
    /// Those of `launch_with`, and otherwise that of `launch`.
    pub fn try_launch_with<Place, T, E: From<Error>>(
        &self,
        buffer: &mut Buffer<Place>,
        launch: impl FnOnce(u64) -> Result<T, E>,
    ) -> Result<T, E> {
        self.launch_with(buffer, launch)?
    }

    /// As [`launch_reading`](Self::launch_reading), for a `launch` that can fail.
    ///
    /// # Errors
    /// Those of `launch_reading`, and otherwise that of `launch`.
    pub fn try_launch_reading<Place, T, E: From<Error>>(
        &self,
        buffer: &Buffer<Place>,
        launch: impl FnOnce(u64) -> Result<T, E>,
    ) -> Result<T, E> {
        self.launch_reading(buffer, launch)?
    }

    fn lend<Place, T>(
        &self,
        buffer: &Buffer<Place>,
        access: Access,
        launch: impl FnOnce(u64) -> T,
    ) -> Result<T> {
        let launch_on =
            |callback: Callback<'_>| link::launch_on(self.handle(), buffer.block(), access, callback);
        Callback::around(|| launch(buffer.address as u64), launch_on)
    }

    /// As [`enqueue`](Self::enqueue), with the bytes of a host buffer, or of a device buffer where
    /// [`host_memory`](crate::Capabilities::host_memory) is supported.
    ///
    /// # Errors
    /// `Unsupported` if the host cannot reach the buffer, and otherwise as for `enqueue`.
    pub fn enqueue_with<Place>(
        &self,
        buffer: &mut Buffer<Place>,
        work: impl FnOnce(&mut [u8]) + Send + 'static,
    ) -> Result<()> {
        if buffer.kind == MemoryKind::Device
            && !buffer.device.backend().description().capabilities.host_memory
        {
            let error = Error::unsupported(
                "the host cannot reach this device's memory: copy it into a host buffer first",
            );
            return Err(error.during(self.device().backend(), "enqueue_with"));
        }
        let (address, len) = (buffer.address, buffer.len());
        let work = HostWork::new(move || {
            // SAFETY: the bytes are initialized host memory, which nothing else uses until this has run.
            work(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) });
            Ok(())
        });
        link::enqueue_on(self.handle(), buffer.block(), work)
    }
}
