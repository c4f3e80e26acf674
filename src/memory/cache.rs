//! Dropped buffers. They wait here for their work and for reuse, because freeing can stall a whole device.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::backend::{Backend, MemoryKind};
use crate::event::settled;
use crate::os::sync::lock;
use crate::runtime::DeviceState;
use crate::{ErrorKind, Event, Result};

/// Past either limit, the oldest are freed in the background.
const MAX_BYTES: usize = 64 << 20;
const MAX_BLOCKS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Allocation {
    pub kind: MemoryKind,
    pub address: usize,
    pub capacity: usize,
}

struct Retired {
    allocation: Allocation,
    pending: Vec<Event>,
}

impl Retired {
    fn is_unused(&mut self) -> Result<bool> {
        while let Some(event) = self.pending.last() {
            if !settled(event.query())? {
                return Ok(false);
            }
            self.pending.pop();
        }
        Ok(true)
    }
}

#[derive(Default)]
pub(crate) struct Cache(Mutex<VecDeque<Retired>>);

impl DeviceState {
    /// Returns the allocation, and whether it is known to be zeroed.
    pub(super) fn allocate(
        &'static self,
        backend: &dyn Backend,
        kind: MemoryKind,
        capacity: usize,
    ) -> Result<(Allocation, bool)> {
        if let Some(allocation) = self.reuse(kind, capacity) {
            return Ok((allocation, false));
        }
        let address = match backend.allocate(self.index, kind, capacity) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.release_unused()?;
                backend.allocate(self.index, kind, capacity)
            }
            other => other,
        }?;
        Ok((Allocation { kind, address, capacity }, self.runtime.name() == "cpu"))
    }

    fn reuse(&self, kind: MemoryKind, capacity: usize) -> Option<Allocation> {
        let mut cache = lock(&self.memory.0);
        let index = cache
            .iter()
            .position(|retired| (retired.allocation.kind, retired.allocation.capacity) == (kind, capacity))?;
        let mut retired = cache.remove(index)?;
        drop(cache);
        if retired.is_unused().unwrap_or(false) {
            return Some(retired.allocation);
        }
        lock(&self.memory.0).push_back(retired);
        None
    }

    pub(super) fn retire_memory(&'static self, allocation: Allocation, pending: Vec<Event>) {
        let retired = Retired { allocation, pending };
        if allocation.capacity > MAX_BYTES || !self.capabilities().query {
            return self.free_later(retired);
        }
        lock(&self.memory.0).push_back(retired);
        self.shrink_cache(MAX_BYTES);
    }

    pub(crate) fn release_spare_memory(&'static self) {
        self.shrink_cache(0);
    }

    fn shrink_cache(&'static self, budget: usize) {
        let mut cache = lock(&self.memory.0);
        while cache.len() > MAX_BLOCKS
            || cache.iter().map(|retired| retired.allocation.capacity).sum::<usize>() > budget
        {
            if let Some(oldest) = cache.pop_front() {
                self.free_later(oldest);
            }
        }
    }

    fn free_later(&'static self, mut retired: Retired) {
        self.later(move |backend| {
            let Allocation { kind, address, capacity } = retired.allocation;
            // SAFETY: it is one allocation, all its work is done, and a chore that succeeds is not run again.
            Ok(retired.is_unused()?
                && unsafe { backend.free(self.index, kind, address, capacity) }.map(|()| true)?)
        });
    }
}
