//! Backends and devices.
#![allow(unsafe_code)]

use std::ffi::c_char;

use onestream::__front::{OpenBackend, OpenDevice, path_from_bytes};
use onestream::{Device, Result};

use crate::status::{Out, c_text, export, invalid, not_null, put};

pub type Backend = Option<OpenBackend>;

/// `None` for the current device.
#[inline]
pub fn parse_index(device: i32) -> Result<Option<usize>> {
    #[cold]
    fn negative(device: i32) -> onestream::Error {
        invalid(format!("{device} is no device: use an index from 0 up, or ONESTREAM_CURRENT_DEVICE"))
    }
    if device < -1 { Err(negative(device)) } else { Ok(usize::try_from(device).ok()) }
}

#[inline]
pub fn resolve(backend: Backend, device: i32) -> Result<OpenDevice> {
    not_null!(backend);
    backend.device(parse_index(device)?)
}

pub fn index(device: Device) -> i32 {
    device.index().unwrap_or(0) as i32
}

export! {
    fn onestream_backend_open(name: *const c_char, backend: Out<OpenBackend>) {
        not_null!(backend);
        // SAFETY: the header asks for a C string.
        let name = unsafe { c_text(name, "name") }?;
        put(backend, OpenBackend::open(&name.to_string_lossy())?)
    }

    fn onestream_load_plugin(path: *const c_char, backend: Out<OpenBackend>) {
        not_null!(backend);
        // SAFETY: the header asks for a C string.
        let path = unsafe { c_text(path, "path") }?;
        put(backend, OpenBackend::load_plugin(&path_from_bytes(path.to_bytes()))?)
    }

    fn onestream_device_count(backend: Backend, count: Out<i32>) {
        not_null!(backend, count);
        put(count, backend.description().device_count as i32)
    }

    fn onestream_get_device(backend: Backend, device: Out<i32>) {
        not_null!(device);
        put(device, index(resolve(backend, -1)?.name()))
    }

    fn onestream_set_device(backend: Backend, device: i32) {
        resolve(backend, device)?.make_current()
    }

    fn onestream_device_synchronize(backend: Backend, device: i32) {
        resolve(backend, device)?.synchronize()
    }

    fn onestream_memory_info(backend: Backend, device: i32, free_bytes: Out<usize>, total_bytes: Out<usize>) {
        not_null!(free_bytes, total_bytes);
        let info = resolve(backend, device)?.memory_info()?;
        put(free_bytes, info.free).and(put(total_bytes, info.total))
    }

    fn onestream_priority_range(backend: Backend, device: i32, least: Out<i32>, greatest: Out<i32>) {
        not_null!(least, greatest);
        let range = resolve(backend, device)?.priority_range()?;
        put(least, range.least).and(put(greatest, range.greatest))
    }
}
