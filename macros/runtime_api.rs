/// Implements `Backend` for a runtime with the CUDA runtime's API under the prefix `$prefix`.
///
/// The calling module has `sys`, the bindings, in scope. `$backend` has the fields `api`, `path`, `count`,
/// `calls` and `rules`, and the methods `select` and `add_capabilities`. `$rest` are its own `Backend` methods.
macro_rules! runtime_api {
    (
        impl $backend:ident as $name:literal, prefix $prefix:ident, host memory $host_alloc:ident / $host_free:ident;
        $($rest:tt)*
    ) => { paste::paste! {
        use std::ffi::{c_int, c_void};
        use std::ptr::null_mut;

        use $crate::backend::{
            Adopted, Backend, Capabilities, Description, Direction, EventFlags, ExportedEvent, HostWork, MemoryInfo, MemoryKind,
            PriorityRange, RawEvent, RawStream, capture_rules::CaptureRules, handles, host_calls::HostCalls,
        };
        use $crate::error::{Error, ErrorKind, Result};
        use $crate::os::libraries::text_or;
        use $crate::swallowed::OrWarn;

        type Status = sys::[<$prefix Error_t>];

        impl $backend {
            /// Checks for what no stream can do without, and counts the devices.
            fn start(mut self) -> Result<Self> {
                let api = &self.api;
                let required = [
                    api.[<$prefix GetDeviceCount>].as_ref().err(), api.[<$prefix GetDevice>].as_ref().err(),
                    api.[<$prefix SetDevice>].as_ref().err(), api.[<$prefix StreamCreateWithPriority>].as_ref().err(),
                    api.[<$prefix StreamQuery>].as_ref().err(), api.[<$prefix StreamWaitEvent>].as_ref().err(),
                    api.[<$prefix EventRecord>].as_ref().err(),
                ];
                if let Some(missing) = required.into_iter().flatten().next() {
                    let cause = std::error::Error::source(missing).map(ToString::to_string).unwrap_or_default();
                    return Err(Error::unavailable(format!("{} is no {} runtime ({cause}): name another file", self.path, $name)));
                }
                // A runtime with no driver leaves the count unwritten.
                let mut count = 0;
                call!(self.[<$prefix GetDeviceCount>](&mut count)).map_err(|error| {
                    let message = format!("{} loaded but found no device: check the driver, and any variable that hides devices", self.path);
                    let status = (error.code().unwrap_or_default(), error.code_name().unwrap_or_default());
                    Error::unavailable(message).with_status(status.0, status.1).during($name, error.operation().unwrap_or_default())
                })?;
                self.count = count.max(0) as usize;
                Ok(self)
            }

            #[cold]
            fn lacks(&self, function: &str) -> Error {
                Error::unsupported(format!("{} has no {function}: upgrade the runtime", self.path)).during($name, function)
            }

            #[inline]
            fn check(&self, status: Status, function: &str) -> Result<()> {
                if status == sys::[<$prefix Success>] { Ok(()) } else { Err(self.error(status, function)) }
            }

            /// Takes `expected` as "no", and clears it, since the next library to look would take it as its own.
            fn answer(&self, status: Status, expected: Status, function: &str) -> Result<bool> {
                if status != expected {
                    return self.check(status, function).map(|()| true);
                }
                // Newer runtimes do not keep it, and clearing would then lose another library's error.
                if status!(self.[<$prefix PeekAtLastError>]()).ok().is_none_or(|pending| pending == expected) {
                    let _ = status!(self.[<$prefix GetLastError>]());
                }
                Ok(false)
            }

            #[cold]
            fn error(&self, status: Status, function: &str) -> Error {
                let _ = status!(self.[<$prefix GetLastError>]());
                let name = status!(self.[<$prefix GetErrorName>](status)).unwrap_or(std::ptr::null());
                let text = status!(self.[<$prefix GetErrorString>](status)).unwrap_or(std::ptr::null());
                // SAFETY: each is null or a static string of the runtime.
                let (name, text) = unsafe { (text_or(name, "unnamed"), text_or(text, "the runtime failed")) };
                let kind = match status {
                    sys::[<$prefix ErrorMemoryAllocation>] => ErrorKind::OutOfMemory,
                    sys::[<$prefix ErrorStreamCaptureUnsupported>]..=sys::[<$prefix ErrorStreamCaptureWrongThread>] => ErrorKind::Capturing,
                    _ => ErrorKind::Driver,
                };
                Error::new(kind, text).with_status(status.into(), name).during($name, function)
            }

            /// Runs `body` with `device` current, since any call may start the current device.
            #[inline]
            fn on<T>(&self, device: usize, body: impl FnOnce() -> Result<T>) -> Result<T> {
                let before = self.switch_device(device, 0)?;
                let result = body();
                if before != device {
                    // The result must stand regardless, or an object would be lost or destroyed twice.
                    self.restore_device(before).or_warn("put the thread's device back");
                }
                result
            }

            /// Whether a query, a wait or an allocation would ruin a capture now, even in relaxed mode.
            #[inline]
            fn is_barred(&self, event: Option<RawEvent>) -> bool {
                // A stream that its owner has destroyed gives an error.
                self.rules.at_risk(event).into_iter().any(|stream| self.is_capturing(stream).unwrap_or(false))
            }

            fn check_not_barred(&self, event: Option<RawEvent>) -> Result<()> {
                let message = "on this release of the runtime the call would ruin a capture that is under way: make it afterwards";
                if self.is_barred(event) { Err(Error::new(ErrorKind::Capturing, message)) } else { Ok(()) }
            }

            /// As `on`, in the capture mode where `body` cannot ruin another thread's capture.
            fn relaxed<T>(&self, device: usize, body: impl FnOnce() -> Result<T>) -> Result<T> {
                self.check_not_barred(None)?;
                self.on(device, || {
                    if self.api.[<$prefix ThreadExchangeStreamCaptureMode>].is_err() {
                        return body();
                    }
                    let mut mode = sys::[<$prefix StreamCaptureModeRelaxed>];
                    call!(self.[<$prefix ThreadExchangeStreamCaptureMode>](&mut mode))?;
                    let result = body();
                    let _ = status!(self.[<$prefix ThreadExchangeStreamCaptureMode>](&mut mode));
                    result
                })
            }
        }

        // SAFETY: the runtime keeps stream order and reports completion truly.
        unsafe impl Backend for $backend {
            fn describe(&self) -> Result<Description> {
                let mut capabilities = Capabilities {
                    separate_streams: true,
                    query: true,
                    stream_wait: true,
                    host_work: true,
                    async_copy: true,
                    blocking_streams: true,
                    timing_events: true,
                    blocking_events: true,
                    interprocess_events: true,
                    ..Capabilities::default()
                };
                self.add_capabilities(&mut capabilities);
                Ok(Description::new(&self.path, self.count, capabilities))
            }

            fn current_device(&self) -> Result<usize> {
                let mut device = 0;
                call!(self.[<$prefix GetDevice>](&mut device)).map(|()| device as usize)
            }

            fn switch_device(&self, device: usize, _: usize) -> Result<usize> {
                let before = self.current_device()?;
                if before != device {
                    self.select(device as c_int).inspect_err(|_| drop(self.select(before as c_int)))?;
                }
                Ok(before)
            }

            fn restore_device(&self, saved: usize) -> Result<()> {
                // A failure here must not strand the thread, so it is tried once more, blindly.
                self.switch_device(saved, 0).map(drop).or_else(|_| self.select(saved as c_int))
            }

            fn memory_info(&self, device: usize) -> Result<MemoryInfo> {
                let mut info = MemoryInfo { total: 0, free: 0 };
                self.relaxed(device, || call!(self.[<$prefix MemGetInfo>](&mut info.free, &mut info.total)))?;
                Ok(info)
            }

            fn priority_range(&self, device: usize) -> Result<PriorityRange> {
                let mut range = PriorityRange { least: 0, greatest: 0 };
                self.on(device, || call!(self.[<$prefix DeviceGetStreamPriorityRange>](&mut range.least, &mut range.greatest)))?;
                Ok(range)
            }

            fn synchronize_device(&self, device: usize) -> Result<()> {
                self.relaxed(device, || call!(self.[<$prefix DeviceSynchronize>]()))
            }

            fn create_stream(&self, device: usize, priority: i32, blocking: bool) -> Result<RawStream> {
                let flags = if blocking { sys::[<$prefix StreamDefault>] } else { sys::[<$prefix StreamNonBlocking>] };
                let mut handle = null_mut();
                self.on(device, || call!(self.[<$prefix StreamCreateWithPriority>](&mut handle, flags, priority)))?;
                Ok(RawStream::new(device, handle as usize))
            }

            unsafe fn adopt_stream(&self, device: usize, handle: usize) -> Result<Adopted> {
                if let Some(reserved) = handles::screen(device, handle)? {
                    return Ok(reserved);
                }
                let (mut found, mut priority) = (device as c_int, 0);
                // Asking a capturing stream for its device ruins the capture.
                if self.count > 1 && self.api.[<$prefix StreamGetDevice>].is_ok() && !self.is_capturing(RawStream::new(device, handle))? {
                    self.on(device, || call!(self.[<$prefix StreamGetDevice>](handle as _, &mut found)))?;
                }
                self.on(found as usize, || call!(self.[<$prefix StreamGetPriority>](handle as _, &mut priority)))?;
                self.rules.note_adopted(RawStream::new(found as usize, handle));
                Ok(Adopted::new(RawStream::new(found as usize, handle), priority))
            }

            fn destroy_stream(&self, stream: RawStream) -> Result<()> {
                self.calls.forget(stream);
                self.rules.unwatch(stream);
                self.on(stream.device, || call!(self.[<$prefix StreamDestroy>](stream.handle as _)))
            }

            fn query_stream(&self, stream: RawStream) -> Result<bool> {
                let done = !self.is_barred(None) && self.relaxed(stream.device, || {
                    let status = status!(self.[<$prefix StreamQuery>](stream.handle as _))?;
                    self.answer(status, sys::[<$prefix ErrorNotReady>], stringify!([<$prefix StreamQuery>]))
                })?;
                self.calls.report(stream, u64::MAX).map(|()| done)
            }

            fn synchronize_stream(&self, stream: RawStream) -> Result<()> {
                self.relaxed(stream.device, || call!(self.[<$prefix StreamSynchronize>](stream.handle as _)))?;
                self.calls.report(stream, u64::MAX)
            }

            fn wait_event(&self, stream: RawStream, event: RawEvent) -> Result<()> {
                self.on(stream.device, || call!(self.[<$prefix StreamWaitEvent>](stream.handle as _, event.handle as _, 0)))
            }

            fn enqueue(&self, stream: RawStream, work: HostWork) -> Result<()> {
                extern "C" fn called_back(_: sys::[<$prefix Stream_t>], _: Status, call: *mut c_void) {
                    HostCalls::run(call)
                }
                let handle = stream.handle as _;
                self.on(stream.device, || self.calls.launch(stream, work, |data| match self.api.[<$prefix LaunchHostFunc>] {
                    Ok(_) => call!(self.[<$prefix LaunchHostFunc>](handle, Some(HostCalls::run), data)),
                    Err(_) => call!(self.[<$prefix StreamAddCallback>](handle, Some(called_back), data, 0)),
                }))
            }

            fn work_mark(&self, _: RawStream) -> Result<u64> {
                Ok(self.calls.mark())
            }

            fn take_failure(&self, stream: RawStream, mark: u64) -> Result<()> {
                self.calls.report(stream, mark)
            }

            fn create_event(&self, stream: RawStream, flags: EventFlags) -> Result<RawEvent> {
                let bits = (u32::from(!flags.timing) * sys::[<$prefix EventDisableTiming>])
                    | (u32::from(flags.blocking) * sys::[<$prefix EventBlockingSync>])
                    | (u32::from(flags.interprocess) * sys::[<$prefix EventInterprocess>]);
                let mut handle = null_mut();
                self.on(stream.device, || call!(self.[<$prefix EventCreateWithFlags>](&mut handle, bits)))?;
                Ok(RawEvent::new(stream, handle as usize))
            }

            fn destroy_event(&self, event: RawEvent) -> Result<()> {
                self.rules.note_record(event, None);
                self.on(event.device, || call!(self.[<$prefix EventDestroy>](event.handle as _)))
            }

            fn record_event(&self, event: RawEvent, stream: RawStream) -> Result<()> {
                self.rules.note_record(event, Some(stream));
                self.on(stream.device, || call!(self.[<$prefix EventRecord>](event.handle as _, stream.handle as _)))
            }

            fn export_event(&self, event: RawEvent) -> Result<Vec<u8>> {
                let mut exported = sys::[<$prefix IpcEventHandle_t>] { reserved: [0; 64] };
                self.on(event.device, || call!(self.[<$prefix IpcGetEventHandle>](&mut exported, event.handle as _)))?;
                Ok(exported.reserved.map(|byte| byte as u8).to_vec())
            }

            fn import_event(&self, device: usize, exported: Vec<u8>) -> Result<RawEvent> {
                let exported = sys::[<$prefix IpcEventHandle_t>] { reserved: ExportedEvent::parse(&exported)?.0.map(|byte| byte as _) };
                let mut handle = null_mut();
                self.relaxed(device, || call!(self.[<$prefix IpcOpenEventHandle>](&mut handle, exported)))?;
                Ok(RawEvent::new(RawStream::new(device, 0), handle as usize))
            }

            fn query_event(&self, event: RawEvent) -> Result<bool> {
                // "Not yet" is never wrong, and an await then ends after the capture.
                if self.is_barred(Some(event)) {
                    return Ok(false);
                }
                self.relaxed(event.device, || {
                    let status = status!(self.[<$prefix EventQuery>](event.handle as _))?;
                    self.answer(status, sys::[<$prefix ErrorNotReady>], stringify!([<$prefix EventQuery>]))
                })
            }

            fn synchronize_event(&self, event: RawEvent) -> Result<()> {
                self.check_not_barred(Some(event))?;
                self.relaxed(event.device, || call!(self.[<$prefix EventSynchronize>](event.handle as _)))
            }

            fn elapsed_ms(&self, start: RawEvent, end: RawEvent) -> Result<f64> {
                let mut elapsed = 0.0;
                self.check_not_barred(Some(start)).and(self.check_not_barred(Some(end)))?;
                self.relaxed(start.device, || call!(self.[<$prefix EventElapsedTime>](&mut elapsed, start.handle as _, end.handle as _)))?;
                Ok(elapsed.into())
            }

            fn allocate(&self, device: usize, kind: MemoryKind, len: usize) -> Result<usize> {
                let mut address = null_mut();
                self.relaxed(device, || match kind {
                    MemoryKind::Device => call!(self.[<$prefix Malloc>](&mut address, len)),
                    MemoryKind::Host => call!(self.$host_alloc(&mut address, len, 0)),
                })?;
                Ok(address as usize)
            }

            unsafe fn free(&self, device: usize, kind: MemoryKind, address: usize, _: usize) -> Result<()> {
                self.relaxed(device, || match kind {
                    MemoryKind::Device => call!(self.[<$prefix Free>](address as _)),
                    MemoryKind::Host => call!(self.$host_free(address as _)),
                })
            }

            unsafe fn copy(&self, stream: RawStream, direction: Direction, to: usize, from: usize, len: usize) -> Result<()> {
                let kind = match direction {
                    Direction::ToDevice => sys::[<$prefix MemcpyHostToDevice>],
                    Direction::ToHost => sys::[<$prefix MemcpyDeviceToHost>],
                    Direction::OnDevice => sys::[<$prefix MemcpyDeviceToDevice>],
                };
                self.on(stream.device, || call!(self.[<$prefix MemcpyAsync>](to as _, from as _, len, kind, stream.handle as _)))
            }

            unsafe fn fill(&self, stream: RawStream, to: usize, value: u8, len: usize) -> Result<()> {
                self.on(stream.device, || call!(self.[<$prefix MemsetAsync>](to as _, value.into(), len, stream.handle as _)))
            }

            fn is_capturing(&self, stream: RawStream) -> Result<bool> {
                if self.api.[<$prefix StreamIsCapturing>].is_err() {
                    return Ok(false);
                }
                let mut state = sys::[<$prefix StreamCaptureStatusNone>];
                let answered = self.on(stream.device, || {
                    let status = status!(self.[<$prefix StreamIsCapturing>](stream.handle as _, &mut state))?;
                    // That status is the default stream's, while a blocking stream captures.
                    self.answer(status, sys::[<$prefix ErrorStreamCaptureImplicit>], stringify!([<$prefix StreamIsCapturing>]))
                })?;
                Ok(!answered || state != sys::[<$prefix StreamCaptureStatusNone>])
            }

            $($rest)*
        }
    }};
}

/// Calls a function of the runtime and gives its result, or an error if this runtime lacks it.
macro_rules! status {
    ($backend:ident.$function:ident($($argument:expr),*)) => {
        match &$backend.api.$function {
            // SAFETY: handles are live by the contract of `Backend`, ranges of memory are valid by that of
            // the calling function, and every other pointer is to a local.
            Ok(function) => Ok(unsafe { function($($argument),*) }),
            Err(_) => Err($backend.lacks(stringify!($function))),
        }
    };
}

/// Calls a function of the runtime and checks its status.
macro_rules! call {
    ($backend:ident.$function:ident($($argument:expr),*)) => {
        status!($backend.$function($($argument),*)).and_then(|status| $backend.check(status, stringify!($function)))
    };
}
