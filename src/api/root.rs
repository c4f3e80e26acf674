//! The functions of a backend's module, for a device of any backend.
//!
//! Each can fail with `Unavailable` if the backend does not open, with `InvalidArgument` if there is no such
//! device, and with `Forked` in a forked child whose parent had opened that backend.

use super::current::Current;
use super::devices::{OpenBackend, OpenDevice, plugin_errors};
use super::modules::native;
use super::scope::Guard;
use super::stream::Stream;
use super::typed::Kind as _;
use crate::backend::Capabilities;
use crate::backend::built_in::{self, Source};
use crate::backend::names::{Device, ToDevice};
use crate::error::Result;
use crate::link;

/// A device of [`native`](crate::native): the current one for `None`.
impl ToDevice for Option<usize> {
    #[inline]
    fn to_device(&self) -> Result<Device> {
        Ok(Device { name: OpenBackend::of(native::Kind::provider())?.0.name, index: *self })
    }
}

/// The device of [`native`](crate::native) with this index.
impl ToDevice for usize {
    #[inline]
    fn to_device(&self) -> Result<Device> {
        Some(*self).to_device()
    }
}

fn open(device: impl ToDevice) -> Result<OpenDevice> {
    OpenDevice::open(device.to_device()?)
}

/// A device's current stream on this thread. It never waits for the device, and never starts one.
///
/// # Errors
/// `Unavailable` if the backend does not open, `InvalidArgument` if there is no such device, and `Framework` if
/// an attached one cannot be read.
#[inline]
pub fn get_current_stream(device: impl ToDevice) -> Result<Current> {
    let device = device.to_device()?;
    OpenBackend::named(&device.name)?.current_stream(device.index)
}

/// Makes `stream` current for its device on this thread, and returns what was. Inside a scope, a task or a cpu
/// stream's work, this ends with that. The current device does not change.
///
/// # Errors
/// `Framework` if an attached one refuses the stream. Nothing has changed then.
pub fn set_current_stream(stream: &Stream) -> Result<Stream> {
    let previous = get_current_stream(stream.device())?.to_stream();
    set_for_thread(stream).map(|()| previous)
}

/// As [`set_current_stream`], without the read.
#[doc(hidden)]
pub fn set_for_thread(stream: &Stream) -> Result<()> {
    link::set_for_thread(stream.0.device(), Some(stream.0.clone()))
}

/// Makes `stream` current for its device on every thread that has no setting of its own, and returns the
/// process's previous stream.
///
/// # Errors
/// `Unsupported` while a framework is attached that has no process-wide stream, such as PyTorch.
pub fn set_process_stream(stream: &Stream) -> Result<Stream> {
    link::set_for_process(stream.handle()).map(Stream)
}

/// Has this thread follow the process's stream again. Inside a scope, this ends with that scope.
///
/// # Errors
/// As for [`get_current_stream`].
pub fn clear_current_stream(device: impl ToDevice) -> Result<()> {
    open(device)?.clear_stream()
}

/// A device's own stream: the null stream on a GPU.
///
/// # Errors
/// `Unavailable` if the backend does not open, and `InvalidArgument` if there is no such device.
pub fn default_stream(device: impl ToDevice) -> Result<Stream> {
    open(device)?.default_stream()
}

/// How many devices a backend has.
///
/// # Errors
/// `Unavailable`, with what was looked for, if the backend does not open.
pub fn device_count(backend: &str) -> Result<usize> {
    Ok(OpenBackend::open(backend)?.description().device_count)
}

/// The device of a backend that its driver has current on this thread.
///
#[doc = vendor_call!(device, "cuCtxGetCurrent", "hipGetDevice")]
///
/// # Errors
/// As for [`device_count`], and the driver's.
pub fn get_device(backend: &str) -> Result<Device> {
    Ok(OpenBackend::open(backend)?.device(None)?.name())
}

/// Makes a device current, in its backend, on this thread.
///
#[doc = vendor_call!(device, "cuCtxSetCurrent", "hipSetDevice")]
///
/// # Errors
/// As for [`default_stream`], and the driver's.
pub fn set_device(device: impl ToDevice) -> Result<()> {
    open(device)?.make_current()
}

/// Makes a device current until the guard is dropped.
///
/// # Errors
/// As for [`set_device`].
pub fn enter_device(device: impl ToDevice) -> Result<Guard> {
    open(device)?.enter()
}

/// Waits for every stream of a device.
///
#[doc = vendor_call!(device, "cuCtxSynchronize", "hipDeviceSynchronize")]
///
/// # Errors
/// As for [`set_device`], and `Capturing` while onestream captures on the device or the current stream is
/// being captured.
pub fn synchronize(device: impl ToDevice) -> Result<()> {
    open(device)?.synchronize()
}

/// A backend that opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackendInfo {
    /// The file that it loaded.
    pub library: String,
    /// Its devices, with their product names.
    pub devices: Vec<(Device, String)>,
    /// What it supports.
    pub capabilities: Capabilities,
}

fn describe(backend: OpenBackend) -> Result<BackendInfo> {
    let devices =
        backend.0.devices().iter().map(|device| Ok((device.name(), link::device_name(device.into())?)));
    let description = backend.description();
    Ok(BackendInfo {
        library: description.library.clone(),
        devices: devices.collect::<Result<_>>()?,
        capabilities: description.capabilities,
    })
}

/// Every backend and plugin by name, with its devices or the reason why it is unavailable. This loads the
/// drivers, but creates no context.
pub fn backends() -> Vec<(String, Result<BackendInfo>)> {
    let mut all = Vec::new();
    for known in &built_in::ALL {
        if matches!(known.source, Source::Plugins) {
            let added = OpenBackend::added().unwrap_or_default();
            all.extend(added.iter().map(|backend| (backend.name().to_owned(), describe(*backend))));
            if added.iter().any(|backend| backend.is_plugin()) {
                let errors = plugin_errors().unwrap_or_default();
                all.extend(errors.into_iter().map(|error| (known.name.to_owned(), Err(error))));
                continue;
            }
        }
        all.push((known.name.to_owned(), OpenBackend::open(known.name).and_then(describe)));
    }
    all
}
