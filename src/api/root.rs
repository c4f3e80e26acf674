//! The functions of a backend's module, for a device of any backend.

use crate::backend::Capabilities;
use crate::backend::names::Name;
use crate::runtime::{Runtime, registry};
use crate::{Current, Device, Guard, Result, Stream, ToDevice};

/// A device's current stream on this thread.
#[inline]
pub fn get_current_stream(device: impl ToDevice) -> Result<Current> {
    device.to_device()?.resolve()?.current_stream()
}

/// Has this thread follow the process's stream again. Inside a scope, this ends with that scope.
pub fn clear_current_stream(device: impl ToDevice) -> Result<()> {
    device.to_device()?.resolve()?.set_for_thread(None)
}

/// A device's own stream: the null stream on a GPU.
pub fn default_stream(device: impl ToDevice) -> Result<Stream> {
    device.to_device()?.resolve()?.default_stream().cloned()
}

/// How many devices a backend has.
pub fn device_count(backend: &str) -> Result<usize> {
    Ok(open(backend)?.devices().len())
}

/// The device of a backend that its driver has current on this thread.
pub fn get_device(backend: &str) -> Result<Device> {
    Ok(open(backend)?.device(None)?.device())
}

/// Makes a device current, in its backend, on this thread.
pub fn set_device(device: impl ToDevice) -> Result<()> {
    device.to_device()?.resolve()?.make_current()
}

/// Makes a device current until the guard is dropped.
pub fn enter_device(device: impl ToDevice) -> Result<Guard> {
    Guard::enter(device.to_device()?.resolve()?, None)
}

/// Waits for every stream of a device.
pub fn synchronize(device: impl ToDevice) -> Result<()> {
    device.to_device()?.resolve()?.synchronize()
}

/// Opens the backend called `name`.
pub fn open(name: &str) -> Result<&'static Runtime> {
    registry::find(Name::parse(name.trim())?)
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

/// Every backend and plugin by name, with its devices or the reason why it is unavailable. This loads the
/// drivers, but creates no context.
pub fn backends() -> Vec<(String, Result<BackendInfo>)> {
    let info = |runtime: &'static Runtime| {
        let devices = runtime.devices().iter().map(|state| Ok((state.device(), state.product_name()?)));
        let description = runtime.description.clone();
        Ok(BackendInfo {
            library: description.library,
            devices: devices.collect::<Result<_>>()?,
            capabilities: description.capabilities,
        })
    };
    let built_in = |name: &str| (name.to_owned(), open(name).and_then(info));
    let mut all = Vec::from(["cuda", "hip", "xpu"].map(built_in));
    let added = registry::added_backends().unwrap_or_default();
    all.extend(added.iter().map(|runtime| (runtime.name().to_owned(), info(runtime))));
    if added.iter().any(|runtime| runtime.is_plugin) {
        all.extend(
            registry::plugin_errors()
                .unwrap_or_default()
                .into_iter()
                .map(|error| ("custom".to_owned(), Err(error))),
        );
    } else {
        all.push(built_in("custom"));
    }
    all.push(built_in("cpu"));
    all
}
