//! Loading the CUDA driver, and turning its statuses into errors.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};

use crate::backend::loader;
use crate::{Error, ErrorKind, Result};

/// cudarc panics on a missing symbol, so each one that this crate reaches through it is looked up first.
const REQUIRED: &str = "cuInit cuGetErrorName cuGetErrorString cuDeviceGet cuDeviceGetCount cuDeviceGetName \
    cuDeviceGetAttribute cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxGetState \
    cuCtxGetCurrent cuCtxSetCurrent cuCtxGetDevice cuCtxSynchronize cuCtxGetStreamPriorityRange \
    cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamGetCtx cuStreamGetPriority cuStreamQuery \
    cuStreamSynchronize cuStreamWaitEvent cuLaunchHostFunc cuEventCreate cuEventDestroy_v2 cuEventRecord \
    cuEventQuery cuEventSynchronize cuMemGetInfo_v2 cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost \
    cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemsetD8Async cuStreamIsCapturing \
    cuThreadExchangeStreamCaptureMode cuStreamBeginCapture_v2 cuStreamEndCapture cuGraphInstantiateWithFlags \
    cuGraphLaunch cuGraphDestroy cuGraphExecDestroy";

type Unused = *mut c_void;

/// The functions whose names in cudarc depend on the CUDA version that the application built it for.
pub(super) struct Driver {
    pub path: PathBuf,
    pub elapsed_time: unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult,
    pub capture_info:
        unsafe extern "C" fn(sys::CUstream, *mut u32, *mut u64, Unused, Unused, Unused) -> CUresult,
}

/// Loads the driver that cudarc will load, and checks that it has all we need.
pub(super) fn load() -> Result<&'static Driver> {
    static DRIVER: OnceLock<Driver> = OnceLock::new();
    if let Some(driver) = DRIVER.get() {
        return Ok(driver);
    }
    let (library, path) = loader::first(
        "NVIDIA's driver",
        vec!["libcuda.so".into(), "libcuda.so.1".into()],
        "install it, or add its folder to LD_LIBRARY_PATH",
    )?;
    for name in REQUIRED.split_whitespace() {
        // SAFETY: the address is not used.
        unsafe { symbol::<Unused>(&library, name) }?;
    }
    // SAFETY: these are the functions' signatures, and the library is never unloaded.
    let (elapsed_time, capture_info) =
        unsafe { (symbol(&library, "cuEventElapsedTime")?, symbol(&library, "cuStreamGetCaptureInfo_v2")?) };
    Ok(DRIVER.get_or_init(|| Driver { path, elapsed_time, capture_info }))
}

unsafe fn symbol<T: Copy>(library: &libloading::Library, name: &str) -> Result<T> {
    // SAFETY: the caller names the type.
    unsafe { library.get::<T>(name).map(|symbol| *symbol) }.map_err(|_| {
        Error::unavailable(format!("libcuda has no {name}: install a driver for CUDA 11.4 or later"))
    })
}

/// Calls a driver function and gives its status.
macro_rules! cu_status {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: `load` found the symbol. Handles are live by the contract of `Backend`, ranges of memory
        // are valid by that of the calling function, and every other pointer is to a local.
        unsafe { cudarc::driver::sys::$function($($argument),*) }
    };
}

/// Calls a driver function and checks its status.
macro_rules! cu {
    ($function:ident($($argument:expr),*)) => {
        $crate::backend::cuda::driver::check(cu_status!($function($($argument),*)), stringify!($function))
    };
}

#[inline]
pub(super) fn check(status: CUresult, operation: &str) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(error(status, operation)) }
}

/// The answer of a query.
#[inline]
pub(super) fn readiness(status: CUresult, operation: &str) -> Result<bool> {
    if status == CUresult::CUDA_ERROR_NOT_READY { Ok(false) } else { check(status, operation).map(|()| true) }
}

#[cold]
pub(crate) fn error(status: CUresult, operation: &str) -> Error {
    let (mut name, mut text) = (std::ptr::null(), std::ptr::null());
    cu_status!(cuGetErrorName(status, &mut name));
    cu_status!(cuGetErrorString(status, &mut text));
    // SAFETY: the driver leaves each null or points it at a static string.
    let (name, text) =
        unsafe { (loader::text_or(name, "unnamed"), loader::text_or(text, "the driver failed")) };
    let code = status as i64;
    let (kind, advice) = match code {
        _ if operation == "cuInit" => (ErrorKind::Unavailable, ": check nvidia-smi and CUDA_VISIBLE_DEVICES"),
        2 => (ErrorKind::OutOfMemory, ": free some memory, or ask for less"),
        900..=908 => {
            (ErrorKind::Capturing, ": join every side stream, and wait for nothing, inside a capture")
        }
        _ => (ErrorKind::Driver, ""),
    };
    Error::new(kind, format!("{text}{advice}")).with_status(code, name).during("cuda", operation)
}

/// Runs `body` in relaxed capture mode, where it cannot ruin another thread's global-mode capture.
#[inline]
pub(super) fn relaxed<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    const RELAXED: sys::CUstreamCaptureMode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    let mut mode = RELAXED;
    cu!(cuThreadExchangeStreamCaptureMode(&mut mode))?;
    let result = body();
    if mode != RELAXED {
        // The mode came from the driver, so it has no reason to refuse, and `result` must not be lost.
        cu_status!(cuThreadExchangeStreamCaptureMode(&mut mode));
    }
    result
}
