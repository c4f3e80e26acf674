//! What Linux and macOS have in common.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Its symbols are bound now, because a lazy binding that fails kills the process.
///
/// # Safety
/// The library's initializers run, and must be sound.
pub(crate) unsafe fn load(path: &Path) -> Result<usize, String> {
    // SAFETY: by this function's contract.
    unsafe { open(path, libc::RTLD_NOW | libc::RTLD_LOCAL | libc::RTLD_NODELETE) }
}

pub(crate) fn reopen(path: &Path) -> Option<usize> {
    // SAFETY: with RTLD_NOLOAD no initializer runs.
    unsafe { open(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}

unsafe fn open(path: &Path, flags: c_int) -> Result<usize, String> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|cause| cause.to_string())?;
    // SAFETY: the callers vouch for the initializers, and dlerror gives null or a C string.
    unsafe {
        match libc::dlopen(if path.is_empty() { std::ptr::null() } else { path.as_ptr() }, flags) as usize {
            0 => Err(crate::os::libraries::text_or(libc::dlerror(), "it did not load")),
            library => Ok(library),
        }
    }
}

/// # Safety
/// `library` must come from `reopen`, and never be used again.
pub(crate) unsafe fn close(library: usize) {
    // SAFETY: by this function's contract.
    unsafe { libc::dlclose(library as *mut c_void) };
}

/// # Safety
/// `library` must be open.
pub(crate) unsafe fn symbol(library: usize, name: &CStr) -> usize {
    // SAFETY: by this function's contract.
    unsafe { libc::dlsym(library as *mut c_void, name.as_ptr()) as usize }
}

pub(crate) fn file_of(address: usize) -> Option<PathBuf> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: dladdr fills `info` when it succeeds, with the file's name as a C string.
    unsafe {
        (libc::dladdr(address as *const c_void, info.as_mut_ptr()) != 0)
            .then(|| path_from_bytes(CStr::from_ptr(info.assume_init().dli_fname).to_bytes()))
    }
}

/// # Safety
/// `in_child` must neither allocate nor lock.
pub(crate) unsafe fn around_fork(
    before: extern "C" fn(),
    in_parent: extern "C" fn(),
    in_child: extern "C" fn(),
) {
    // SAFETY: by this function's contract.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

#[cfg(any(feature = "cuda", feature = "hip", feature = "xpu"))]
pub(crate) fn is_mapped(address: usize) -> bool {
    // SAFETY: neither call reads the memory at `address`; MS_ASYNC only looks the mapping up.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::msync((address / page * page) as *mut _, 1, libc::MS_ASYNC) == 0
    }
}
