//! A bounded set of streams, for a server that wants a stream for each request.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::builder::Priority;
use super::devices::OpenDevice;
use super::stream::Stream;
use crate::backend::names::ToDevice;
use crate::error::{Error, Result};

/// Finding the least used stream looks at each one. Devices have far fewer hardware queues than this.
const MAX_SIZE: usize = 1024;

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
}

impl StreamPool {
    /// Makes `size` non-blocking streams of normal priority.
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
        if !(1..=MAX_SIZE).contains(&size) {
            return Err(Error::invalid(format!(
                "a pool has from 1 to {MAX_SIZE} streams: 4 suits most servers"
            )));
        }
        let (device, priority) = (OpenDevice::open(device.to_device()?)?, priority.into());
        let member =
            |_| Ok(Member { stream: device.new_stream(priority, false)?, users: AtomicUsize::new(0) });
        (0..size).map(member).collect::<Result<_>>().map(Self)
    }

    /// How many streams it has.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The stream with the fewest users, and of those the first. It never waits.
    ///
    /// A quiet server so stays on one stream, and pays for the others only under load.
    pub fn stream(&self) -> PooledStream {
        loop {
            let counts = self.0.iter().map(|member| member.users.load(Relaxed));
            let (users, index) = counts.zip(0..).min().unwrap_or_default();
            // It fails if another thread has just taken or returned that one.
            if self.0[index].users.compare_exchange(users, users + 1, Relaxed, Relaxed).is_ok() {
                return PooledStream { pool: self.clone(), index };
            }
        }
    }
}

/// One use of a pool's stream, which counts until this is dropped. It dereferences to the [`Stream`].
#[derive(Debug)]
#[must_use = "the stream counts as in use only while this lives"]
pub struct PooledStream {
    pool: StreamPool,
    index: usize,
}

impl Deref for PooledStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.pool.0[self.index].stream
    }
}

impl AsRef<Stream> for PooledStream {
    fn as_ref(&self) -> &Stream {
        self
    }
}

impl Drop for PooledStream {
    fn drop(&mut self) {
        self.pool.0[self.index].users.fetch_sub(1, Relaxed);
    }
}
