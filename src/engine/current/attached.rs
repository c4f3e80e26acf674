//! The list of attached frameworks. It changes rarely, so each thread keeps a copy for each device.
//!
//! A forked child keeps the list, and so the lock is only taken while no fork can happen.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::framework::Attached;
use super::thread::{self, Frameworks};
use crate::engine::devices::DeviceState;
use crate::engine::epoch;
use crate::os::fork;
use crate::os::sync::lock;

static LIST: Mutex<Vec<Arc<Attached>>> = Mutex::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);
static VERSION: AtomicU64 = AtomicU64::new(0);

#[inline]
pub(super) fn any() -> bool {
    ANY.load(Ordering::Acquire)
}

pub(super) fn all() -> Vec<Arc<Attached>> {
    fork::postponed(|| lock(&LIST).clone())
}

/// Those of the device's backend, by rank.
#[inline]
pub(super) fn on(device: &DeviceState) -> Frameworks {
    let version = VERSION.load(Ordering::Acquire);
    let copy = thread::with(|thread| {
        let (copied_at, frameworks) = thread.on(device).frameworks.as_ref()?;
        (*copied_at == version).then(|| frameworks.clone())
    });
    copy.unwrap_or_else(|| {
        let frameworks: Frameworks =
            all().into_iter().filter(|attached| attached.backend == device.runtime.name).collect();
        let _dropped_unborrowed =
            thread::with(|thread| thread.on(device).frameworks.replace((version, frameworks.clone())));
        frameworks
    })
}

/// Replaces the frameworks that `outdated` picks with `new`, and returns whether it picked any.
pub(super) fn replace(outdated: impl Fn(&Attached) -> bool, new: Option<Attached>) -> bool {
    let removed: Vec<_> = fork::postponed(|| {
        let mut list = lock(&LIST);
        let removed = list.extract_if(.., |attached| outdated(attached)).collect();
        list.extend(new.map(Arc::new));
        list.sort_by_key(|attached| attached.traits.rank);
        ANY.store(!list.is_empty(), Ordering::Release);
        VERSION.fetch_add(1, Ordering::AcqRel);
        removed
    });
    epoch::advance();
    !removed.is_empty()
}
