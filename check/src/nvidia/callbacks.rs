//! Turning the driver's callbacks into messages.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;

use super::call::Call;
use super::copies::{Reported, copy, fill};
use super::holds::Holder;
use super::launches::{Launch, Mode, Part};
use super::memory::Source;
use super::recorder::{Recorder, Subject};
use super::{allocators, graph_launches, sys};
use crate::trace::{Access, Extent, Gap, Message, PINNED_MEMORY};

thread_local! {
    /// It has no destructor, since libraries call the driver from theirs.
    static CALL: std::mem::ManuallyDrop<Cell<Option<Box<Call>>>> = const { std::mem::ManuallyDrop::new(Cell::new(None)) };
}

/// # Safety
/// The arguments must be those of a callback that is running.
pub unsafe fn handle(
    recorder: &'static Recorder,
    domain: u32,
    id: u32,
    data: *const c_void,
) -> Result<(), String> {
    let mut call = CALL.with(|call| call.take()).unwrap_or_default();
    // SAFETY: by this function's contract, `data` has the type that the domain and the id stand for.
    let outcome = unsafe {
        let mut outcome = call.note(recorder, domain, id, data);
        let is_midway = matches!((domain, id), (sys::LAUNCH, _) | (sys::GRAPHS, _))
            && !matches!((domain, id), (sys::LAUNCH, sys::LAUNCH_END) | (sys::GRAPHS, sys::GRAPH_END));
        // Work that comes by no public function has no end of its own.
        if call.depth == 0 && !is_midway && domain != sys::DRIVER_API {
            outcome = outcome.and(call.finish(recorder));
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
        recorder: &'static Recorder,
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
                    let mut launch =
                        Launch::begin(recorder, kernel.context, kernel.hStream, None, self.mode());
                    let outcome = launch.add_kernel(recorder, 0, kernel);
                    self.launches.push(launch);
                    return outcome;
                }
                (sys::MEMCPY, sys::COPY | sys::COPY_IN_BATCH) => self.copy(recorder, &*data.cast()),
                (sys::MEMSET, _) => {
                    let data = &*data.cast::<sys::Fill>();
                    self.run(recorder, recorder.stream(data.context, data.hStream), fill(recorder, data));
                }
                (sys::BATCH_MEMOP, _) => self.value(recorder, id, &*data.cast()),
                (sys::SYNCHRONIZE, _) => {
                    let data = &*data.cast::<sys::Synchronized>();
                    self.synchronized = Some(match id {
                        sys::STREAM_SYNCHRONIZED => Message::HostSawOwnWork {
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

    fn copy(&mut self, recorder: &Recorder, data: &sys::Transfer) {
        if self.prepared_graph.is_some() {
            return self.copies_in_graph.push(copy(recorder, data));
        }
        let stream = recorder.stream(data.apiContext, data.hApiStream);

        let [source, target] =
            [data.srcAddress, data.dstAddress].map(|address| recorder.memory().source_of(address));
        let (waits_before, waits_after) = match data.direction {
            // A copy into pageable memory is done when its call returns.
            sys::DEVICE_TO_HOST => (false, data.isAsync == 0 || target.is_none()),
            // One from there has only been staged.
            sys::HOST_TO_DEVICE if source.is_none() => (data.isAsync == 0, false),
            sys::HOST_TO_DEVICE | sys::HOST_TO_HOST => (false, data.isAsync == 0),
            _ => (false, false),
        };
        let wait = || Message::HostSawStream { stream: stream.key() };
        self.messages.extend(waits_before.then(wait));
        self.run(recorder, stream, copy(recorder, data));
        self.messages.extend(waits_after.then(wait));
        self.messages
            .extend((target == Some(Source::Module)).then_some(Message::Gap { gap: Gap::ConstantMemory }));
    }

    /// A stream waits for a value in memory, or writes one.
    fn value(
        &mut self,
        recorder: &Recorder,
        id: u32,
        &sys::Value { context, hStream: key, address, .. }: &sys::Value,
    ) {
        let stream = recorder.stream(context, key);
        if id == sys::VALUE_WAIT {
            return self.messages.push(Message::WaitForValue { stream: stream.key(), address });
        }
        // Such values are flags, which others read at any time.
        let flag = vec![(Access::Atomic, Extent::Range { start: address, len: 4 })];
        self.run(recorder, stream, Reported::new(recorder, "write of a value", flag));
        let is_for_host = recorder.memory().source_of(address) == Some(Source::Pinned);
        self.signals.extend(is_for_host.then_some(Message::HostSawStream { stream: stream.key() }));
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

    unsafe fn resource(
        &mut self,
        recorder: &'static Recorder,
        id: u32,
        data: *const c_void,
    ) -> Result<(), String> {
        // SAFETY: each arm reads the type that the headers give for its id.
        unsafe {
            match id {
                sys::CONTEXT_CREATING => {
                    let data = &*data.cast::<sys::Context>();
                    recorder.state().contexts.entry(data.context).or_default().device = data.device as u32;
                }
                sys::CONTEXT_DESTROYING => {
                    // Its `device` is valid only as a context is made.
                    let context = (*data.cast::<sys::Context>()).context;
                    self.messages
                        .push(Message::HostSawDevice { device: recorder.state().device_of(context) });
                    recorder.state().remove_context(context);
                    recorder.modules.forget(context);
                }
                sys::STREAM_CREATED => self.created = Some(*data.cast()),
                sys::STREAM_DESTROYING => {
                    let key = (*data.cast::<sys::Stream>()).hStream;
                    // At once, since another thread may get the same key before this call returns.
                    if recorder.state().remove_stream(key) {
                        recorder.send(Message::DestroyStream { stream: key as u64 });
                    }
                }
                sys::MODULE_LOADED => {
                    let sys::Module { context, module } = *data.cast();
                    self.loading = Some(recorder.pace.loading());
                    return recorder.modules.patch(&recorder.api, &recorder.target(context)?, module);
                }
                sys::MODULE_UNLOADING => {
                    let module = (*data.cast::<sys::Module>()).module;
                    recorder.modules.forget(module);
                    let mut state = recorder.state();
                    state.kernels.retain(|_, kernel| kernel.module != module);
                    state.graphs.values_mut().for_each(|graph| graph.modules.retain(|own| *own != module));
                }
                sys::DEVICE_ALLOC..=sys::FREE_ASYNC => self.memory(recorder, id, &*data.cast()),
                _ => {}
            }
        }
        Ok(())
    }

    fn memory(&mut self, recorder: &Recorder, id: u32, data: &sys::Memory) {
        let (start, len) = (data.address, data.size);
        let allocate = |what, source| {
            let site = recorder.site(Subject::Words(what));
            recorder.memory().allocate(start..start + len, site, source);
        };
        match id {
            sys::DEVICE_ALLOC if data.flags & sys::MODULE_MEMORY != 0 => {
                recorder.memory().allocate(start..start + len, 0, Source::Module)
            }
            sys::DEVICE_ALLOC => {
                allocators::follow_pytorch();
                allocate("an allocation", Source::Plain);
            }
            sys::HOST_ALLOC => {
                allocate(PINNED_MEMORY, Source::Pinned);
                // What is left after the size that was asked for is padding.
                self.pinned_size
                    .filter(|asked| *asked < len)
                    .inspect(|asked| recorder.pinned.note_padding(start + asked..start + len));
            }
            sys::ALLOC_ASYNC => allocate("an allocation from a pool", Source::Pool),
            _ => {}
        }
        if id != sys::FREE_ASYNC {
            recorder.send(Message::Forget { start, len });
        }
        // Using the memory before the one, or after the other, is a race with it.
        if matches!(id, sys::ALLOC_ASYNC | sys::FREE_ASYNC) && data.hStream != 0 {
            let name =
                if id == sys::ALLOC_ASYNC { "allocation in stream order" } else { "free in stream order" };
            let operation =
                Reported::new(recorder, name, vec![(Access::Write, Extent::Range { start, len })]);
            self.run(recorder, recorder.stream(data.context, data.hStream), operation);
            // At once, since another thread may be given the memory before this call returns.
            if id == sys::FREE_ASYNC {
                self.send(recorder);
            }
        }
        if matches!(id, sys::DEVICE_FREE | sys::HOST_FREE | sys::FREE_ASYNC) {
            let mut memory = recorder.memory();
            self.has_freed |= matches!(memory.source_of(start), Some(Source::Plain | Source::Pinned));
            let end = memory.allocation_at(start).map_or(0, |allocation| allocation.range().end);
            memory.free(&(start..if len == 0 { end.max(start) } else { start + len }));
        }
    }

    unsafe fn graph(&mut self, recorder: &Recorder, id: u32, data: *const c_void) -> Result<(), String> {
        // SAFETY: each arm reads the type that the headers give for its id, and for its node's type.
        unsafe {
            match id {
                sys::GRAPH_CREATED => {
                    let (data, mut context) = (&*data.cast::<sys::Executable>(), 0);
                    (recorder.driver.cuCtxGetCurrent)(&mut context);
                    graph_launches::note_graph(recorder, context, data.graphExec, data.graph);
                }
                sys::GRAPH_DESTROYING => {
                    let key = (*data.cast::<sys::Executable>()).graphExec;
                    recorder.state().graphs.remove(&key);
                    recorder.send(Message::DestroyEvent { event: key as u64 });
                }
                sys::GRAPH_BEGIN => {
                    let (data, mode) = (&*data.cast::<sys::GraphLaunch>(), self.mode());
                    let launch =
                        || Launch::begin(recorder, data.context, data.hStream, Some(data.graphExec), mode);
                    self.launches.extend((data.isGraphUpload == 0).then(launch));
                }
                sys::NODE_BEGIN => return self.node(recorder, data),
                _ => {}
            }
        }
        Ok(())
    }

    unsafe fn node(&mut self, recorder: &Recorder, data: *const c_void) -> Result<(), String> {
        // SAFETY: each arm reads the type that the headers give for its node's type.
        unsafe {
            let (node, Some(launch)) = (&*data.cast::<sys::KernelNode>(), self.launches.last_mut()) else {
                return Ok(());
            };
            let reported = match node.nodeType {
                sys::KERNEL_NODE => return launch.add_kernel(recorder, node.node, &node.launchData),
                sys::ALLOC_NODE => {
                    let sys::Memory { address: start, size: len, .. } =
                        (*data.cast::<sys::AllocNode>()).memAllocData;
                    recorder.memory().allocate(start..start + len, 0, Source::Pool);
                    recorder.send(Message::Forget { start, len });
                    return Ok(());
                }
                _ if launch.mode == Mode::Estimated => return Ok(()),
                sys::COPY_NODE => copy(recorder, &(*data.cast::<sys::CopyNode>()).memcpyData),
                sys::FILL_NODE => fill(recorder, &(*data.cast::<sys::FillNode>()).memsetData),
                sys::FREE_NODE => {
                    let freed =
                        recorder.memory().allocation_at((*data.cast::<sys::FreeNode>()).memFreeAddress);
                    let all = freed
                        .map(|freed| (Access::Write, Extent::Range { start: freed.start, len: freed.len }));
                    Reported::new(recorder, "free in stream order", Vec::from_iter(all))
                }
                _ => return Ok(()),
            };
            launch.parts.push((node.node, Part::Other(reported)));
        }
        Ok(())
    }
}
