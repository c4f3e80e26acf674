//! Opening a vendor's library, with errors that say what was tried.
#![allow(unsafe_code)]

use std::path::Path;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

/// Opens `path` for good. Symbols are bound now, because a lazy binding that fails kills the process.
pub(crate) fn open(path: &Path) -> Result<libloading::Library, String> {
    // SAFETY: the initializers that run are those of a library that the user installed or named.
    let opened = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL | libc::RTLD_NODELETE) };
    opened.map(Into::into).map_err(|error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    })
}

#[cfg(any(feature = "cuda", feature = "hip", feature = "xpu"))]
pub(crate) use vendor::*;

#[cfg(any(feature = "cuda", feature = "hip", feature = "xpu"))]
mod vendor {
    use std::ffi::{CStr, c_char};
    use std::path::PathBuf;

    use crate::backend::{Adopted, RawStream};
    use crate::{Error, Result};

    /// The handle that means another stream on every thread.
    pub(crate) const PER_THREAD: usize = 2;

    /// A path from the environment. An empty value counts as none.
    #[cfg(any(feature = "hip", feature = "xpu"))]
    pub(crate) fn variable(name: &str) -> Option<PathBuf> {
        std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    /// Opens the first candidate that loads.
    pub(crate) fn first(
        what: &str,
        candidates: Vec<PathBuf>,
        remedy: &str,
    ) -> Result<(libloading::Library, PathBuf)> {
        let mut reasons = Vec::new();
        for path in candidates {
            match super::open(&path) {
                Ok(library) => return Ok((library, path)),
                Err(reason) if reason.starts_with(&*path.to_string_lossy()) => reasons.push(reason),
                Err(reason) => reasons.push(format!("{}: {reason}", path.display())),
            }
        }
        Err(Error::unavailable(format!("{what} did not load: {remedy}. Tried: {}", reasons.join("; "))))
    }

    /// Settles the handles that CUDA-like runtimes reserve, and turns away numbers that cannot be streams.
    pub(crate) fn screen_handle(device: usize, handle: usize) -> Result<Option<Adopted>> {
        match handle {
            0 | 1 => Ok(Some(Adopted::new(RawStream::new(device, 0), 0))),
            PER_THREAD => {
                Ok(Some(Adopted { per_thread: true, ..Adopted::new(RawStream::new(device, handle), 0) }))
            }
            _ if is_mapped(handle) => Ok(None),
            _ => Err(Error::invalid(format!(
                "{handle:#x} points to no memory, so it is no stream: pass a raw handle, not an id or an index"
            ))),
        }
    }

    /// Runtimes follow a handle without checking it.
    fn is_mapped(address: usize) -> bool {
        // SAFETY: neither call reads the memory at `address`; MS_ASYNC only looks the mapping up.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::msync((address / page * page) as *mut _, 1, libc::MS_ASYNC) == 0
        }
    }

    /// # Safety
    /// `text` must be null or a C string.
    pub(crate) unsafe fn text_or(text: *const c_char, fallback: &str) -> String {
        if text.is_null() {
            return fallback.to_owned();
        }
        // SAFETY: by this function's contract.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
    }
}
