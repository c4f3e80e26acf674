//! Dropped buffers. They wait here for their work to end, and then for a new buffer of the same size.
//!
//! Freeing is avoided, because most drivers' free waits for the whole device and holds up every thread's
//! launches meanwhile. What is over the budget is freed in the background, and only once the work on *all*
//! dropped buffers is over, which is the best sign there is that the device is idle. If the device never is,
//! idle buffers are freed anyway once there are very many.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::block::Block;
use crate::backend::MemoryKind;
use crate::engine::devices::{DeviceState, PerDevice};
use crate::engine::driver_events::{self, is_over};
use crate::engine::events::Mark;
use crate::engine::gate::Driver;
use crate::engine::reaper;
use crate::engine::streams::pool;
use crate::error::{ErrorKind, Result};
use crate::os::sync::lock;
use crate::swallowed::OrWarn;

#[derive(Clone, Copy, Default)]
struct Amount {
    bytes: usize,
    blocks: usize,
}

impl Amount {
    fn exceeds(self, limit: Self) -> bool {
        self.bytes > limit.bytes || self.blocks > limit.blocks
    }
}

/// What is kept of the buffers whose work is over.
const BUDGET: Amount = Amount { bytes: 64 << 20, blocks: 256 };
/// What is kept of them while other dropped buffers are still in use.
const BUSY_BUDGET: Amount = Amount { bytes: 1 << 30, blocks: 16 << 10 };

#[derive(Clone, Copy)]
pub(super) struct Allocation {
    pub kind: MemoryKind,
    pub address: usize,
    capacity: usize,
}

struct Retired {
    allocation: Allocation,
    /// Rises with each drop, so that the oldest is freed first.
    number: u64,
    pending: Vec<Arc<Mark>>,
}

impl Retired {
    fn is_unused(&mut self) -> Result<bool> {
        while let Some(mark) = self.pending.last() {
            if !is_over(mark.query())? {
                return Ok(false);
            }
            self.pending.pop();
        }
        Ok(true)
    }
}

#[derive(Default)]
struct Cache {
    /// By whether they are host memory, and by capacity. The oldest is at the front.
    by_size: HashMap<(bool, usize), VecDeque<Retired>>,
    total: Amount,
    drops: u64,
    /// Whether the reaper has a chore that brings the cache within its budget.
    trimming: bool,
}

static CACHES: PerDevice<Mutex<Cache>> = PerDevice::new();

impl Cache {
    fn add(&mut self, retired: Retired) {
        let Allocation { kind, capacity, .. } = retired.allocation;
        self.total = Amount { bytes: self.total.bytes + capacity, blocks: self.total.blocks + 1 };
        self.by_size.entry((kind == MemoryKind::Host, capacity)).or_default().push_back(retired);
    }

    fn take(&mut self, kind: MemoryKind, capacity: usize) -> Option<Retired> {
        let retired = self.by_size.get_mut(&(kind == MemoryKind::Host, capacity))?.pop_front()?;
        self.total = Amount { bytes: self.total.bytes - capacity, blocks: self.total.blocks - 1 };
        Some(retired)
    }
}

/// A block of `capacity` bytes. If the host can reach it, its first `len` are zeroed, since safe code may
/// make a slice of them.
pub(crate) fn allocate(
    device: &'static DeviceState,
    kind: MemoryKind,
    capacity: usize,
    len: usize,
) -> Result<Arc<Block>> {
    device.gate().pass("allocate", |driver| {
        let (can, reused) = (device.capabilities(), reuse(device, kind, capacity));
        let fresh = || driver.allocate(device.index, kind, capacity);
        let address = match reused.map_or_else(fresh, Ok) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                release_unused(device).and_then(|()| fresh())
            }
            other => other,
        }?;
        if (reused.is_some() || !can.zeroed_allocations) && (kind == MemoryKind::Host || can.host_memory) {
            // SAFETY: the allocation is host memory of `capacity` bytes, and no work uses it.
            unsafe { std::ptr::write_bytes(address as *mut u8, 0, len.min(capacity)) };
        }
        Ok(Block::new(device, Allocation { kind, address, capacity }))
    })
}

fn reuse(device: &'static DeviceState, kind: MemoryKind, capacity: usize) -> Option<usize> {
    let mut retired = lock(CACHES.of(device)).take(kind, capacity)?;
    let can_tell = retired.pending.is_empty() || device.capabilities().query;
    if can_tell && retired.is_unused().unwrap_or(false) {
        return Some(retired.allocation.address);
    }
    keep(device, retired);
    None
}

pub(super) fn retire(device: &'static DeviceState, allocation: Allocation, pending: Vec<Arc<Mark>>) {
    let mut cache = lock(CACHES.of(device));
    cache.drops += 1;
    let number = cache.drops;
    drop(cache);
    keep(device, Retired { allocation, number, pending });
}

fn keep(device: &'static DeviceState, retired: Retired) {
    let mut cache = lock(CACHES.of(device));
    cache.add(retired);
    let start_trimming = cache.total.exceeds(BUDGET) && !std::mem::replace(&mut cache.trimming, true);
    drop(cache);
    if start_trimming {
        reaper::later(device, "free buffers", move |_| Ok(trim(device)));
    }
}

/// Takes everything out, oldest first, so that the driver is asked outside the lock.
fn take_all(device: &DeviceState) -> Vec<Retired> {
    let mut cache = lock(CACHES.of(device));
    cache.total = Amount::default();
    let mut all: Vec<_> = std::mem::take(&mut cache.by_size).into_values().flatten().collect();
    drop(cache);
    all.sort_by_key(|retired| retired.number);
    all
}

/// Frees what may be freed now, and says whether the cache is within its budget.
fn trim(device: &'static DeviceState) -> bool {
    let (mut unused, mut busy) = (VecDeque::new(), Vec::new());
    for mut retired in take_all(device) {
        // A buffer whose work cannot be asked about can never be freed, so it is leaked.
        match retired.is_unused().or_warn("tell whether a dropped buffer is still in use") {
            Some(true) => unused.push_back(retired),
            Some(false) => busy.push(retired),
            None => {}
        }
    }
    let budget = if busy.is_empty() { BUDGET } else { BUSY_BUDGET };
    let mut bytes = unused.iter().map(|retired| retired.allocation.capacity).sum();
    while (Amount { bytes, blocks: unused.len() }).exceeds(budget)
        && let Some(oldest) = unused.pop_front()
    {
        bytes -= oldest.allocation.capacity;
        free_later(device, oldest);
    }
    let mut cache = lock(CACHES.of(device));
    unused.into_iter().chain(busy).for_each(|retired| cache.add(retired));
    cache.trimming = cache.total.exceeds(BUDGET);
    !cache.trimming
}

fn free_later(device: &'static DeviceState, mut retired: Retired) {
    reaper::later(device, "free a buffer", move |driver: Driver| {
        let Allocation { kind, address, capacity } = retired.allocation;
        // SAFETY: it is one allocation, all its work is done, and a chore that succeeds is not run again.
        Ok(retired.is_unused()?
            && unsafe { driver.free(device.index, kind, address, capacity) }.map(|()| true)?)
    });
}

/// Gives the driver back the buffers, streams and events that are kept for reuse.
pub(crate) fn release_unused(device: &'static DeviceState) -> Result<()> {
    device.gate().pass("release_unused", |_| {
        // One release can set another free: a buffer its events, an owner its stream.
        for _ in 0..3 {
            take_all(device).into_iter().for_each(|retired| free_later(device, retired));
            pool::release_spares(device);
            driver_events::release_spares(device);
            reaper::try_all();
        }
        Ok(())
    })
}
