//! Capturing a stream's work as a graph, launching that, and keeping a wait for the whole device away from it.
//!
//! A [`Recording`] is a capture in progress. Ending it gives a [`Graph`], and dropping it throws the graph away.
//!
//! A library that must prepare for a capture, as PyTorch does, can make it on onestream's behalf. It begins on a stream
//! of its own, the *origin*, and the program's stream joins that. The library then ends the capture and launches its
//! graph, and the [`Graph`] here only keeps the buffers, and orders them when it is launched before and after.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::capture_lock::CaptureLock;
use super::devices::{DeviceState, PerDevice};
use super::driver_events::is_over;
use super::events::{self, Mark};
use super::gate::capture_refusal;
use super::memory::{self, Access, Block};
use super::streams::{Owner, Stream};
use super::{holds, order, reaper};
use crate::backend::no_capture;
use crate::error::{Error, ErrorKind, Result};
use crate::os::sync::lock;

const DEFAULT_STREAM_ADVICE: &str = "A blocking stream's capture is also invalidated by a launch on the default stream (stream \
    0) in the block, and by another thread's use of that stream meanwhile. Launch on the current stream, and if other \
    threads must use stream 0, capture on a stream made with blocking=False";

#[derive(Default)]
struct Captures {
    in_progress: AtomicUsize,
    /// Shared by each wait for the whole device, which would ruin a capture that began meanwhile.
    device_waits: CaptureLock,
}

static CAPTURES: PerDevice<Captures> = PerDevice::new();

/// Counts as a capture in progress on its device, for as long as it lives.
struct InProgress(&'static Captures);

impl InProgress {
    fn new(device: &DeviceState) -> Result<Self> {
        let counted = Self(CAPTURES.of(device));
        counted.0.in_progress.fetch_add(1, Ordering::SeqCst);
        // Later waits see the count and are refused. This lets the earlier ones finish.
        counted.0.device_waits.take().map(|_| counted)
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.in_progress.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Fails if waiting for the device is known to ruin a capture. `current` is the calling thread's stream.
pub(crate) fn check_device_wait(current: &Stream) -> Result<()> {
    current.gate().outside_capture("synchronize", |_| {
        match CAPTURES.of(current.device()).in_progress.load(Ordering::SeqCst) {
            0 => Ok(()),
            _ => Err(capture_refusal()),
        }
    })
}

/// Waits for every stream of the device of `current`, the calling thread's stream.
pub(crate) fn synchronize_device(current: &Stream) -> Result<()> {
    let device = current.device();
    // Checked first too, so that it is refused at once, and does not queue behind a capture that is beginning.
    check_device_wait(current)?;
    device.gate().pass("synchronize", |driver| {
        let captures = CAPTURES.of(device);
        let _no_capture_begins = captures.device_waits.share();
        match captures.in_progress.load(Ordering::SeqCst) {
            0 => driver.synchronize_device(device.index),
            _ => Err(capture_refusal()),
        }
    })
}

pub(crate) struct Recording {
    stream: Stream,
    /// The capture's number, once it has begun.
    number: Option<u64>,
    /// The origin of a capture that another library makes.
    origin: Option<Stream>,
    has_ended: bool,
    _in_progress: InProgress,
}

impl Recording {
    pub fn prepare(stream: &Stream) -> Result<Self> {
        let _in_progress = stream.gate().pass("capture", |driver, raw| {
            if !stream.device().capabilities().capture {
                return Err(no_capture());
            }
            if raw.is_default() {
                return Err(Error::invalid("the default stream cannot be captured: use a new stream"));
            }
            if driver.is_capturing(raw)? {
                return Err(capture_refusal());
            }
            InProgress::new(stream.device())
        })?;
        Ok(Self { stream: stream.clone(), number: None, origin: None, has_ended: false, _in_progress })
    }

    pub fn begin(stream: &Stream) -> Result<Self> {
        let mut recording = Self::prepare(stream)?;
        recording.number = Some(stream.gate().begin_capture(stream.barred_by_capture())?);
        recording.check_not_shared().map(|()| recording)
    }

    /// Has the stream join the capture that another library has begun on `origin`.
    pub fn join(&mut self, origin: &Stream) -> Result<()> {
        order::wait(&self.stream, origin, true)?;
        self.origin = Some(origin.clone());
        self.number = Some(self.stream.gate().claim_capture()?);
        self.check_not_shared()
    }

    /// A pool looks for a capture once it has counted a request, so one of the two always sees the other.
    fn check_not_shared(&self) -> Result<()> {
        let message = "several requests are using this stream, and its graph would take the work of all: capture on a \
                       new stream, and launch the graph on this one";
        let refusal = || self.stream.device().gate().explain(Error::state(message), "capture");
        if self.stream.requests_in_progress() > 1 { Err(refusal()) } else { Ok(()) }
    }

    /// Another library ends its capture after this, and before the recording is dropped.
    pub fn end(&mut self) -> Result<Graph> {
        let Self { stream, origin, .. } = self;
        let number = self.number.filter(|_| !std::mem::replace(&mut self.has_ended, true));
        let number = number.ok_or_else(|| Error::state("the capture has ended already"))?;
        stream.device().gate().check_not_inherited("capture")?;
        let handle = match origin {
            Some(origin) => events::wait_for_stream(origin, stream).map(|()| None),
            None => stream.gate().end_capture(number).map(Some),
        };
        let blocks = memory::take_captured(stream.device(), number);
        let held = holds::take_captured(stream.device(), number);
        let handle = handle.map_err(|error| match error.kind() {
            ErrorKind::Capturing if stream.barred_by_capture().is_some() => {
                error.with_advice(DEFAULT_STREAM_ADVICE)
            }
            _ => error,
        })?;
        Ok(Graph { handle, origin: stream.clone(), blocks, held, latest_launch: Mutex::new(None) })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // Whatever abandons a capture has an error of its own to report, which this one would only follow from.
        let _ = self.end();
        if let Some(number) = self.number.filter(|_| !self.stream.device().gate().is_inherited()) {
            self.stream.device().gate().forget_capture(number);
        }
    }
}

pub(crate) struct Graph {
    /// `None` if another library has it.
    handle: Option<usize>,
    origin: Stream,
    blocks: Vec<(Arc<Block>, Access)>,
    held: Vec<Owner>,
    /// Launches of one graph run in order, so the latest outlasts all.
    latest_launch: Mutex<Option<Arc<Mark>>>,
}

impl Graph {
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        stream.check_on(self.origin.device(), "launch")?;
        if self.handle.is_none() && self.blocks.is_empty() && self.held.is_empty() {
            return stream.gate().outside_capture("launch", |_| Ok(()));
        }
        let _dropped_unlocked = stream.gate().outside_capture("launch", |pass| {
            let mut latest = lock(&self.latest_launch);
            let blocks: Vec<_> = self.blocks.iter().map(|(block, access)| (block, *access)).collect();
            let launch = || self.handle.map_or(Ok(()), |handle| pass.driver.launch_graph(handle, pass.raw));
            let mark = memory::use_on(stream, pass, &blocks, launch)?;
            Ok(latest.replace(mark))
        })?;
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let (handle, held) = (self.handle, std::mem::take(&mut self.held));
        if self.origin.device().gate().is_closed() || (handle.is_none() && held.is_empty()) {
            return std::mem::forget(held);
        }
        let (origin, latest) = (self.origin.clone(), lock(&self.latest_launch).take());
        reaper::later(self.origin.device(), "destroy a graph", move |driver| {
            let idle = latest.as_ref().map_or(Ok(true), |mark| is_over(mark.query()))?;
            let _dropped_with_this_closure = &held;
            let destroy = |handle| driver.destroy_graph(handle, origin.info().raw);
            Ok(idle && handle.map_or(Ok(()), destroy).map(|()| true)?)
        });
    }
}
