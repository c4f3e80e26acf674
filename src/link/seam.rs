//! Every call of the engine. The order is frozen: only append. `local` has what each one does.
#![allow(unsafe_code)]
// `()` has no C form, but it only ever appears behind a pointer that nobody reads.
#![allow(improper_ctypes_definitions)]

use std::borrow::Cow;
use std::path::PathBuf;
use std::task::Waker;
use std::time::Duration;

use super::election::Seam;
use super::handles::{Callback, DeviceHandle, DeviceRef, FrameHandle, Object, Ref, RefMut, Stream};
use super::kinds::{Block, Claim, Event, Graph, Recording, Wait};
use super::local::Local;
use super::older::Route;
use super::tables::{Remote, too_old};
use super::wire::{Epoch, LogLine, Wire};
use super::{Access, Framework, Holding, Label, Left, Owner};
use crate::backend::drivers::Drivers;
use crate::backend::names::{Device, Name};
use crate::backend::{Backend, EventFlags, HostWork, MemoryInfo, MemoryKind, PriorityRange};
use crate::engine::current::thread::ForgetAnswers;
use crate::error::{Error, Result};

/// The size of the table in release 0.1.0.
pub(super) const RELEASED_TABLE_SIZE: usize = std::mem::offset_of!(EngineTable, add_drivers);

seam! {
    /// The backend's real name, whether it is a plugin, and the backend behind its gate.
    Engine [] fn open(name: Name) -> (Name, bool, &'static dyn Backend);
    /// Adds the backend of another crate.
    Engine [] fn offer(name: Name, backend: &'static dyn Backend) -> ();
    Engine [] fn load_plugin(path: PathBuf) -> Name;
    /// Lists are read by index, up to the first `None`.
    Engine [] fn plugin_error(index: usize) -> Option<Error>;
    Engine [] fn added_backend(index: usize) -> Option<Name>;
    Engine [] fn new_stream(device: DeviceRef, priority: i32, blocking: bool) -> Stream;
    Engine [unsafe] fn adopt(device: DeviceRef, handle: usize, owner: Option<Owner>) -> Stream;
    Engine [] fn default_stream(device: DeviceRef) -> Stream;
    Engine [] fn make_immortal(stream: Cow<'_, Stream>) -> ();
    Engine [] fn release_spares(device: DeviceRef) -> ();
    Engine [] fn device_handle(device: DeviceRef) -> DeviceHandle;
    Engine [] fn current_id(device: DeviceHandle) -> u64;
    Engine [] fn current_stream(device: DeviceRef) -> Stream;
    ChangesCurrent [] fn set_for_thread(device: DeviceRef, stream: Option<Stream>) -> ();
    ChangesCurrent [] fn set_for_process(stream: Cow<'_, Stream>) -> Stream;
    Engine [] fn enter(device: DeviceRef, stream: Option<Stream>, label: Label) -> u64;
    ChangesCurrent [] fn leave(token: u64) -> ();
    ChangesCurrent [] fn leave_labelled(object: usize) -> Left;
    Engine [] fn innermost() -> (Option<Stream>, Label);
    Engine [] fn new_frame(stream: Option<Stream>) -> FrameHandle;
    Engine [unsafe] fn resume(frame: FrameHandle) -> ();
    ChangesCurrent [unsafe] fn suspend(frame: FrameHandle) -> ();
    Engine [unsafe] fn drop_frame(frame: FrameHandle) -> ();
    Engine [] fn attach(name: String, backend: Name, framework: Box<dyn Framework<Stream>>) -> ();
    Engine [] fn attach_pytorch() -> ();
    Engine [] fn detach(name: String) -> bool;
    Engine [] fn holding(device: DeviceRef, index: usize) -> Option<Holding>;

    // Release 0.1.0 ends here.

    Engine [] fn add_drivers(drivers: &'static dyn Drivers) -> ();
    Engine [] fn add_log(log: LogLine) -> ();
    /// The current stream, and for how long it stays so. `forget` is called at the thread's next change.
    Engine [] fn watch_current(device: DeviceHandle, forget: ForgetAnswers) -> (Stream, Epoch, bool);
    Engine [] fn new_inheriting_frame() -> FrameHandle;
    /// The two words of the box that a joined copy sent as the stream's owner.
    Engine [] fn sent_owner(stream: Cow<'_, Stream>) -> Option<(usize, usize)>;
    /// Logs an error that has nobody to be returned to.
    Work [] fn warn(message: String) -> ();

    /// The index of the driver's current device, in the backend of `device`.
    Work [] fn current_device(device: DeviceRef) -> usize;
    Work [] fn set_device(device: DeviceRef) -> ();
    Work [] fn while_current(device: DeviceRef, context: usize, body: Callback<'_>) -> ();
    Work [] fn device_name(device: DeviceRef) -> String;
    Work [] fn memory_info(device: DeviceRef) -> MemoryInfo;
    Work [] fn min_chunk_size(device: DeviceRef) -> usize;
    Work [] fn priority_range(device: DeviceRef) -> PriorityRange;
    /// These two take the calling thread's current stream on the device.
    Work [] fn check_device_wait(current: Cow<'_, Stream>) -> ();
    Work [] fn synchronize_device(current: Cow<'_, Stream>) -> ();
    Work [] fn release_work_spares(device: DeviceRef) -> ();

    Work [] fn query(stream: Cow<'_, Stream>) -> bool;
    Work [] fn synchronize(stream: Cow<'_, Stream>) -> ();
    Work [] fn is_capturing(stream: Cow<'_, Stream>) -> bool;
    Work [] fn enqueue(stream: Cow<'_, Stream>, work: HostWork) -> ();
    Work [] fn wait_stream(stream: Cow<'_, Stream>, other: Cow<'_, Stream>) -> ();
    Work [] fn wait_event(stream: Cow<'_, Stream>, event: Ref<'_, Event>) -> ();

    Work [] fn new_event(flags: EventFlags) -> Object<Event>;
    Work [] fn record(event: Ref<'_, Event>, stream: Cow<'_, Stream>) -> ();
    Work [] fn query_event(event: Ref<'_, Event>) -> bool;
    Work [] fn synchronize_event(event: Ref<'_, Event>) -> ();
    Work [] fn elapsed_ms(start: Ref<'_, Event>, end: Ref<'_, Event>) -> f64;
    Work [] fn event_handle(event: Ref<'_, Event>) -> usize;
    Work [] fn event_device(event: Ref<'_, Event>) -> Option<Device>;

    Work [] fn wait_for_stream(stream: Cow<'_, Stream>) -> Object<Wait>;
    Work [] fn wait_for_event(event: Ref<'_, Event>) -> Object<Wait>;
    Work [] fn poll_wait(wait: RefMut<'_, Wait>, waker: Cow<'_, Waker>) -> bool;
    Work [] fn observe_wait(wait: RefMut<'_, Wait>, waker: Cow<'_, Waker>) -> bool;
    Work [] fn block_on_wait(wait: RefMut<'_, Wait>, limit: Duration) -> bool;

    /// The block and its address.
    Work [] fn allocate(device: DeviceRef, kind: MemoryKind, capacity: usize, len: usize) -> (Object<Block>, usize);
    Work [] fn claim(block: Ref<'_, Block>, access: Access) -> Object<Claim>;
    /// Each block comes with an offset.
    Work [unsafe] fn copy(stream: Cow<'_, Stream>, from: (Ref<'_, Block>, usize), to: (Ref<'_, Block>, usize), len: usize) -> ();
    Work [unsafe] fn fill(stream: Cow<'_, Stream>, block: Ref<'_, Block>, value: u8, len: usize) -> ();
    Work [] fn launch_on(stream: Cow<'_, Stream>, block: Ref<'_, Block>, access: Access, launch: Callback<'_>) -> ();
    Work [] fn enqueue_on(stream: Cow<'_, Stream>, block: Ref<'_, Block>, work: HostWork) -> ();

    Work [] fn begin_capture(stream: Cow<'_, Stream>) -> Object<Recording>;
    Work [] fn end_capture(recording: RefMut<'_, Recording>) -> Object<Graph>;
    Work [] fn launch_graph(graph: Ref<'_, Graph>, stream: Cow<'_, Stream>) -> ();

    /// A new frame that starts as this one, which has never been resumed, would.
    Engine [unsafe] fn copy_frame(frame: FrameHandle) -> FrameHandle;

    /// Whether a scope, a task or a setter has chosen the device's stream on this thread.
    Engine [] fn has_choice(device: DeviceHandle) -> bool;
    /// While a framework is unused, reads do not follow it to the default stream.
    Engine [] fn set_unused(framework: String, unused: bool) -> ();
    /// The id by which PyTorch knows one of its own streams.
    Engine [] fn note_pytorch_stream(stream: Cow<'_, Stream>, id: i64) -> ();
    /// An event that stands for the latest record of another library's. It must not outlive that one.
    Work [unsafe] fn borrow_event(device: DeviceRef, handle: usize) -> Object<Event>;
    /// For a stream that has just been made.
    Engine [] fn name_stream(stream: Cow<'_, Stream>, name: String) -> ();
    Engine [] fn stream_name(stream: Cow<'_, Stream>) -> Option<String>;
    /// Its number and its units.
    Engine [] fn new_partition(device: DeviceRef, units: usize) -> (usize, usize);
    Engine [] fn new_partition_stream(device: DeviceRef, partition: usize, priority: i32) -> Stream;
    Work [] fn export_event(event: Ref<'_, Event>) -> Vec<u8>;
    Work [] fn import_event(device: DeviceRef, exported: Vec<u8>) -> Object<Event>;
}
