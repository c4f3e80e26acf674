//! An asynchronous backend in a crate of its own, made with the public helpers, under the conformance suite.
//! Its "vendor library" is the HIP double.

use std::ffi::{CStr, c_int};

use onestream::backend::helpers::{HostCalls, Library};
use onestream::backend::*;
use onestream::{Error, ErrorKind, Result};

const NOT_READY: c_int = 600;

struct Outside {
    library: Library,
    calls: HostCalls,
}

fn open() -> Result<Box<dyn Backend>> {
    let candidates = std::env::var_os("ONESTREAM_HIP_LIBRARY").map(Into::into);
    // SAFETY: it is the project's own double.
    let library = unsafe { Library::load("the runtime", candidates, "set ONESTREAM_HIP_LIBRARY") }?;
    Ok(Box::new(Outside { library, calls: HostCalls::default() }))
}

impl Outside {
    /// Calls a function whose arguments are all integers or pointers, and says whether it was ready.
    fn ask(&self, name: &CStr, arguments: &[usize]) -> Result<bool> {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> c_int;
        let [a, b, c, d, e] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: such arguments pass in registers, where a function ignores those that it does not take.
        let status =
            unsafe { self.library.function::<Function>(name).map(|function| function(a, b, c, d, e)) };
        match status {
            Some(0 | NOT_READY) => Ok(status == Some(0)),
            Some(2) => Err(Error::new(ErrorKind::OutOfMemory, "ask for less")),
            _ => Err(Error::new(ErrorKind::Driver, format!("{name:?} gave {status:?}"))),
        }
    }

    fn call(&self, name: &CStr, arguments: &[usize]) -> Result<()> {
        self.ask(name, arguments).map(drop)
    }

    fn make(&self, name: &CStr, argument: usize) -> Result<usize> {
        let mut made = 0_usize;
        self.call(name, &[&raw mut made as usize, argument]).map(|()| made)
    }
}

// SAFETY: the runtime keeps stream order and reports completion truly.
unsafe impl Backend for Outside {
    fn describe(&self) -> Result<Description> {
        let mut can = Capabilities::default();
        (can.separate_streams, can.query, can.stream_wait, can.host_work, can.async_copy) =
            (true, true, true, true, true);
        Ok(Description::new("a runtime of its own", 1, can))
    }

    fn device_name(&self, _: usize) -> Result<String> {
        Ok("Outside".into())
    }

    fn memory_info(&self, _: usize) -> Result<MemoryInfo> {
        let mut total = 0_usize;
        self.make(c"hipMemGetInfo", &raw mut total as usize).map(|free| MemoryInfo { total, free })
    }

    fn synchronize_device(&self, _: usize) -> Result<()> {
        self.call(c"hipDeviceSynchronize", &[])
    }

    fn create_stream(&self, device: usize, _: i32, _: bool) -> Result<RawStream> {
        self.make(c"hipStreamCreateWithPriority", 1).map(|handle| RawStream::new(device, handle))
    }

    fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        self.calls.forget(stream);
        self.call(c"hipStreamDestroy", &[stream.handle])
    }

    fn query_stream(&self, stream: RawStream) -> Result<bool> {
        let done = self.ask(c"hipStreamQuery", &[stream.handle])?;
        self.calls.report(stream, u64::MAX).map(|()| done)
    }

    fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
        self.call(c"hipStreamSynchronize", &[stream.handle])?;
        self.calls.report(stream, u64::MAX)
    }

    fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        self.call(c"hipStreamWaitEvent", &[stream.handle, event.handle])
    }

    fn enqueue(&self, stream: RawStream, work: HostWork) -> Result<()> {
        let callback = HostCalls::run as *const () as usize;
        self.calls.launch(stream, work, |data| {
            self.call(c"hipLaunchHostFunc", &[stream.handle, callback, data as usize])
        })
    }

    fn work_mark(&self, _: RawStream) -> Result<u64> {
        Ok(self.calls.mark())
    }

    fn take_failure(&self, stream: RawStream, mark: u64) -> Result<()> {
        self.calls.report(stream, mark)
    }

    fn create_event(&self, stream: RawStream, _: EventFlags) -> Result<RawEvent> {
        self.make(c"hipEventCreateWithFlags", 0).map(|handle| RawEvent::new(stream, handle))
    }

    fn destroy_event(&self, event: RawEvent) -> Result<()> {
        self.call(c"hipEventDestroy", &[event.handle])
    }

    fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
        self.call(c"hipEventRecord", &[event.handle, stream.handle])
    }

    fn query_event(&self, event: RawEvent) -> Result<bool> {
        self.ask(c"hipEventQuery", &[event.handle])
    }

    fn synchronize_event(&self, event: RawEvent) -> Result<()> {
        self.call(c"hipEventSynchronize", &[event.handle])
    }

    fn allocate(&self, _: usize, _: MemoryKind, len: usize) -> Result<usize> {
        self.make(c"hipMalloc", len)
    }

    unsafe fn free(&self, _: usize, _: MemoryKind, address: usize, _: usize) -> Result<()> {
        self.call(c"hipFree", &[address])
    }

    unsafe fn copy(&self, stream: RawStream, _: Direction, to: usize, from: usize, len: usize) -> Result<()> {
        self.call(c"hipMemcpyAsync", &[to, from, len, 0, stream.handle])
    }

    unsafe fn fill(&self, stream: RawStream, to: usize, value: u8, len: usize) -> Result<()> {
        self.call(c"hipMemsetAsync", &[to, value.into(), len, stream.handle])
    }
}

pub mod outside {
    static PROVIDER: super::Provider = super::Provider::new("outside", super::open);
    onestream::stream_api!(name: "outside", provider: PROVIDER);
}

fn main() {
    onestream_conformance::run_on(outside::NAME, outside::device_count);
}
