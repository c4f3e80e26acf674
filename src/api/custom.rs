//! Streams on devices that a PaddlePaddle plugin drives. Where no type is named, the first loaded is meant.

static PROVIDER: crate::backend::Provider = crate::backend::Provider::built_in("custom");

crate::stream_api!(name: "custom", provider: PROVIDER);

/// Loads a plugin file, and returns its device type. Loading the same file again changes nothing.
///
/// The file is native code, and runs with the process's rights.
pub fn load(path: impl AsRef<std::path::Path>) -> crate::Result<&'static str> {
    Ok(crate::runtime::registry::load_plugin(path.as_ref())?.name())
}

/// The types of the loaded plugins, in load order, those in `CUSTOM_DEVICE_ROOT` included.
pub fn device_types() -> crate::Result<Vec<&'static str>> {
    let added = crate::runtime::registry::added_backends()?;
    Ok(added.into_iter().filter(|runtime| runtime.is_plugin()).map(|runtime| runtime.name()).collect())
}

/// One error for each file in `CUSTOM_DEVICE_ROOT` that did not load.
pub fn load_errors() -> crate::Result<Vec<crate::Error>> {
    crate::runtime::registry::plugin_errors()
}
