//! The bodies of the functions that `stream_api!` generates.

use super::{DeviceArg, Kind, Stream};
use crate::{Current, Device, DeviceContext, Guard, Result};

pub fn device_count<K: Kind>() -> Result<usize> {
    Ok(K::provider().runtime()?.devices().len())
}

pub fn get_device<K: Kind>() -> Result<Device> {
    Ok(K::provider().runtime()?.device(None)?.device())
}

pub fn set_device<K: Kind>(device: impl DeviceArg) -> Result<()> {
    device.resolve_in(K::provider())?.make_current()
}

pub fn enter_device<K: Kind>(device: impl DeviceArg) -> Result<Guard> {
    Guard::enter(device.resolve_in(K::provider())?, None)
}

pub fn synchronize<K: Kind>(device: impl DeviceArg) -> Result<()> {
    device.resolve_in(K::provider())?.synchronize()
}

pub fn context<K: Kind>(device: impl DeviceArg) -> Result<&'static DeviceContext> {
    device.resolve_in(K::provider())?.context()
}

pub fn default_stream<K: Kind>(device: impl DeviceArg) -> Result<Stream<K>> {
    device.resolve_in(K::provider())?.default_stream().cloned().map(Stream::wrap)
}

#[inline]
pub fn get_current_stream<K: Kind>(device: impl DeviceArg) -> Result<Current<Stream<K>>> {
    match device.bare_index() {
        Some(index) => K::provider().current_stream(index).map(Current::retype),
        None => device.resolve_in(K::provider())?.current_stream().map(Current::retype),
    }
}

pub fn set_current_stream<K: Kind>(stream: &Stream<K>) -> Result<Stream<K>> {
    crate::set_current_stream(stream).map(Stream::wrap)
}

pub fn set_process_stream<K: Kind>(stream: &Stream<K>) -> Result<Stream<K>> {
    crate::set_process_stream(stream).map(Stream::wrap)
}

pub fn clear_current_stream<K: Kind>(device: impl DeviceArg) -> Result<()> {
    device.resolve_in(K::provider())?.set_for_thread(None)
}
