//! What the recorder knows of its process, and its connection to the command.
//!
//! The driver may hold its own locks during a callback. So the state's lock is never held across a call of the
//! driver that could wait.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};
use wildmatch::WildMatch;

use super::graph::{self, Outline, Passed};
use super::holds::{Holder, Holds};
use super::setup::Settings;
use super::sys::{self, Devices, Driver, Handle, Sanitizer};
use super::table::{Layout, Table};
use super::tensor_map::TensorMap;
use crate::lock;
use crate::trace::{Message, Site, StreamKey, StreamKind};

pub static RECORDER: OnceLock<Recorder> = OnceLock::new();

pub struct Connection(pub Mutex<UnixStream>);

impl Connection {
    pub fn send(&self, message: &Message) {
        let mut line = serde_json::to_vec(message).unwrap_or_default();
        line.push(b'\n');
        // It fails only once the command has ended, and then nobody is left to tell.
        let _ = lock(&self.0).write_all(&line);
    }
}

pub struct Recorder {
    pub api: Sanitizer,
    pub driver: Driver,
    pub layout: Layout,
    pub skip: Vec<WildMatch>,
    pub understands_tensor_maps: OnceLock<bool>,
    pub connection: &'static Connection,
    devices: Devices,
    patches: Vec<(u32, Vec<u8>)>,
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
pub struct Stream {
    /// The Sanitizer API's handle, which unlike the program's differs for each default stream.
    pub key: Handle,
    pub device: u32,
    pub kind: StreamKind,
}

impl Stream {
    pub fn key(self) -> StreamKey {
        self.key as StreamKey
    }

    pub fn holder(self) -> Holder {
        if self.kind == StreamKind::NonBlocking { Holder::Stream(self.key) } else { Holder::Blocking }
    }
}

#[derive(Default)]
pub struct Context {
    pub device: u32,
    has_patches: bool,
    pub spare_tables: Vec<Table>,
}

#[derive(Default)]
pub struct State {
    pub contexts: FxHashMap<Handle, Context>,
    streams: FxHashMap<Handle, (Stream, Handle)>,
    /// By the program's handle.
    by_handle: FxHashMap<Handle, Stream>,
    pub unpatched_modules: FxHashSet<Handle>,
    /// The end of each allocation, by its start. Pinned host memory is among them.
    pub allocations: BTreeMap<u64, u64>,
    pub graphs: FxHashMap<Handle, Arc<Outline>>,
    /// Where each kernel node was captured.
    pub captured: FxHashMap<Handle, Site>,
    pub parameters: FxHashMap<Handle, Arc<[(usize, usize)]>>,
    pub holds: Holds,
}

impl State {
    pub fn is_allocated(&self, address: u64) -> bool {
        self.allocations.range(..=address).next_back().is_some_and(|(_, end)| address < *end)
    }

    pub fn device_of(&self, context: Handle) -> u32 {
        self.contexts.get(&context).map_or(0, |context| context.device)
    }

    pub fn stream_with_handle(&self, handle: Handle) -> Option<Stream> {
        self.by_handle.get(&handle).copied()
    }

    /// Says whether it was known.
    pub fn remove_stream(&mut self, key: Handle) -> bool {
        self.streams.remove(&key).inspect(|(_, handle)| _ = self.by_handle.remove(handle)).is_some()
    }

    pub fn remove_context(&mut self, context: Handle) {
        self.contexts.remove(&context);
        self.parameters.clear();
    }
}

impl Recorder {
    pub fn new(settings: Settings, connection: &'static Connection) -> Result<Self, String> {
        let read = |(architecture, file): &(u32, std::path::PathBuf)| {
            std::fs::read(file)
                .map(|code| (*architecture, code))
                .map_err(|cause| format!("{} cannot be read ({cause})", file.display()))
        };
        let too_old = |cause| format!("the driver lacks a function ({cause}): install one for CUDA 13");
        Ok(Self {
            api: Sanitizer::load(&settings.library)?,
            driver: Driver::load(sys::DRIVER_FILE.as_ref()).map_err(too_old)?,
            devices: Devices::load(sys::DRIVER_FILE.as_ref())?,
            layout: Layout::new(settings.table_mib),
            // NCCL's kernels wait for those of other ranks, which may be launched only later.
            skip: settings
                .skip
                .iter()
                .map(String::as_str)
                .chain(["*ncclDevKernel*", "*ncclKernel*"])
                .map(WildMatch::new)
                .collect(),
            understands_tensor_maps: OnceLock::new(),
            patches: settings.patches.iter().map(read).collect::<Result<_, _>>()?,
            state: Mutex::default(),
            connection,
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn send(&self, message: Message) {
        self.connection.send(&message);
    }

    /// Notes a stream that the program has made, and knows by `handle`.
    pub fn add_stream(&self, context: Handle, key: Handle, handle: Handle, kind: StreamKind) -> Stream {
        let mut state = self.state();
        let stream = Stream { key, device: state.device_of(context), kind };
        state.streams.insert(key, (stream, handle));
        state.by_handle.extend((handle != 0).then_some((handle, stream)));
        self.send(Message::NewStream {
            stream: stream.key(),
            device: stream.device,
            kind,
            handle: handle as u64,
        });
        stream
    }

    /// One that the program has not made is a default stream: the legacy one, or a thread's.
    pub fn stream(&self, context: Handle, key: Handle) -> Stream {
        if let Some((stream, _)) = self.state().streams.get(&key) {
            return *stream;
        }
        let is_legacy = self.key_of(context, 0) == Some(key);
        self.add_stream(context, key, 0, if is_legacy { StreamKind::Default } else { StreamKind::Blocking })
    }

    /// `handle` must be live, as one is during a call that the driver has accepted.
    pub fn key_of(&self, context: Handle, handle: Handle) -> Option<Handle> {
        let mut key = 0;
        // SAFETY: the handles are live, and `key` is a local.
        (unsafe { (self.api.sanitizerGetStreamHandle)(context, handle, &mut key) } == 0).then_some(key)
    }

    /// The tensor maps among a kernel's arguments.
    ///
    /// # Safety
    /// `function` must be live, and `passed` be arguments for it that the driver has accepted.
    pub unsafe fn tensor_maps(&self, function: Handle, passed: Passed) -> Vec<TensorMap> {
        let known = self.state().parameters.get(&function).cloned();
        // SAFETY: by this function's contract.
        let arguments = unsafe {
            let parameters = known.unwrap_or_else(|| graph::parameters(&self.driver, function).into());
            self.state().parameters.insert(function, parameters.clone());
            passed.arguments(&parameters)
        };
        let is_real = |map: &TensorMap| {
            [map.address, map.end() - 1].into_iter().all(|address| self.state().is_allocated(address))
        };
        arguments.into_iter().flat_map(TensorMap::find_in).filter(is_real).collect()
    }

    /// It must be done as the module loads. At a launch, it hangs unless that is on the default stream.
    pub fn patch(&self, sys::Module { context, module }: sys::Module) -> Result<(), String> {
        let (api, mut state) = (&self.api, self.state());
        let known = state.contexts.entry(context).or_default();
        let (device, had_patches) = (known.device, std::mem::replace(&mut known.has_patches, true));
        drop(state);
        if !had_patches {
            let architecture = self.devices.architecture(device as i32);
            let code = self.patches.iter().find(|(known, _)| *known == architecture);
            let (_, code) = code.ok_or(
                "the program uses a GPU that the checker did not see: set CUDA_VISIBLE_DEVICES outside it",
            )?;
            // SAFETY: the context is live, and the code is a whole file from ptxas.
            api.check(unsafe { (api.sanitizerAddPatches)(code.as_ptr(), context) }, "load the patch")?;
        }
        let callbacks = [
            (sys::GLOBAL_ACCESS, c"on_access"),
            (sys::ASYNC_COPY, c"on_async_copy"),
            (sys::BULK_READ, c"on_bulk_read"),
            (sys::BULK_WRITE, c"on_bulk_write"),
            (sys::BULK_REDUCTION, c"on_bulk_reduction"),
            (sys::TENSOR_LOAD, c"on_tensor_load"),
        ];
        // SAFETY: the module is live, and the names are those of functions in the patch.
        let is_patched = unsafe {
            callbacks.iter().all(|(instruction, name)| {
                (api.sanitizerPatchInstructions)(*instruction, module, name.as_ptr()) == 0
            }) && (api.sanitizerPatchModule)(module) == 0
        };
        self.state().unpatched_modules.extend((!is_patched).then_some(module));
        Ok(())
    }
}
