//! What a guest copy of the crate asks of the copy that holds the process's state.
//!
//! A guest's backends are the host's, its streams wrap the host's, and it keeps no current stream itself.

use std::path::PathBuf;
use std::sync::OnceLock;

use crate::backend::Backend;
use crate::backend::names::Name;
use crate::current::frameworks::{Framework, Holding};
use crate::current::scopes::{Label, Left};
use crate::stream::Owner;
use crate::{Device, Error, Result, Stream};

static HOST: OnceLock<Box<dyn Host>> = OnceLock::new();

#[inline]
pub(crate) fn get() -> Option<&'static dyn Host> {
    HOST.get().map(|host| &**host)
}

pub(super) fn set(host: Box<dyn Host>) -> bool {
    HOST.set(host).is_ok()
}

/// Each method does, in the host, what the function of the same name does. Lists are read by index.
pub(crate) trait Host: Send + Sync {
    /// The backend's real name, whether it is a plugin, and the backend.
    fn open(&self, name: Name) -> Result<(Name, bool, &'static dyn Backend)>;
    fn offer(&self, name: Name, backend: &'static dyn Backend) -> Result<()>;
    fn load_plugin(&self, path: PathBuf) -> Result<Name>;
    fn plugin_error(&self, index: usize) -> Result<Option<Error>>;
    fn added_backend(&self, index: usize) -> Result<Option<Name>>;

    fn new_stream(&self, device: Device, priority: i32, blocking: bool) -> Result<Stream>;
    fn adopt(&self, device: Device, handle: usize, owner: Option<Owner>) -> Result<Stream>;
    fn default_stream(&self, device: Device) -> Result<Stream>;
    fn lend(&self, stream: Stream) -> Result<()>;
    fn release_unused(&self, device: Device) -> Result<()>;

    /// A handle that spares `current_id` the look-up by name.
    fn device_handle(&self, device: Device) -> Result<usize>;
    fn current_id(&self, device_handle: usize) -> Result<u64>;
    fn current_stream(&self, device: Device) -> Result<Stream>;
    fn set_for_thread(&self, device: Device, stream: Option<Stream>) -> Result<()>;
    fn set_for_process(&self, stream: Stream) -> Result<Stream>;
    fn enter(&self, device: Device, stream: Option<Stream>, label: Label) -> Result<u64>;
    fn leave(&self, token: u64) -> Result<()>;
    fn leave_labelled(&self, object: usize) -> Result<Left>;
    fn innermost(&self) -> Result<(Option<Stream>, Label)>;

    fn new_frame(&self, stream: Option<Stream>) -> Result<usize>;
    fn resume(&self, frame: usize) -> Result<()>;
    fn suspend(&self, frame: usize) -> Result<()>;
    fn drop_frame(&self, frame: usize) -> Result<()>;

    fn attach(&self, name: String, backend: Name, framework: Box<dyn Framework>) -> Result<()>;
    fn attach_pytorch(&self) -> Result<()>;
    fn detach(&self, name: String) -> Result<bool>;
    fn holding(&self, device: Device, index: usize) -> Result<Option<Holding>>;
}
