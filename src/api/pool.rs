//! A bounded set of streams, for a server that wants a stream for each request.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::builder::{Priority, StreamBuilder};
use super::event::Event;
use super::request::{Request, substitute_for};
use super::scope::warn;
use super::stream::{Stream, StreamId, capabilities};
use crate::backend::names::{Device, ToDevice};
use crate::error::{Error, Result};

/// Finding the least used stream looks at each one. Devices have far fewer hardware queues than this.
const MAX_SIZE: usize = 1024;

/// The end of a use whose work may go on.
struct Unfinished {
    device: Device,
    stream: StreamId,
    end: Event,
    can_query: bool,
}

thread_local! {
    /// The uses of any pool that this thread has ended, with the latest for each stream.
    static UNFINISHED: RefCell<Vec<Unfinished>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body` on those whose work is not known to be over. It may call onestream, so they are not borrowed meanwhile.
fn with_unfinished<T>(body: impl FnOnce(&mut Vec<Unfinished>) -> T) -> T {
    let mut uses = UNFINISHED.try_with(RefCell::take).unwrap_or_default();
    // An error is that use's own, or says that it is from before a fork.
    uses.retain(|each| !each.can_query || each.end.query().is_ok_and(|is_over| !is_over));
    let result = body(&mut uses);
    let _ = UNFINISHED.try_with(|kept| kept.borrow_mut().append(&mut uses));
    result
}

/// A fixed number of streams that requests share. Clones are the same pool.
///
/// Libraries keep memory for each stream that they meet: PyTorch keeps 33 MiB for one that has run a matmul. A
/// new stream for each request can fill a GPU that way, and a pool bounds it.
///
/// ```
/// let pool = onestream::StreamPool::new(2, "cpu")?;
/// let (first, second, third) = (pool.stream(), pool.stream(), pool.stream());
/// assert_ne!(*first, *second);
/// assert_eq!(*first, *third); // all are in use, so two requests share one
/// third.scope(|| println!("on the pool's stream"))?;
/// # Ok::<(), onestream::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct StreamPool(Arc<[Member]>);

#[derive(Debug)]
struct Member {
    stream: Stream,
    users: AtomicUsize,
    /// Recorded as each user leaves, since its work may go on.
    left_work: Event,
    may_have_left_work: AtomicBool,
}

impl Member {
    fn new(stream: Stream) -> Self {
        Self { stream, users: AtomicUsize::new(0), left_work: Event::new(), may_have_left_work: false.into() }
    }

    fn has_left_work(&self) -> bool {
        if !self.may_have_left_work.swap(false, Relaxed) {
            return false;
        }
        let is_over = self.left_work.query().unwrap_or(true);
        self.may_have_left_work.fetch_or(!is_over, Relaxed);
        !is_over
    }
}

impl StreamPool {
    /// Makes `size` blocking streams of normal priority.
    ///
    /// # Errors
    /// `InvalidArgument` unless `size` is from 1 to 1,024, and those of [`Stream::new`].
    pub fn new(size: usize, device: impl ToDevice) -> Result<Self> {
        Self::with_priority(size, device, Priority::NORMAL)
    }

    /// As [`new`](Self::new), with another priority.
    ///
    /// # Errors
    /// As for `new`, and `InvalidArgument` for a priority outside the device's range.
    pub fn with_priority(size: usize, device: impl ToDevice, priority: impl Into<Priority>) -> Result<Self> {
        Self::with_builder(size, Stream::builder(device).priority(priority))
    }

    /// Makes each stream with `builder`: non-blocking ones, say, or those of a partition.
    ///
    /// # Errors
    /// As for [`new`](Self::new), and those of [`StreamBuilder::build`].
    pub fn with_builder(size: usize, builder: StreamBuilder) -> Result<Self> {
        if !(1..=MAX_SIZE).contains(&size) {
            return Err(Error::invalid(format!(
                "a pool has from 1 to {MAX_SIZE} streams: 4 suits most servers"
            )));
        }
        let member = |_| builder.clone().build().map(Member::new);
        (0..size).map(member).collect::<Result<_>>().map(Self)
    }

    /// How many streams it has.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Its streams, to prepare something for each one, such as a graph.
    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.0.iter().map(|member| &member.stream)
    }

    /// The stream with the fewest users, and of those the first. It never waits. Work that an earlier user has left
    /// running counts as a user.
    ///
    /// A quiet server so stays on one stream, and pays for the others only under load.
    ///
    /// The caller does not choose the stream, so its work there comes after that of the uses that this thread has ended,
    /// whichever streams they got. Only the work of a task that [`on_stream`](crate::FutureExt::on_stream) ran and that was
    /// cancelled is not waited for.
    pub fn stream(&self) -> PooledStream {
        let device = self.0[0].stream.device();
        with_unfinished(|uses| {
            let earlier = || uses.iter().filter(|each| each.device == device);
            let mut pooled = self.stream_after(earlier().next_back().map(|each| each.stream));
            let waited = earlier().try_for_each(|each| pooled.wait_event(&each.end));
            waited.unwrap_or_else(|error| warn("order a pool's stream", &error));
            pooled.orders_later_uses = true;
            pooled
        })
    }

    /// As [`stream`](Self::stream), for a caller that keeps its uses in order itself, and whose last was on `previous`.
    #[doc(hidden)]
    pub fn stream_after(&self, previous: Option<StreamId>) -> PooledStream {
        let index = loop {
            let mut best = (usize::MAX, 0, 0);
            for (index, member) in self.0.iter().enumerate() {
                let users = member.users.load(Relaxed);
                if users < best.0 {
                    let is_busy = previous != Some(member.stream.id()) && member.has_left_work();
                    best = best.min((users + usize::from(is_busy), index, users));
                }
            }
            let (_, index, users) = best;
            // It fails if another thread has just taken or returned that one.
            if self.0[index].users.compare_exchange(users, users + 1, Relaxed, Relaxed).is_ok() {
                break index;
            }
        };
        let member = &self.0[index];
        // A capture looks for other requests once it has begun, so one of the two always sees the other.
        let request =
            Request::begin(&member.stream).and_then(|request| match request.stream.is_capturing()? {
                true => Request::begin(&substitute_for(&member.stream)?),
                false => Ok(request),
            });
        // Whatever is wrong with the stream shows at its first use.
        PooledStream { pool: self.clone(), index, request: request.ok(), orders_later_uses: false }
    }
}

/// One use of a pool's stream, which counts until this is dropped and its work is over. It dereferences to the
/// [`Stream`]. A failure of that work is reported through this handle, or else logged, and never to another user.
#[must_use = "the stream counts as in use only while this lives"]
pub struct PooledStream {
    pool: StreamPool,
    index: usize,
    request: Option<Request>,
    orders_later_uses: bool,
}

impl Deref for PooledStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        self.request.as_ref().map_or(&self.pool.0[self.index].stream, |request| &request.stream)
    }
}

impl AsRef<Stream> for PooledStream {
    fn as_ref(&self) -> &Stream {
        self
    }
}

impl Drop for PooledStream {
    fn drop(&mut self) {
        let member = &self.pool.0[self.index];
        let (can_query, is_running) = (capabilities(self).query, self.is_capturing().is_ok_and(|is| !is));
        // Where a query waits, or the record fails, the stream just counts as idle.
        if can_query && is_running && **self == member.stream && member.left_work.record(self).is_ok() {
            member.may_have_left_work.store(true, Relaxed);
        }
        if self.orders_later_uses && is_running && !self.request.as_ref().is_some_and(Request::has_task) {
            with_unfinished(|uses| {
                // Where nobody can ask whether earlier uses are over, this one's end stands for them.
                let is_covered = |each: &Unfinished| {
                    each.stream == self.id()
                        || (!can_query && each.device == self.device() && self.wait_event(&each.end).is_ok())
                };
                uses.retain(|each| !is_covered(each));
                let (device, stream) = (self.device(), self.id());
                uses.extend(self.record_event().map(|end| Unfinished { device, stream, end, can_query }));
            });
        }
        member.users.fetch_sub(1, Relaxed);
    }
}

impl std::fmt::Debug for PooledStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PooledStream").field(&**self).finish()
    }
}
