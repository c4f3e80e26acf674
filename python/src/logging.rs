//! Passes the `log` facade's records to the `onestream` logger of Python's `logging`.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use pyo3::prelude::*;

use crate::calls::call_python;

struct ToPython;

impl log::Log for ToPython {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    /// Any thread may log, also one that must never wait for the GIL. So the main thread is asked to pass the
    /// text on, between two of its bytecodes. Python queues only a few such calls, and the rest are dropped.
    fn log(&self, record: &log::Record) {
        extern "C" fn deliver(text: *mut c_void) -> c_int {
            // SAFETY: it is the box below, and Python makes each pending call once.
            let text = *unsafe { Box::from_raw(text.cast::<String>()) };
            let logged = |py: Python<'_>| {
                call_python(py, "_errors", "log", (text,)).map(drop).map_err(|raised| raised.restore(py))
            };
            Python::try_attach(logged).and_then(Result::err).map_or(0, |()| -1)
        }
        if !crate::work::is_closed() {
            let text = Box::into_raw(Box::new(record.args().to_string()));
            // SAFETY: this needs neither the GIL nor a thread state, and the box is ours again if it refuses.
            unsafe {
                if pyo3::ffi::Py_AddPendingCall(Some(deliver), text.cast()) != 0 {
                    drop(Box::from_raw(text));
                }
            }
        }
    }

    fn flush(&self) {}
}

pub fn start() {
    if log::set_logger(&ToPython).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}
