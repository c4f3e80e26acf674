//! A running plugin: its statuses, its devices, and which of them is current.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Mutex, Once};

use once_cell::sync::OnceCell;

use super::entries::{Ended, Entry};
use super::in_use::InUse;
use crate::backend::drivers::plugin_refusal as refusal;
use crate::backend::host_calls::HostCalls;
use crate::backend::{RawEvent, RawStream};
use crate::error::{Error, ErrorKind, Result};
use crate::os::libraries::paddle_is_loaded;
use crate::os::sync::lock;
use crate::swallowed::{self, OrWarn};
use crate::sys::plugin::{self as sys, C_Device, C_Device_st, C_DeviceInterface, C_Stream};

thread_local! {
    /// One bit for each plugin on which this thread has chosen a device, so its default no longer applies.
    static HAS_CHOSEN: Cell<u128> = const { Cell::new(0) };
    /// The same for each plugin whose `set_device` this thread has called.
    static HAS_SET: Cell<u128> = const { Cell::new(0) };
}

/// What `OnestreamPromises` returned. src/sys/plugin.h says what each bit means.
#[derive(Clone, Copy)]
pub(super) struct Promises(pub u32);

impl Promises {
    pub const CALLBACKS: u32 = 1;
    const NULL_STREAM: u32 = 2;
    const GET_DEVICE: u32 = 4;

    pub fn has(self, promise: u32) -> bool {
        self.0 & promise != 0
    }
}

struct Device {
    /// The plugin's argument for it.
    id: C_Device_st,
    /// Set once `init_device` has run.
    started: OnceCell<()>,
    /// The stream that stands in for null.
    default_stream: OnceCell<usize>,
}

pub(super) struct Plugin {
    pub table: C_DeviceInterface,
    pub name: String,
    pub product: String,
    pub file: String,
    pub in_use: InUse,
    pub calls: HostCalls,
    /// For a plugin without `query_stream`: the events that found their stream busy, and are still pending.
    pub probes: Mutex<Vec<(RawStream, RawEvent)>>,
    /// Live streams that were made here. Handles may repeat, so each has a number as its `state`.
    pub streams: Mutex<HashSet<RawStream>>,
    pub next_stream: AtomicUsize,
    promises: Promises,
    devices: Vec<Device>,
    default_device: usize,
    /// For one warning, if Paddle may have put a thread on another device than the default.
    guess_matters: Option<Once>,
    bit: u128,
}

// SAFETY: the table's only raw pointers are padding, and Paddle too calls plugins from any thread.
unsafe impl Send for Plugin {}
// SAFETY: as above.
unsafe impl Sync for Plugin {}

impl Plugin {
    pub fn new(
        table: C_DeviceInterface,
        promises: Promises,
        name: String,
        product: String,
        file: String,
    ) -> Self {
        static NEXT_BIT: AtomicU32 = AtomicU32::new(0);
        let bit = 1_u128.rotate_left(NEXT_BIT.fetch_add(1, Ordering::Relaxed));
        let (in_use, calls, streams, next_stream, devices) = Default::default();
        Self {
            table,
            promises,
            name,
            product,
            file,
            in_use,
            calls,
            probes: Mutex::default(),
            streams,
            next_stream,
            devices,
            default_device: 0,
            guess_matters: None,
            bit,
        }
    }

    pub fn set_devices(&mut self, ids: Vec<usize>, file: &Path) -> Result<()> {
        if ids.is_empty() {
            return Err(refusal(file, "it loaded but found no device: check the vendor's driver"));
        }
        let variable = format!("FLAGS_selected_{}s", self.name);
        let selected = std::env::var(&variable).unwrap_or_default();
        if let Some(first) = selected.split(',').next().map(str::trim).filter(|first| !first.is_empty()) {
            let position = ids.iter().position(|id| first.parse() == Ok(*id));
            let wrong = || {
                refusal(
                    file,
                    format!(
                        "{variable} is {selected:?}, but its devices are {ids:?}: start the list with one of those"
                    ),
                )
            };
            self.default_device = position.ok_or_else(wrong)?;
        }
        self.guess_matters = (ids.len() > 1 && selected.is_empty() && paddle_is_loaded()).then(Once::new);
        self.devices = ids
            .into_iter()
            .map(|id| Device {
                id: C_Device_st { id: id as _ },
                started: OnceCell::new(),
                default_stream: OnceCell::new(),
            })
            .collect();
        Ok(())
    }

    pub fn device_count(&self) -> usize {
        self.devices.len()
    }

    /// A pointer that stays valid, since a plugin may keep it for a callback. Only `get_device` writes to one.
    pub fn device(&self, index: usize) -> C_Device {
        (&raw const self.devices[index].id).cast_mut()
    }

    pub fn check(&self, ended: Ended, entry: &str) -> Result<()> {
        let (status, what) = match ended {
            Ended::With(sys::C_SUCCESS | sys::C_WARNING) => return Ok(()),
            Ended::Finalized => {
                return Err(Error::state("the process is exiting, and the plugin is finalized")
                    .during(&self.name, entry));
            }
            Ended::With(status) => (Some(status), "failed".to_owned()),
            Ended::Threw(text) => (None, format!("threw an exception ({text})")),
        };
        // Vendors differ in how they say that memory has run out.
        let exhausted =
            entry.ends_with("_allocate") && matches!(status, None | Some(sys::C_FAILED | sys::C_ERROR));
        let (kind, advice) = if exhausted {
            (ErrorKind::OutOfMemory, "ask for less memory")
        } else {
            (ErrorKind::Plugin, "see the vendor's log")
        };
        let error =
            Error::new(kind, format!("{entry} {what} in {}: {advice}", self.file)).during(&self.name, entry);
        let name = match status {
            None => return Err(error),
            Some(sys::C_FAILED) => "C_FAILED",
            Some(sys::C_ERROR) => "C_ERROR",
            Some(sys::C_INTERNAL_ERROR) => "C_INTERNAL_ERROR",
            Some(_) => "unnamed",
        };
        Err(error.with_status(status.unwrap_or_default().into(), name))
    }

    /// Vendors answer a query with a warning or with `C_FAILED` for "not yet". Anything worse is an error.
    pub fn readiness(&self, ended: Ended, entry: &str) -> Result<bool> {
        if matches!(ended, Ended::With(sys::C_WARNING | sys::C_FAILED)) {
            Ok(false)
        } else {
            self.check(ended, entry).map(|()| true)
        }
    }

    /// What to give the plugin for a stream. Many follow a null one, so like Paddle this makes a default stream.
    pub fn handle_of(&self, stream: RawStream) -> Result<C_Stream> {
        if !stream.is_default() || self.promises.has(Promises::NULL_STREAM) {
            return Ok(stream.handle as C_Stream);
        }
        let create = || {
            let mut handle = std::ptr::null_mut();
            self.on(stream.device, |device| optional!(self.create_stream(device, &mut handle)).transpose())?;
            Ok(handle as usize)
        };
        self.devices[stream.device].default_stream.get_or_try_init(create).map(|handle| *handle as C_Stream)
    }

    /// Ascend's plugin exits the process if it is asked before it has been told.
    fn can_be_asked(&self) -> bool {
        self.promises.has(Promises::GET_DEVICE) || HAS_SET.get() & self.bit != 0
    }

    /// The plugin's own current device.
    fn selected(&self) -> Result<usize> {
        if !self.can_be_asked() {
            self.guess_matters.as_ref().inspect(|once| once.call_once(|| swallowed::warn(&format!(
                "{0} cannot be asked for a thread's device before it was told one, so a device that only Paddle has chosen \
                 is not seen: name the device, or set FLAGS_selected_{0}s", self.name))));
            return Ok(self.default_device);
        }
        let mut device = self.devices[0].id;
        required!(self.get_device(&raw mut device))?;
        Ok(self.devices.iter().position(|known| known.id.id == device.id).unwrap_or(0))
    }

    /// A plugin starts every thread on its first device, where `FLAGS_selected_<type>s` names the default.
    pub fn current(&self) -> Result<usize> {
        let selected = self.selected()?;
        Ok(if selected == 0 && HAS_CHOSEN.get() & self.bit == 0 { self.default_device } else { selected })
    }

    /// Returns the device from before, and in the lowest bit whether the thread had chosen it.
    pub fn switch(&self, index: usize) -> Result<usize> {
        let saved = self.selected()? << 1 | usize::from(HAS_CHOSEN.get() & self.bit != 0);
        let device = self.device(index);
        let started = required!(self.set_device(device)).and_then(|()| {
            HAS_SET.set(HAS_SET.get() | self.bit);
            self.devices[index]
                .started
                .get_or_try_init(|| optional!(self.init_device(device)).unwrap_or(Ok(())))
        });
        started.inspect_err(|_| drop(self.restore(saved)))?;
        HAS_CHOSEN.set(HAS_CHOSEN.get() | self.bit);
        Ok(saved)
    }

    pub fn restore(&self, saved: usize) -> Result<()> {
        HAS_CHOSEN.set(HAS_CHOSEN.get() & !self.bit | if saved & 1 == 1 { self.bit } else { 0 });
        if self.selected().is_ok_and(|selected| selected == saved >> 1) {
            return Ok(());
        }
        // A failure here must not strand the thread, so it is tried once more.
        let select = || required!(self.set_device(self.device(saved >> 1)));
        select().or_else(|_| select())
    }

    /// Runs `body` with device `index` current.
    pub fn on<T>(&self, index: usize, body: impl FnOnce(C_Device) -> Result<T>) -> Result<T> {
        let saved = self.switch(index)?;
        let result = body(self.device(index));
        // The result must stand regardless, or an object would be lost or destroyed twice.
        self.restore(saved).or_warn("put the thread's device back");
        result
    }

    /// Ends the plugin, unless it is in use: finalizing under running work could hang or crash the exit.
    pub fn finalize(&self) {
        let started: Vec<_> =
            (0..self.devices.len()).filter(|index| self.devices[*index].started.get().is_some()).collect();
        let has_default = |index: &&usize| {
            self.promises.has(Promises::NULL_STREAM) || self.devices[**index].default_stream.get().is_some()
        };
        let mut streams: Vec<_> =
            started.iter().filter(has_default).map(|index| RawStream::new(*index, 0)).collect();
        streams.extend(lock(&self.streams).iter());
        let idle = |stream: &RawStream| !self.can_query() || self.stream_is_done(*stream).unwrap_or(false);
        if !(self.calls.none_pending() && streams.iter().all(idle) && self.in_use.close()) {
            return;
        }
        // SAFETY: nobody is in the plugin or can enter it, and this is the order that Paddle ends one in.
        unsafe {
            for device in started.into_iter().map(|index| self.device(index)) {
                self.table.set_device.inspect(|set_device| _ = set_device.call_catching((device,)));
                self.table.deinit_device.inspect(|deinit_device| _ = deinit_device.call_catching((device,)));
            }
            self.table.finalize.inspect(|finalize| _ = finalize.call_catching(()));
        }
    }
}
