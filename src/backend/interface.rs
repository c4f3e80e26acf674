//! The trait that a backend implements.
#![allow(unsafe_code)]

use std::time::Duration;

use super::polling;
use super::types::{
    Adopted, Description, Direction, EventFlags, MemoryInfo, MemoryKind, PriorityRange, RawEvent, RawStream,
};
use super::work::HostWork;
use crate::error::{Error, Result};

/// A device runtime, seen through raw handles.
///
/// onestream validates first, so a backend gets only device indices in range and live handles that it
/// returned itself. Keep the implementing type private, so that nobody else can pass it others. A backend
/// holds no current-stream state, and only `switch_device` and `restore_device` change the thread's device.
///
/// # Errors
/// Any method may return the runtime's failure. Give it a fitting [`ErrorKind`](crate::ErrorKind) and the vendor's
/// [status](Error::with_status), and leave nothing half made. onestream adds the backend's name and passes it on.
///
/// # Safety
/// Safe code relies on each of these:
/// - A stream runs its work in order, and no work is reported complete before it is.
/// - `wait_event` waits for the record that the event has at that call. The event may then be recorded again,
///   even while that record is pending, and the wait is not affected.
/// - `allocate` returns memory of the size asked for. The host may use it if it is [`MemoryKind::Host`], or if
///   [`host_memory`](crate::Capabilities::host_memory) is set.
/// - Every other [capability](crate::Capabilities) that it claims is true.
#[expect(clippy::missing_errors_doc, reason = "the trait says it once")]
pub unsafe trait Backend: Send + Sync + 'static {
    /// What the backend is and can do. Asked once.
    fn describe(&self) -> Result<Description>;

    /// The device that the driver has current on this thread.
    fn current_device(&self) -> Result<usize> {
        Ok(0)
    }
    /// Makes `device` (and `context`, unless 0) current, and returns what `restore_device` needs.
    fn switch_device(&self, device: usize, context: usize) -> Result<usize> {
        let _ = (device, context);
        Ok(0)
    }
    /// Undoes `switch_device`.
    fn restore_device(&self, saved: usize) -> Result<()> {
        let _ = saved;
        Ok(())
    }
    /// False if nobody in the process has a context on `device` yet.
    fn device_is_started(&self, device: usize) -> Result<bool> {
        let _ = device;
        Ok(true)
    }
    /// The device's product name.
    fn device_name(&self, device: usize) -> Result<String>;
    /// The device's total and free memory.
    fn memory_info(&self, device: usize) -> Result<MemoryInfo>;
    /// The granularity of the device's allocations, in bytes.
    fn min_chunk_size(&self, device: usize) -> Result<usize> {
        let _ = device;
        Ok(256)
    }
    /// The priorities that the device's streams can have.
    fn priority_range(&self, device: usize) -> Result<PriorityRange> {
        let _ = device;
        Ok(PriorityRange { least: 0, greatest: 0 })
    }
    /// Waits for every stream of the device.
    fn synchronize_device(&self, device: usize) -> Result<()>;

    /// The handle by which the program's own kernels reach the default stream, where null will not do.
    fn default_handle(&self, device: usize) -> Result<usize> {
        let _ = device;
        Ok(0)
    }
    /// Makes a stream. It is never called for the default stream: every method must take
    /// `RawStream::new(device, 0)` to mean that.
    fn create_stream(&self, device: usize, priority: i32, blocking: bool) -> Result<RawStream>;
    /// The partition of `device` to which this thread has confined its work through the driver, or 0. The number
    /// is never reused. Asked only if [`partitions`](crate::Capabilities::partitions) is set.
    fn current_partition(&self, device: usize) -> Result<usize> {
        let _ = device;
        Ok(0)
    }
    /// Makes a partition of at most `units` compute units, which lasts forever. Returns its number, which is not
    /// 0, and its units.
    fn create_partition(&self, device: usize, units: usize) -> Result<(usize, usize)> {
        let _ = (device, units);
        Err(no_partitions())
    }
    /// As `create_stream`, in a partition. The stream's `state` must be that number.
    fn create_partition_stream(
        &self,
        device: usize,
        partition: usize,
        priority: i32,
        blocking: bool,
    ) -> Result<RawStream> {
        let _ = (device, partition, priority, blocking);
        Err(no_partitions())
    }
    /// Tells profilers and checkers the stream's name. An empty one takes the name away.
    fn name_stream(&self, stream: RawStream, name: String) -> Result<()> {
        let _ = (stream, name);
        Ok(())
    }
    /// Describes a foreign stream without disturbing a capture. `device` is where to assume that it is if
    /// the handle does not tell.
    ///
    /// # Safety
    /// `handle` must be a live stream of this runtime, or one of its special values.
    unsafe fn adopt_stream(&self, device: usize, handle: usize) -> Result<Adopted> {
        Ok(Adopted::new(RawStream::new(device, handle), 0))
    }
    /// Destroys a stream from `create_stream`. It is idle unless [`prompt_release`](crate::Capabilities::prompt_release) is set.
    fn destroy_stream(&self, stream: RawStream) -> Result<()>;
    /// Whether the stream's work is done. Reports failed host work, once.
    fn query_stream(&self, stream: RawStream) -> Result<bool>;
    /// Waits for the stream's work. Reports failed host work, once.
    fn synchronize_stream(&self, stream: RawStream) -> Result<()>;
    /// Makes the stream's later work wait for the event's latest record.
    fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()>;
    /// Runs `work` in stream order, and keeps its error for the next query or synchronize.
    fn enqueue(&self, stream: RawStream, work: HostWork) -> Result<()>;
    /// A position after all host work enqueued so far, for `take_failure`.
    fn work_mark(&self, stream: RawStream) -> Result<u64> {
        let _ = stream;
        Ok(0)
    }
    /// Reports host work that failed before `mark`, so that a later query does not.
    fn take_failure(&self, stream: RawStream, mark: u64) -> Result<()> {
        let _ = (stream, mark);
        Ok(())
    }

    /// Makes an event that can be recorded on `stream` and on others of its device and context.
    fn create_event(&self, stream: RawStream, flags: EventFlags) -> Result<RawEvent>;
    /// Destroys an event. It is complete unless [`prompt_release`](crate::Capabilities::prompt_release) is set.
    fn destroy_event(&self, event: RawEvent) -> Result<()>;
    /// Marks the stream's work so far.
    fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()>;
    /// The bytes by which another process opens an interprocess event.
    fn export_event(&self, event: RawEvent) -> Result<Vec<u8>> {
        let _ = event;
        Err(no_interprocess_events())
    }
    /// Opens another process's event, from 64 bytes.
    fn import_event(&self, device: usize, exported: Vec<u8>) -> Result<RawEvent> {
        let _ = (device, exported);
        Err(no_interprocess_events())
    }
    /// For a capturing stream: has each launch of the graph record the event, or with `waits` wait for it.
    fn capture_external(&self, stream: RawStream, event: RawEvent, waits: bool) -> Result<()> {
        let _ = (stream, event, waits);
        Err(no_capture())
    }
    /// Whether a recorded event is complete.
    fn query_event(&self, event: RawEvent) -> Result<bool>;
    /// Waits for a recorded event.
    fn synchronize_event(&self, event: RawEvent) -> Result<()>;
    /// Waits at most `limit` for a recorded event, and says whether it is complete.
    fn synchronize_event_for(&self, event: RawEvent, limit: Duration) -> Result<bool> {
        polling::poll_until(limit, || self.query_event(event))
    }
    /// Milliseconds between two complete timing events.
    fn elapsed_ms(&self, start: RawEvent, end: RawEvent) -> Result<f64> {
        let _ = (start, end);
        Err(Error::unsupported("this backend's events keep no time: use a host clock"))
    }

    /// Allocates `len` bytes, at least one, and returns their address.
    fn allocate(&self, device: usize, kind: MemoryKind, len: usize) -> Result<usize>;
    /// Frees an allocation.
    ///
    /// # Safety
    /// The arguments must be those of one `allocate` and its result, and no work may still use it.
    unsafe fn free(&self, device: usize, kind: MemoryKind, address: usize, len: usize) -> Result<()>;
    /// Copies in stream order.
    ///
    /// # Safety
    /// Both ranges must be allocated, disjoint and not otherwise written until the copy is done.
    unsafe fn copy(
        &self,
        stream: RawStream,
        direction: Direction,
        to: usize,
        from: usize,
        len: usize,
    ) -> Result<()>;
    /// Fills device memory in stream order.
    ///
    /// # Safety
    /// The range must be allocated and not otherwise used until the fill is done.
    unsafe fn fill(&self, stream: RawStream, to: usize, value: u8, len: usize) -> Result<()>;

    /// Whether waiting for the stream now would ruin a capture.
    fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        let _ = stream;
        Ok(false)
    }
    /// A number that is the same on all streams of one capture.
    fn capture_id(&self, stream: RawStream) -> Result<u64> {
        let _ = stream;
        Ok(0)
    }
    /// Starts to capture, in a mode that leaves other threads free.
    fn begin_capture(&self, stream: RawStream) -> Result<()> {
        let _ = stream;
        Err(no_capture())
    }
    /// Ends the capture, even if it fails, and returns a graph that is ready to launch.
    fn end_capture(&self, stream: RawStream) -> Result<usize> {
        let _ = stream;
        Err(no_capture())
    }
    /// For a capturing stream: runs `work` once the graph, and every copy and launch of it, is gone.
    fn run_when_graph_is_gone(&self, stream: RawStream, work: HostWork) -> Result<()> {
        let _ = (stream, work);
        Err(Error::unsupported("this backend cannot tell when a graph is gone"))
    }

    /// Launches a graph from `end_capture`.
    fn launch_graph(&self, graph: usize, stream: RawStream) -> Result<()> {
        let _ = (graph, stream);
        Err(no_capture())
    }
    /// Destroys a graph that was captured on `stream` and whose launches are done.
    fn destroy_graph(&self, graph: usize, stream: RawStream) -> Result<()> {
        let _ = (graph, stream);
        Err(no_capture())
    }
}

fn no_interprocess_events() -> Error {
    Error::unsupported("this backend has no interprocess events: synchronize, and tell the other process")
}

pub(crate) fn no_partitions() -> Error {
    Error::unsupported(
        "this backend cannot partition a device (cuda and hip can): use streams with priorities",
    )
}

pub(crate) fn no_capture() -> Error {
    Error::unsupported("this backend cannot capture graphs (cuda and hip can): run the work directly")
}
