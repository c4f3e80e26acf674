//! Capturing a stream's work as a graph, and launching that again and again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::backend::no_capture;
use crate::event::settled;
use crate::memory::block::{Access, Block, use_on};
use crate::os::sync::lock;
use crate::{Error, ErrorKind, Event, Result, Stream, process};

/// Each block once, by its address.
type Blocks = HashMap<usize, (Arc<Block>, Access)>;

#[cold]
pub(crate) fn refusal() -> Error {
    Error::new(
        ErrorKind::Capturing,
        "a graph is being captured, and this would ruin it: do it before or after the capture",
    )
}

/// One device's captures.
#[derive(Default)]
pub(crate) struct Active {
    ours: Mutex<HashMap<u64, Blocks>>,
    /// Buffers in other libraries' graphs, whose end we cannot see.
    kept_for_good: Mutex<Blocks>,
}

impl Active {
    pub fn any(&self) -> bool {
        !lock(&self.ours).is_empty()
    }

    /// Makes `blocks` live as long as the graph of capture `id`.
    pub fn retain(&self, id: u64, blocks: &[(&Arc<Block>, Access)]) -> Result<()> {
        let (mut ours, mut kept) = (lock(&self.ours), lock(&self.kept_for_good));
        let list = match ours.get_mut(&id) {
            Some(list) => list,
            None if blocks.iter().any(|(block, _)| block.is_host()) => {
                return Err(Error::new(
                    ErrorKind::Capturing,
                    "another library's graph would use this host buffer at times that we cannot see: capture with Stream::capture",
                ));
            }
            None => &mut *kept,
        };
        for (block, access) in blocks {
            let known =
                list.entry(Arc::as_ptr(block) as usize).or_insert_with(|| ((*block).clone(), *access));
            known.1 = known.1.max(*access);
        }
        Ok(())
    }
}

/// A capture in progress. Dropping it ends the capture and throws the graph away.
pub struct Recording(Option<(Stream, u64)>);

impl Recording {
    /// Starts to capture `stream`.
    pub fn begin(stream: &Stream) -> Result<Self> {
        stream.outside_capture("capture", |backend, raw| {
            if !stream.state().capabilities().capture {
                return Err(no_capture());
            }
            if raw.is_default() {
                return Err(Error::invalid("the default stream cannot be captured: use a new stream"));
            }
            backend.begin_capture(raw)?;
            let mut recording = Self(Some((stream.clone(), u64::MAX)));
            let id = backend.capture_id(raw)?;
            lock(&stream.state().captures.ours).insert(id, Blocks::new());
            recording.0 = Some((stream.clone(), id));
            Ok(recording)
        })
    }

    /// Ends the capture.
    pub fn end(&mut self) -> Result<Graph> {
        process::check_not_forked()?;
        let (stream, id) = self.0.take().ok_or_else(|| Error::state("the capture has ended already"))?;
        let ended = stream.call("capture", |backend, raw| {
            backend.end_capture(raw).inspect_err(|_| {
                // The stream must not be left capturing because a call on the way to the end failed.
                if backend.is_capturing(raw).unwrap_or(true) {
                    let _ = backend.end_capture(raw).and_then(|graph| backend.destroy_graph(graph, raw));
                }
            })
        });
        let blocks = lock(&stream.state().captures.ours).remove(&id).unwrap_or_default();
        Ok(Graph {
            handle: ended?,
            origin: stream,
            blocks: blocks.into_values().collect(),
            latest_launch: Mutex::new(None),
        })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.0.is_some() {
            let _ = self.end();
        }
    }
}

impl Stream {
    /// Runs `body` with this stream current, and returns the work that it submits as a graph instead of
    /// running it. If `body` fails or panics, the capture ends and the stream can be used again.
    pub fn capture(&self, body: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let guard = self.enter()?;
        let mut recording = Recording::begin(self)?;
        body()?;
        let graph = recording.end()?;
        guard.leave()?;
        Ok(graph)
    }
}

/// Captured work. It keeps the [buffers](crate::memory) that it uses alive.
pub struct Graph {
    handle: usize,
    origin: Stream,
    blocks: Vec<(Arc<Block>, Access)>,
    /// Launches of one graph run in order, so the latest outlasts all.
    latest_launch: Mutex<Option<Event>>,
}

impl Graph {
    /// Runs the work in `stream`, which may be any stream of the graph's device.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        stream.check_on(self.origin.state(), "launch")?;
        stream.outside_capture("launch", |backend, raw| {
            let mut latest = lock(&self.latest_launch);
            let blocks: Vec<_> = self.blocks.iter().map(|(block, access)| (block, *access)).collect();
            ((), *latest) = use_on(stream, "launch", &blocks, || backend.launch_graph(self.handle, raw))?;
            Ok(())
        })
    }

    /// The device that it runs on.
    pub fn device(&self) -> crate::Device {
        self.origin.device()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if process::is_over() {
            return;
        }
        let (handle, origin, latest) = (self.handle, self.origin.clone(), lock(&self.latest_launch).take());
        self.origin.state().later(move |backend| {
            let idle = latest.as_ref().map_or(Ok(true), |event| settled(event.query()))?;
            Ok(idle && backend.destroy_graph(handle, origin.0.facts.raw).map(|()| true)?)
        });
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Graph({}, {} buffers)", self.device(), self.blocks.len())
    }
}
