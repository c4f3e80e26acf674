//! Which plugin files are loaded: those named by the program, and those in `CUSTOM_DEVICE_ROOT`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::{Runtime, registry};
use crate::backend::names::Name;
use crate::os::sync::lock;
use crate::{Error, Result};

/// The folder that was last scanned, and what went wrong there.
static SCANNED: Mutex<(Option<OsString>, Vec<Error>)> = Mutex::new((None, Vec::new()));

#[cfg(feature = "custom-device")]
pub(super) fn load(path: &Path) -> Result<&'static Runtime> {
    use crate::backend::drivers::{CompiledIn, Drivers, plugin_refusal as refusal};

    static LOADED: Mutex<Vec<(PathBuf, &'static Runtime)>> = Mutex::new(Vec::new());
    let mut loaded = lock(&LOADED);
    let file = path.canonicalize().map_err(|cause| refusal(path, format!("{cause}: check the path")))?;
    if let Some((_, runtime)) = loaded.iter().find(|(known, _)| *known == file) {
        return Ok(runtime);
    }
    let (device_type, plugin) = CompiledIn.inspect_plugin(file.clone())?;
    let name = Name::parse(&device_type).map_err(|error| refusal(path, error))?;
    if name.built_in().is_some() || registry::lookup(&name).is_some() {
        let holder = registry::lookup(&name).map_or("onestream", |runtime| &runtime.description.library);
        return Err(refusal(
            path,
            format!("its device type {} is taken by {holder}: load only one of them", name.as_str()),
        ));
    }
    #[allow(unsafe_code)]
    // SAFETY: the handle is from `inspect_plugin`.
    let runtime = registry::add(name, true, || unsafe { CompiledIn.start_plugin(plugin) })?;
    loaded.push((file, runtime));
    Ok(runtime)
}

#[cfg(not(feature = "custom-device"))]
pub(super) fn load(_: &Path) -> Result<&'static Runtime> {
    Err(registry::not_compiled_in("custom", "custom-device"))
}

/// Loads the folder, unless that is done, and returns its files' errors.
pub(super) fn scan() -> Vec<Error> {
    let root = std::env::var_os("CUSTOM_DEVICE_ROOT")
        .filter(|root| cfg!(feature = "custom-device") && !root.is_empty());
    let mut scanned = lock(&SCANNED);
    if scanned.0 != root {
        let errors = root.as_ref().map(|root| load_folder(Path::new(root))).unwrap_or_default();
        *scanned = (root, errors);
    }
    scanned.1.clone()
}

fn load_folder(folder: &Path) -> Vec<Error> {
    let entries = match folder.read_dir() {
        Ok(entries) => entries,
        Err(cause) => {
            let message = format!(
                "CUSTOM_DEVICE_ROOT is {} ({cause}): set it to a folder of plugins",
                folder.display()
            );
            return vec![Error::unavailable(message).during("custom", "load")];
        }
    };
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "so"));
    files.sort();
    files.iter().filter_map(|file| load(file).err()).collect()
}

/// The plugin of type `name`; for `custom`, the first that was loaded.
pub(super) fn find(name: Name) -> Result<&'static Runtime> {
    let errors = scan();
    let any = name.as_str() == "custom";
    if let Some(runtime) =
        registry::opened().find(|runtime| runtime.name == name || (any && runtime.is_plugin))
    {
        return Ok(runtime);
    }
    if any && !cfg!(feature = "custom-device") {
        return Err(registry::not_compiled_in("custom", "custom-device"));
    }
    let failures: String = errors.iter().map(|error| format!("; also, {error}")).collect();
    let remedy = if cfg!(feature = "custom-device") {
        "put its file in the folder CUSTOM_DEVICE_ROOT, or load it by path"
    } else {
        "enable onestream's Cargo feature `custom-device`"
    };
    if any {
        return Err(Error::unavailable(format!("no plugin is loaded: to use one, {remedy}{failures}")));
    }
    let added = registry::opened().filter(|runtime| !runtime.name.built_in().is_some());
    let added: String = added.map(|runtime| format!(", {}", runtime.name())).collect();
    Err(Error::invalid(format!(
        "no backend is called {} (there are cpu, cuda, hip, xpu{added}): if it is a plugin, {remedy}{failures}",
        name.as_str()
    )))
}
