//! Running Python code from native frames, which must never be unwound by the interpreter.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// Python before 3.14 ends a thread that wants the GIL during exit by unwinding it, which would abort the
/// process at the first Rust frame that catches. Such a thread stops here instead, as it does from 3.14.
struct StopUnwinding;

impl Drop for StopUnwinding {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

/// Calls a function of Python's that may run Python code, and so may end this thread.
macro_rules! call_unwinding {
    ($function:ident($($argument:ident: $type:ty),*) -> $output:ty) => {{
        type Unwinding = unsafe extern "C-unwind" fn($($type),*) -> $output;
        let function = std::mem::transmute::<*const (), Unwinding>(ffi::$function as *const ());
        // Hidden from the optimizer, which would trust PyO3's declaration and remove the stop.
        stopping_at_exit(|| std::hint::black_box(function)($($argument),*))
    }};
}

/// Runs `body`, which calls a `C-unwind` function that may run Python code, and must not panic.
#[inline(always)]
pub fn stopping_at_exit<T>(body: impl FnOnce() -> T) -> T {
    let stop = StopUnwinding;
    let result = body();
    std::mem::forget(stop);
    result
}

static CLOSED: AtomicBool = AtomicBool::new(false);

/// Whether the interpreter is about to end, so that no other thread may start to use it.
pub fn is_closed() -> bool {
    CLOSED.load(Ordering::Acquire)
}

pub fn close() {
    CLOSED.store(true, Ordering::Release);
}

/// Runs `body` with the GIL on one of onestream's own threads, unless the interpreter is about to end.
pub fn with_gil<T>(body: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    if is_closed() {
        return None;
    }
    // SAFETY: the interpreter is running, and the release matches. That drops the thread's `threading.local`
    // values, which is why it is not left to PyO3.
    unsafe {
        let state = ffi::PyGILState_Ensure();
        let result = Python::try_attach(body);
        call_unwinding!(PyGILState_Release(state: ffi::PyGILState_STATE) -> ());
        result
    }
}

/// Runs `body` with PyO3 aware that this thread is attached, in a call that did not come through PyO3.
/// `Python::attach` would panic while the interpreter exits, when a `__del__` can still call us.
pub fn tell_pyo3<T>(_attached: Python<'_>, body: impl FnOnce() -> T) -> T {
    // SAFETY: the thread is attached already, so this never waits for the GIL and needs no new thread state.
    unsafe { Python::attach_unchecked(|_| body()) }
}

/// Drops an object that may be a user's. Its `__del__` can release the GIL, and so can closing a file.
pub fn discard(object: Bound<'_, PyAny>) {
    let object = object.into_ptr();
    // SAFETY: this thread holds the GIL, and gives up its reference.
    unsafe { call_unwinding!(Py_DecRef(object: *mut PyObject) -> ()) }
}

pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, tuple) = (function.py(), arguments.into_pyobject(function.py()).map_err(Into::into)?);
    let (function, arguments) = (function.as_ptr(), tuple.as_ptr());
    // SAFETY: this thread holds the GIL and both objects, and the result is a new reference or null.
    let result = unsafe {
        let result = call_unwinding!(PyObject_CallObject(function: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject);
        Bound::from_owned_ptr_or_err(py, result)
    };
    discard(tuple.into_any());
    result
}
