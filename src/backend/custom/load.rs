//! From a file to a running plugin, and back at exit.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::plugin::{Plugin, Promises};
use crate::backend::Backend;
use crate::backend::drivers::plugin_refusal as refusal;
use crate::error::{Error, ErrorKind, Result};
use crate::os::exceptions::catching;
use crate::os::fork::PerProcess;
use crate::os::libraries::{self, Handle, paddle_is_loaded};
use crate::os::{exit, sync::lock};
use crate::sys::plugin::{self as sys, C_DeviceInterface, CustomRuntimeParams};

/// A plugin accepts the call if either size is the one that it was built with. These two suit 2.6 to 3.3.
const PARAMS_SIZE: usize = 96;
const INTERFACE_SIZE: usize = 912;
/// Plugins clear and fill the structs by their own sizes, so each gets far more room than that.
const ROOM_WORDS: usize = 1024;
const MAX_DEVICES: usize = 1024;
/// Lists the device types whose plugins keep every promise, without saying so themselves.
const TRUST_VARIABLE: &str = "ONESTREAM_TRUSTED_PLUGINS";

/// A plugin that has filled its table, and has not been initialized.
pub(crate) struct Candidate {
    file: PathBuf,
    device_type: String,
    product: String,
    table: C_DeviceInterface,
    promises: Promises,
    /// Someone else in the process loaded it first, so its start and end are theirs.
    shared: bool,
}

impl Candidate {
    pub fn open(file: &Path) -> Result<Self> {
        let shared =
            libraries::loaded().iter().any(|loaded| loaded.canonicalize().is_ok_and(|loaded| loaded == file));
        // SAFETY: the initializers that run are those of a plugin that the user installed or named.
        let library = unsafe { Handle::load(file) }.map_err(|reason| {
            match reason.contains("undefined symbol") || reason.contains("libp") {
                true => refusal(
                    file,
                    format!("it has unresolved symbols ({reason}): if it links Paddle, import paddle first"),
                ),
                false => {
                    refusal(file, format!("it did not load as a shared library ({reason}): check the file"))
                }
            }
        })?;
        // SAFETY: that is its signature in plugin.h.
        let promised = unsafe {
            library.function::<unsafe extern "C" fn() -> u32>(c"OnestreamPromises").map_or(0, |ask| ask())
        };
        // SAFETY: the bindings describe a plugin, and an absent entry point is checked next.
        let library = unsafe { sys::Library::from_library(library.into_libloading()) }
            .map_err(|cause| refusal(file, cause))?;
        let init = library
            .InitPlugin
            .map_err(|_| refusal(file, "it has no InitPlugin, so it is no device plugin: remove it"))?;

        let (mut params, mut interface) = (vec![0_usize; ROOM_WORDS], vec![0_usize; ROOM_WORDS]);
        let (params, interface) = (
            params.as_mut_ptr().cast::<CustomRuntimeParams>(),
            interface.as_mut_ptr().cast::<C_DeviceInterface>(),
        );
        // Paddle 2.6 passes buffers for the names, which its plugins copy into instead of pointing elsewhere.
        let (mut type_buffer, mut product_buffer) = ([0; 256], [0; 256]);
        // SAFETY: the buffers are zeroed and oversized, all zeros is a valid value of both structs, and the
        // plugin leaves each name a C string or null.
        let (version, device_type, product, mut table) = unsafe {
            ((*params).size, (*interface).size, (*params).interface) =
                (PARAMS_SIZE, INTERFACE_SIZE, interface);
            ((*params).device_type, (*params).sub_device_type) =
                (type_buffer.as_mut_ptr(), product_buffer.as_mut_ptr());
            catching(init as usize, [params as usize])
                .map_err(|text| refusal(file, format!("its InitPlugin threw an exception ({text})")))?;
            let text = |name: *mut std::ffi::c_char| {
                if name.is_null() {
                    String::new()
                } else {
                    CStr::from_ptr(name).to_string_lossy().into_owned()
                }
            };
            ((*params).version, text((*params).device_type), text((*params).sub_device_type), *interface)
        };
        if device_type.is_empty() {
            return Err(refusal(
                file,
                "it refused our ABI version and named no device type: build it for Paddle 2.6 to 3.3",
            ));
        }
        if (version.major, version.minor) < (0, 1) {
            let (major, minor, patch) = (version.major, version.minor, version.patch);
            return Err(refusal(
                file,
                format!(
                    "its ABI version is {major}.{minor}.{patch}, before 0.1: build it for Paddle 2.6 to 3.3"
                ),
            ));
        }
        macro_rules! absent {
            ($($entry:ident)*) => { [$(table.$entry.is_none().then_some(stringify!($entry))),*] };
        }
        let absent = absent!(set_device get_device create_event record_event destroy_event synchronize_event
            device_memory_allocate device_memory_deallocate get_device_count get_device_list);
        let absent: Vec<_> = absent.into_iter().flatten().collect();
        if !absent.is_empty() {
            return Err(refusal(
                file,
                format!("it lacks the required entries {}: have InitPlugin set them", absent.join(", ")),
            ));
        }
        let trusted = std::env::var(TRUST_VARIABLE).unwrap_or_default();
        let promises = Promises(if trusted.split(',').any(|name| name.trim() == device_type) {
            u32::MAX
        } else {
            promised
        });
        table.stream_add_callback = table.stream_add_callback.filter(|_| promises.has(Promises::CALLBACKS));
        Ok(Self { file: file.to_owned(), device_type, product, table, promises, shared })
    }

    pub fn device_type(&self) -> &str {
        &self.device_type
    }

    pub fn start(&self) -> Result<&'static dyn Backend> {
        let mut plugin = Plugin::new(
            self.table,
            self.promises,
            self.device_type.clone(),
            self.product.clone(),
            self.file.display().to_string(),
        );
        // Paddle has made that call. A second one exits the process on Ascend, and elsewhere replaces the allocator.
        if !(self.shared && paddle_is_loaded()) {
            optional!(plugin.initialize()).transpose()?;
        }
        plugin.set_devices(list_devices(&plugin)?, &self.file)?;
        let plugin: &'static Plugin = Box::leak(Box::new(plugin));
        if !self.shared {
            lock(TO_FINALIZE.get()).push(plugin);
            // Registered after the plugin's own destructors, so it runs before them.
            exit::at_exit(finalize_latest);
        }
        Ok(plugin)
    }
}

fn list_devices(plugin: &Plugin) -> Result<Vec<usize>> {
    let mut count = 0;
    required!(plugin.get_device_count(&mut count))?;
    if count > MAX_DEVICES {
        let message = format!(
            "{} reports {count} devices, and the limit is {MAX_DEVICES}: fix its get_device_count",
            plugin.file
        );
        return Err(Error::new(ErrorKind::LimitExceeded, message).during("custom", "load"));
    }
    // Ordinals stand where a plugin leaves the list unwritten.
    let mut ids: Vec<usize> = (0..MAX_DEVICES).collect();
    required!(plugin.get_device_list(ids.as_mut_ptr()))?;
    ids.truncate(count);
    Ok(ids)
}

/// A forked child leaves its parent's plugins alone.
static TO_FINALIZE: PerProcess<Mutex<Vec<&'static Plugin>>> = PerProcess::new();

extern "C" fn finalize_latest() {
    // Paddle finalizes the plugins that it loaded, and may have done so already.
    if paddle_is_loaded() {
        return;
    }
    exit::stop_helpers();
    if let Some(plugin) = lock(TO_FINALIZE.get()).pop() {
        plugin.finalize();
    }
}
