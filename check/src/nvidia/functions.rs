//! What the recorder makes of each driver function, by its name.
//!
//! A wait counts only if the program asked for it. The driver also waits on its own, as when it loads a kernel, and
//! a program that is ordered by that alone is not right.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::arguments::Passed;
use super::call::{Call, OWN_CAPTURES};
use super::holds::Hold;
use super::kernels::{Plan, Request};
use super::memory::Source;
use super::origin::{self, DRIVERS_THREAD};
use super::recorder::{RECORDER, Recorder, Stream, Subject};
use super::sys::{self, Handle};
use super::{graph, graph_launches, pinned};
use crate::trace::{Gap, Message, StreamKind};

/// A driver function that is being called.
struct Function<'a> {
    /// Without its version.
    name: &'a str,
    /// Whether a null stream means the thread's own in it.
    is_per_thread: bool,
    context: Handle,
    parameters: *const c_void,
}

impl Function<'_> {
    /// # Safety
    /// The function must have that many parameters of a word's size at its start.
    unsafe fn handle(&self, index: usize) -> Handle {
        // SAFETY: by this function's contract.
        unsafe { *self.parameters.cast::<Handle>().add(index) }
    }

    fn stream_meant(&self, handle: Handle) -> Handle {
        if handle == 0 && self.is_per_thread { sys::PER_THREAD } else { handle }
    }

    /// `None` unless it launches a kernel.
    fn launch_request(&self) -> Option<Request<'_>> {
        // SAFETY: each arm reads the parameters of the function that it names.
        let (function, stream, each, extra, attributes) = unsafe {
            match self.name {
                "cuLaunchKernel" => {
                    let launch = &*self.parameters.cast::<sys::LaunchCall>();
                    (launch.f, launch.hStream, launch.kernelParams, launch.extra, &[][..])
                }
                "cuLaunchCooperativeKernel" => {
                    let launch = &*self.parameters.cast::<sys::CooperativeCall>();
                    (launch.f, launch.hStream, launch.kernelParams, std::ptr::null(), &[][..])
                }
                "cuLaunchKernelEx" => {
                    let launch = &*self.parameters.cast::<sys::ExtendedCall>();
                    let config = launch.config.as_ref()?;
                    let attributes = config
                        .attrs
                        .as_ref()
                        .map(|first| std::slice::from_raw_parts(first, config.numAttrs as usize));
                    (
                        launch.f,
                        config.hStream,
                        launch.kernelParams,
                        launch.extra,
                        attributes.unwrap_or_default(),
                    )
                }
                _ => return None,
            }
        };
        let (stream, passed) = (self.stream_meant(stream), Passed { each, extra });
        (function != 0).then_some(Request { context: self.context, function, stream, passed, attributes })
    }

    /// The stream that is its first parameter, with its handle, unless that captures.
    unsafe fn running_stream(&self, recorder: &Recorder) -> Option<(Stream, Handle)> {
        // SAFETY: the stream is that of a call in progress.
        unsafe {
            let handle = self.stream_meant(self.handle(0));
            let key = graph::last_captured(&recorder.driver, handle)
                .is_none()
                .then(|| recorder.key_of(self.context, handle))??;
            Some((recorder.stream(self.context, key), handle))
        }
    }
}

impl Call {
    /// # Safety
    /// `call` must be from the callback that is running.
    pub unsafe fn api(&mut self, recorder: &'static Recorder, call: &sys::ApiCall) -> Result<(), String> {
        let is_start = call.callbackSite == sys::API_ENTER;
        // A call that was under way when the recorder was loaded has no start.
        self.depth = if is_start { self.depth + 1 } else { self.depth.saturating_sub(1) };
        if self.depth > usize::from(is_start) {
            return Ok(());
        }
        // SAFETY: the driver gives a C string. The parameters are those of the function of that name, and at a call's
        // end its result is there.
        unsafe {
            let whole = sys::text(call.functionName);
            let function = Function {
                name: whole.split('_').next().unwrap_or(whole),
                is_per_thread: whole.ends_with("_ptsz") || whole.ends_with("_ptds"),
                context: call.context,
                parameters: call.functionParams,
            };
            pinned::IS_IN_DRIVER.set(is_start);
            if is_start {
                return self.before(recorder, &function);
            }
            let status = call.functionReturnValue.cast_mut().as_mut();
            count_captures(recorder, function.name, status.as_deref().is_none_or(|status| *status == 0));
            let outcome = match status {
                Some(status) if *status != 0 => Ok(()),
                status => {
                    self.after(recorder, &function, status);
                    self.finish(recorder)
                }
            };
            *self = Self::default();
            outcome
        }
    }

    unsafe fn before(&mut self, recorder: &'static Recorder, function: &Function) -> Result<(), String> {
        // Whatever the program does on a host function's word comes after this.
        for event in recorder.pace.take_signals() {
            recorder
                .send_as(DRIVERS_THREAD, &[Message::HostSawEvent { event }, Message::DestroyEvent { event }]);
        }
        let may_wait =
            ["Synchronize", "Query", "Memcpy", "Free"].iter().any(|word| function.name.contains(word));
        self.waiting = may_wait.then(|| recorder.pace.waiting());
        // SAFETY: each arm reads the parameters of the functions that it names.
        unsafe {
            match function.name {
                "cuGraphLaunch" => {
                    let stream = function.stream_meant(function.handle(1));
                    self.prepared_graph =
                        graph_launches::prepare(recorder, function.context, function.handle(0), stream)?;
                }
                name if function.context != 0
                    && (name.starts_with("cuGraphInstantiate") || name == "cuGraphExecUpdate") =>
                {
                    let graph = Some(function.handle(1)).filter(|graph| *graph != 0);
                    self.prepared_graph =
                        Some(graph_launches::prepare_to_build(recorder, function.context, graph)?);
                }
                "cuGraphExecKernelNodeSetParams"
                | "cuGraphExecNodeSetParams"
                | "cuGraphExecChildGraphNodeSetParams" => {
                    self.prepared_graph =
                        Some(graph_launches::prepare_to_build(recorder, function.context, None)?);
                }
                "cuMemAlloc" | "cuMemAllocAsync" | "cuMemCreate" | "cuMemMap" | "cuMemSetAccess" => {
                    self.preparing = Some(recorder.pace.launching());
                }
                "cuMemHostAlloc" | "cuMemAllocHost" => {
                    self.preparing = Some(recorder.pace.launching());
                    self.pinned_size = pad_to_pages(function);
                }
                "cuMemFreeHost" | "cuMemHostUnregister" => {
                    let allocation = recorder.memory().allocation_at(function.handle(0) as u64);
                    allocation.inspect(|allocation| recorder.pinned.forget(&allocation.range()));
                }
                "cuLaunchHostFunc" | "cuStreamAddCallback" => {
                    self.preparing = Some(recorder.pace.launching());
                    function
                        .running_stream(recorder)
                        .inspect(|(stream, handle)| hold_back(recorder, *stream, *handle));
                }
                // `backward` makes this call before autograd's threads launch for it, and may make no other.
                "cuDevicePrimaryCtxGetState" => drop(origin::python_place()),
                _ => {
                    if let Some(request) = function.launch_request() {
                        self.plan = Plan::new(recorder, &request)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// For a call that has succeeded. `status` is its result, which a query may have replaced.
    unsafe fn after(&mut self, recorder: &Recorder, function: &Function, status: Option<&mut sys::Status>) {
        let gap = |gap| recorder.send(Message::Gap { gap });
        // SAFETY: each arm reads the parameters of the functions that it names.
        unsafe {
            match function.name {
                "cuStreamCreate" => {
                    self.add_stream(recorder, (*function.parameters.cast::<sys::CreateCall>()).Flags)
                }
                "cuStreamCreateWithPriority" => {
                    self.add_stream(
                        recorder,
                        (*function.parameters.cast::<sys::CreateWithPriorityCall>()).flags,
                    );
                }
                "cuGreenCtxStreamCreate" => self.add_stream(recorder, sys::NON_BLOCKING),
                "cuStreamSynchronize" | "cuCtxSynchronize" => self.messages.extend(self.synchronized.take()),
                "cuEventSynchronize" => {
                    self.messages.push(Message::HostSawEvent { event: function.handle(0) as u64 })
                }
                "cuEventQuery" => {
                    let event = function.handle(0) as u64;
                    self.answer_query(recorder, event, Message::HostSawEvent { event }, status);
                }
                "cuStreamQuery" => {
                    if let Some(stream) = function.running_stream(recorder).map(|(stream, _)| stream.key()) {
                        self.answer_query(recorder, stream, Message::HostSawOwnWork { stream }, status);
                    }
                }
                "cuMemFree" | "cuMemFreeHost" if self.has_freed => {
                    self.messages.push(Message::HostSawDevice {
                        device: recorder.state().device_of(function.context),
                    });
                }
                "cuLaunchHostFunc"
                | "cuStreamAddCallback"
                | "cuStreamBatchMemOp"
                | "cuStreamWaitValue32"
                | "cuStreamWaitValue64" => {
                    let held = function
                        .running_stream(recorder)
                        .and_then(|(stream, handle)| Some((stream, Hold::behind(&recorder.driver, handle)?)));
                    held.into_iter()
                        .for_each(|(stream, hold)| recorder.state().holds.add(stream.holder(), hold));
                }
                "cuGraphExecUpdate" => graph_launches::note_graph(
                    recorder,
                    function.context,
                    function.handle(0),
                    function.handle(1),
                ),
                name if name.starts_with("cuGraphExec") && name.contains("NodeSet")
                    || name == "cuGraphNodeSetEnabled" =>
                {
                    change_node(recorder, function)
                }
                "cuMemMap" => {
                    let sys::MapCall { ptr, size, offset, handle } = *function.parameters.cast();
                    recorder.memory().map(ptr..ptr + size, handle, offset);
                }
                "cuMemUnmap" => recorder
                    .memory()
                    .unmap(&(function.handle(0) as u64..(function.handle(0) + function.handle(1)) as u64)),
                "cuMemRelease" => recorder.memory().release_handle(function.handle(0) as u64),
                "cuModuleGetGlobal" | "cuLibraryGetGlobal" => {
                    let sys::GlobalCall { dptr, bytes } = *function.parameters.cast();
                    let range = dptr.as_ref().map(|start| *start..start + bytes.as_ref().unwrap_or(&1));
                    range.into_iter().for_each(|range| recorder.memory().allocate(range, 0, Source::Module));
                }
                "cuTexObjectCreate" | "cuSurfObjectCreate" => gap(Gap::Textures),
                "cuIpcGetMemHandle"
                | "cuIpcOpenMemHandle"
                | "cuMemExportToShareableHandle"
                | "cuMemImportFromShareableHandle"
                | "cuMemPoolImportPointer" => {
                    gap(Gap::SharedWithProcesses);
                }
                "cuMemcpyAsync" | "cuMemcpyHtoDAsync" | "cuMemcpyDtoHAsync" | "cuMemcpyDtoDAsync"
                    if self.messages.is_empty() =>
                {
                    note_captured_copy(recorder, function)
                }
                _ if self.plan.is_none() && self.launches.is_empty() => {
                    function.launch_request().inspect(|request| note_captured(recorder, request));
                }
                _ => {}
            }
        }
    }

    fn add_stream(&mut self, recorder: &Recorder, flags: u32) {
        let kind =
            if flags & sys::NON_BLOCKING != 0 { StreamKind::NonBlocking } else { StreamKind::Blocking };
        self.created.take().map(|made| recorder.add_stream(made.context, made.hStream, made.stream, kind));
    }

    /// For a query that the driver has answered with "done".
    fn answer_query(
        &mut self,
        recorder: &Recorder,
        key: u64,
        message: Message,
        status: Option<&mut sys::Status>,
    ) {
        match status.filter(|_| !recorder.pace.may_be_done(origin::thread(), key, &message)) {
            Some(status) => *status = sys::NOT_READY,
            None => self.messages.push(message),
        }
    }
}

/// Gives a pinned buffer its pages to itself, so that they can be guarded. Returns the size that was asked for.
///
/// # Safety
/// The function's second parameter must be a size.
unsafe fn pad_to_pages(function: &Function) -> Option<u64> {
    // SAFETY: the parameters are a local of the driver's, which it passes on from there.
    let size = unsafe { &mut *function.parameters.cast::<u64>().cast_mut().add(1) };
    let padded = size.checked_next_multiple_of(pinned::page_size())?;
    Some(std::mem::replace(size, padded))
}

/// A capture ends even if the call that ends it fails.
fn count_captures(recorder: &Recorder, name: &str, has_succeeded: bool) {
    let change = match name {
        "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" if has_succeeded => 1,
        "cuStreamEndCapture" => -1,
        _ => return,
    };
    let mut state = recorder.state();
    state.captures = state.captures.saturating_add_signed(change);
    OWN_CAPTURES.set(OWN_CAPTURES.get().saturating_add_signed(change));
}

/// Puts a delay ahead of the host function that the program is about to queue. `pace` says why.
///
/// # Safety
/// `handle` must be the live handle of `stream`.
unsafe fn hold_back(recorder: &Recorder, stream: Stream, handle: Handle) {
    unsafe extern "C" fn wait(signal: *mut c_void) {
        if let Some(recorder) = RECORDER.get() {
            recorder.pace.hold_back(signal as u64);
            // The function is in stream order, and may use any buffer that is done by then.
            recorder.pinned.lift_guards();
        }
    }
    // No event of the driver's has an odd address.
    static NEXT_SIGNAL: AtomicU64 = AtomicU64::new(1);
    let event = NEXT_SIGNAL.fetch_add(2, Ordering::Relaxed);
    recorder.send(Message::Record { event, stream: stream.key() });
    // SAFETY: the stream is live, and `wait` calls no driver.
    unsafe { (recorder.driver.cuLaunchHostFunc)(handle, wait, event as _) };
}

/// For a function whose parameters begin with an executable graph and one of its nodes.
unsafe fn change_node(recorder: &Recorder, function: &Function) {
    // SAFETY: each such function has three parameters.
    let [key, node, event] = [0, 1, 2].map(|index| unsafe { function.handle(index) });
    let mut state = recorder.state();
    let Some(graph) = state.graphs.get_mut(&key) else { return };
    let outline = Arc::make_mut(&mut graph.outline);
    if function.name.ends_with("SetEvent") {
        return outline.events.iter_mut().filter(|(own, ..)| *own == node).for_each(|(.., own)| *own = event);
    }
    // The arguments that were noted when the graph was made no longer hold, and it may have a kernel of any module.
    outline.nodes.values_mut().for_each(|(_, captured)| *captured = None);
    (graph.estimate, graph.modules) = (None, recorder.modules.listed());
}

/// Remembers where the kernel was launched that has just gone into the stream's capture.
unsafe fn note_captured(recorder: &Recorder, request: &Request) {
    // SAFETY: the handles are those of a call which has not returned.
    unsafe {
        if let Some(Some(node)) = graph::last_captured(&recorder.driver, request.stream)
            && let Some(kernel) = recorder.kernel(request.context, request.function)
        {
            let site = recorder.site(Subject::Kernel(kernel.symbol.clone()));
            recorder.state().captured.insert(node, site);
        }
    }
}

/// The same for a copy whose parameters are its target, its source, its size and its stream.
unsafe fn note_captured_copy(recorder: &Recorder, function: &Function) {
    // SAFETY: the function has those parameters, and has not returned.
    unsafe {
        let [target, source, len, stream] = [0, 1, 2, 3].map(|index| function.handle(index));
        let Some(Some(node)) = graph::last_captured(&recorder.driver, function.stream_meant(stream)) else {
            return;
        };
        let site = recorder.site(Subject::Words("copy"));
        recorder.state().captured.insert(node, site);
        if recorder.memory().source_of(source as u64) == Some(Source::Pinned) {
            recorder.pinned.note_captured_upload(source as u64..(source + len) as u64, target as u64);
        }
    }
}
