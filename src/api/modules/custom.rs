//! Streams on devices that a PaddlePaddle plugin drives. Where no type is named, the first loaded is meant.

use crate::api::devices::{OpenBackend, plugin_errors};
use crate::backend::Provider;
use crate::error::{Error, Result};

static PROVIDER: Provider = Provider::built_in("custom");

crate::stream_api!(name: "custom", provider: PROVIDER);

/// Loads a plugin file, and returns its device type. Loading the same file again changes nothing.
///
/// The file is native code, and runs with the process's rights.
///
/// # Errors
/// `Unavailable` if the file is no usable plugin or its type is taken, `Plugin` if it fails to start, and
/// `Unsupported` on other systems than Linux.
pub fn load(path: impl AsRef<std::path::Path>) -> Result<&'static str> {
    Ok(OpenBackend::load_plugin(path.as_ref())?.name())
}

/// The types of the loaded plugins, in load order, those in `CUSTOM_DEVICE_ROOT` included.
///
/// # Errors
/// Only if the process's engine is of an incompatible version.
pub fn device_types() -> Result<Vec<&'static str>> {
    let added = OpenBackend::added()?;
    Ok(added.into_iter().filter(|backend| backend.is_plugin()).map(OpenBackend::name).collect())
}

/// One error for each file in `CUSTOM_DEVICE_ROOT` that did not load.
///
/// # Errors
/// Only if the process's engine is of an incompatible version.
pub fn load_errors() -> Result<Vec<Error>> {
    plugin_errors()
}
