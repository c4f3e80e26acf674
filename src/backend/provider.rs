//! How a module that `stream_api!` generates finds its backend.

use std::sync::atomic::AtomicPtr;

use once_cell::sync::OnceCell;

use super::built_in::Open;
use super::interface::Backend;
use crate::error::Result;

/// Opens a backend on first use. Keep it in a `static`, and name that in [`stream_api!`](crate::stream_api).
pub struct Provider {
    name: &'static str,
    open: Option<Open>,
    instance: OnceCell<&'static dyn Backend>,
    /// The API's handle to the opened backend, or null. Its type belongs to a higher layer.
    pub(crate) opened: AtomicPtr<()>,
}

impl Provider {
    /// A backend whose devices are called `name:0`, `name:1` and so on. `open` runs on first use, and again
    /// on each later use for as long as it fails. It must not use onestream.
    ///
    /// A name belongs to one provider, and using a second of that name is an error. The exception is one
    /// backend that is linked into several extensions: if its [`Description`](super::Description)s are equal,
    /// all of them use the instance that came first.
    pub const fn new(name: &'static str, open: fn() -> Result<Box<dyn Backend>>) -> Self {
        Self::with(name, Some(open))
    }

    pub(crate) const fn built_in(name: &'static str) -> Self {
        Self::with(name, None)
    }

    const fn with(name: &'static str, open: Option<Open>) -> Self {
        Self { name, open, instance: OnceCell::new(), opened: AtomicPtr::new(std::ptr::null_mut()) }
    }

    /// The name that it was given.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.open.is_none()
    }

    /// Its own backend, or `None` if the name is that of a built-in one.
    pub(crate) fn instance(&self) -> Result<Option<&'static dyn Backend>> {
        let leak = |open: Open| self.instance.get_or_try_init(|| Ok(&*Box::leak(open()?))).copied();
        self.open.map(leak).transpose()
    }
}

impl std::fmt::Debug for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Provider({})", self.name)
    }
}
