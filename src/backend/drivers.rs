//! The drivers that one copy of the crate was built with.
//!
//! Cargo features differ between copies. The engine may be in an extension that has only cpu, while the
//! Python package beside it has every backend, so each copy lends its drivers to the engine.
#![allow(unsafe_code)]

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::built_in::Source;
use super::interface::Backend;
use super::names::Name;
use crate::error::{Error, Result};

pub(crate) trait Drivers: Send + Sync {
    /// Whether this copy has the Cargo feature of the built-in backend `name`.
    fn has(&self, name: Name) -> Result<bool>;
    /// Loads the driver of the built-in backend `name`.
    fn open(&self, name: Name) -> Result<&'static dyn Backend>;
    /// Loads a plugin without starting it. Returns its device type, and a handle for `start_plugin`.
    fn inspect_plugin(&self, file: PathBuf) -> Result<(String, usize)>;
    /// # Safety
    /// `plugin` must come from this object's `inspect_plugin`.
    unsafe fn start_plugin(&self, plugin: usize) -> Result<&'static dyn Backend>;
}

pub(crate) fn plugin_refusal(file: &Path, cause: impl Display) -> Error {
    Error::unavailable(format!("{}: {cause}", file.display())).during("custom", "load")
}

/// This copy's drivers.
pub(crate) struct CompiledIn;

impl Drivers for CompiledIn {
    fn has(&self, name: Name) -> Result<bool> {
        Ok(name.built_in().is_some_and(|known| match known.source {
            Source::Host(_) => true,
            Source::Driver(open) => open.is_some(),
            Source::Plugins => cfg!(feature = "custom-device"),
        }))
    }

    fn open(&self, name: Name) -> Result<&'static dyn Backend> {
        let known = name.built_in().ok_or_else(|| Error::invalid("no built-in backend has that name"))?;
        match known.source {
            Source::Host(open) | Source::Driver(Some(open)) => Ok(Box::leak(open()?)),
            Source::Driver(None) | Source::Plugins => Err(known.not_compiled_in()),
        }
    }

    cfg_if::cfg_if! {
        if #[cfg(feature = "custom-device")] {
            fn inspect_plugin(&self, file: PathBuf) -> Result<(String, usize)> {
                let candidate = Box::leak(Box::new(super::custom::Candidate::open(&file)?));
                Ok((candidate.device_type().to_owned(), std::ptr::from_ref(candidate) as usize))
            }

            unsafe fn start_plugin(&self, plugin: usize) -> Result<&'static dyn Backend> {
                // SAFETY: the handle is the candidate that `inspect_plugin` leaked.
                unsafe { &*(plugin as *const super::custom::Candidate) }.start()
            }
        } else {
            fn inspect_plugin(&self, _: PathBuf) -> Result<(String, usize)> {
                Err(super::built_in::PLUGINS.not_compiled_in())
            }

            unsafe fn start_plugin(&self, _: usize) -> Result<&'static dyn Backend> {
                Err(super::built_in::PLUGINS.not_compiled_in())
            }
        }
    }
}
