//! The work that a stream can do on buffers.
#![allow(unsafe_code)]

use std::ops::Range;

use super::block::{Access, use_on};
use super::{Buffer, DeviceBuffer};
use crate::backend::Direction;
use crate::{Error, Result, Stream};

impl Stream {
    /// Copies all of `from` into `to`, which must have the same length.
    pub fn copy<From, To>(&self, from: &Buffer<From>, to: &mut Buffer<To>) -> Result<()> {
        if from.len != to.len {
            let message = format!(
                "the source has {} bytes and the target {}: use copy_range for a part",
                from.len, to.len
            );
            return Err(self.state().blame(Error::invalid(message), "copy"));
        }
        self.copy_range(from, 0..from.len, to, 0)
    }

    /// Copies the bytes `range` of `from` into `to`, starting at `offset`.
    pub fn copy_range<From, To>(
        &self,
        from: &Buffer<From>,
        range: Range<usize>,
        to: &mut Buffer<To>,
        offset: usize,
    ) -> Result<()> {
        let len = range.len();
        if range.start > range.end || range.end > from.len || offset > to.len || len > to.len - offset {
            let message = format!(
                "bytes {range:?} of {} do not fit at {offset} of {}: keep within both buffers",
                from.len, to.len
            );
            return Err(self.state().blame(Error::invalid(message), "copy"));
        }
        let (source, target) = (from.address() + range.start, to.address() + offset);
        let direction = match (from.block.is_host(), to.block.is_host()) {
            (true, true) => None,
            (true, false) => Some(Direction::ToDevice),
            (false, true) => Some(Direction::ToHost),
            (false, false) => Some(Direction::OnDevice),
        };
        let submit = || match direction {
            _ if len == 0 => Ok(()),
            Some(direction) => {
                // SAFETY: the ranges are in two blocks, which `use_on` keeps alive and ordered.
                self.call("copy", |backend, raw| unsafe { backend.copy(raw, direction, target, source, len) })
            }
            // SAFETY: as above, and both are host memory.
            None => self.enqueue(move || unsafe {
                std::ptr::copy_nonoverlapping(source as *const u8, target as *mut u8, len)
            }),
        };
        use_on(self, "copy", &[(&from.block, Access::Read), (&to.block, Access::Write)], submit).map(drop)
    }

    /// Sets every byte of `buffer` to `value`.
    pub fn fill(&self, buffer: &mut DeviceBuffer, value: u8) -> Result<()> {
        let len = buffer.len;
        self.launch_with(buffer, |address| match len {
            0 => Ok(()),
            // SAFETY: the range is the buffer, which `launch_with` keeps alive and ordered.
            _ => self.call("fill", |backend, raw| unsafe { backend.fill(raw, address as usize, value, len) }),
        })?
    }

    /// Gives `launch` the buffer's address, to put work that reads or writes it into this stream, such as a
    /// kernel. The buffer counts as in use until that work is done. Nest calls for several buffers.
    pub fn launch_with<Place, T>(
        &self,
        buffer: &mut Buffer<Place>,
        launch: impl FnOnce(u64) -> T,
    ) -> Result<T> {
        let submit = || Ok(launch(buffer.address() as u64));
        use_on(self, "launch_with", &[(&buffer.block, Access::Write)], submit).map(|(result, _)| result)
    }

    /// As [`enqueue`](Self::enqueue), with the bytes of a host buffer, or of a device buffer where
    /// [`host_memory`](crate::Capabilities::host_memory) is supported.
    pub fn enqueue_with<Place>(
        &self,
        buffer: &mut Buffer<Place>,
        work: impl FnOnce(&mut [u8]) + Send + 'static,
    ) -> Result<()> {
        if !buffer.block.is_host() && !buffer.block.device.capabilities().host_memory {
            let error = Error::unsupported(
                "the host cannot reach this device's memory: copy it into a host buffer first",
            );
            return Err(self.state().blame(error, "enqueue_with"));
        }
        self.not_capturing("enqueue_with")?;
        let len = buffer.len;
        self.launch_with(buffer, |address| {
            // SAFETY: the bytes are initialized host memory, which nothing else uses until this has run.
            self.enqueue(move || work(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) }))
        })?
    }
}
