//! A driver's event, on loan from its device's pool.

use std::sync::Mutex;

use crate::backend::{Backend, EventFlags, RawEvent};
use crate::os::sync::lock;
use crate::runtime::DeviceState;
use crate::{ErrorKind, Result, Stream, process};

/// Dropped events kept for reuse, of each sort.
const MAX_SPARE: usize = 256;

/// By timing and blocking flag. A lease is recorded before anyone looks, so its past does not show.
#[derive(Default)]
pub(crate) struct Pool([Mutex<Vec<RawEvent>>; 4]);

pub(crate) struct Lease {
    pub device: &'static DeviceState,
    pub raw: RawEvent,
    spares: Option<&'static Mutex<Vec<RawEvent>>>,
}

impl Lease {
    pub fn new(backend: &dyn Backend, stream: &Stream, flags: EventFlags) -> Result<Self> {
        let (device, on) = (stream.state(), stream.0.facts.raw);
        let sort = usize::from(flags.timing) * 2 + usize::from(flags.blocking);
        let spares = (on.context == 0 && !flags.interprocess).then_some(&device.events.0[sort]);
        let raw = match spares.and_then(|spares| lock(spares).pop()) {
            Some(raw) => raw,
            None => backend.create_event(on, flags)?,
        };
        Ok(Self { device, raw, spares })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if process::is_over() {
            return;
        }
        if let Some(mut spares) = self.spares.map(lock).filter(|spares| spares.len() < MAX_SPARE) {
            return spares.push(self.raw);
        }
        self.device.destroy_event(self.raw);
    }
}

impl DeviceState {
    fn destroy_event(&'static self, raw: RawEvent) {
        let capabilities = *self.capabilities();
        if capabilities.prompt_release
            && self.runtime.callable().and_then(|backend| backend.destroy_event(raw)).is_ok()
        {
            return;
        }
        // An event may be part of a capture, which a query would ruin; such runtimes free it when it is done.
        let must_be_complete = !capabilities.prompt_release && !capabilities.blocking_streams;
        self.later(move |backend| {
            let ready = !must_be_complete || settled(backend.query_event(raw)).unwrap_or(true);
            Ok(ready && backend.destroy_event(raw).map(|()| true)?)
        });
    }

    pub(crate) fn release_spare_events(&'static self) {
        for spares in &self.events.0 {
            let spares = std::mem::take(&mut *lock(spares));
            spares.into_iter().for_each(|raw| self.destroy_event(raw));
        }
    }
}

/// An event that reports failed host work is complete all the same.
pub(crate) fn settled(answer: Result<bool>) -> Result<bool> {
    answer.or_else(|error| if error.kind() == ErrorKind::WorkFailed { Ok(true) } else { Err(error) })
}
