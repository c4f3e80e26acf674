//! The answer that a thread got last, which spares a repeated read the walk from backend to device to slot.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::rc::Rc;

use crate::runtime::{DeviceState, Provider};
use crate::{Stream, process};

#[derive(Clone, Copy)]
struct Recent {
    index: usize,
    device: *const DeviceState,
    epoch: u64,
    /// Uncounted. The thread's slot holds the count, and nothing reaches that without calling `forget`.
    answer: *const Stream,
}

thread_local! {
    /// Who was asked for `RECENT`, or null if that is void.
    static ASKED: Cell<*const Provider> = const { Cell::new(std::ptr::null()) };
    static RECENT: Cell<Recent> =
        const { Cell::new(Recent { index: 0, device: std::ptr::null(), epoch: 0, answer: std::ptr::null() }) };
}

#[inline]
pub(super) fn get(provider: &Provider, index: usize) -> Option<Rc<Stream>> {
    let recent = RECENT.get();
    if !std::ptr::eq(ASKED.get(), provider) || recent.index != index || process::forked() {
        return None;
    }
    // SAFETY: `keep` stored a static device, and an answer that its caller's slot still holds.
    unsafe {
        ((*recent.device).process_stream.epoch() == recent.epoch).then(|| {
            Rc::increment_strong_count(recent.answer);
            Rc::from_raw(recent.answer)
        })
    }
}

/// # Safety
/// Another count of `answer` must stay on this thread until `forget` is called.
#[inline]
pub(super) unsafe fn keep(
    provider: &Provider,
    device: &'static DeviceState,
    epoch: u64,
    answer: &Rc<Stream>,
) {
    ASKED.set(provider);
    RECENT.set(Recent { index: device.index, device, epoch, answer: Rc::as_ptr(answer) });
}

#[inline]
pub(super) fn forget() {
    ASKED.set(std::ptr::null());
}
