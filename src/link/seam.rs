//! Every call of the engine. Separately built copies rely on the order, so only append. `local` has what each one does.
#![allow(unsafe_code)]
// `()` has no C form, but it only ever appears behind a pointer that nobody reads.
#![allow(improper_ctypes_definitions)]

use std::borrow::Cow;
use std::path::PathBuf;
use std::task::Waker;
use std::time::Duration;

use super::election::Seam;
use super::handles::{Callback, DeviceHandle, DeviceRef, FrameHandle, Object, Ref, RefMut, Stream};
use super::kinds::{Block, Claim, Event, Graph, Parallel, Recording, Request, Wait};
use super::local::Local;
use super::tables::{Describe, Remote};
use super::wire::{Epoch, LabelWord, LogLine, Wire};
use super::{Access, Framework, Holding, Label, Left, Owner, Waits};
use crate::backend::drivers::Drivers;
use crate::backend::names::{Device, Name};
use crate::backend::{Backend, EventFlags, HostWork, MemoryInfo, MemoryKind, PriorityRange};
use crate::engine::current::thread::ForgetAnswers;
use crate::error::{Error, Result};

/// The size of the table when this ABI began.
pub(super) const SMALLEST_TABLE_SIZE: usize = (1 + 81) * size_of::<usize>();

seam! {
    /// The backend's real name, whether it is a plugin, and what it can do.
    [] fn open(name: Name) -> (Name, bool, &'static dyn Describe);
    /// Adds the backend of another crate.
    [] fn offer(name: Name, backend: &'static dyn Backend) -> ();
    [] fn load_plugin(path: PathBuf) -> Name;
    /// Lists are read by index, up to the first `None`.
    [] fn plugin_error(index: usize) -> Option<Error>;
    [] fn added_backend(index: usize) -> Option<Name>;
    [] fn new_stream(device: DeviceRef, priority: i32, blocking: bool) -> Stream;
    [unsafe] fn adopt(device: DeviceRef, handle: usize, owner: Option<Owner>) -> Stream;
    [] fn default_stream(device: DeviceRef) -> Stream;
    [] fn make_immortal(stream: Cow<'_, Stream>) -> ();
    [] fn release_spares(device: DeviceRef) -> ();
    [] fn device_handle(device: DeviceRef) -> DeviceHandle;
    [] fn current_id(device: DeviceHandle) -> u64;
    /// Only a copy of no ABI calls this entry, and is refused.
    [] fn refuse_read(device: DeviceRef) -> Stream;
    [] fn set_for_thread(device: DeviceRef, stream: Option<Stream>) -> ();
    [] fn set_for_process(stream: Cow<'_, Stream>) -> Stream;
    [] fn enter(device: DeviceRef, stream: Option<Stream>, label: Label) -> u64;
    [] fn leave(token: u64) -> ();
    [] fn leave_labelled(label: LabelWord) -> Left;
    [] fn innermost() -> (Option<Stream>, Label);
    [] fn new_frame(stream: Option<Stream>) -> FrameHandle;
    [unsafe] fn resume(frame: FrameHandle) -> ();
    [unsafe] fn suspend(frame: FrameHandle) -> ();
    [unsafe] fn drop_frame(frame: FrameHandle) -> ();
    [] fn attach(name: String, backend: Name, framework: Box<dyn Framework<Stream>>) -> ();
    [] fn attach_pytorch() -> ();
    [] fn detach(name: String) -> bool;
    [] fn holding(device: DeviceRef, index: usize) -> Option<Holding>;


    [] fn add_drivers(drivers: &'static dyn Drivers) -> ();
    [] fn add_log(log: LogLine) -> ();
    /// The current stream, and for how long it stays so. `forget` is called at the thread's next change.
    [] fn watch_current(device: DeviceHandle, forget: ForgetAnswers) -> (Stream, Epoch, bool);
    [] fn new_inheriting_frame() -> FrameHandle;
    /// The two words of the box that a joined copy sent as the stream's owner.
    [] fn sent_owner(stream: Cow<'_, Stream>) -> Option<(usize, usize)>;
    /// Logs an error that has nobody to be returned to.
    [] fn warn(message: String) -> ();

    /// The index of the driver's current device, in the backend of `device`.
    [] fn current_device(device: DeviceRef) -> usize;
    [] fn set_device(device: DeviceRef) -> ();
    [] fn while_current(device: DeviceRef, context: usize, body: Callback<'_>) -> ();
    [] fn device_name(device: DeviceRef) -> String;
    [] fn memory_info(device: DeviceRef) -> MemoryInfo;
    [] fn min_chunk_size(device: DeviceRef) -> usize;
    [] fn priority_range(device: DeviceRef) -> PriorityRange;
    /// These two take the calling thread's current stream on the device.
    [] fn check_device_wait(current: Cow<'_, Stream>) -> ();
    [] fn synchronize_device(current: Cow<'_, Stream>) -> ();
    /// Keeps the later entries in their places.
    [] fn vacant() -> ();

    [] fn query(stream: Cow<'_, Stream>) -> bool;
    [] fn synchronize(stream: Cow<'_, Stream>) -> ();
    [] fn is_capturing(stream: Cow<'_, Stream>) -> bool;
    [] fn enqueue(stream: Cow<'_, Stream>, work: HostWork) -> ();
    [] fn wait_stream(stream: Cow<'_, Stream>, other: Cow<'_, Stream>) -> ();
    [] fn wait_event(stream: Cow<'_, Stream>, event: Ref<'_, Event>) -> ();

    [] fn new_event(flags: EventFlags) -> Object<Event>;
    [] fn record(event: Ref<'_, Event>, stream: Cow<'_, Stream>) -> ();
    [] fn query_event(event: Ref<'_, Event>) -> bool;
    [] fn synchronize_event(event: Ref<'_, Event>) -> ();
    [] fn elapsed_ms(start: Ref<'_, Event>, end: Ref<'_, Event>) -> f64;
    [] fn event_handle(event: Ref<'_, Event>) -> usize;
    [] fn event_device(event: Ref<'_, Event>) -> Option<Device>;

    [] fn wait_for_stream(stream: Cow<'_, Stream>) -> Object<Wait>;
    [] fn wait_for_event(event: Ref<'_, Event>) -> Object<Wait>;
    [] fn poll_wait(wait: RefMut<'_, Wait>, waker: Cow<'_, Waker>) -> bool;
    [] fn observe_wait(wait: RefMut<'_, Wait>, waker: Cow<'_, Waker>) -> bool;
    [] fn block_on_wait(wait: RefMut<'_, Wait>, limit: Duration) -> bool;

    /// The block and its address.
    [] fn allocate(device: DeviceRef, kind: MemoryKind, capacity: usize, len: usize) -> (Object<Block>, usize);
    [] fn claim(block: Ref<'_, Block>, access: Access) -> Object<Claim>;
    /// Each block comes with an offset.
    [unsafe] fn copy(stream: Cow<'_, Stream>, from: (Ref<'_, Block>, usize), to: (Ref<'_, Block>, usize), len: usize) -> ();
    [unsafe] fn fill(stream: Cow<'_, Stream>, block: Ref<'_, Block>, value: u8, len: usize) -> ();
    [] fn launch_on(stream: Cow<'_, Stream>, block: Ref<'_, Block>, access: Access, launch: Callback<'_>) -> ();
    [] fn enqueue_on(stream: Cow<'_, Stream>, block: Ref<'_, Block>, work: HostWork) -> ();

    [] fn begin_capture(stream: Cow<'_, Stream>) -> Object<Recording>;
    [] fn end_capture(recording: RefMut<'_, Recording>) -> Object<Graph>;
    [] fn launch_graph(graph: Ref<'_, Graph>, stream: Cow<'_, Stream>) -> ();

    /// A new frame that starts as this one, which has never been resumed, would.
    [unsafe] fn copy_frame(frame: FrameHandle) -> FrameHandle;

    /// Whether a scope, a task or a setter has chosen the device's stream on this thread.
    [] fn has_choice(device: DeviceHandle) -> bool;
    /// While a framework is unused, reads do not follow it to the default stream.
    [] fn set_unused(framework: String, unused: bool) -> ();
    /// The id by which PyTorch knows one of its own streams.
    [] fn note_pytorch_stream(stream: Cow<'_, Stream>, id: i64) -> ();
    /// An event that stands for the latest record of another library's. It must not outlive that one.
    [unsafe] fn borrow_event(device: DeviceRef, handle: usize) -> Object<Event>;
    /// For a stream that has just been made.
    [] fn name_stream(stream: Cow<'_, Stream>, name: String) -> ();
    [] fn stream_name(stream: Cow<'_, Stream>) -> Option<String>;
    /// Its number and its units.
    [] fn new_partition(device: DeviceRef, units: usize) -> (usize, usize);
    [] fn new_partition_stream(device: DeviceRef, partition: usize, priority: i32) -> Stream;
    [] fn export_event(event: Ref<'_, Event>) -> Vec<u8>;
    [] fn import_event(device: DeviceRef, exported: Vec<u8>) -> Object<Event>;
    /// The frame of a task that began before its scopes were kept apart.
    [] fn new_late_frame() -> FrameHandle;
    /// Waits for at most `limit`, and says whether cpu has no work left.
    [] fn finish_cpu_work(limit: Duration) -> bool;
    /// Logs the failures that nobody has heard of, and keeps the exit from waiting for work.
    [] fn end_process() -> ();
    /// An entry of its own, since an engine without it would not order the stream's scopes.
    [] fn new_blocking_stream(device: DeviceRef, partition: Option<usize>, priority: i32) -> Stream;
    [] fn enter_with_waits(stream: Stream, label: Label, waits: Waits) -> u64;
    /// Orders a suspended frame with this thread, as a scope that opens, or with `is_end` one that has ended.
    [unsafe] fn order_frame(frame: FrameHandle, is_end: bool, waits: Waits) -> ();
    [unsafe] fn frame_has_streams(frame: FrameHandle) -> bool;
    /// As `wait_stream`, unless the driver orders the two or a capture is in the way.
    [] fn order_after(later: Cow<'_, Stream>, earlier: Cow<'_, Stream>) -> ();
    [] fn move_followers(current: Cow<'_, Stream>) -> ();
    [] fn recall_followers(chosen: Cow<'_, Stream>) -> ();
    [] fn hold(stream: Cow<'_, Stream>, value: Owner) -> ();
    [] fn begin_parallel(device: DeviceRef) -> Object<Parallel>;
    [] fn new_branch(parallel: Ref<'_, Parallel>, priority: Option<i32>) -> Stream;
    [] fn join_branches(parallel: Ref<'_, Parallel>) -> ();
    /// The request's own handle to the stream. It is in progress for as long as the object lives.
    [] fn begin_request(stream: Cow<'_, Stream>) -> (Stream, Object<Request>);
    [] fn requests_in_progress(stream: Cow<'_, Stream>) -> usize;
    /// For a capture that another library begins on `origin`, ends, and launches on onestream's behalf.
    [] fn prepare_capture(stream: Cow<'_, Stream>) -> Object<Recording>;
    [] fn join_capture(recording: RefMut<'_, Recording>, origin: Cow<'_, Stream>) -> ();
    [] fn request_has_task(request: Ref<'_, Request>) -> bool;
}
