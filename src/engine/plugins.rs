//! Which plugin files are loaded: those named by the program, and those in `CUSTOM_DEVICE_ROOT`.
//!
//! The folder is scanned when a name is asked for that no open backend has, and again if the variable changes
//! or Paddle is loaded.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::devices::Runtime;
use super::registry;
use crate::backend::built_in::{self, PLUGINS, Source};
use crate::backend::drivers::plugin_refusal as refusal;
use crate::backend::names::Name;
use crate::error::{Error, Result};
use crate::os::fork::PerProcess;
use crate::os::libraries;
use crate::os::sync::lock;

/// The folder, and whether Paddle was loaded, without which many plugins do not load.
type Scan = Option<(OsString, bool)>;

/// The last scan, and what went wrong in it.
static SCANNED: PerProcess<Mutex<(Scan, Vec<Error>)>> = PerProcess::new();
static LOADING: PerProcess<Mutex<()>> = PerProcess::new();

/// Opens the backend or plugin called `name`.
pub(crate) fn open(name: Name) -> Result<&'static Runtime> {
    let opened = match name.built_in() {
        Some(known) if !matches!(known.source, Source::Plugins) => registry::open_built_in(known),
        _ => registry::lookup(name).map_or_else(|| find(name), Ok),
    };
    opened.map_err(|error| error.during(name.as_str(), "open"))
}

pub(crate) fn load(path: &Path) -> Result<&'static Runtime> {
    let drivers = registry::drivers_for(&PLUGINS)?;
    let _alone = lock(LOADING.get());
    let file = path.canonicalize().map_err(|cause| refusal(path, format!("{cause}: check the path")))?;
    let is_this_file =
        |known: &&Runtime| known.is_plugin && known.description.library == file.display().to_string();
    if let Some(runtime) = registry::opened().find(is_this_file) {
        return Ok(runtime);
    }
    let (device_type, plugin) = drivers.inspect_plugin(file)?;
    let name = Name::parse(&device_type).map_err(|error| refusal(path, error))?;
    let holder = registry::lookup(name).map(|runtime| &*runtime.description.library);
    if let Some(holder) = holder.or(name.built_in().map(|_| "onestream")) {
        let cause = format!("its device type {} is taken by {holder}: load only one of them", name.as_str());
        return Err(refusal(path, cause));
    }
    // SAFETY: the handle is from the same object's `inspect_plugin`.
    registry::add(name, true, || unsafe { drivers.start_plugin(plugin) })
}

/// Loads the folder, unless that is done, and returns its files' errors.
pub(crate) fn scan() -> Vec<Error> {
    let root = std::env::var_os("CUSTOM_DEVICE_ROOT")
        .filter(|root| !root.is_empty() && registry::drivers_for(&PLUGINS).is_ok());
    let root = root.map(|root| (root, libraries::paddle_is_loaded()));
    let mut scanned = lock(SCANNED.get());
    if scanned.0 != root {
        let errors = root.as_ref().map(|(root, _)| load_folder(Path::new(root))).unwrap_or_default();
        *scanned = (root, errors);
    }
    scanned.1.clone()
}

/// Every loaded plugin and every opened backend of another crate, oldest first.
pub(crate) fn added_backends() -> impl Iterator<Item = &'static Runtime> {
    scan();
    registry::opened().filter(|runtime| runtime.name.built_in().is_none())
}

fn load_folder(folder: &Path) -> Vec<Error> {
    let entries = match folder.read_dir() {
        Ok(entries) => entries,
        Err(cause) => {
            let message = format!(
                "CUSTOM_DEVICE_ROOT is {} ({cause}): set it to a folder of plugins",
                folder.display()
            );
            return vec![Error::unavailable(message).during(PLUGINS.name, "load")];
        }
    };
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "so"));
    files.sort();
    files.iter().filter_map(|file| load(file).err()).collect()
}

/// The plugin of type `name`; for `custom`, the first that was loaded.
fn find(name: Name) -> Result<&'static Runtime> {
    let any = name.as_str() == PLUGINS.name;
    if let Some(runtime) = added_backends().find(|runtime| runtime.name == name || (any && runtime.is_plugin))
    {
        return Ok(runtime);
    }
    let failures: String = scan().iter().map(|error| format!("; also, {error}")).collect();
    let remedy = match registry::drivers_for(&PLUGINS) {
        Ok(_) => "put its file in the folder CUSTOM_DEVICE_ROOT, or load it by path".to_owned(),
        Err(no_plugins) if any => return Err(no_plugins),
        Err(_) if PLUGINS.check_system().is_err() => "use it on Linux".to_owned(),
        Err(_) => format!("enable onestream's Cargo feature `{}`", PLUGINS.feature),
    };
    if any {
        return Err(Error::unavailable(format!("no plugin is loaded: to use one, {remedy}{failures}")));
    }
    let mut names: Vec<_> =
        built_in::ALL.iter().map(|known| known.name).filter(|known| *known != PLUGINS.name).collect();
    names.sort();
    names.extend(added_backends().map(|runtime| runtime.name.as_str()));
    Err(Error::invalid(format!(
        "no backend is called {} (there are {}): if it is a plugin, {remedy}{failures}",
        name.as_str(),
        names.join(", ")
    )))
}
