//! Finding a backend by name, and opening each one once.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::host::{self, Host};
use super::{Runtime, plugins};
use crate::backend::Backend;
use crate::backend::drivers::{CompiledIn, Drivers};
use crate::backend::names::Name;
use crate::os::sync::lock;
use crate::{Error, Result, process};

static FIRST: OnceLock<&'static Runtime> = OnceLock::new();
static OPENING: Mutex<()> = Mutex::new(());
static USED: AtomicBool = AtomicBool::new(false);

type Open = fn() -> Result<Box<dyn Backend>>;

/// Opens a backend on first use. Keep it in a `static`, and name that in [`stream_api!`](crate::stream_api).
#[derive(Debug)]
pub struct Provider {
    name: &'static str,
    open: Option<Open>,
    runtime: OnceLock<Opened>,
}

struct Opened(&'static Runtime);

impl std::fmt::Debug for Opened {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.description.fmt(f)
    }
}

impl Provider {
    /// A backend whose devices are called `name:0`, `name:1` and so on. `open` runs on first use, and again
    /// on each later use for as long as it fails. It must not use onestream.
    pub const fn new(name: &'static str, open: fn() -> Result<Box<dyn Backend>>) -> Self {
        Self { name, open: Some(open), runtime: OnceLock::new() }
    }

    pub(crate) const fn built_in(name: &'static str) -> Self {
        Self { name, open: None, runtime: OnceLock::new() }
    }

    /// The name that it was given.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    #[inline]
    pub(crate) fn runtime(&self) -> Result<&'static Runtime> {
        match self.runtime.get() {
            Some(opened) => Ok(opened.0),
            None => self.open(),
        }
    }

    #[cold]
    fn open(&self) -> Result<&'static Runtime> {
        let name = Name::parse(self.name)?;
        let runtime = match self.open {
            None => find(name)?,
            Some(_) if name.built_in().is_some() => return Err(name_taken(name)),
            Some(open) => register(name, open)?,
        };
        Ok(self.runtime.get_or_init(|| Opened(runtime)).0)
    }

    /// Checks that the backend called `name` is this one. Every plugin belongs to `custom`.
    #[inline]
    pub(crate) fn claim(&self, name: Name) -> Result<&'static Runtime> {
        if let Some(opened) = self.runtime.get().filter(|opened| opened.0.name == name) {
            return Ok(opened.0);
        }
        if name.as_str() == self.name {
            return self.runtime();
        }
        if self.name == "custom" && !name.built_in().is_some() {
            let runtime = find(name)?;
            if runtime.is_plugin {
                return Ok(runtime);
            }
        }
        let (own, other) = (self.name, name.as_str());
        Err(Error::invalid(format!(
            "the {own} module was given a device of {other}: use {other}'s own module, or the crate root"
        ))
        .during(own, "device"))
    }
}

/// Every backend opened so far, oldest first. Takes no lock.
#[inline]
pub(crate) fn opened() -> impl Iterator<Item = &'static Runtime> {
    std::iter::successors(FIRST.get().copied(), |runtime| runtime.next.get().copied())
}

#[inline]
pub(crate) fn lookup(name: &Name) -> Option<&'static Runtime> {
    opened().find(|runtime| runtime.name == *name)
}

#[inline]
pub(crate) fn find(name: Name) -> Result<&'static Runtime> {
    lookup(&name).map_or_else(|| open_or_explain(name), Ok)
}

#[cold]
fn open_or_explain(name: Name) -> Result<&'static Runtime> {
    open_by_name(name).map_err(|error| error.during(name.as_str(), "open"))
}

/// Notes that this copy now has state of its own, so it can no longer join another.
pub(crate) fn note_use() -> Result<()> {
    if USED.load(Ordering::Acquire) { process::check_not_forked() } else { mark_used().map(drop) }
}

fn mark_used() -> Result<MutexGuard<'static, ()>> {
    process::watch_fork();
    process::check_not_forked()?;
    let opening = lock(&OPENING);
    USED.store(true, Ordering::Release);
    Ok(opening)
}

/// Makes this copy a guest of `new_host`, and returns false if it is too late.
pub(crate) fn become_guest(new_host: impl FnOnce() -> Box<dyn Host>) -> Result<bool> {
    process::check_not_forked()?;
    let _opening = lock(&OPENING);
    Ok(!USED.load(Ordering::Relaxed) && host::get().is_none() && host::set(new_host()))
}

#[cold]
fn open_by_name(name: Name) -> Result<&'static Runtime> {
    note_use()?;
    if let Some(host) = host::get() {
        let (real_name, is_plugin, backend) = host.open(name)?;
        return add(real_name, is_plugin, || Ok(backend));
    }
    match name.built_in() {
        Some(known) if known.name != "custom" => add(name, false, || CompiledIn.open(name)),
        _ => plugins::find(name),
    }
}

/// Opens a backend that another crate, or another copy of this one, implements.
fn register(name: Name, open: Open) -> Result<&'static Runtime> {
    match host::get() {
        Some(host) if lookup(&name).is_none() => {
            host.offer(name, Box::leak(open()?))?;
            find(name)
        }
        _ => add(name, false, || Ok(Box::leak(open()?))),
    }
}

/// Adds the backend that `open` gives, unless one of that name is there already.
pub(crate) fn add(
    name: Name,
    is_plugin: bool,
    open: impl FnOnce() -> Result<&'static dyn Backend>,
) -> Result<&'static Runtime> {
    let _opening = mark_used()?;
    if let Some(runtime) = lookup(&name) {
        return if runtime.is_plugin == is_plugin { Ok(runtime) } else { Err(name_taken(name)) };
    }
    let backend = open()?;
    let description = backend.describe()?;
    if description.device_count == 0 {
        return Err(Error::unavailable(format!(
            "{} loaded but found no device: check the driver, and any variable that hides devices",
            description.library
        )));
    }
    let runtime = Runtime::leak(name, is_plugin, backend, description);
    opened().last().map_or(&FIRST, |last| &last.next).get_or_init(|| runtime);
    process::watch_exit();
    Ok(runtime)
}

fn name_taken(name: Name) -> Error {
    Error::invalid(format!("a backend called {} exists already: choose another name", name.as_str()))
}

pub(super) fn not_compiled_in(backend: &str, feature: &str) -> Error {
    Error::unavailable(format!("{backend} is not compiled in: enable onestream's Cargo feature `{feature}`"))
}

/// Loads a plugin file.
pub fn load_plugin(path: &Path) -> Result<&'static Runtime> {
    note_use()?;
    match host::get() {
        Some(host) => find(host.load_plugin(path.to_owned())?),
        None => plugins::load(path),
    }
}

/// Why each file in `CUSTOM_DEVICE_ROOT` that did not load did not.
pub fn plugin_errors() -> Result<Vec<Error>> {
    note_use()?;
    match host::get() {
        Some(host) => (0..).map_while(|index| host.plugin_error(index).transpose()).collect(),
        None => Ok(plugins::scan()),
    }
}

/// Every loaded plugin and every opened backend of another crate, oldest first.
pub fn added_backends() -> Result<Vec<&'static Runtime>> {
    plugin_errors()?;
    match host::get() {
        Some(host) => {
            (0..).map_while(|index| host.added_backend(index).transpose()).map(|name| find(name?)).collect()
        }
        None => Ok(opened().filter(|runtime| !runtime.name.built_in().is_some()).collect()),
    }
}
