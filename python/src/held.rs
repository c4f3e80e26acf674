//! Python objects in native code's keeping.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use onestream::__front as front;
use pyo3::prelude::*;

use crate::calls::discard;
use crate::main_thread;

/// An object that the engine may drop at any time, on any thread. A plain `Py` would then be released by
/// PyO3, in whichever frame comes next, where the interpreter's exit can abort the process.
pub struct Held(ManuallyDrop<Py<PyAny>>);

/// Objects that were dropped without the GIL.
static ORPHANS: Mutex<Vec<Py<PyAny>>> = Mutex::new(Vec::new());
static HAS_ORPHANS: AtomicBool = AtomicBool::new(false);

fn discard_orphans(py: Python<'_>) {
    // A forked child may find the lock taken for good, so nobody waits for it with the GIL.
    if HAS_ORPHANS.load(Ordering::Relaxed)
        && let Ok(mut locked) = ORPHANS.try_lock()
    {
        HAS_ORPHANS.store(false, Ordering::Relaxed);
        let orphans = std::mem::take(&mut *locked);
        drop(locked);
        orphans.into_iter().for_each(|orphan| discard(orphan.into_bound(py)));
    }
}

impl Held {
    pub fn new(object: Py<PyAny>) -> Self {
        Self(ManuallyDrop::new(object))
    }

    pub fn object(&self) -> &Py<PyAny> {
        &self.0
    }

    pub fn bind<'py>(&self, py: Python<'py>) -> &Bound<'py, PyAny> {
        self.0.bind(py)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: it is taken once, here.
        let object = unsafe { ManuallyDrop::take(&mut self.0) };
        if front::holds_gil() {
            // SAFETY: this thread has just been seen to hold the GIL.
            let py = unsafe { Python::assume_attached() };
            discard(object.into_bound(py));
            return discard_orphans(py);
        }
        lock(&ORPHANS).push(object);
        if !HAS_ORPHANS.swap(true, Ordering::Relaxed) {
            main_thread::soon(|py| {
                discard_orphans(py);
                Ok(())
            });
        }
    }
}

/// Locks, ignoring poison: no critical section leaves its data half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// State that the GIL protects. Call no Python code while a borrow of it lasts.
pub struct WithGil<T>(T);

// SAFETY: it is reached only with the GIL, which the module declares that it needs.
unsafe impl<T: Send> Sync for WithGil<T> {}

impl<T> WithGil<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    #[inline]
    pub fn get<'py>(&'py self, _: Python<'py>) -> &'py T {
        &self.0
    }
}
