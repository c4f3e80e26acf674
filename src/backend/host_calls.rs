//! Host work that a vendor's runtime calls back, and the failures that it leaves.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::failures::Failures;
use super::{HostWork, RawStream};
use crate::sync::lock;
use crate::{Result, janitor, process};

#[derive(Default)]
pub(crate) struct HostCalls {
    clock: AtomicU64,
    /// Spares every query the lock until some work has failed.
    any_failed: AtomicBool,
    failures: Mutex<HashMap<RawStream, Failures>>,
}

struct Call {
    calls: Arc<HostCalls>,
    stream: RawStream,
    position: u64,
    work: HostWork,
}

impl HostCalls {
    /// Gives `submit` the user data for [`run`]. If it fails, the runtime must not call back.
    pub fn launch(
        self: &Arc<Self>,
        stream: RawStream,
        work: HostWork,
        submit: impl FnOnce(*mut c_void) -> Result<()>,
    ) -> Result<()> {
        let call = Box::into_raw(Box::new(Call { calls: self.clone(), stream, position: self.mark(), work }));
        // SAFETY: the runtime refused the call, so the box is still ours.
        submit(call.cast()).inspect_err(|_| drop(unsafe { Box::from_raw(call) }))
    }

    /// Whether every call has run. Each pending one holds a reference.
    #[cfg(feature = "custom-device")]
    pub fn none_pending(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1
    }

    pub fn mark(&self) -> u64 {
        self.clock.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn note(&self, stream: RawStream, position: u64, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        let surplus = lock(&self.failures).entry(stream).or_default().push(position, error);
        self.any_failed.store(true, Ordering::Release);
        if let Some(surplus) = surplus {
            janitor::release(surplus);
        }
    }

    /// Reports a failure before `mark`; `u64::MAX` asks for any that is not yet reported.
    #[inline]
    pub fn report(&self, stream: RawStream, mark: u64) -> Result<()> {
        if !self.any_failed.load(Ordering::Acquire) {
            return Ok(());
        }
        let now = self.clock.load(Ordering::Relaxed);
        lock(&self.failures).get_mut(&stream).map_or(Ok(()), |failures| failures.report(mark, now))
    }

    /// The next stream may get the same handle.
    pub fn forget(&self, stream: RawStream) {
        let _dropped_unlocked = lock(&self.failures).remove(&stream);
    }
}

/// # Safety
/// `call` must come from [`HostCalls::launch`], and be run once.
pub(crate) unsafe extern "C" fn run(call: *mut c_void) {
    // SAFETY: by this function's contract.
    let Call { calls, stream, position, work } = *unsafe { Box::from_raw(call.cast::<Call>()) };
    process::restricted(|| calls.note(stream, position, work.run_in_driver()));
}
