//! The dynamic linker: what it has loaded, and loading more.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Calls `visit` with the path and the record of each shared object, in load order. None can be unloaded meanwhile.
pub(super) fn for_each<F: FnMut(PathBuf, &libc::dl_phdr_info)>(mut visit: F) {
    unsafe extern "C" fn each<F: FnMut(PathBuf, &libc::dl_phdr_info)>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the linker passes a valid record with a C string, and `visit` is the closure below.
        unsafe {
            (*visit.cast::<F>())(path_from_bytes(CStr::from_ptr((*info).dlpi_name).to_bytes()), &*info)
        };
        0
    }
    // SAFETY: `each` has the callback's signature, and `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each::<F>), (&raw mut visit).cast()) };
}

/// The shared objects in the process, in load order. The program itself has an empty path.
pub(crate) fn loaded() -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for_each(|path, _| paths.push(path));
    paths
}

/// The first loaded library whose file name starts with `prefix`.
pub(crate) fn find_loaded(prefix: &str) -> Option<PathBuf> {
    let matches = |name: &OsStr| name.as_bytes().starts_with(prefix.as_bytes());
    loaded().into_iter().find(|path| path.file_name().is_some_and(matches))
}

/// An open library. It is never closed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handle(usize);

impl Handle {
    /// Loads `path`. Its symbols are bound now, because a lazy binding that fails kills the process.
    ///
    /// # Safety
    /// The library's initializers run, and must be sound.
    pub unsafe fn load(path: &Path) -> Result<Self, String> {
        // SAFETY: by this function's contract.
        unsafe { Self::open(path, libc::RTLD_NOW | libc::RTLD_LOCAL | libc::RTLD_NODELETE) }
    }

    /// Keeps a library that is loaded already from ever being unloaded. An empty path is the global scope.
    pub fn pin(path: &Path) -> Option<Self> {
        // SAFETY: with RTLD_NOLOAD no initializer runs.
        unsafe { Self::open(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
    }

    unsafe fn open(path: &Path, flags: c_int) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|cause| cause.to_string())?;
        // SAFETY: the callers vouch for the initializers, and dlerror gives null or a C string.
        unsafe {
            match libc::dlopen(if path.is_empty() { std::ptr::null() } else { path.as_ptr() }, flags) as usize
            {
                0 => Err(text_or(libc::dlerror(), "it did not load")),
                handle => Ok(Self(handle)),
            }
        }
    }

    /// # Safety
    /// `F` must be the function pointer type of `name`.
    pub unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the handle is open, and the caller vouches for the type.
        unsafe {
            let address = libc::dlsym(self.0 as *mut c_void, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }

    /// The form that bindgen's loaders take. They keep it for good.
    #[cfg(any(feature = "hip", feature = "xpu", feature = "custom-device"))]
    pub fn into_libloading(self) -> libloading::Library {
        // SAFETY: the handle is from dlopen. Closing it could not unload a library that `load` opened.
        unsafe { libloading::os::unix::Library::from_raw(self.0 as *mut c_void) }.into()
    }
}

/// A function of a loaded library, which is pinned only if it has it. An empty path searches the global scope.
///
/// # Safety
/// `F` must be the function pointer type of `name`.
pub(crate) unsafe fn function<F: Copy>(library: &Path, name: &CStr) -> Option<F> {
    let handle = Handle::pin(library)?;
    // SAFETY: the caller vouches for the type, and a handle that is closed is not used again.
    unsafe {
        let found = handle.function(name);
        if found.is_none() {
            libc::dlclose(handle.0 as *mut c_void);
        }
        found
    }
}

/// # Safety
/// `text` must be null or a C string.
pub(crate) unsafe fn text_or(text: *const std::ffi::c_char, fallback: &str) -> String {
    if text.is_null() {
        return fallback.to_owned();
    }
    // SAFETY: by this function's contract.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
