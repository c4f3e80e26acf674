//! One pointer that every copy of this crate in the process can find.
//!
//! An exported symbol would not do: programs export none, and two versions of the crate in one file would
//! clash. So each copy has a word of its own, marked in a way that shows in its file's headers. The dynamic linker
//! lists the files in load order, and the word of the first copy is the shared one.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;

use super::libraries::Handle;
use super::platform::{file_of, words};
use crate::error::{Error, Result};

/// The shared pointer, which starts as null.
pub(crate) fn shared() -> Result<&'static AtomicPtr<c_void>> {
    loop {
        let first = words().into_iter().next().ok_or_else(|| {
            Error::unsupported(format!(
                "copies of onestream cannot find each other in this {} program, so each would have its own current \
                 stream: use a processor that features.md lists, and keep the linker section .note.onestream",
                std::env::consts::ARCH
            ))
        })?;
        // Once pinned it stays the first forever. It may have been unloaded just before, so look again.
        Handle::pin(&first.0);
        if words().first() == Some(&first) {
            // SAFETY: the word is aligned, zeroed at load, only ever used atomically, and never unloaded.
            return Ok(unsafe { AtomicPtr::from_ptr(first.1 as *mut *mut c_void) });
        }
    }
}

/// Keeps the file that holds this copy loaded forever, since threads and other copies point into it.
pub(crate) fn pin_this_copy() {
    if let Some(file) = file_of(pin_this_copy as *const () as usize) {
        Handle::pin(&file);
    }
}

/// Whether the file that holds `address` has a copy that meets the others here.
pub(crate) fn takes_part(address: usize) -> bool {
    words().into_iter().any(|(_, word)| file_of(word) == file_of(address))
}
