//! Waits that release the GIL and that Ctrl-C interrupts.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use onestream::__front::OpenDevice;
use onestream::{Capabilities, Device, Done, ErrorKind};
use pyo3::prelude::*;

use crate::errors::{Raise, fail};

/// How long a signal may go unnoticed.
const SLICE: Duration = Duration::from_millis(50);

#[inline]
fn capabilities(device: Device) -> Option<&'static Capabilities> {
    Some(&OpenDevice::open(device).ok()?.backend().description().capabilities)
}

/// Where this is false a query blocks, so it is made as a wait.
pub fn can_query(device: Device) -> bool {
    capabilities(device).is_none_or(|can| can.query)
}

/// Waits for at most `timeout` seconds, and says whether the work is done.
pub fn wait(py: Python<'_>, timeout: Option<f64>, begin: impl FnOnce() -> Done + Send) -> PyResult<bool> {
    let limit = match timeout {
        Some(seconds) if seconds >= 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        Some(seconds) => {
            return Err(fail(
                ErrorKind::InvalidArgument,
                format!("the timeout is {seconds}: use 0 or more seconds, or None"),
            ));
        }
        None => Duration::MAX,
    };
    let (start, mut done) = (Instant::now(), py.detach(begin));
    loop {
        let slice = limit.saturating_sub(start.elapsed()).min(SLICE);
        let finished = py.detach(|| done.wait_timeout(slice)).raise()?;
        if finished || start.elapsed() >= limit {
            return Ok(finished);
        }
        py.check_signals()?;
    }
}

/// Runs a call that has no time limit. Only the main thread gets signals, so only it needs a helper.
pub fn interruptible(
    py: Python<'_>,
    call: impl FnOnce() -> onestream::Result<()> + Send + 'static,
) -> PyResult<()> {
    if !crate::calls::call_python(py, "_tasks", "on_main_thread", ())?.is_truthy()? {
        return py.detach(call).raise();
    }
    let (send, mut receive) = mpsc::channel();
    std::thread::Builder::new().name("onestream-wait".to_owned()).spawn(move || send.send(call()))?;
    loop {
        let receive = &mut receive;
        match py.detach(move || receive.recv_timeout(SLICE)) {
            Ok(outcome) => return outcome.raise(),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(fail(ErrorKind::Internal, "the waiting thread panicked"));
            }
        }
    }
}

/// Runs a wait between streams, which holds the host only on a backend that cannot queue it.
#[inline]
pub fn order(
    py: Python<'_>,
    stream: &onestream::Stream,
    on: Option<Device>,
    done: impl FnOnce() -> Done + Send,
    queue: impl FnOnce() -> onestream::Result<()> + Send,
) -> PyResult<()> {
    let own = stream.device();
    let holds_host = |(on, can): (Device, &Capabilities)| {
        (!can.stream_wait || (can.device_local_events && on != own)) && on.backend() == own.backend()
    };
    if on.zip(capabilities(own)).is_some_and(holds_host) {
        wait(py, None, done).map(drop)
    } else {
        py.detach(queue).raise()
    }
}
