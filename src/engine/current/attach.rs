//! Attaching and detaching frameworks, and reporting what each holds.

use std::sync::atomic::{AtomicU64, Ordering};

use super::framework::{Attached, Framework, Holding};
use super::thread::Choice;
use super::{attached, choice, handover, read, scopes};
use crate::backend::names::Name;
use crate::engine::devices::DeviceState;
use crate::engine::registry;
use crate::engine::streams::Stream;
use crate::error::Result;

/// Attaches `framework` to a backend, in place of one of the same name there, and hands it the streams that
/// this thread has chosen. Other threads hand theirs over at their next read.
pub(crate) fn attach(name: String, backend: Name, framework: Box<dyn Framework<Stream>>) -> Result<()> {
    static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
    let (number, traits) = (NEXT_NUMBER.fetch_add(1, Ordering::Relaxed), framework.traits()?);
    let new = Attached { number, name: name.clone(), backend, traits, unused: false.into(), framework };
    attached::replace(|old| old.name == name && old.backend == backend, Some(new));
    scopes::change(|| {
        let mut chosen =
            registry::usable_devices().filter(|device| !matches!(choice::of_thread(device), Choice::None));
        let caught_up = chosen.try_for_each(|device| handover::catch_up(device, &attached::on(device)));
        caught_up.inspect_err(|_| _ = attached::replace(|attached| attached.number == number, None))
    })
}

pub(super) fn is_attached(name: &str) -> bool {
    attached::all().iter().any(|attached| attached.name == name)
}

pub(crate) fn set_unused(name: &str, unused: bool) {
    for attached in attached::all().iter().filter(|attached| attached.name == name) {
        attached.unused.store(unused, Ordering::Relaxed);
    }
}

/// Says whether it was attached. Scopes that are open still put back what they replaced.
pub(crate) fn detach(name: &str) -> bool {
    attached::replace(|attached| attached.name == name, None)
}

/// What onestream, then each attached framework, holds as the device's current stream on this thread.
pub(crate) fn holdings(device: &'static DeviceState) -> Result<Vec<Holding>> {
    let answer = read::stream(device)?.info().raw.handle;
    let mut holdings = vec![Holding { name: "onestream".to_owned(), raw: Some(answer), agrees: true }];
    for attached in attached::on(device).iter() {
        let raw = attached.framework.current(device.name())?;
        holdings.push(Holding {
            name: attached.name.clone(),
            raw,
            agrees: raw.is_none_or(|raw| raw == answer || (raw == 0 && attached.is_unused())),
        });
    }
    Ok(holdings)
}
