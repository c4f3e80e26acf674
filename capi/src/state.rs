//! The two symbols by which copies of onestream find this library's table.
#![allow(unsafe_code)]

use std::ffi::c_void;

use onestream::__front::{contain, table, table_in_use};

#[unsafe(no_mangle)]
pub extern "C" fn onestream_table() -> *const c_void {
    contain(table).map_err(crate::status::report).unwrap_or(std::ptr::null())
}

/// Null until some copy has been used. It is for other copies, and so not in the header.
#[unsafe(no_mangle)]
pub extern "C" fn onestream_table_in_use() -> *const c_void {
    contain(|| Ok(table_in_use())).unwrap_or(std::ptr::null())
}
