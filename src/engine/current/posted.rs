//! The tokens of scopes that were left away from their stack.
//!
//! Two parties can meet here over a token: whoever left the scope, and the stack that has it. The first to
//! come puts the token in, and the second takes it out. A stack comes first only when it is thrown away with
//! the scope still open, so that a later leave finds nothing to do and leaves nothing behind.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::engine::epoch;
use crate::os::fork::PerProcess;
use crate::os::sync::lock;

static TOKENS: PerProcess<Mutex<HashSet<u64>>> = PerProcess::new();
static COUNT: AtomicU64 = AtomicU64::new(0);

/// How many have ever been posted. A stack need look only when this has changed.
#[inline]
pub(super) fn count() -> u64 {
    COUNT.load(Ordering::Acquire)
}

/// Returns whether the caller came first.
fn meet(token: u64) -> bool {
    let mut tokens = lock(TOKENS.get());
    !tokens.remove(&token) && tokens.insert(token)
}

/// Asks whichever stack has the scope to end it.
pub(super) fn post(token: u64) {
    if meet(token) {
        COUNT.fetch_add(1, Ordering::AcqRel);
        epoch::advance();
    }
}

/// Says that a stack is gone, and these scopes with it.
pub(super) fn abandon(tokens: impl Iterator<Item = u64>) {
    tokens.for_each(|token| _ = meet(token));
}

/// Those of a stack's tokens that have been posted. The stack must end them.
pub(super) fn collect(own: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut tokens = lock(TOKENS.get());
    own.filter(|token| tokens.remove(token)).collect()
}
