//! PyTorch, through its stable C symbols: no link to libtorch, and no GIL.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use rustc_hash::FxHashMap;

use super::autograd::Autograd;
use super::framework::{Framework, Traits};
use super::{attach, attached};
use crate::backend::HostWork;
use crate::backend::names::{Device, Name};
use crate::engine::devices::DeviceState;
use crate::engine::plugins;
use crate::engine::streams::{Owner, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::os::sync::lock;
use crate::os::{libraries, system};
use crate::swallowed;

const NAME: &str = "torch";
const LIBRARIES: [(&str, &str); 2] = [("libtorch_cuda.so", "cuda"), ("libtorch_hip.so", "hip")];

struct PyTorch {
    get: unsafe extern "C" fn(i32, *mut *mut c_void) -> i32,
    create_guard: unsafe extern "C" fn(*mut c_void, i32, *mut *mut c_void) -> i32,
    delete_guard: unsafe extern "C" fn(*mut c_void) -> i32,
    /// From 2.10.
    set: Option<unsafe extern "C" fn(*mut c_void, i32) -> i32>,
    /// Its first stream call starts a context on the thread's device, so that call must be steered.
    warmed: AtomicBool,
    identities: Option<Identities>,
    autograd: Option<Autograd>,
}

/// A `c10::cuda::CUDAStream`: a device, and the id by which a `torch.Stream` compares.
#[derive(Clone, Copy)]
#[repr(C)]
struct Identity {
    device_type: i8,
    device_index: i8,
    id: i64,
}

/// One of PyTorch's streams that is given back to it by its handle gets another id, and no longer compares
/// equal to itself. The stable symbols cannot help that, so c10's own are used where they exist.
struct Identities {
    get: unsafe extern "C" fn(i8) -> Identity,
    set: unsafe extern "C" fn(Identity),
}

/// By handle. It holds only streams of PyTorch's pool, which is small and is never destroyed.
static KNOWN_IDS: OnceLock<Mutex<FxHashMap<usize, i64>>> = OnceLock::new();

/// c10's `DeviceType::CUDA`.
const CUDA: i8 = 1;

fn note_id(raw: usize, id: i64) {
    // The id of an external stream is its handle.
    if raw != 0 && id != raw as i64 {
        lock(KNOWN_IDS.get_or_init(Mutex::default)).insert(raw, id);
    }
}

/// For a `torch.Stream` that is adopted as an object, and so may never have been current.
pub(crate) fn note_identity(stream: &Stream, id: i64) {
    note_id(stream.info().raw.handle, id);
}

/// Set once the program has attached or detached PyTorch, whose choice then stands.
static IS_DECIDED: AtomicBool = AtomicBool::new(false);

/// For a backend that is being opened: attaches a libtorch that the program has linked, so that it needs no call.
pub(crate) fn attach_if_loaded(backend: Name) {
    let is_loaded =
        |(file, own): &(&str, &str)| *own == backend.as_str() && libraries::find_loaded(file).is_some();
    let is_allowed = || {
        let allowed = std::env::var("ONESTREAM_FRAMEWORKS").unwrap_or_default().to_lowercase();
        allowed.trim().is_empty() || allowed.split(',').any(|name| name.trim() == NAME)
    };
    if !IS_DECIDED.load(Ordering::Relaxed) && LIBRARIES.iter().any(is_loaded) && is_allowed() {
        attach().unwrap_or_else(|error| swallowed::warn(&format!("PyTorch is not followed: {error}")));
    }
}

pub(crate) fn note_detached(name: &str) {
    IS_DECIDED.fetch_or(name == NAME, Ordering::Relaxed);
}

/// Attaches the PyTorch that is loaded in this process. It is not loaded, and CUDA is not started, for this.
pub(crate) fn attach() -> Result<()> {
    if attach::is_attached(NAME) {
        return Ok(());
    }
    system::require("following PyTorch", &["linux"])?;
    let found = LIBRARIES.iter().find_map(|(file, backend)| Some((libraries::find_loaded(file)?, backend)));
    let (library, backend) = found.ok_or_else(|| {
        Error::unavailable("neither libtorch_cuda.so nor libtorch_hip.so is loaded: import or link a GPU build of PyTorch first")
    })?;
    IS_DECIDED.store(true, Ordering::Relaxed);
    if let [first, second, ..] = &libraries::all_loaded("libamdhip64").collect::<Vec<_>>()[..] {
        return Err(Error::unavailable(format!(
            "two HIP runtimes are loaded, {} and {}, and a stream of one means nothing to the other: import torch first",
            first.display(),
            second.display()
        )));
    }
    let missing = || {
        Error::unavailable(format!(
            "{} lacks the aoti_torch stream functions: use a later PyTorch",
            library.display()
        ))
    };
    // SAFETY: these are the signatures in PyTorch's stable C headers, and in c10/cuda/CUDAStream.h.
    let pytorch = unsafe {
        PyTorch {
            get: libraries::function(&library, c"aoti_torch_get_current_cuda_stream").ok_or_else(missing)?,
            create_guard: libraries::function(&library, c"aoti_torch_create_cuda_stream_guard")
                .ok_or_else(missing)?,
            delete_guard: libraries::function(&library, c"aoti_torch_delete_cuda_stream_guard")
                .ok_or_else(missing)?,
            set: libraries::function(&library, c"torch_set_current_cuda_stream"),
            warmed: AtomicBool::new(false),
            identities: libraries::function(&library, c"_ZN3c104cuda20getCurrentCUDAStreamEa")
                .zip(libraries::function(&library, c"_ZN3c104cuda20setCurrentCUDAStreamENS0_10CUDAStreamE"))
                .map(|(get, set)| Identities { get, set }),
            autograd: Autograd::find(&library, current_if_attached),
        }
    };
    attach::attach(NAME.to_owned(), Name::parse(backend)?, Box::new(pytorch))
}

fn current_if_attached(device: &DeviceState) -> Result<Option<usize>> {
    let frameworks = attached::on(device);
    let pytorch = frameworks.iter().find(|attached| attached.name == NAME);
    pytorch.map_or(Ok(None), |pytorch| pytorch.framework.current(device.name()))
}

#[inline]
fn check(status: i32, function: &str) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Framework,
        format!("PyTorch's {function} failed: see what it logged, or detach torch"),
    ))
}

fn index(device: Device) -> i32 {
    device.index.unwrap_or(0) as i32
}

fn handle(stream: &Stream) -> *mut c_void {
    stream.info().raw.handle as *mut c_void
}

impl PyTorch {
    #[inline]
    fn ask(&self, device: Device) -> Result<usize> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: `raw` is a local.
        check(unsafe { (self.get)(index(device), &mut raw) }, "get_current_cuda_stream")
            .map(|()| raw as usize)
    }

    #[cold]
    fn ask_first(&self, device: Device) -> Result<usize> {
        let state = plugins::open(device.name)?.device(device.index.unwrap_or(0))?;
        // With no context there is no stream but the default.
        if !state.gate().pass("get_current_stream", |driver| driver.device_is_started(state.index))? {
            return Ok(0);
        }
        state.while_current(0, || self.ask(device)).inspect(|_| self.warmed.store(true, Ordering::Relaxed))
    }

    /// Unlike a set by raw handle, a guard restores a `torch.Stream` that compares equal to the original.
    fn guard(&self, stream: &Stream) -> Result<usize> {
        let mut guard = std::ptr::null_mut();
        // SAFETY: the stream is live, and is made immortal once this succeeds; `guard` is a local.
        let status = unsafe { (self.create_guard)(handle(stream), stream.device().index as i32, &mut guard) };
        check(status, "create_cuda_stream_guard")?;
        self.finish_switch(stream);
        Ok(guard as usize)
    }

    /// For a stream that has just been made current by its handle.
    fn finish_switch(&self, stream: &Stream) {
        if let Some(autograd) = &self.autograd {
            autograd.observe(stream.device().runtime);
        }
        if let Some(identities) = &self.identities
            && let Some(known) = KNOWN_IDS.get()
            && let Some(&id) = lock(known).get(&stream.info().raw.handle)
        {
            let identity = Identity { device_type: CUDA, device_index: stream.device().index as i8, id };
            // SAFETY: PyTorch gave this id, and the call before has done the set-up that alone could throw.
            unsafe { (identities.set)(identity) }
        }
    }
}

// SAFETY: PyTorch never destroys its own streams, and whoever gives it an external one must keep that alive.
unsafe impl Framework<Stream> for PyTorch {
    fn traits(&self) -> Result<Traits> {
        Ok(Traits { rank: 0, ..Traits::REGISTERED })
    }

    fn current(&self, device: Device) -> Result<Option<usize>> {
        if self.warmed.load(Ordering::Relaxed) { self.ask(device) } else { self.ask_first(device) }.map(Some)
    }

    /// The streams of its pool last forever, which an empty owner says. An external one has none.
    fn owner(&self, device: Device) -> Result<Option<Owner>> {
        if let Some(identities) = self.identities.as_ref().filter(|_| self.warmed.load(Ordering::Relaxed)) {
            let raw = self.ask(device)?;
            // SAFETY: `ask` has just made the same call, inside a wrapper that catches what it throws.
            let id = unsafe { (identities.get)(index(device) as i8) }.id;
            note_id(raw, id);
            return Ok((id != raw as i64).then(|| Box::new(()) as Owner));
        }
        Ok(None)
    }

    fn set(&self, stream: Stream) -> Result<bool> {
        match self.set {
            Some(set) => {
                // SAFETY: as in `guard`.
                check(
                    unsafe { set(handle(&stream), stream.device().index as i32) },
                    "set_current_cuda_stream",
                )
                .map(|()| self.finish_switch(&stream))
            }
            // A guard that is never deleted is a set, at the cost of its few bytes.
            None => self.guard(&stream).map(drop),
        }
        .map(|()| true)
    }

    fn enter(&self, stream: Stream) -> Result<Option<HostWork>> {
        // A guard also switches the device, which the scope has done, and that is most of its cost.
        if let Some(Identities { get, set }) = self.identities
            && self.set.is_some()
            && self.warmed.load(Ordering::Relaxed)
        {
            // SAFETY: the device exists, and `ask` has done the set-up that alone could throw.
            let before = unsafe { get(stream.device().index as i8) };
            self.set(stream)?;
            return Ok(Some(HostWork::new(move || {
                // SAFETY: PyTorch gave this identity, on this thread.
                unsafe { set(before) };
                Ok(())
            })));
        }
        let (guard, delete_guard) = (self.guard(&stream)?, self.delete_guard);
        Ok(Some(HostWork::new(move || {
            // SAFETY: the guard is deleted once, on the thread that made it, since scopes stay on their thread.
            check(unsafe { delete_guard(guard as *mut c_void) }, "delete_cuda_stream_guard")
        })))
    }
}
