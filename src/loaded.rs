//! What the dynamic linker already has in this process. Nothing here loads a library.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The shared objects in the process, in load order. The program itself has an empty path.
pub(crate) fn libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the linker passes a valid record with a C string, and `paths` is the vector below.
        let (name, paths) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *paths.cast::<Vec<PathBuf>>()) };
        paths.push(OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    let mut paths = Vec::new();
    // SAFETY: `note` has the callback's signature, and `paths` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}

/// The first loaded library whose file name starts with `prefix`.
pub(crate) fn library(prefix: &str) -> Option<PathBuf> {
    let matches = |name: &OsStr| name.as_bytes().starts_with(prefix.as_bytes());
    libraries().into_iter().find(|path| path.file_name().is_some_and(matches))
}

/// A function of a loaded library, which then stays loaded. An empty path searches the global scope.
///
/// # Safety
/// `F` must be the function pointer type of `name`.
pub(crate) unsafe fn function<F: Copy>(library: &Path, name: &CStr) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
    let path = CString::new(library.as_os_str().as_bytes()).ok()?;
    let path = if path.is_empty() { std::ptr::null() } else { path.as_ptr() };
    // SAFETY: with RTLD_NOLOAD no initializer runs, and the caller vouches for the type.
    unsafe {
        let handle = libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return None;
        }
        let address = libc::dlsym(handle, name.as_ptr());
        if address.is_null() {
            libc::dlclose(handle);
            return None;
        }
        Some(std::mem::transmute_copy(&address))
    }
}
