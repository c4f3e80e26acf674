//! Turning the driver's callbacks into messages.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;

use super::call::Call;
use super::copies::{copy, fill, named};
use super::graph;
use super::holds::Holder;
use super::launches::Launch;
use super::recorder::Recorder;
use super::sys;
use crate::trace::{Access, Extent, Message};

thread_local! {
    /// It has no destructor, since libraries call the driver from theirs.
    static CALL: std::mem::ManuallyDrop<Cell<Option<Box<Call>>>> = const { std::mem::ManuallyDrop::new(Cell::new(None)) };
}

/// # Safety
/// The arguments must be those of a callback that is running.
pub unsafe fn handle(recorder: &Recorder, domain: u32, id: u32, data: *const c_void) -> Result<(), String> {
    let mut call = CALL.with(|call| call.take()).unwrap_or_default();
    // SAFETY: by this function's contract, `data` has the type that the domain and the id stand for.
    let outcome = unsafe {
        let mut outcome = call.note(recorder, domain, id, data);
        let is_midway = matches!((domain, id), (sys::LAUNCH, _) | (sys::GRAPHS, _))
            && !matches!((domain, id), (sys::LAUNCH, sys::LAUNCH_END) | (sys::GRAPHS, sys::GRAPH_END));
        // Work that comes by no public function has no end of its own.
        if call.depth == 0 && !is_midway {
            outcome = outcome.and(call.send(recorder, None));
        }
        outcome
    };
    if call.depth > 0 || !call.launches.is_empty() {
        CALL.with(|slot| slot.set(Some(call)));
    }
    outcome
}

impl Call {
    unsafe fn note(
        &mut self,
        recorder: &Recorder,
        domain: u32,
        id: u32,
        data: *const c_void,
    ) -> Result<(), String> {
        // SAFETY: each arm reads the type that the headers give for its domain and id.
        unsafe {
            match (domain, id) {
                (sys::DRIVER_API, _) => return self.api(recorder, &*data.cast()),
                (sys::RESOURCE, _) => return self.resource(recorder, id, data),
                (sys::GRAPHS, _) => return self.graph(recorder, id, data),
                (sys::EVENTS, _) => self.event(recorder, id, &*data.cast()),
                (sys::LAUNCH, sys::LAUNCH_BEGIN) => {
                    let kernel = &*data.cast::<sys::Launch>();
                    let mut launch = Launch::begin(recorder, kernel.context, kernel.hStream, None);
                    let outcome = launch.add_kernel(recorder, 0, kernel);
                    self.launches.push(launch);
                    return outcome;
                }
                (sys::MEMCPY, sys::COPY | sys::COPY_IN_BATCH) => {
                    let data = &*data.cast::<sys::Transfer>();
                    let stream = recorder.stream(data.apiContext, data.hApiStream);
                    self.run(stream, copy(data));
                    let waits = match data.direction {
                        // A copy into memory that is not pinned is done when its call returns.
                        sys::DEVICE_TO_HOST => {
                            data.isAsync == 0 || !recorder.state().is_allocated(data.dstAddress)
                        }
                        sys::HOST_TO_DEVICE | sys::HOST_TO_HOST => data.isAsync == 0,
                        _ => false,
                    };
                    self.messages.extend(waits.then_some(Message::HostSawStream { stream: stream.key() }));
                }
                (sys::MEMSET, _) => {
                    let data = &*data.cast::<sys::Fill>();
                    self.run(recorder.stream(data.context, data.hStream), fill(data));
                }
                (sys::SYNCHRONIZE, _) => {
                    let data = &*data.cast::<sys::Synchronized>();
                    self.synchronized = Some(match id {
                        sys::STREAM_SYNCHRONIZED => Message::HostSawStream {
                            stream: recorder.stream(data.context, data.hStream).key(),
                        },
                        _ => Message::HostSawDevice { device: recorder.state().device_of(data.context) },
                    });
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn event(&mut self, recorder: &Recorder, id: u32, data: &sys::Event) {
        let (event, stream) = (data.event as u64, || recorder.stream(data.context, data.hStream));
        self.messages.push(match id {
            sys::EVENT_DESTROYED => Message::DestroyEvent { event },
            sys::EVENT_RECORDED => {
                let stream = stream();
                recorder.state().holds.pass_on(stream.holder(), Holder::Event(data.event));
                Message::Record { event, stream: stream.key() }
            }
            sys::EVENT_WAITED_FOR => {
                let stream = stream();
                recorder.state().holds.pass_on(Holder::Event(data.event), stream.holder());
                Message::Wait { event, stream: stream.key() }
            }
            // These order whole contexts. A wait of the host's orders no less.
            sys::CONTEXT_RECORDED | sys::GREEN_CONTEXT_RECORDED => {
                Message::HostSawDevice { device: recorder.state().device_of(data.context) }
            }
            sys::CONTEXT_WAITED | sys::GREEN_CONTEXT_WAITED => Message::HostSawEvent { event },
            _ => return,
        });
    }

    unsafe fn resource(&mut self, recorder: &Recorder, id: u32, data: *const c_void) -> Result<(), String> {
        // SAFETY: each arm reads the type that the headers give for its id.
        unsafe {
            match id {
                sys::CONTEXT_CREATING => {
                    let data = &*data.cast::<sys::Context>();
                    recorder.state().contexts.entry(data.context).or_default().device = data.device as u32;
                }
                sys::CONTEXT_DESTROYING => {
                    let data = &*data.cast::<sys::Context>();
                    recorder.state().remove_context(data.context);
                    self.messages.push(Message::HostSawDevice { device: data.device as u32 });
                }
                sys::STREAM_CREATED => self.created = Some(*data.cast()),
                sys::STREAM_DESTROYING => {
                    let key = (*data.cast::<sys::Stream>()).hStream;
                    // At once, since another thread may get the same key before this call returns.
                    if recorder.state().remove_stream(key) {
                        recorder.send(Message::DestroyStream { stream: key as u64 });
                    }
                }
                sys::MODULE_LOADED => return recorder.patch(*data.cast()),
                sys::MODULE_UNLOADING => {
                    let mut state = recorder.state();
                    state.unpatched_modules.remove(&(*data.cast::<sys::Module>()).module);
                    state.parameters.clear();
                }
                sys::DEVICE_ALLOC..=sys::FREE_ASYNC => self.memory(recorder, id, &*data.cast()),
                _ => {}
            }
        }
        Ok(())
    }

    fn memory(&mut self, recorder: &Recorder, id: u32, data: &sys::Memory) {
        let (start, len) = (data.address, data.size);
        match id {
            sys::DEVICE_ALLOC | sys::HOST_ALLOC | sys::ALLOC_ASYNC => {
                _ = recorder.state().allocations.insert(start, start + len)
            }
            sys::DEVICE_FREE | sys::HOST_FREE | sys::FREE_ASYNC => {
                _ = recorder.state().allocations.remove(&start)
            }
            _ => {}
        }
        if id != sys::FREE_ASYNC {
            recorder.send(Message::Forget { start, len });
        }
        // Using the memory before the one, or after the other, is a race with it.
        if matches!(id, sys::ALLOC_ASYNC | sys::FREE_ASYNC) && data.hStream != 0 {
            let name =
                if id == sys::ALLOC_ASYNC { "allocation in stream order" } else { "free in stream order" };
            let operation = named(name, vec![(Access::Write, Extent::Range { start, len })]);
            self.run(recorder.stream(data.context, data.hStream), operation);
            // At once, since another thread may be given the memory before this call returns.
            if id == sys::FREE_ASYNC {
                self.send_messages(recorder, &mut None);
            }
        }
    }

    unsafe fn graph(&mut self, recorder: &Recorder, id: u32, data: *const c_void) -> Result<(), String> {
        // SAFETY: each arm reads the type that the headers give for its id, and for its node's type.
        unsafe {
            match id {
                sys::GRAPH_CREATED => {
                    let data = &*data.cast::<sys::Executable>();
                    let outline = graph::outline(&recorder.driver, data.graph, |node, function, passed| {
                        let site = recorder.state().captured.get(&node).cloned();
                        graph::Captured { site, maps: recorder.tensor_maps(function, passed) }
                    });
                    recorder.state().graphs.insert(data.graphExec, outline.into());
                }
                sys::GRAPH_DESTROYING => {
                    drop(recorder.state().graphs.remove(&(*data.cast::<sys::Executable>()).graphExec))
                }
                sys::GRAPH_BEGIN => {
                    let data = &*data.cast::<sys::GraphLaunch>();
                    let launch = || Launch::begin(recorder, data.context, data.hStream, Some(data.graphExec));
                    self.launches.extend((data.isGraphUpload == 0).then(launch));
                }
                sys::NODE_BEGIN => {
                    let (node, Some(launch)) = (&*data.cast::<sys::KernelNode>(), self.launches.last_mut())
                    else {
                        return Ok(());
                    };
                    match node.nodeType {
                        sys::KERNEL_NODE => return launch.add_kernel(recorder, node.node, &node.launchData),
                        sys::COPY_NODE => {
                            launch.add_node(node.node, copy(&(*data.cast::<sys::CopyNode>()).memcpyData))
                        }
                        sys::FILL_NODE => {
                            launch.add_node(node.node, fill(&(*data.cast::<sys::FillNode>()).memsetData))
                        }
                        sys::ALLOC_NODE => self.memory(
                            recorder,
                            sys::DEVICE_ALLOC,
                            &(*data.cast::<sys::AllocNode>()).memAllocData,
                        ),
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
