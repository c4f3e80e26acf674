//! Which thread and which library made a driver call, and where in the user's code.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::sys;
use crate::lock;
use crate::trace::{ANY_THREAD, Line, Place, ThreadId};

/// How many of the user's lines a place has, beside its innermost.
const CALLERS: usize = 3;

/// Where a thread is in a Python program.
#[derive(Clone, Default)]
pub struct PythonPlace {
    /// Its lines.
    pub place: Place,
    /// A library that is written in Python and is making the call, which the native stack does not show.
    pub library: Option<&'static str>,
}

/// What a Python program can tell of the calling thread. None of it may wait for the GIL.
pub struct Interpreter {
    /// `None` if the thread runs no Python code. The argument is the most callers to give.
    pub place: fn(usize) -> Option<PythonPlace>,
    /// The handle of a device's current stream.
    pub current_stream: fn(device: usize) -> Option<usize>,
}

pub static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// Has lines come from a Python program, and not from the native stack.
pub fn set_interpreter(interpreter: Interpreter) {
    INTERPRETER.get_or_init(|| interpreter);
}

/// Stands for the driver's own thread, which runs host functions.
pub const DRIVERS_THREAD: ThreadId = ThreadId::MAX;
/// Stands for the threads of PyTorch's autograd, which act for the thread that has called `backward`.
const AUTOGRAD: ThreadId = ThreadId::MAX - 1;

/// The latest thread to call the driver from the user's Python code, and its place. They stand in for a thread that runs
/// none of that code, such as autograd's while another is in `backward`.
static LATEST_THREAD: AtomicU32 = AtomicU32::new(ANY_THREAD);
static LATEST_PLACE: Mutex<Option<Place>> = Mutex::new(None);

fn own_thread() -> ThreadId {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    thread_local!(static OWN: Cell<Option<ThreadId>> = const { Cell::new(None) });
    let by_name = || {
        let mut name = [0_u8; 16];
        // SAFETY: a thread's name has at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        match () {
            () if [&b"onestream-await"[..], b"onestream-clean", b"onestream-wait"]
                .iter()
                .any(|ours| name.starts_with(ours)) =>
            {
                ANY_THREAD
            }
            () if name.starts_with(b"pt_autograd") => AUTOGRAD,
            () => NEXT.fetch_add(1, Relaxed),
        }
    };
    let own = OWN.get().unwrap_or_else(by_name);
    OWN.set(Some(own));
    own
}

/// The thread for which this one acts.
pub fn thread() -> ThreadId {
    Some(own_thread()).filter(|own| *own != AUTOGRAD).unwrap_or_else(|| LATEST_THREAD.load(Relaxed))
}

/// The processor time of one thread, which any thread can read.
#[derive(Clone, Copy)]
pub struct ThreadClock(libc::clockid_t);

impl ThreadClock {
    pub fn own() -> Option<Self> {
        let mut clock = 0;
        // SAFETY: the thread is this one, and `clock` is a local.
        (unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0).then_some(Self(clock))
    }

    /// `None` once the thread has ended.
    pub fn read(self) -> Option<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a local.
        (unsafe { libc::clock_gettime(self.0, &mut time) } == 0)
            .then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

/// `None` unless the program is a Python one.
pub fn python_place() -> Option<PythonPlace> {
    let mut own = (INTERPRETER.get()?.place)(CALLERS).unwrap_or_default();
    let mut latest = lock(&LATEST_PLACE);
    match (&own.place.line, &*latest) {
        (Some(_), _) if own_thread() != AUTOGRAD => {
            *latest = Some(own.place.clone());
            LATEST_THREAD.store(own_thread(), Relaxed);
        }
        (None, Some(latest)) => own.place = Place { library_line: own.place.library_line, ..latest.clone() },
        _ => {}
    }
    Some(own)
}

/// Parts of the paths of libraries. An empty name is one that only passes calls on.
const LIBRARIES: [(&str, &str); 19] = [
    ("/libcuda.so", ""),
    ("/libcudart", ""),
    ("/libsanitizer-public", ""),
    ("/libcublas", "cuBLAS"),
    ("/libcudnn", "cuDNN"),
    ("/libcufft", "cuFFT"),
    ("/libnccl", "NCCL"),
    ("/libtorch", "PyTorch"),
    ("/libc10", "PyTorch"),
    ("/cupy", "CuPy"),
    ("triton", "Triton"),
    ("/cuda_utils", "Triton"),
    ("/jax", "JAX"),
    ("/paddle/", "Paddle"),
    ("/cuda/core/", "cuda.core"),
    ("/cuda/bindings/", "cuda.bindings"),
    ("/libffi", "ctypes"),
    ("/onestream/_native", "onestream"),
    ("/libonestream.so", "onestream"),
];

/// Parts of the paths of source files that are not the user's, and the starts of such functions' names.
const OTHERS_FILES: [&str; 9] = [
    "/sysdeps/",
    "/csu/",
    "/rustc/",
    "/.cargo/",
    "/registry/src/",
    "/usr/include/",
    "/include/cuda",
    "/include/crt/",
    "tmpxft_",
];
const OTHERS_FUNCTIONS: [&str; 5] =
    ["onestream::", "<onestream::", "onestream_capi::", "cudarc::", "__device_stub"];

#[derive(Default)]
struct Code {
    is_driver: bool,
    library: String,
    /// Looked up only when it is needed, since that reads debug information.
    lines: OnceLock<Vec<(String, Line)>>,
}

thread_local! {
    static KNOWN: RefCell<FxHashMap<usize, Code>> = RefCell::default();
}

fn describe(address: usize) -> Code {
    // SAFETY: all zeros are a valid `Dl_info`, and `dladdr` leaves its path null or points it at a C string.
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address as _, &mut info);
        sys::text(info.dli_fname)
    };
    // The recorder may lie below a folder that is named after any library.
    let tail = path.rfind("-packages/").or(path.rfind('/')).map_or(path, |start| &path[start..]);
    let tail = if path.contains("/onestream/_native") { path } else { tail };
    let known = LIBRARIES.iter().find(|(part, _)| tail.contains(part)).map(|(_, name)| *name);
    let library = known.unwrap_or_else(|| path.rsplit('/').next().unwrap_or(path)).to_owned();
    Code { is_driver: tail.contains(LIBRARIES[0].0), library, lines: OnceLock::new() }
}

/// The user's lines at an address with their functions' symbols. There are several if calls were inlined.
fn users_lines(address: usize) -> Vec<(String, Line)> {
    let mut found = Vec::new();
    backtrace::resolve(address as _, |symbol| {
        let (Some(name), Some(file), Some(number)) = (symbol.name(), symbol.filename(), symbol.lineno())
        else {
            return;
        };
        let (function, file) = (name.to_string(), file.to_string_lossy().into_owned());
        if !OTHERS_FILES.iter().any(|part| file.contains(part))
            && !OTHERS_FUNCTIONS.iter().any(|start| function.starts_with(start))
        {
            found.push((name.as_str().unwrap_or_default().to_owned(), Line { file: file.into(), number }));
        }
    });
    found
}

/// The library that has called the driver, or for a call that is not the driver's, the recorder. With `wants_place`
/// it gives the user's lines too. `kernel` is the symbol of what is launched, if anything is.
pub fn native(kernel: &str, wants_place: bool) -> (String, Place) {
    let (mut library, mut lines, mut is_past_recorder) = (String::new(), Vec::new(), false);
    let _ = KNOWN.try_with(|known| {
        backtrace::trace(|frame| {
            let (address, mut known) = (frame.ip() as usize, known.borrow_mut());
            let code = known.entry(address).or_insert_with(|| describe(address));
            // The recorder is called by the driver, by PyTorch's allocator, or as a signal's handler.
            is_past_recorder |=
                code.is_driver || code.library == "PyTorch" || code.library.starts_with("libc.so");
            if !is_past_recorder || code.library.is_empty() {
                return true;
            }
            if library.is_empty() {
                library.clone_from(&code.library);
            }
            if wants_place {
                // nvcc launches through a host function that has the kernel's own symbol, and its line.
                let own = code
                    .lines
                    .get_or_init(|| users_lines(address))
                    .iter()
                    .filter(|(symbol, _)| symbol != kernel);
                lines.extend(own.map(|(_, line)| line.clone()));
            }
            wants_place && lines.len() <= CALLERS
        })
    });
    let mut lines = lines.into_iter();
    (library, Place { line: lines.next(), callers: lines.take(CALLERS).collect(), library_line: None })
}
