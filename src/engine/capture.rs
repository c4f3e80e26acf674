//! Capturing a stream's work as a graph, launching that, and keeping a wait for the whole device away from it.
//!
//! A [`Recording`] is a capture in progress. Ending it gives a [`Graph`], and dropping it throws the graph away.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::capture_lock::CaptureLock;
use super::devices::{DeviceState, PerDevice};
use super::driver_events::is_over;
use super::events::Mark;
use super::gate::capture_refusal;
use super::memory::{self, Access, Block};
use super::reaper;
use super::streams::Stream;
use crate::backend::no_capture;
use crate::error::{Error, Result};
use crate::os::sync::lock;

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

pub(crate) struct Recording(Option<(Stream, u64, InProgress)>);

impl Recording {
    pub fn begin(stream: &Stream) -> Result<Self> {
        let in_progress = stream.gate().pass("capture", |_, raw| {
            if !stream.device().capabilities().capture {
                return Err(no_capture());
            }
            if raw.is_default() {
                return Err(Error::invalid("the default stream cannot be captured: use a new stream"));
            }
            InProgress::new(stream.device())
        })?;
        Ok(Self(Some((stream.clone(), stream.gate().begin_capture()?, in_progress))))
    }

    pub fn end(&mut self) -> Result<Graph> {
        let (origin, number, _in_progress) =
            self.0.take().ok_or_else(|| Error::state("the capture has ended already"))?;
        origin.device().gate().check_not_inherited("capture")?;
        let handle = origin.gate().end_capture(number);
        let blocks = memory::take_captured(origin.device(), number);
        Ok(Graph { handle: handle?, origin, blocks, latest_launch: Mutex::new(None) })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // Whatever abandons a capture has an error of its own to report, which this one would only follow from.
        if self.0.is_some() {
            let _ = self.end();
        }
    }
}

pub(crate) struct Graph {
    handle: usize,
    origin: Stream,
    blocks: Vec<(Arc<Block>, Access)>,
    /// Launches of one graph run in order, so the latest outlasts all.
    latest_launch: Mutex<Option<Arc<Mark>>>,
}

impl Graph {
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        stream.check_on(self.origin.device(), "launch")?;
        let _dropped_unlocked = stream.gate().outside_capture("launch", |pass| {
            let mut latest = lock(&self.latest_launch);
            let blocks: Vec<_> = self.blocks.iter().map(|(block, access)| (block, *access)).collect();
            let mark =
                memory::use_on(stream, pass, &blocks, || pass.driver.launch_graph(self.handle, pass.raw))?;
            Ok(latest.replace(mark))
        })?;
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.origin.device().gate().is_closed() {
            return;
        }
        let (handle, origin, latest) = (self.handle, self.origin.clone(), lock(&self.latest_launch).take());
        reaper::later(self.origin.device(), "destroy a graph", move |driver| {
            let idle = latest.as_ref().map_or(Ok(true), |mark| is_over(mark.query()))?;
            Ok(idle && driver.destroy_graph(handle, origin.info().raw).map(|()| true)?)
        });
    }
}
