//! Opening a vendor's library, with errors that say what was tried.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::os::libraries::Handle;

/// A shared library that stays loaded for the life of the process.
#[derive(Clone, Debug)]
pub struct Library {
    pub(crate) handle: Handle,
    path: PathBuf,
}

impl Library {
    /// Loads the first of `candidates` that loads. A bare file name is looked for on the library path.
    ///
    /// # Errors
    /// `Unavailable` if none does. Its text says that `what` did not load, gives `remedy`, and lists each
    /// candidate with the linker's reason.
    ///
    /// # Safety
    /// Loading runs a library's initializers, which must be sound.
    pub unsafe fn load(
        what: &str,
        candidates: impl IntoIterator<Item = PathBuf>,
        remedy: &str,
    ) -> Result<Self> {
        let mut reasons = Vec::new();
        for path in candidates {
            // SAFETY: by this function's contract.
            match unsafe { Handle::load(&path) } {
                Ok(handle) => return Ok(Self { handle, path }),
                Err(reason) if reason.starts_with(&*path.to_string_lossy()) => reasons.push(reason),
                Err(reason) => reasons.push(format!("{}: {reason}", path.display())),
            }
        }
        Err(Error::unavailable(format!("{what} did not load: {remedy}. Tried: {}", reasons.join("; "))))
    }

    /// The candidate that loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The function called `name`, or `None` if the library has none.
    ///
    /// # Safety
    /// `F` must be that function's pointer type.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: by this function's contract.
        unsafe { self.handle.function(name) }
    }
}

/// A path from the environment. An empty value counts as none.
#[cfg(any(feature = "cuda", feature = "hip", feature = "xpu"))]
pub(crate) fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
