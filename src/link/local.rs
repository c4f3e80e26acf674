//! The seam's near side: each call, made on this copy's engine. Joined copies arrive here through the table.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::frameworks::TakesHandles;
use super::handles::{Callback, DeviceHandle, DeviceRef, FrameHandle, Object, Ref, RefMut, Stream};
use super::kinds::{Block, Claim, Event, Graph, Parallel, Recording, Request, Wait};
use super::seam::Engine;
use super::tables::Describe;
use super::wire::{Epoch, LabelWord, LogLine, OwnedBox};
use super::{Access, Framework, Holding, Label, Left, Owner, Waits, election, mismatch};
use crate::backend::drivers::Drivers;
use crate::backend::names::{Device, Name};
use crate::backend::{Backend, EventFlags, HostWork, MemoryInfo, MemoryKind, PriorityRange};
use crate::engine::current::frame::Frame;
use crate::engine::current::thread::ForgetAnswers;
use crate::engine::current::{attach, outer, pytorch, read, scopes, set, thread};
use crate::engine::streams::pool;
use crate::engine::{capture, ending, epoch, events, holds, memory, order, parallel, plugins, registry};
use crate::error::{Error, Result};
use crate::swallowed;

pub(super) struct Local;

fn boxed(frame: Frame) -> FrameHandle {
    FrameHandle(Box::into_raw(Box::new(frame)) as usize)
}

impl Engine for Local {
    fn open(&self, name: Name) -> Result<(Name, bool, &'static dyn Describe)> {
        let runtime = plugins::open(name)?;
        pytorch::attach_if_loaded(runtime.name);
        Ok((runtime.name, runtime.is_plugin, &runtime.description))
    }

    fn offer(&self, name: Name, backend: &'static dyn Backend) -> Result<()> {
        registry::add_outside(name, backend)
    }

    fn load_plugin(&self, path: PathBuf) -> Result<Name> {
        Ok(plugins::load(&path)?.name)
    }

    fn plugin_error(&self, index: usize) -> Result<Option<Error>> {
        Ok(plugins::scan().into_iter().nth(index))
    }

    fn added_backend(&self, index: usize) -> Result<Option<Name>> {
        Ok(plugins::added_backends().nth(index).map(|runtime| runtime.name))
    }

    #[inline]
    fn new_stream(&self, device: DeviceRef, priority: i32, blocking: bool) -> Result<Stream> {
        let device = device.local()?;
        let partition = pool::current_partition(device)?;
        order::new_stream(device, pool::Wanted { priority, blocking, partition }).map(Stream::Local)
    }

    unsafe fn adopt(&self, device: DeviceRef, handle: usize, owner: Option<Owner>) -> Result<Stream> {
        // SAFETY: this call's contract is that function's.
        unsafe { pool::adopt(device.local()?, handle, owner) }.map(Stream::Local)
    }

    fn default_stream(&self, device: DeviceRef) -> Result<Stream> {
        pool::default_stream(device.local()?).cloned().map(Stream::Local)
    }

    fn new_partition(&self, device: DeviceRef, units: usize) -> Result<(usize, usize)> {
        device.local()?.new_partition(units)
    }

    fn new_partition_stream(&self, device: DeviceRef, partition: usize, priority: i32) -> Result<Stream> {
        let wanted =
            pool::Wanted { priority, blocking: device.capabilities().blocking_partitions, partition };
        order::new_stream(device.local()?, wanted).map(Stream::Local)
    }

    fn name_stream(&self, stream: Cow<Stream>, name: String) -> Result<()> {
        stream.local()?.set_name(name)
    }

    fn stream_name(&self, stream: Cow<Stream>) -> Result<Option<String>> {
        Ok(stream.local()?.listed_name())
    }

    fn make_immortal(&self, stream: Cow<Stream>) -> Result<()> {
        stream.local()?.make_immortal()
    }

    fn release_spares(&self, device: DeviceRef) -> Result<()> {
        crate::engine::streams::parked::release();
        parallel::release_unused(device.local()?)?;
        memory::release_unused(device.local()?)
    }

    fn device_handle(&self, device: DeviceRef) -> Result<DeviceHandle> {
        device.local().map(DeviceHandle::new)
    }

    #[inline]
    fn current_id(&self, device: DeviceHandle) -> Result<u64> {
        read::id(device.local()?)
    }

    fn refuse_read(&self, _: DeviceRef) -> Result<Stream> {
        Err(mismatch::refusal(&election::own_build(), &mismatch::Build::before_any_abi(0)))
    }

    fn set_for_thread(&self, device: DeviceRef, stream: Option<Stream>) -> Result<()> {
        set::for_thread(device.local()?, stream.map(Stream::into_local).transpose()?)
    }

    fn set_for_process(&self, stream: Cow<Stream>) -> Result<Stream> {
        set::for_process(stream.local()?).map(Stream::Local)
    }

    #[inline]
    fn enter(&self, device: DeviceRef, stream: Option<Stream>, label: Label) -> Result<u64> {
        match stream.map(Stream::into_local).transpose()? {
            Some(stream) => scopes::enter(stream.device(), Some(stream), label),
            None => scopes::enter(device.local()?, None, label),
        }
    }

    #[inline(always)]
    fn leave(&self, token: u64) -> Result<()> {
        scopes::leave(token)
    }

    #[inline]
    fn leave_labelled(&self, label: LabelWord) -> Result<Left> {
        scopes::leave_labelled(label.0)
    }

    fn innermost(&self) -> Result<(Option<Stream>, Label)> {
        let (stream, label) = scopes::innermost();
        Ok((stream.map(Stream::Local), label))
    }

    fn new_frame(&self, stream: Option<Stream>) -> Result<FrameHandle> {
        Ok(boxed(Frame::new(stream.map(Stream::into_local).transpose()?)))
    }

    unsafe fn resume(&self, frame: FrameHandle) -> Result<()> {
        // SAFETY: the handle is a live box, which its holder uses from one thread at a time.
        unsafe { &mut *(frame.0 as *mut Frame) }.resume()
    }

    unsafe fn suspend(&self, frame: FrameHandle) -> Result<()> {
        // SAFETY: as in `resume`.
        unsafe { &mut *(frame.0 as *mut Frame) }.suspend()
    }

    unsafe fn copy_frame(&self, frame: FrameHandle) -> Result<FrameHandle> {
        // SAFETY: as in `resume`.
        Ok(boxed(unsafe { &*(frame.0 as *const Frame) }.copy()))
    }

    unsafe fn drop_frame(&self, frame: FrameHandle) -> Result<()> {
        // SAFETY: the handle is a live box, which its holder gives up.
        drop(unsafe { Box::from_raw(frame.0 as *mut Frame) });
        Ok(())
    }

    fn attach(&self, name: String, backend: Name, framework: Box<dyn Framework<Stream>>) -> Result<()> {
        attach::attach(name, backend, Box::new(TakesHandles(framework)))
    }

    #[inline]
    fn has_choice(&self, device: DeviceHandle) -> Result<bool> {
        read::has_choice(device.local()?)
    }

    fn set_unused(&self, framework: String, unused: bool) -> Result<()> {
        attach::set_unused(&framework, unused);
        Ok(())
    }

    fn note_pytorch_stream(&self, stream: Cow<Stream>, id: i64) -> Result<()> {
        stream.local().map(|stream| pytorch::note_identity(stream, id))
    }

    fn attach_pytorch(&self) -> Result<()> {
        pytorch::attach()
    }

    fn detach(&self, name: String) -> Result<bool> {
        pytorch::note_detached(&name);
        Ok(attach::detach(&name))
    }

    fn holding(&self, device: DeviceRef, index: usize) -> Result<Option<Holding>> {
        Ok(attach::holdings(device.local()?)?.into_iter().nth(index))
    }

    fn add_drivers(&self, drivers: &'static dyn Drivers) -> Result<()> {
        registry::add_drivers(drivers);
        Ok(())
    }

    fn add_log(&self, log: LogLine) -> Result<()> {
        swallowed::listen(Arc::new(move |message| log(message.as_ptr(), message.len())));
        Ok(())
    }

    #[inline]
    fn watch_current(&self, device: DeviceHandle, forget: ForgetAnswers) -> Result<(Stream, Epoch, bool)> {
        let before = Epoch(epoch::counter(), epoch::now());
        let (stream, follows_framework) = read::stream_and_source(device.local()?)?;
        // Last, since reading can itself be a change, which would use the subscription up.
        thread::watch(forget);
        Ok((Stream::Local(stream), before, follows_framework))
    }

    fn new_inheriting_frame(&self) -> Result<FrameHandle> {
        Frame::inheriting().map(boxed)
    }

    fn sent_owner(&self, stream: Cow<Stream>) -> Result<Option<(usize, usize)>> {
        let sent = stream.local()?.owner().and_then(|owner| owner.downcast_ref::<OwnedBox>());
        Ok(sent.map(|OwnedBox(boxed)| (boxed.data as usize, boxed.release as usize)))
    }

    fn warn(&self, message: String) -> Result<()> {
        swallowed::warn(&message);
        Ok(())
    }

    #[inline]
    fn current_device(&self, device: DeviceRef) -> Result<usize> {
        device.local()?.runtime.current_index()
    }

    fn set_device(&self, device: DeviceRef) -> Result<()> {
        device.local()?.make_current()
    }

    fn while_current(&self, device: DeviceRef, context: usize, body: Callback) -> Result<()> {
        device.local()?.while_current(context, || {
            body.call();
            Ok(())
        })
    }

    fn device_name(&self, device: DeviceRef) -> Result<String> {
        let device = device.local()?;
        device.gate().pass("device_name", |driver| driver.device_name(device.index))
    }

    fn memory_info(&self, device: DeviceRef) -> Result<MemoryInfo> {
        let device = device.local()?;
        device.gate().pass("memory_info", |driver| driver.memory_info(device.index))
    }

    fn min_chunk_size(&self, device: DeviceRef) -> Result<usize> {
        let device = device.local()?;
        device.gate().pass("context", |driver| driver.min_chunk_size(device.index))
    }

    fn priority_range(&self, device: DeviceRef) -> Result<PriorityRange> {
        device.local()?.priority_range()
    }

    fn check_device_wait(&self, current: Cow<Stream>) -> Result<()> {
        capture::check_device_wait(current.local()?)
    }

    fn synchronize_device(&self, current: Cow<Stream>) -> Result<()> {
        capture::synchronize_device(current.local()?)
    }

    fn vacant(&self) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn query(&self, stream: Cow<Stream>) -> Result<bool> {
        read::for_own_request(stream.local()?).query()
    }

    #[inline]
    fn synchronize(&self, stream: Cow<Stream>) -> Result<()> {
        read::for_own_request(stream.local()?).synchronize()
    }

    fn is_capturing(&self, stream: Cow<Stream>) -> Result<bool> {
        stream.local()?.is_capturing()
    }

    #[inline]
    fn enqueue(&self, stream: Cow<Stream>, work: HostWork) -> Result<()> {
        read::for_own_request(stream.local()?).enqueue(work)
    }

    #[inline]
    fn wait_stream(&self, stream: Cow<Stream>, other: Cow<Stream>) -> Result<()> {
        events::wait_for_stream(stream.local()?, other.local()?)
    }

    fn wait_event(&self, stream: Cow<Stream>, event: Ref<Event>) -> Result<()> {
        event.local().hold(stream.local()?)
    }

    fn new_event(&self, flags: EventFlags) -> Result<Object<Event>> {
        Ok(Object::new(Event::new(flags)))
    }

    fn export_event(&self, event: Ref<Event>) -> Result<Vec<u8>> {
        event.local().export()
    }

    fn import_event(&self, device: DeviceRef, exported: Vec<u8>) -> Result<Object<Event>> {
        Event::import(device.local()?, exported).map(Object::new)
    }

    unsafe fn borrow_event(&self, device: DeviceRef, handle: usize) -> Result<Object<Event>> {
        // SAFETY: this call's contract is that function's.
        Ok(Object::new(unsafe { Event::borrowed(device.local()?, handle) }))
    }

    #[inline]
    fn record(&self, event: Ref<Event>, stream: Cow<Stream>) -> Result<()> {
        event.local().record(stream.local()?)
    }

    fn query_event(&self, event: Ref<Event>) -> Result<bool> {
        event.local().mark("query")?.map_or(Ok(true), |mark| mark.query())
    }

    fn synchronize_event(&self, event: Ref<Event>) -> Result<()> {
        event.local().mark("synchronize")?.map_or(Ok(()), |mark| mark.synchronize())
    }

    fn elapsed_ms(&self, start: Ref<Event>, end: Ref<Event>) -> Result<f64> {
        start.local().elapsed_ms(end.local())
    }

    fn event_handle(&self, event: Ref<Event>) -> Result<usize> {
        event.local().give_out_handle()
    }

    fn event_device(&self, event: Ref<Event>) -> Result<Option<Device>> {
        Ok(event.local().device().map(|device| device.name()))
    }

    fn wait_for_stream(&self, stream: Cow<Stream>) -> Result<Object<Wait>> {
        Wait::for_stream(&read::for_own_request(stream.local()?)).map(Object::new)
    }

    fn wait_for_event(&self, event: Ref<Event>) -> Result<Object<Wait>> {
        Wait::for_event(event.local()).map(Object::new)
    }

    fn poll_wait(&self, wait: RefMut<Wait>, waker: Cow<Waker>) -> Result<bool> {
        wait.local().poll(&waker)
    }

    fn observe_wait(&self, wait: RefMut<Wait>, waker: Cow<Waker>) -> Result<bool> {
        wait.local().observe(&waker)
    }

    fn block_on_wait(&self, wait: RefMut<Wait>, limit: Duration) -> Result<bool> {
        wait.local().block(limit)
    }

    fn allocate(
        &self,
        device: DeviceRef,
        kind: MemoryKind,
        capacity: usize,
        len: usize,
    ) -> Result<(Object<Block>, usize)> {
        let block = memory::allocate(device.local()?, kind, capacity, len)?;
        let address = block.address();
        Ok((Object::new(block), address))
    }

    fn claim(&self, block: Ref<Block>, access: Access) -> Result<Object<Claim>> {
        block.local().claim_for_host(access).map(Object::new)
    }

    unsafe fn copy(
        &self,
        stream: Cow<Stream>,
        from: (Ref<Block>, usize),
        to: (Ref<Block>, usize),
        len: usize,
    ) -> Result<()> {
        // SAFETY: this call's contract is that function's.
        unsafe { memory::copy(stream.local()?, (from.0.local(), from.1), (to.0.local(), to.1), len) }
    }

    unsafe fn fill(&self, stream: Cow<Stream>, block: Ref<Block>, value: u8, len: usize) -> Result<()> {
        // SAFETY: this call's contract is that function's.
        unsafe { memory::fill(stream.local()?, block.local(), value, len) }
    }

    fn launch_on(
        &self,
        stream: Cow<Stream>,
        block: Ref<Block>,
        access: Access,
        launch: Callback,
    ) -> Result<()> {
        memory::launch(stream.local()?, block.local(), access, || launch.call())
    }

    fn enqueue_on(&self, stream: Cow<Stream>, block: Ref<Block>, work: HostWork) -> Result<()> {
        memory::enqueue(&read::for_own_request(stream.local()?), block.local(), work)
    }

    fn begin_capture(&self, stream: Cow<Stream>) -> Result<Object<Recording>> {
        Recording::begin(stream.local()?).map(Object::new)
    }

    fn end_capture(&self, recording: RefMut<Recording>) -> Result<Object<Graph>> {
        recording.local().end().map(Object::new)
    }

    fn launch_graph(&self, graph: Ref<Graph>, stream: Cow<Stream>) -> Result<()> {
        graph.local().launch(stream.local()?)
    }

    fn new_late_frame(&self) -> Result<FrameHandle> {
        Ok(boxed(Frame::late()))
    }

    fn finish_cpu_work(&self, limit: Duration) -> Result<bool> {
        Ok(ending::finish_cpu_work(limit))
    }

    fn end_process(&self) -> Result<()> {
        ending::end();
        Ok(())
    }

    fn new_blocking_stream(
        &self,
        device: DeviceRef,
        partition: Option<usize>,
        priority: i32,
    ) -> Result<Stream> {
        let device = device.local()?;
        let partition = partition.map_or_else(|| pool::current_partition(device), Ok)?;
        order::new_stream(device, pool::Wanted { priority, blocking: true, partition }).map(Stream::Local)
    }

    fn enter_with_waits(&self, stream: Stream, label: Label, waits: Waits) -> Result<u64> {
        scopes::enter_with_waits(stream.into_local()?, label, waits)
    }

    unsafe fn order_frame(&self, frame: FrameHandle, is_end: bool, waits: Waits) -> Result<()> {
        // SAFETY: as in `resume`.
        unsafe { &*(frame.0 as *const Frame) }.order_with_thread(is_end, waits)
    }

    unsafe fn frame_has_streams(&self, frame: FrameHandle) -> Result<bool> {
        // SAFETY: as in `resume`.
        Ok(unsafe { &*(frame.0 as *const Frame) }.has_streams())
    }

    fn order_after(&self, later: Cow<Stream>, earlier: Cow<Stream>) -> Result<()> {
        later.local()?.check_on(earlier.local()?.device(), "order")?;
        order::after(later.local()?, earlier.local()?).map(drop)
    }

    #[inline]
    fn move_followers(&self, current: Cow<Stream>) -> Result<()> {
        outer::move_followers(current.local()?)
    }

    fn recall_followers(&self, chosen: Cow<Stream>) -> Result<()> {
        outer::recall_followers(chosen.local()?)
    }

    fn hold(&self, stream: Cow<Stream>, value: Owner) -> Result<()> {
        holds::hold(stream.local()?, value)
    }

    fn begin_parallel(&self, device: DeviceRef) -> Result<Object<Parallel>> {
        Parallel::begin(device.local()?).map(Object::new)
    }

    fn new_branch(&self, parallel: Ref<Parallel>, priority: Option<i32>) -> Result<Stream> {
        parallel.local().branch(priority).map(Stream::Local)
    }

    fn join_branches(&self, parallel: Ref<Parallel>) -> Result<()> {
        parallel.local().join()
    }

    fn begin_request(&self, stream: Cow<Stream>) -> Result<(Stream, Object<Request>)> {
        let (own, in_progress) = stream.local()?.begin_request();
        Ok((Stream::Local(own), Object::new(in_progress)))
    }

    fn request_has_task(&self, request: Ref<Request>) -> Result<bool> {
        Ok(request.local().has_task())
    }

    fn requests_in_progress(&self, stream: Cow<Stream>) -> Result<usize> {
        stream.local().map(|stream| stream.requests_in_progress())
    }

    fn prepare_capture(&self, stream: Cow<Stream>) -> Result<Object<Recording>> {
        Recording::prepare(stream.local()?).map(Object::new)
    }

    fn join_capture(&self, recording: RefMut<Recording>, origin: Cow<Stream>) -> Result<()> {
        recording.local().join(origin.local()?)
    }
}
