//! Captures that nobody else can end.
//!
//! Only the stream on which a capture began can end it. Safe code can get at any of onestream's streams through cudarc, and
//! would then own a graph that uses our buffers without our knowledge. So each capture begins on an *origin*, a stream
//! whose handle never leaves this file, and the program's stream joins it as a side stream would.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::driver::sys::{self, CUevent_flags, CUstream, CUstream_flags};

use super::driver::relaxed;
use crate::error::{Error, Result};
use crate::os::sync::lock;
use crate::swallowed::OrWarn;

/// Its handles are 0 until they are made.
#[derive(Default)]
struct Origin {
    stream: usize,
    event: usize,
}

impl Origin {
    fn order(&self, earlier: CUstream, later: CUstream) -> Result<()> {
        cu!(cuEventRecord(self.event as _, earlier))?;
        cu!(cuStreamWaitEvent(later, self.event as _, 0))
    }

    fn is_capturing(&self) -> bool {
        let mut state = 0_u32;
        cu!(cuStreamIsCapturing(self.stream as _, (&raw mut state).cast())).is_err() || state != 0
    }

    fn end(&self) -> Result<sys::CUgraph> {
        let mut graph = null_mut();
        cu!(cuStreamEndCapture(self.stream as _, &mut graph)).map(|()| graph)
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        // A call on the way has failed, and the caller reports that.
        if self.stream != 0 && self.is_capturing() {
            let _ = self.end().and_then(|graph| cu!(cuGraphDestroy(graph)));
        }
        // A release that fails is tried once more.
        let release =
            |call: &dyn Fn() -> Result<()>| call().or_else(|_| call()).or_warn("release a capture's origin");
        if self.event != 0 {
            release(&|| cu!(cuEventDestroy_v2(self.event as _)));
        }
        if self.stream != 0 {
            release(&|| cu!(cuStreamDestroy_v2(self.stream as _)));
        }
    }
}

/// The origin of each capture in progress, by the handle of the program's stream. Its context must be current.
#[derive(Default)]
pub(super) struct Captures(Mutex<HashMap<usize, Origin>>);

impl Captures {
    pub fn begin(&self, stream: CUstream) -> Result<()> {
        let mut origin = Origin::default();
        let non_blocking = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        cu!(cuStreamCreateWithPriority((&raw mut origin.stream).cast(), non_blocking, 0))?;
        cu!(cuEventCreate((&raw mut origin.event).cast(), CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
        cu!(cuStreamBeginCapture_v2(
            origin.stream as _,
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
        ))?;
        origin.order(origin.stream as _, stream)?;
        lock(&self.0).insert(stream as usize, origin);
        Ok(())
    }

    /// Returns a graph that is ready to launch.
    pub fn end(&self, stream: CUstream) -> Result<usize> {
        let origin = lock(&self.0).remove(&(stream as usize));
        let origin = origin.ok_or_else(|| Error::state("onestream is not capturing this stream"))?;
        origin.order(stream, origin.stream as _)?;
        let (graph, mut executable) = (origin.end()?, null_mut());
        let made = relaxed(|| cu!(cuGraphInstantiateWithFlags(&mut executable, graph, 0)));
        cu!(cuGraphDestroy(graph)).or_warn("destroy a graph");
        made.map(|()| executable as usize)
    }
}
