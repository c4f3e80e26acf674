//! Which copy of the library holds the state: the first that is used. Later ones find it and join it.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering};

use onestream::__front::{contain, join_loaded, table};
use onestream::Result;

static IN_USE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// Settles whose state this copy uses, and returns that copy's table.
pub fn start() -> Result<*const c_void> {
    if IN_USE.load(Ordering::Acquire).is_null() {
        join_loaded()?;
        IN_USE.store(table()?.cast_mut(), Ordering::Release);
    }
    Ok(IN_USE.load(Ordering::Acquire))
}

#[unsafe(no_mangle)]
pub extern "C" fn onestream_table() -> *const c_void {
    contain(start).map_err(crate::status::report).unwrap_or(std::ptr::null())
}

/// Null until this copy has been used.
#[unsafe(no_mangle)]
pub extern "C" fn onestream_table_in_use() -> *const c_void {
    IN_USE.load(Ordering::Acquire)
}
