//! When a *follower* must use onestream's current stream. A follower is a library that asks at each launch, as
//! CuPy and Numba do once they are patched, and so keeps up with a switch that nobody announces.
//!
//! A thread shares a device's stream with the followers in these cases. In any other they behave as if unpatched.
//! - It is inside a scope or a task of onestream's, or has used a setter.
//! - `unify` has been called.
//! - PyTorch has carried a scope's stream here from another thread, as `DataParallel` does. Only a stream that
//!   onestream made counts, since PyTorch's own few are handed out again and again to unrelated code.
//! - It is one of autograd's threads, and runs the backward of work that was done in a scope, or any backward
//!   while a scope is open.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use onestream::__front::{OpenDevice, fork_generation};
use onestream::{Current, ErrorKind, Result};
use pyo3::prelude::*;

use crate::devices::{self, Argument};
use crate::errors::Raise;
use crate::held::lock;
use crate::stream::Stream;

static UNIFIED: AtomicBool = AtomicBool::new(false);
/// The handle of each stream that has been shared, and how many leases it has now.
static SHARED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
static LEASES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_AUTOGRAD: bool =
        std::fs::read("/proc/thread-self/comm").is_ok_and(|name| name.starts_with(b"pt_autograd"));
    /// The handle that this thread last put into `SHARED`.
    static NOTED: Cell<usize> = const { Cell::new(0) };
    /// For each device index, how many times a follower has entered a scope that is still open.
    static OPEN: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static SETTINGS: RefCell<BTreeMap<usize, Lease>> = const { RefCell::new(BTreeMap::new()) };
}

/// Marks a stream as the choice of some thread, until it is dropped.
struct Lease {
    raw: usize,
    generation: u64,
}

impl Lease {
    fn new(stream: &onestream::Stream) -> Self {
        *lock(&SHARED).entry(stream.raw() as usize).or_default() += 1;
        LEASES.fetch_add(1, Relaxed);
        Self { raw: stream.raw() as usize, generation: fork_generation() }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        LEASES.fetch_sub(1, Relaxed);
        // A child that inherits a lease may find the lock taken for good, and cannot use the device anyway.
        if self.generation == fork_generation() {
            lock(&SHARED).entry(self.raw).and_modify(|leases| *leases -= 1);
        }
    }
}

/// A follower's part in one scope.
pub struct InScope {
    index: usize,
    _lease: Lease,
}

fn count_open(index: usize, change: impl FnOnce(usize) -> usize) -> usize {
    let count = OPEN.try_with(|open| {
        let mut open = open.borrow_mut();
        let len = open.len().max(index + 1);
        open.resize(len, 0);
        open[index] = change(open[index]);
        open[index]
    });
    count.unwrap_or(0)
}

impl InScope {
    pub fn new(stream: &onestream::Stream) -> Self {
        let index = stream.device().index().unwrap_or(0);
        count_open(index, |open| open + 1);
        Self { index, _lease: Lease::new(stream) }
    }
}

impl Drop for InScope {
    fn drop(&mut self) {
        count_open(self.index, |open| open.saturating_sub(1));
    }
}

pub fn is_in_scope(index: usize) -> bool {
    count_open(index, |open| open) > 0
}

/// For a set outside any scope, which lasts until the thread's next.
pub fn note_setting(stream: &onestream::Stream) {
    let (index, lease) =
        (stream.device().index().unwrap_or(0), (!stream.raw().is_null()).then(|| Lease::new(stream)));
    let _ = SETTINGS.try_with(|settings| match lease {
        Some(lease) => settings.borrow_mut().insert(index, lease),
        None => settings.borrow_mut().remove(&index),
    });
}

#[inline]
pub fn is_unified() -> bool {
    UNIFIED.load(Relaxed)
}

/// Whether this thread itself has chosen the device's stream.
#[inline]
pub fn has_choice(device: OpenDevice) -> Result<bool> {
    device.has_choice().or_else(|error| {
        let index = device.name().index().unwrap_or(0);
        let is_set = || SETTINGS.try_with(|settings| settings.borrow().contains_key(&index)).unwrap_or(false);
        // The engine of release 0.1.0 cannot say.
        if error.kind() == ErrorKind::Unsupported { Ok(is_in_scope(index) || is_set()) } else { Err(error) }
    })
}

/// The stream that a follower must use, or `None` if it is on its own.
#[inline]
pub fn shared(device: OpenDevice) -> Result<Option<Current>> {
    if is_unified() {
        return device.current_stream().map(Some);
    }
    if has_choice(device)? {
        return device.current_stream().inspect(|current| note_shared(current.raw() as usize)).map(Some);
    }
    let is_autograd = IS_AUTOGRAD.try_with(|is| *is).unwrap_or(false);
    if !is_autograd && LEASES.load(Relaxed) == 0 {
        return Ok(None);
    }
    let current = crate::follower::without_followers(|| device.current_stream())?;
    Ok(is_carried_here(&current, is_autograd).then_some(current))
}

#[inline]
fn note_shared(raw: usize) {
    if NOTED.replace(raw) != raw {
        lock(&SHARED).entry(raw).or_default();
    }
}

fn is_carried_here(current: &onestream::Stream, is_autograd: bool) -> bool {
    let raw = current.raw() as usize;
    if raw == 0 {
        return false;
    }
    if is_autograd && LEASES.load(Relaxed) > 0 {
        // Noted for good, so that a follower does not change sides when another thread's scope ends.
        note_shared(raw);
    }
    // Only a stream that onestream made has known flags.
    lock(&SHARED)
        .get(&raw)
        .is_some_and(|leases| is_autograd || (*leases > 0 && current.is_blocking().is_some()))
}

#[pyfunction]
pub fn set_unified() {
    UNIFIED.store(true, Relaxed);
}

/// The stream that a follower must use on this thread, or None if it is on its own.
#[pyfunction]
pub fn shared_stream(py: Python<'_>, device: Argument) -> PyResult<Option<Stream>> {
    Ok(shared(devices::resolve(py, device)?).raise()?.map(|current| Stream(current.to_stream())))
}
