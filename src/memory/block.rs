//! An allocation and the work that uses it. This is what makes buffers safe on any number of streams.

use std::sync::{Arc, Mutex};

use super::cache::Allocation;
use crate::backend::MemoryKind;
use crate::event::settled;
use crate::os::sync::lock;
use crate::runtime::DeviceState;
use crate::stream::StreamId;
use crate::{Error, Event, Result, Stream, process};

/// Past this many reading streams, those that are done are forgotten.
const MANY_READERS: usize = 16;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Clone)]
struct Use {
    stream: StreamId,
    access: Access,
    event: Event,
}

#[derive(Default)]
struct State {
    /// The latest write, then the latest read of each stream since.
    uses: Vec<Use>,
    claims: usize,
    claimed_to_write: bool,
    /// Some work uses it and no event follows that work, so it can never be touched or freed again.
    lost: bool,
}

pub(crate) struct Block {
    pub(super) device: &'static DeviceState,
    pub(super) allocation: Allocation,
    state: Mutex<State>,
}

/// The right to read or write a block. Borrows give as much, except against a graph, which has none.
pub(super) struct Claim<'a>(&'a Block, Access);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !process::forked() {
            let mut state = lock(&self.0.state);
            state.claims -= 1;
            state.claimed_to_write = false;
        }
    }
}

impl Block {
    pub(super) fn new(device: &'static DeviceState, allocation: Allocation) -> Arc<Self> {
        Arc::new(Self { device, allocation, state: Mutex::default() })
    }

    pub fn is_host(&self) -> bool {
        self.allocation.kind == MemoryKind::Host
    }

    fn claim(&self, access: Access) -> Result<Claim<'_>> {
        process::check_not_forked()?;
        let mut state = lock(&self.state);
        if state.lost {
            return Err(Error::state("the device failed while it used this buffer: allocate another"));
        }
        if state.claimed_to_write || (access == Access::Write && state.claims > 0) {
            return Err(Error::state(
                "a graph and other code want this buffer at once: drop its slice before the launch",
            ));
        }
        state.claims += 1;
        state.claimed_to_write = access == Access::Write;
        Ok(Claim(self, access))
    }

    /// Claims the block for the host, and waits for the work that conflicts with that.
    pub(super) fn claim_for_host(&self, access: Access) -> Result<Claim<'_>> {
        let claim = self.claim(access)?;
        for earlier in claim.conflicts() {
            let waited = earlier.event.synchronize();
            settled(waited.clone().map(|()| true))?;
            // Failed work is reported once; after that the buffer can be used again.
            let _dropped_unlocked: Vec<_> =
                lock(&self.state).uses.extract_if(.., |known| known.event.is(&earlier.event)).collect();
            waited?;
        }
        Ok(claim)
    }
}

impl Claim<'_> {
    fn conflicts(&self) -> Vec<Use> {
        lock(&self.0.state)
            .uses
            .iter()
            .filter(|earlier| earlier.access.max(self.1) == Access::Write)
            .cloned()
            .collect()
    }

    fn note(&self, stream: &Stream, event: &Event) {
        let new = Use { stream: stream.id(), access: self.1, event: event.clone() };
        let mut state = lock(&self.0.state);
        let crowded = state.uses.len() > MANY_READERS && self.0.device.capabilities().query;
        let outdated = |old: &mut Use| {
            new.access == Access::Write
                || (old.access == Access::Read
                    && (old.stream == new.stream || (crowded && old.event.query().unwrap_or(false))))
        };
        let outdated: Vec<_> = state.uses.extract_if(.., outdated).collect();
        state.uses.push(new);
        drop(state);
        drop(outdated);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if process::is_over() {
            return;
        }
        let state = std::mem::take(&mut *lock(&self.state));
        if !state.lost {
            self.device
                .retire_memory(self.allocation, state.uses.into_iter().map(|used| used.event).collect());
        }
    }
}

/// Has `submit` put work that uses `blocks` into `stream`: after their conflicting work on other streams, and
/// before they can be touched or freed. Returns an event that follows the work, unless it was captured.
pub(crate) fn use_on<T>(
    stream: &Stream,
    operation: &str,
    blocks: &[(&Arc<Block>, Access)],
    submit: impl FnOnce() -> Result<T>,
) -> Result<(T, Option<Event>)> {
    stream.call(operation, |backend, raw| {
        blocks.iter().try_for_each(|(block, _)| stream.check_on(block.device, operation))?;
        if backend.is_capturing(raw)? {
            stream.state().captures.retain(backend.capture_id(raw)?, blocks)?;
            return Ok((submit()?, None));
        }
        let claims = blocks.iter().map(|(block, access)| block.claim(*access)).collect::<Result<Vec<_>>>()?;
        for earlier in
            claims.iter().flat_map(Claim::conflicts).filter(|earlier| earlier.stream != stream.id())
        {
            stream.wait_event(&earlier.event)?;
        }
        // Work that fails or panics half way may have been submitted in part.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(submit));
        let event = stream.record_event();
        match &event {
            Ok(event) => claims.iter().for_each(|claim| claim.note(stream, event)),
            Err(_) if settled(backend.synchronize_stream(raw).map(|()| true)).is_ok() => {}
            Err(_) => claims.iter().for_each(|claim| lock(&claim.0.state).lost = true),
        }
        let result = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok((result, Some(event?)))
    })
}
