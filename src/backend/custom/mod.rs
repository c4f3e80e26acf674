//! The custom-device backend: PaddlePaddle's plugins, with a fallback that keeps order for each absent entry.
#![allow(unsafe_code)]

/// Calls an entry and gives its status, or `None` if the plugin lacks it.
macro_rules! entry_status {
    ($plugin:ident.$entry:ident($($argument:expr),*)) => {
        $plugin.table.$entry.map(|entry| {
            // SAFETY: handles are live by the contract of `Backend`, ranges of memory are valid by that of the
            // calling function, and every other pointer is to a local or to the plugin's device list.
            let call = || unsafe { crate::backend::custom::entries::Entry::call_catching(entry, ($($argument,)*)) };
            $plugin.in_use.enter(call).unwrap_or(crate::backend::custom::entries::Ended::Finalized)
        })
    };
}

/// Calls an entry and checks its status, or gives `None` if the plugin lacks it.
macro_rules! optional {
    ($plugin:ident.$entry:ident($($argument:expr),*)) => {
        entry_status!($plugin.$entry($($argument),*)).map(|status| $plugin.check(status, stringify!($entry)))
    };
}

/// Calls an entry that has no fallback.
macro_rules! required {
    ($plugin:ident.$entry:ident($($argument:expr),*)) => {
        optional!($plugin.$entry($($argument),*)).unwrap_or_else(|| {
            let message = format!("{} has no {}: ask its vendor for one", $plugin.file, stringify!($entry));
            Err(crate::error::Error::unsupported(message))
        })
    };
}

mod entries;
mod in_use;
mod load;
mod plugin;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering;

pub(super) use load::Candidate;
use plugin::Plugin;

use super::host_calls::HostCalls;
use super::{
    Backend, Capabilities, Description, Direction, EventFlags, HostWork, MemoryInfo, MemoryKind, RawEvent,
    RawStream,
};
use crate::error::{Error, ErrorKind, Result};
use crate::os::{memory, sync::lock};
use crate::sys::plugin::{C_Device, C_SUCCESS, C_Status, C_Stream};

/// The size of the pieces in which a fill is copied where the plugin has no `device_memory_set`.
const FILL_PIECE: usize = 1 << 20;

impl Plugin {
    fn can_query(&self) -> bool {
        self.table.query_event.is_some()
    }

    /// Runs `body` on a passing event that is recorded on `stream`.
    fn with_event<T>(&self, stream: RawStream, body: impl FnOnce(RawEvent) -> Result<T>) -> Result<T> {
        let event = self.create_event(stream, EventFlags::default())?;
        let result = self.record_event(event, stream).and_then(|()| body(event));
        self.discard(event).and(result)
    }

    /// Nobody else will destroy a passing event, so a failure gets a second try.
    fn discard(&self, event: RawEvent) -> Result<()> {
        self.destroy_event(event).inspect_err(|_| drop(self.destroy_event(event)))
    }

    fn stream_is_done(&self, stream: RawStream) -> Result<bool> {
        let handle = self.handle_of(stream)?;
        let asked = self.on(stream.device, |device| {
            entry_status!(self.query_stream(device, handle))
                .map(|status| self.readiness(status, "query_stream"))
                .transpose()
        })?;
        match asked {
            Some(done) => Ok(done),
            None if self.can_query() => self.probe(stream),
            None => self.drain(stream).map(|()| true),
        }
    }

    fn drain(&self, stream: RawStream) -> Result<()> {
        let handle = self.handle_of(stream)?;
        let drained =
            self.on(stream.device, |device| optional!(self.synchronize_stream(device, handle)).transpose())?;
        drained.map_or_else(|| self.with_event(stream, |event| self.synchronize_event(event)), Ok)
    }

    /// Asks through a fresh event. Destroying a pending one can wait for it, so that is kept for the next time.
    fn probe(&self, stream: RawStream) -> Result<bool> {
        let is_done = |event| {
            // An idle stream still takes a moment to complete a fresh event.
            match self.synchronize_event_for(event, std::time::Duration::from_millis(2)) {
                Ok(false) => lock(&self.probes).push((stream, event)),
                over => return self.discard(event).and(over),
            }
            Ok(false)
        };
        while let Some(earlier) = self.take_probe(stream) {
            if !is_done(earlier)? {
                return Ok(false);
            }
        }
        let event = self.create_event(stream, EventFlags::default())?;
        self.record_event(event, stream).inspect_err(|_| drop(self.discard(event)))?;
        is_done(event)
    }

    fn take_probe(&self, stream: RawStream) -> Option<RawEvent> {
        lock(&self.probes).extract_if(.., |(probed, _)| *probed == stream).next().map(|(_, event)| event)
    }

    fn has_host_memory(&self) -> bool {
        self.table.host_memory_allocate.is_some() && self.table.host_memory_deallocate.is_some()
    }
}

// SAFETY: the plugin keeps stream order, and each fallback waits on the host for what it cannot queue.
unsafe impl Backend for Plugin {
    fn describe(&self) -> Result<Description> {
        let table = &self.table;
        let capabilities = Capabilities {
            separate_streams: table.create_stream.is_some(),
            query: self.can_query(),
            stream_wait: table.stream_wait_event.is_some(),
            host_work: table.stream_add_callback.is_some(),
            async_copy: table.async_memory_copy_h2d.is_some()
                && table.async_memory_copy_d2h.is_some()
                && table.async_memory_copy_d2d.is_some(),
            device_local_events: true,
            ..Capabilities::default()
        };
        Ok(Description::new(&self.file, self.device_count(), capabilities))
    }

    fn current_device(&self) -> Result<usize> {
        self.current()
    }

    fn switch_device(&self, device: usize, _: usize) -> Result<usize> {
        self.switch(device)
    }

    fn restore_device(&self, saved: usize) -> Result<()> {
        self.restore(saved)
    }

    fn device_name(&self, _: usize) -> Result<String> {
        Ok(format!("{} {}", self.name, self.product).trim_end().to_owned())
    }

    fn memory_info(&self, device: usize) -> Result<MemoryInfo> {
        let mut info = MemoryInfo { total: 0, free: 0 };
        self.on(device, |device| {
            required!(self.device_memory_stats(device, &mut info.total, &mut info.free))
        })?;
        Ok(info)
    }

    fn min_chunk_size(&self, device: usize) -> Result<usize> {
        let mut size = 256;
        self.on(device, |device| optional!(self.device_min_chunk_size(device, &mut size)).transpose())?;
        Ok(size)
    }

    fn synchronize_device(&self, index: usize) -> Result<()> {
        if self.on(index, |device| optional!(self.synchronize_device(device)).transpose())?.is_some() {
            return Ok(());
        }
        // Recorded under the lock, so that no stream is destroyed meanwhile, and waited for outside it.
        let streams = lock(&self.streams);
        let streams_here =
            streams.iter().copied().filter(|stream| stream.device == index).chain([RawStream::new(index, 0)]);
        let events: Vec<_> = streams_here
            .map(|stream| {
                self.create_event(stream, EventFlags::default())
                    .map(|event| (event, self.record_event(event, stream)))
            })
            .collect();
        drop(streams);
        let waited = events.into_iter().map(|made| {
            let (event, recorded) = made?;
            recorded.and_then(|()| self.synchronize_event(event)).and(self.discard(event))
        });
        waited.fold(Ok(()), Result::and)
    }

    fn default_handle(&self, device: usize) -> Result<usize> {
        self.handle_of(RawStream::new(device, 0)).map(|handle| handle as usize)
    }

    fn create_stream(&self, device: usize, _: i32, _: bool) -> Result<RawStream> {
        // Real plugins leave the handle unwritten.
        let mut handle = null_mut();
        self.on(device, |device| optional!(self.create_stream(device, &mut handle)).transpose())?;
        let stream = RawStream {
            state: self.next_stream.fetch_add(1, Ordering::Relaxed) + 1,
            ..RawStream::new(device, handle as usize)
        };
        lock(&self.streams).insert(stream);
        Ok(stream)
    }

    fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        self.calls.forget(stream);
        lock(&self.streams).remove(&stream);
        if self.table.create_stream.is_none() {
            return Ok(());
        }
        self.on(stream.device, |device| {
            optional!(self.destroy_stream(device, stream.handle as _)).unwrap_or(Ok(()))
        })
    }

    fn query_stream(&self, stream: RawStream) -> Result<bool> {
        let done = self.stream_is_done(stream)?;
        self.calls.report(stream, u64::MAX).map(|()| done)
    }

    fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
        self.drain(stream)?;
        self.calls.report(stream, u64::MAX)
    }

    fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        // The ABI has no way to name another device's event.
        if self.table.stream_wait_event.is_none() || stream.device != event.device {
            return self.synchronize_event(event);
        }
        let handle = self.handle_of(stream)?;
        self.on(stream.device, |device| required!(self.stream_wait_event(device, handle, event.handle as _)))
    }

    fn enqueue(&self, stream: RawStream, work: HostWork) -> Result<()> {
        unsafe extern "C" fn called_back(_: C_Device, _: C_Stream, call: *mut c_void, status: *mut C_Status) {
            HostCalls::run(call);
            // SAFETY: the plugin passes null or a place for the status.
            if let Some(status) = unsafe { status.as_mut() } {
                *status = C_SUCCESS;
            }
        }
        if self.table.stream_add_callback.is_none() {
            self.drain(stream)?;
            self.calls.note(stream, self.calls.mark(), work.run_in_driver());
            return Ok(());
        }
        let handle = self.handle_of(stream)?;
        self.on(stream.device, |device| {
            self.calls.launch(stream, work, |data| {
                required!(self.stream_add_callback(device, handle, Some(called_back), data))
            })
        })
    }

    fn work_mark(&self, _: RawStream) -> Result<u64> {
        Ok(self.calls.mark())
    }

    fn take_failure(&self, stream: RawStream, mark: u64) -> Result<()> {
        self.calls.report(stream, mark)
    }

    fn create_event(&self, stream: RawStream, _: EventFlags) -> Result<RawEvent> {
        let mut handle = null_mut();
        self.on(stream.device, |device| required!(self.create_event(device, &mut handle)))?;
        Ok(RawEvent::new(stream, handle as usize))
    }

    fn destroy_event(&self, event: RawEvent) -> Result<()> {
        self.on(event.device, |device| required!(self.destroy_event(device, event.handle as _)))
    }

    fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        let handle = self.handle_of(stream)?;
        self.on(stream.device, |device| required!(self.record_event(device, handle, event.handle as _)))
    }

    fn query_event(&self, event: RawEvent) -> Result<bool> {
        self.on(event.device, |device| match entry_status!(self.query_event(device, event.handle as _)) {
            Some(status) => self.readiness(status, "query_event"),
            None => required!(self.synchronize_event(device, event.handle as _)).map(|()| true),
        })
    }

    fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        self.on(event.device, |device| required!(self.synchronize_event(device, event.handle as _)))
    }

    fn allocate(&self, device: usize, kind: MemoryKind, len: usize) -> Result<usize> {
        let mut address = null_mut();
        self.on(device, |device| match kind {
            MemoryKind::Device => required!(self.device_memory_allocate(device, &mut address, len)),
            MemoryKind::Host if self.has_host_memory() => {
                required!(self.host_memory_allocate(device, &mut address, len))
            }
            MemoryKind::Host => memory::allocate_zeroed(len).map(|allocated| address = allocated as _),
        })?;
        let exhausted =
            || Error::new(ErrorKind::OutOfMemory, format!("{len} bytes are not to be had: ask for less"));
        Some(address as usize).filter(|address| *address != 0).ok_or_else(exhausted)
    }

    unsafe fn free(&self, device: usize, kind: MemoryKind, address: usize, len: usize) -> Result<()> {
        self.on(device, |device| match kind {
            MemoryKind::Device => required!(self.device_memory_deallocate(device, address as _, len)),
            MemoryKind::Host if self.has_host_memory() => {
                required!(self.host_memory_deallocate(device, address as _, len))
            }
            MemoryKind::Host => {
                // SAFETY: `allocate` took it from the host.
                unsafe { memory::free(address) };
                Ok(())
            }
        })
    }

    unsafe fn copy(
        &self,
        stream: RawStream,
        direction: Direction,
        to: usize,
        from: usize,
        len: usize,
    ) -> Result<()> {
        let (handle, to, from) = (self.handle_of(stream)?, to as *mut c_void, from as *const c_void);
        self.on(stream.device, |device| {
            let queued = match direction {
                Direction::ToDevice => optional!(self.async_memory_copy_h2d(device, handle, to, from, len)),
                Direction::ToHost => optional!(self.async_memory_copy_d2h(device, handle, to, from, len)),
                Direction::OnDevice => optional!(self.async_memory_copy_d2d(device, handle, to, from, len)),
            };
            queued.unwrap_or_else(|| {
                self.drain(stream).and_then(|()| match direction {
                    Direction::ToDevice => required!(self.memory_copy_h2d(device, to, from, len)),
                    Direction::ToHost => required!(self.memory_copy_d2h(device, to, from, len)),
                    Direction::OnDevice => required!(self.memory_copy_d2d(device, to, from, len)),
                })
            })
        })
    }

    /// The ABI has no fill that takes a stream, so this waits for the stream first.
    unsafe fn fill(&self, stream: RawStream, to: usize, value: u8, len: usize) -> Result<()> {
        self.drain(stream)?;
        if self
            .on(stream.device, |device| {
                optional!(self.device_memory_set(device, to as _, value, len)).transpose()
            })?
            .is_some()
        {
            return Ok(());
        }
        let piece = vec![value; len.min(FILL_PIECE)];
        let copied = (0..len).step_by(FILL_PIECE).try_for_each(|offset| {
            // SAFETY: the target is within the caller's range, and `piece` outlives the copy.
            unsafe {
                self.copy(
                    stream,
                    Direction::ToDevice,
                    to + offset,
                    piece.as_ptr() as usize,
                    piece.len().min(len - offset),
                )
            }
        });
        self.drain(stream).inspect_err(|_| std::mem::forget(piece)).and(copied)
    }
}
