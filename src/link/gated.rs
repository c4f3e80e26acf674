//! The backend that other copies are given. Copies of release 0.1.0 call it directly, so it too passes the gate.
#![allow(unsafe_code)]

use std::time::Duration;

use crate::backend::{
    Adopted, Backend, Description, Direction, EventFlags, HostWork, MemoryInfo, MemoryKind, PriorityRange,
    RawEvent, RawStream,
};
use crate::engine::devices::Runtime;
use crate::engine::{capture, current};
use crate::error::Result;

pub(super) struct Gated(pub &'static Runtime);

macro_rules! through_the_gate {
    ($([$($qualifier:tt)?] fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[allow(unsafe_op_in_unsafe_fn)]
        $($qualifier)? fn $method(&self, $($argument: $type),*) -> Result<$output> {
            self.0.gate.pass(stringify!($method), |driver| driver.$method($($argument),*))
        }
    )*};
}

// SAFETY: every call goes to a backend that keeps the contract, with the arguments that it was given.
unsafe impl Backend for Gated {
    fn describe(&self) -> Result<Description> {
        Ok(self.0.description.clone())
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        capture::synchronize_device(&current::read::stream(self.0.device(device)?)?)
    }

    through_the_gate! {
        [] fn current_device() -> usize;
        [] fn switch_device(device: usize, context: usize) -> usize;
        [] fn restore_device(saved: usize) -> ();
        [] fn device_is_started(device: usize) -> bool;
        [] fn device_name(device: usize) -> String;
        [] fn memory_info(device: usize) -> MemoryInfo;
        [] fn min_chunk_size(device: usize) -> usize;
        [] fn priority_range(device: usize) -> PriorityRange;
        [] fn create_stream(device: usize, priority: i32, blocking: bool) -> RawStream;
        [unsafe] fn adopt_stream(device: usize, handle: usize) -> Adopted;
        [] fn destroy_stream(stream: RawStream) -> ();
        [] fn query_stream(stream: RawStream) -> bool;
        [] fn synchronize_stream(stream: RawStream) -> ();
        [] fn wait_event(stream: RawStream, event: RawEvent) -> ();
        [] fn enqueue(stream: RawStream, work: HostWork) -> ();
        [] fn work_mark(stream: RawStream) -> u64;
        [] fn take_failure(stream: RawStream, mark: u64) -> ();
        [] fn create_event(stream: RawStream, flags: EventFlags) -> RawEvent;
        [] fn destroy_event(event: RawEvent) -> ();
        [] fn record_event(event: RawEvent, stream: RawStream) -> ();
        [] fn query_event(event: RawEvent) -> bool;
        [] fn synchronize_event(event: RawEvent) -> ();
        [] fn synchronize_event_for(event: RawEvent, limit: Duration) -> bool;
        [] fn elapsed_ms(start: RawEvent, end: RawEvent) -> f64;
        [] fn allocate(device: usize, kind: MemoryKind, len: usize) -> usize;
        [unsafe] fn free(device: usize, kind: MemoryKind, address: usize, len: usize) -> ();
        [unsafe] fn copy(stream: RawStream, direction: Direction, to: usize, from: usize, len: usize) -> ();
        [unsafe] fn fill(stream: RawStream, to: usize, value: u8, len: usize) -> ();
        [] fn is_capturing(stream: RawStream) -> bool;
        [] fn capture_id(stream: RawStream) -> u64;
        [] fn begin_capture(stream: RawStream) -> ();
        [] fn end_capture(stream: RawStream) -> usize;
        [] fn launch_graph(graph: usize, stream: RawStream) -> ();
        [] fn destroy_graph(graph: usize, stream: RawStream) -> ();
    }
}
