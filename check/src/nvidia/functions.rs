//! What the recorder makes of each driver function, by its name.
//!
//! A wait counts only if the program asked for it. The driver also waits on its own, as when it loads a kernel, and
//! a program that is ordered by that alone is not right.
#![allow(unsafe_code)]

use super::call::{Call, site_of_call};
use super::graph::{self, Passed};
use super::holds::Hold;
use super::recorder::Recorder;
use super::sys::{self, Handle};
use crate::trace::{Message, StreamKind};

/// A function's name without its version, and whether a null stream means the thread's own in it.
fn plain_name(name: &str) -> (&str, bool) {
    (name.split('_').next().unwrap_or(name), name.ends_with("_ptsz") || name.ends_with("_ptds"))
}

impl Call {
    /// # Safety
    /// `call` must be from the callback that is running.
    pub unsafe fn api(&mut self, recorder: &Recorder, call: &sys::ApiCall) -> Result<(), String> {
        // SAFETY: the driver gives a C string.
        let (name, is_per_thread) = plain_name(unsafe { sys::text(call.functionName) });
        if call.callbackSite == sys::API_ENTER {
            self.depth += 1;
            if self.depth == 1 && name.contains("Launch") && name != "cuLaunchHostFunc" {
                let pending = recorder.state().holds.pending();
                pending.iter().for_each(|hold| hold.give_time());
            }
            return Ok(());
        }
        // A call that was under way when the recorder was loaded has no start.
        self.depth = self.depth.saturating_sub(1);
        if self.depth > 0 {
            return Ok(());
        }
        // SAFETY: at a call's end its result is there, and its parameters are those of the function of that name.
        unsafe {
            if call.functionReturnValue.as_ref().is_some_and(|status| *status != 0) {
                self.messages.clear();
                self.launches.clear();
                return Ok(());
            }
            let passed = self.after_success(recorder, name, is_per_thread, call);
            self.send(recorder, passed)
        }
    }

    /// Returns the kernel's arguments if the call launched one.
    unsafe fn after_success(
        &mut self,
        recorder: &Recorder,
        name: &str,
        is_per_thread: bool,
        call: &sys::ApiCall,
    ) -> Option<Passed> {
        let stream_meant =
            |handle: Handle| if handle == 0 && is_per_thread { sys::PER_THREAD } else { handle };
        let parameters = call.functionParams;
        // SAFETY: each arm reads the parameters of the functions that it names. Those that are read as one handle
        // have an event or a stream first.
        unsafe {
            let (stream, each, extra) = match name {
                "cuLaunchKernel" => {
                    let launch = &*parameters.cast::<sys::LaunchCall>();
                    (launch.hStream, launch.kernelParams, launch.extra)
                }
                "cuLaunchCooperativeKernel" => {
                    let launch = &*parameters.cast::<sys::CooperativeCall>();
                    (launch.hStream, launch.kernelParams, std::ptr::null())
                }
                "cuLaunchKernelEx" => {
                    let launch = &*parameters.cast::<sys::ExtendedCall>();
                    ((*launch.config).hStream, launch.kernelParams, launch.extra)
                }
                _ => {
                    self.after_other(recorder, name, call, || stream_meant(*parameters.cast()));
                    return None;
                }
            };
            if self.launches.is_empty() {
                note_captured(recorder, stream_meant(stream));
            }
            Some(Passed { each, extra })
        }
    }

    unsafe fn after_other(
        &mut self,
        recorder: &Recorder,
        name: &str,
        call: &sys::ApiCall,
        stream: impl Fn() -> Handle,
    ) {
        // SAFETY: as in `after_success`.
        unsafe {
            match (name, self.created.take()) {
                ("cuStreamCreate" | "cuStreamCreateWithPriority" | "cuGreenCtxStreamCreate", Some(made)) => {
                    let flags = match name {
                        "cuStreamCreate" => (*call.functionParams.cast::<sys::CreateCall>()).Flags,
                        "cuStreamCreateWithPriority" => {
                            (*call.functionParams.cast::<sys::CreateWithPriorityCall>()).flags
                        }
                        _ => sys::NON_BLOCKING,
                    };
                    let kind = if flags & sys::NON_BLOCKING != 0 {
                        StreamKind::NonBlocking
                    } else {
                        StreamKind::Blocking
                    };
                    recorder.add_stream(made.context, made.hStream, made.stream, kind);
                }
                ("cuStreamSynchronize" | "cuStreamQuery" | "cuCtxSynchronize", _) => {
                    self.messages.extend(self.synchronized.take())
                }
                ("cuEventSynchronize" | "cuEventQuery", _) => {
                    self.messages
                        .push(Message::HostSawEvent { event: *call.functionParams.cast::<Handle>() as u64 });
                }
                // The arguments that were noted when the graph was made no longer hold.
                _ if name.starts_with("cuGraphExec")
                    && (name.ends_with("Update") || name.ends_with("SetParams")) =>
                {
                    let mut state = recorder.state();
                    let outline = state.graphs.get_mut(&*call.functionParams.cast());
                    outline.into_iter().for_each(|outline| std::sync::Arc::make_mut(outline).kernels.clear());
                }
                ("cuMemFree" | "cuMemFreeHost", _) => {
                    self.messages
                        .push(Message::HostSawDevice { device: recorder.state().device_of(call.context) });
                }
                ("cuLaunchHostFunc" | "cuStreamAddCallback" | "cuStreamBatchMemOp", _) => {
                    self.signal(recorder, call.context, stream(), true, true)
                }
                ("cuStreamWriteValue32" | "cuStreamWriteValue64", _) => {
                    self.signal(recorder, call.context, stream(), true, false)
                }
                ("cuStreamWaitValue32" | "cuStreamWaitValue64", _) => {
                    self.signal(recorder, call.context, stream(), false, true)
                }
                _ => {}
            }
        }
    }

    /// For work by which a stream `tells` the host of its progress, or `waits` for the host. What the host does with
    /// that knowledge cannot be seen, so it counts as having waited.
    unsafe fn signal(
        &mut self,
        recorder: &Recorder,
        context: Handle,
        handle: Handle,
        tells: bool,
        waits: bool,
    ) {
        // SAFETY: the stream is that of a call which has not returned.
        unsafe {
            let key = recorder
                .key_of(context, handle)
                .filter(|_| graph::last_captured(&recorder.driver, handle).is_none());
            let Some(stream) = key.map(|key| recorder.stream(context, key)) else { return };
            self.messages.extend(tells.then_some(Message::HostSawStream { stream: stream.key() }));
            if let Some(hold) = waits.then(|| Hold::behind(&recorder.driver, handle)).flatten() {
                recorder.state().holds.add(stream.holder(), hold);
            }
        }
    }
}

/// Remembers where the kernel was launched that has just gone into the stream's capture.
unsafe fn note_captured(recorder: &Recorder, stream: Handle) {
    // SAFETY: the stream is that of a call which has not returned.
    if let Some(Some(node)) = unsafe { graph::last_captured(&recorder.driver, stream) } {
        let site = site_of_call("");
        recorder.state().captured.insert(node, site);
    }
}
