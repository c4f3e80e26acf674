//! When a *follower* must use onestream's current stream. A follower is a library that asks at each launch, as
//! CuPy and Numba do once they are patched, and so keeps up with a switch that nobody announces.
//!
//! On a thread, the followers get a device's current stream in these cases. In any other they behave as if unpatched.
//! - It is inside a scope or a task of onestream's, or has used a setter.
//! - `unify` has been called.
//! - PyTorch has brought a scope's stream here from another thread, as `DataParallel` does. Only a stream that
//!   onestream made counts, since PyTorch's own few are handed out again and again to unrelated code.
//! - It is one of autograd's threads, and runs the backward of work that was done in a scope, or any backward
//!   while a scope is open.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use onestream::__front::{self as front, OpenDevice, fork_generation};
use onestream::{Current, Result};
use pyo3::prelude::*;

use crate::classes::devices::{self, Argument};
use crate::classes::stream::Stream;
use crate::interpreter::errors::Raise;
use crate::interpreter::held::lock;

static UNIFIED: AtomicBool = AtomicBool::new(false);
/// The handle of each stream that has been followed, and how many threads and scopes choose it now.
static FOLLOWED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
static CHOICES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_AUTOGRAD: bool =
        std::fs::read("/proc/thread-self/comm").is_ok_and(|name| name.starts_with(b"pt_autograd"));
    /// The handle that this thread last put into `FOLLOWED`.
    static NOTED: Cell<usize> = const { Cell::new(0) };
    /// For each device index, how many times a follower has entered a scope that is still open.
    static OPEN: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static SETTINGS: RefCell<BTreeMap<usize, Chosen>> = const { RefCell::new(BTreeMap::new()) };
}

thread_local! {
    static BYPASSED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body` as if no follower were patched or attached. Each side calls the other, and this ends the circle.
#[inline]
pub fn without_followers<T>(body: impl FnOnce() -> T) -> T {
    let outer = BYPASSED.replace(true);
    let result = body();
    BYPASSED.set(outer);
    result
}

#[inline]
pub fn is_bypassed() -> bool {
    BYPASSED.get()
}

/// Marks a stream as the choice of some thread, until it is dropped.
struct Chosen {
    raw: usize,
    generation: u64,
}

impl Chosen {
    fn new(stream: &onestream::Stream) -> Self {
        *lock(&FOLLOWED).entry(stream.raw() as usize).or_default() += 1;
        CHOICES.fetch_add(1, Relaxed);
        Self { raw: stream.raw() as usize, generation: fork_generation() }
    }
}

impl Drop for Chosen {
    fn drop(&mut self) {
        CHOICES.fetch_sub(1, Relaxed);
        // A child that inherits one may find the lock taken forever, and cannot use the device anyway.
        if self.generation == fork_generation() {
            lock(&FOLLOWED).entry(self.raw).and_modify(|choices| *choices -= 1);
        }
    }
}

/// A follower's part in one scope.
pub struct InScope {
    index: usize,
    _chosen: Chosen,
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
        Self { index, _chosen: Chosen::new(stream) }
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
    let (index, chosen) =
        (stream.device().index().unwrap_or(0), (!stream.raw().is_null()).then(|| Chosen::new(stream)));
    let _ = SETTINGS.try_with(|settings| match chosen {
        Some(chosen) => settings.borrow_mut().insert(index, chosen),
        None => settings.borrow_mut().remove(&index),
    });
}

#[inline]
pub fn is_unified() -> bool {
    UNIFIED.load(Relaxed)
}

/// The stream that a follower must use, or `None` if it is on its own.
#[inline]
pub fn stream_to_follow(device: OpenDevice) -> Result<Option<Current>> {
    if is_unified() || device.has_choice()? {
        let current = device.current_stream()?;
        if !is_unified() {
            note_followed(current.raw() as usize);
        }
        // The launch must go to this stream in any case, since its library may have no way to raise.
        front::move_followers(&current)
            .unwrap_or_else(|error| front::warn("keep a following library's order", &error));
        return Ok(Some(current));
    }
    let is_autograd = IS_AUTOGRAD.try_with(|is| *is).unwrap_or(false);
    if !is_autograd && CHOICES.load(Relaxed) == 0 {
        return Ok(None);
    }
    let current = without_followers(|| device.current_stream())?;
    Ok(came_with_pytorch(&current, is_autograd).then_some(current))
}

#[inline]
fn note_followed(raw: usize) {
    if NOTED.replace(raw) != raw {
        lock(&FOLLOWED).entry(raw).or_default();
    }
}

fn came_with_pytorch(current: &onestream::Stream, is_autograd: bool) -> bool {
    let raw = current.raw() as usize;
    if raw == 0 {
        return false;
    }
    if is_autograd && CHOICES.load(Relaxed) > 0 {
        // Noted forever, so that a follower does not change sides when another thread's scope ends.
        note_followed(raw);
    }
    // Only a stream that onestream made has known flags.
    lock(&FOLLOWED)
        .get(&raw)
        .is_some_and(|choices| is_autograd || (*choices > 0 && current.is_blocking().is_some()))
}

#[pyfunction]
pub fn set_unified() {
    UNIFIED.store(true, Relaxed);
}

/// The stream that a follower must use on this thread, or None if it is on its own.
#[pyfunction]
#[pyo3(name = "stream_to_follow")]
pub fn ask_stream_to_follow(py: Python<'_>, device: Argument) -> PyResult<Option<Stream>> {
    Ok(stream_to_follow(devices::resolve(py, device)?).raise()?.map(|current| Stream(current.to_stream())))
}

/// For a follower that is about to wait for `stream`, where its work would be if it did not follow.
#[pyfunction]
pub fn cover_moved_work(stream: &Stream) -> PyResult<()> {
    let stream = &stream.0;
    if stream.raw().is_null()
        && let Some(current) = OpenDevice::open(stream.device()).and_then(stream_to_follow).raise()?
    {
        front::order_after(stream, &current).raise()?;
    }
    front::recall_followers(stream).raise()
}
