//! Which library made a driver call, and at which line of the user's code.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::sys;
use crate::trace::Line;

/// What a Python program can tell of the calling thread. None of it may wait for the GIL.
pub struct Interpreter {
    /// The innermost line of the user's code.
    pub line: fn() -> Option<Line>,
    /// A library that is written in Python and has just been called, which the native stack does not show.
    pub library: fn() -> Option<&'static str>,
    /// The handle of a device's current stream.
    pub current_stream: fn(device: usize) -> Option<usize>,
}

pub static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// Has lines come from a Python program, and not from the native stack.
pub fn set_interpreter(interpreter: Interpreter) {
    INTERPRETER.get_or_init(|| interpreter);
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
const OTHERS_FILES: [&str; 7] =
    ["/rustc/", "/.cargo/", "/registry/src/", "/usr/include/", "/include/cuda", "/include/crt/", "tmpxft_"];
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
            found.push((name.as_str().unwrap_or_default().to_owned(), Line { file, number }));
        }
    });
    found
}

/// Call it inside a callback of the driver's. `kernel` is the symbol of what is launched, if anything is.
pub fn of_call(kernel: &str) -> (String, Option<Line>) {
    let interpreter = INTERPRETER.get();
    let (mut library, mut line, mut is_past_driver) = (String::new(), None, false);
    let _ = KNOWN.try_with(|known| {
        backtrace::trace(|frame| {
            let (address, mut known) = (frame.ip() as usize, known.borrow_mut());
            let code = known.entry(address).or_insert_with(|| describe(address));
            is_past_driver |= code.is_driver;
            if !is_past_driver || code.library.is_empty() {
                return true;
            }
            if library.is_empty() {
                library.clone_from(&code.library);
            }
            let native = || {
                // nvcc launches through a host function that has the kernel's own symbol, and its line.
                let mut lines = code.lines.get_or_init(|| users_lines(address)).iter();
                lines.find(|(symbol, _)| symbol != kernel).map(|(_, line)| line.clone())
            };
            line = interpreter.map_or_else(native, |python| (python.line)());
            interpreter.is_none() && line.is_none()
        })
    });
    let in_python = interpreter
        .filter(|_| library.starts_with("cuda.") || library == "ctypes")
        .and_then(|python| (python.library)());
    (in_python.map_or(library, str::to_owned), line)
}
