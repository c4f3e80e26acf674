//! What each thread holds: its settings, its stack of scopes, and its cached answers.
//!
//! Nothing is dropped and no foreign code is called while this is borrowed, since either can come back here.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::frameworks::{Handed, Serving};
use super::scopes::Label;
use crate::runtime::DeviceState;
use crate::{Stream, process};

/// Tokens are unique in the process, because a task takes its scopes to other threads.
const TOKEN_BLOCK: u64 = 1 << 20;

/// What an entry says of its device's stream.
#[derive(Clone)]
pub(super) enum Choice {
    /// Nothing: it holds only a device, or marks where a task's scopes begin.
    Silent,
    Stream(Stream),
    Process,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Role {
    /// A guard's entry.
    Scope,
    DeviceScope,
    /// The bottom of a task's scopes.
    Frame,
    /// A set that was made inside a scope. It has that scope's token.
    Setting,
}

pub(super) struct Entry {
    pub token: u64,
    pub role: Role,
    pub label: Label,
    pub device: Option<&'static DeviceState>,
    pub choice: Choice,
    /// The driver's device state from before, if this entry switched it.
    pub saved: Option<usize>,
    pub handed: Vec<Handed>,
}

impl Entry {
    #[inline]
    pub fn decides(&self, device: &DeviceState) -> bool {
        !matches!(self.choice, Choice::Silent) && self.device.is_some_and(|own| own.is(device))
    }
}

#[derive(Default)]
pub(super) struct Slot {
    /// The epoch in which `answer` needs no second look, or 0.
    pub settled: u64,
    /// The epoch in which `answer` holds as long as the leading framework or the host agrees, or 0.
    pub followed: u64,
    pub answer: Option<Rc<Stream>>,
    /// Whether a framework gave `answer`.
    pub led: bool,
    pub frameworks: Option<(u64, Serving)>,
    pub setting: Option<Stream>,
    /// The frameworks that have been told of `setting`.
    pub told: Vec<u64>,
}

pub(super) struct Thread {
    pub slots: Vec<Slot>,
    pub scopes: Vec<Entry>,
    next_token: u64,
    cleanup_arranged: bool,
}

const EMPTY: Thread =
    Thread { slots: Vec::new(), scopes: Vec::new(), next_token: 0, cleanup_arranged: false };

thread_local! {
    // It has no destructor, so it is still there for other thread-locals' destructors.
    static THREAD: ManuallyDrop<RefCell<Thread>> = const { ManuallyDrop::new(RefCell::new(EMPTY)) };
}

#[inline(always)]
pub(super) fn with<T>(body: impl FnOnce(&mut Thread) -> T) -> T {
    super::recent::forget();
    THREAD.with(|thread| body(&mut thread.borrow_mut()))
}

/// `read` must not reach the thread's state.
#[inline]
fn peek<T>(slot: usize, read: impl FnOnce(&Slot) -> Option<T>) -> Option<T> {
    // SAFETY: the reference ends with `read`, which does not borrow the state.
    THREAD.with(|thread| read(unsafe { thread.try_borrow_unguarded() }.ok()?.slots.get(slot)?))
}

#[inline]
pub(super) fn settled_id(slot: usize, epoch: u64) -> Option<u64> {
    peek(slot, |slot| Some(slot.answer.as_ref().filter(|_| slot.settled == epoch)?.0.facts.id))
}

/// A device's cached answer, and the epoch in which it needs no second look.
#[inline]
pub(super) fn cached(slot: usize) -> Option<(Rc<Stream>, u64)> {
    peek(slot, |slot| Some((slot.answer.clone()?, slot.settled)))
}

impl Thread {
    #[inline]
    pub fn slot(&mut self, device: &DeviceState) -> &mut Slot {
        if self.slots.len() <= device.slot {
            self.grow(device.slot + 1);
        }
        &mut self.slots[device.slot]
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        self.slots.resize_with(len, Slot::default);
        self.arrange_cleanup();
    }

    /// Returns the cached answer, for the caller to drop.
    #[inline]
    #[must_use]
    pub fn forget_answer(&mut self, device: &DeviceState) -> Option<Rc<Stream>> {
        let slot = self.slots.get_mut(device.slot)?;
        (slot.settled, slot.followed) = (0, 0);
        slot.answer.take()
    }

    /// Builds the entry where it will lie. `Vec::push` would copy it there, which stalls on the fresh stores.
    #[inline(always)]
    pub fn push_scope(&mut self, entry: impl FnOnce(u64) -> Entry) -> u64 {
        let (token, len) = (self.new_token(), self.scopes.len());
        self.scopes.reserve(1);
        // SAFETY: there is room for one more, and it is written before it is counted.
        unsafe {
            self.scopes.as_mut_ptr().add(len).write(entry(token));
            self.scopes.set_len(len + 1);
        }
        token
    }

    #[inline]
    pub fn new_token(&mut self) -> u64 {
        static NEXT_BLOCK: AtomicU64 = AtomicU64::new(TOKEN_BLOCK);
        if self.next_token.is_multiple_of(TOKEN_BLOCK) {
            self.next_token = NEXT_BLOCK.fetch_add(TOKEN_BLOCK, Ordering::Relaxed);
            self.arrange_cleanup();
        }
        self.next_token += 1;
        self.next_token - 1
    }

    /// A pthread key's destructor runs after those of Rust's and C++'s thread-locals, again if they bring
    /// the state back, and not at all in a process that is exiting.
    #[cold]
    pub fn arrange_cleanup(&mut self) {
        static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
        if std::mem::replace(&mut self.cleanup_arranged, true) {
            return;
        }
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            // SAFETY: `key` is a local, and `clean_up` does not unwind.
            (unsafe { libc::pthread_key_create(&mut key, Some(clean_up)) } == 0).then_some(key)
        });
        if let Some(key) = key {
            // SAFETY: the key is live, and its value is never read.
            unsafe { libc::pthread_setspecific(*key, std::ptr::dangling()) };
        }
    }
}

extern "C" fn clean_up(_: *mut c_void) {
    let state = with(|thread| std::mem::replace(thread, EMPTY));
    if process::is_over() {
        return std::mem::forget(state);
    }
    // Owners and drivers may need thread-locals that are gone, so their releases go to the janitor.
    process::restricted(|| drop(state));
}
