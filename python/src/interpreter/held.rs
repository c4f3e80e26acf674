//! Python objects in native code's keeping.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use onestream::__front as front;
use pyo3::prelude::*;

use crate::interpreter::calls::discard;
use crate::interpreter::main_thread;

/// An object that the engine may drop at any time, on any thread. A plain `Py` would then be released by
/// PyO3, in whichever frame comes next, where the interpreter's exit can abort the process.
pub struct HeldObject(ManuallyDrop<Py<PyAny>>);

/// Objects that were dropped without the GIL.
static ORPHANS: Mutex<Vec<Py<PyAny>>> = Mutex::new(Vec::new());
static HAS_ORPHANS: AtomicBool = AtomicBool::new(false);

pub fn discard_orphans(py: Python<'_>) {
    // A forked child may find the lock taken forever, so nobody waits for it with the GIL.
    if HAS_ORPHANS.load(Ordering::Relaxed)
        && let Ok(mut locked) = ORPHANS.try_lock()
    {
        HAS_ORPHANS.store(false, Ordering::Relaxed);
        let orphans = std::mem::take(&mut *locked);
        drop(locked);
        orphans.into_iter().for_each(|orphan| discard(orphan.into_bound(py)));
    }
}

impl HeldObject {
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

impl FromPyObject<'_, '_> for HeldObject {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self::new(object.to_owned().unbind()))
    }
}

impl Drop for HeldObject {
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

/// State that all of Python's threads share. The GIL protects it, or on free-threaded Python a lock of its own.
pub struct GilCell<T>(Protected<T>);

#[cfg(not(Py_GIL_DISABLED))]
type Protected<T> = std::cell::RefCell<T>;
/// A fork never finds it locked: Python first stops each thread at a point where it could run Python code.
#[cfg(Py_GIL_DISABLED)]
type Protected<T> = Mutex<T>;

// SAFETY: it is reached only by a thread that is attached to Python, which in this build holds the GIL.
#[cfg(not(Py_GIL_DISABLED))]
unsafe impl<T: Send> Sync for GilCell<T> {}

impl<T> GilCell<T> {
    pub const fn new(value: T) -> Self {
        Self(Protected::new(value))
    }

    /// `body` must neither call Python code nor drop an object, which can run some.
    #[inline(always)]
    pub fn with<R>(&self, _: Python<'_>, body: impl FnOnce(&mut T) -> R) -> R {
        #[cfg(not(Py_GIL_DISABLED))]
        let mut value = self.0.borrow_mut();
        #[cfg(Py_GIL_DISABLED)]
        let mut value = lock(&self.0);
        body(&mut value)
    }

    #[inline]
    pub fn replace(&self, py: Python<'_>, value: T) -> T {
        self.with(py, |own| std::mem::replace(own, value))
    }
}
