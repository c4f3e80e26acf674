//! Plain host memory.
#![allow(unsafe_code)]

#[cfg(any(feature = "cuda", feature = "hip", feature = "xpu"))]
pub(crate) use super::platform::is_mapped;
use crate::error::{Error, ErrorKind, Result};

/// What every allocation's address is a multiple of.
pub(crate) const ALIGNMENT: usize = 16;

/// The address of `len` zeroed bytes. Large allocations are not touched, so they cost nothing until used.
pub(crate) fn allocate_zeroed(len: usize) -> Result<usize> {
    // SAFETY: calloc takes any size.
    match unsafe { libc::calloc(len, 1) } as usize {
        0 => {
            Err(Error::new(ErrorKind::OutOfMemory, format!("the host has no {len} bytes free: ask for less")))
        }
        address => Ok(address),
    }
}

/// # Safety
/// `address` must come from [`allocate_zeroed`], and never be used again.
pub(crate) unsafe fn free(address: usize) {
    // SAFETY: by this function's contract.
    unsafe { libc::free(address as *mut _) }
}
