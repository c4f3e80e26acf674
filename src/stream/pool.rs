//! One device's streams: the live ones by handle, and dropped ones that wait to be reused.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use super::record::{Facts, Origin, Owner, Record};
use super::{Priority, Stream};
use crate::backend::{Backend, RawStream};
use crate::os::sync::lock;
use crate::runtime::{DeviceState, host};
use crate::{Error, ErrorKind, Result, process};

const MAX_LIVE: usize = 1 << 16;
/// Dropped streams kept for reuse, not counting lent ones.
const MAX_SPARE: usize = 64;
/// Busy spares that a new stream passes over before it asks the driver for another.
const TRIES: usize = 4;

/// A handle, with the thread that it is bound to.
type Key = (usize, u64);

#[derive(Clone, Copy)]
struct Spare {
    facts: Facts,
    lent: bool,
}

#[derive(Default)]
struct Lists {
    live: HashMap<Key, Weak<Record>>,
    spare: VecDeque<Spare>,
    kept: HashMap<usize, Stream>,
}

#[derive(Default)]
pub(crate) struct Pool {
    lists: Mutex<Lists>,
    owned: AtomicUsize,
}

fn key(facts: &Facts) -> Key {
    (facts.raw.handle, facts.thread)
}

impl Lists {
    fn unlist(&mut self, record: &Record) {
        if self.live.get(&key(&record.facts)).is_some_and(|listed| std::ptr::eq(listed.as_ptr(), record)) {
            self.live.remove(&key(&record.facts));
        }
    }

    fn take_spare(&mut self, wanted: impl Fn(&Spare) -> bool) -> Option<Spare> {
        self.spare.iter().position(wanted).and_then(|index| self.spare.remove(index))
    }
}

impl Pool {
    pub(super) fn unlist(&self, record: &Record) {
        lock(&self.lists).unlist(record);
    }

    pub(super) fn keep_for_good(&self, stream: &Stream) {
        lock(&self.lists).kept.entry(stream.0.facts.raw.handle).or_insert_with(|| stream.clone());
    }
}

impl DeviceState {
    /// The device's own stream.
    pub fn default_stream(&'static self) -> Result<&'static Stream> {
        process::check_not_forked()?;
        self.default_stream.get_or_try_init(|| match host::get() {
            Some(host) => host.default_stream(self.device()),
            None => {
                let facts =
                    Facts::new(RawStream::new(self.index, 0), 0, Some(self.capabilities().blocking_streams));
                Ok(Stream::from_parts(self, facts, Origin::Borrowed))
            }
        })
    }

    /// A stream that no other live one shares.
    pub fn new_stream(&'static self, priority: Priority, blocking: bool) -> Result<Stream> {
        self.call("new_stream", |backend| {
            let priority = priority.resolve(self)?;
            if let Some(host) = host::get() {
                return host.new_stream(self.device(), priority, blocking);
            }
            if blocking && !self.capabilities().blocking_streams {
                return Err(Error::unsupported(
                    "this backend has no blocking streams: order them with wait_stream",
                ));
            }
            if self.streams.owned.load(Relaxed) >= MAX_LIVE {
                let message =
                    format!("{} has {MAX_LIVE} live streams already: drop or reuse some", self.device());
                return Err(Error::new(ErrorKind::LimitExceeded, message));
            }
            let (raw, lent) = match self.idle_spare(backend, priority, blocking) {
                Some(spare) => (spare.facts.raw, spare.lent),
                None => (backend.create_stream(self.index, priority, blocking)?, false),
            };
            let stream = self.own(Facts::new(raw, priority, Some(blocking)), lent);
            let displaced =
                lock(&self.streams.lists).live.insert(key(&stream.0.facts), Arc::downgrade(&stream.0));
            if displaced.is_some() {
                // A foreign stream had this handle before, and a thread may still cache it under that.
                self.process_stream.invalidate();
            }
            Ok(stream)
        })
    }

    fn own(&'static self, facts: Facts, lent: bool) -> Stream {
        self.streams.owned.fetch_add(1, Relaxed);
        Stream::from_parts(self, facts, Origin::Owned { lent: AtomicBool::new(lent) })
    }

    fn idle_spare(&self, backend: &dyn Backend, priority: i32, blocking: bool) -> Option<Spare> {
        let fits = |spare: &Spare| (spare.facts.priority, spare.facts.blocking) == (priority, blocking);
        for _ in 0..TRIES {
            let spare = lock(&self.streams.lists).take_spare(fits)?;
            // Where a query would wait, only lent streams are spare, and those have no other future.
            if !self.capabilities().query || is_idle(backend, spare.facts.raw).unwrap_or(false) {
                return Some(spare);
            }
            lock(&self.streams.lists).spare.push_back(spare);
        }
        None
    }

    pub(super) fn retire_stream(&'static self, record: &Record, lent: bool) {
        self.streams.owned.fetch_sub(1, Relaxed);
        let mut lists = lock(&self.streams.lists);
        lists.unlist(record);
        if lent || (self.capabilities().query && lists.spare.len() < MAX_SPARE) {
            return lists.spare.push_back(Spare { facts: record.facts, lent });
        }
        drop(lists);
        self.destroy_stream(record.facts.raw);
    }

    fn destroy_stream(&'static self, raw: RawStream) {
        let prompt = self.capabilities().prompt_release;
        if !(prompt && self.runtime.callable().and_then(|backend| backend.destroy_stream(raw)).is_ok()) {
            self.later(move |backend| {
                Ok((prompt || is_idle(backend, raw)?) && backend.destroy_stream(raw).map(|()| true)?)
            });
        }
    }

    pub(crate) fn release_spare_streams(&'static self) {
        let mut lists = lock(&self.streams.lists);
        let (lent, unused): (VecDeque<_>, _) = lists.spare.drain(..).partition(|spare| spare.lent);
        lists.spare = lent;
        drop(lists);
        unused.into_iter().for_each(|spare| self.destroy_stream(spare.facts.raw));
    }

    /// The stream with `handle`, which is on this device unless the handle itself says otherwise.
    ///
    /// # Safety
    /// `handle` must be a stream of this backend that stays alive as long as `owner`, or without one as long
    /// as the result and its clones are used.
    pub unsafe fn adopt(&'static self, handle: usize, owner: Option<Owner>) -> Result<Stream> {
        self.call("adopt", |backend| {
            if let Some(host) = host::get() {
                return host.adopt(self.device(), handle, owner);
            }
            // SAFETY: by this function's contract.
            let found = unsafe { backend.adopt_stream(self.index, handle) }?;
            let device = self.runtime.device(Some(found.stream.device))?;
            let thread = if found.per_thread { process::thread_number() } else { 0 };
            let base = match found.stream.is_default() {
                true => device.default_stream()?.clone(),
                false => device.listed(Facts { thread, ..Facts::new(found.stream, found.priority, None) }),
            };
            Ok(match owner {
                Some(owner) => Stream::from_parts(device, base.0.facts, Origin::Kept { base, owner }),
                None => base,
            })
        })
    }

    /// The one record of a queue, so that all who adopt it get one id, and none is given a spare.
    fn listed(&'static self, facts: Facts) -> Stream {
        let mut lists = lock(&self.streams.lists);
        let known = lists.live.get(&key(&facts)).and_then(Weak::upgrade).map(Stream);
        if let Some(known) = known.as_ref().filter(|known| known.0.facts.raw.context == facts.raw.context) {
            drop(lists);
            return known.clone();
        }
        let stream = match lists.take_spare(|spare| key(&spare.facts) == key(&facts)) {
            Some(spare) => self.own(spare.facts, spare.lent),
            None => Stream::from_parts(self, facts, Origin::Borrowed),
        };
        lists.live.insert(key(&facts), Arc::downgrade(&stream.0));
        // Before `known`, whose drop takes this lock.
        drop(lists);
        stream
    }
}

/// Whether a dropped stream is done. Failures of its host work have nobody left to hear them.
fn is_idle(backend: &dyn Backend, raw: RawStream) -> Result<bool> {
    if backend.is_capturing(raw)? {
        return Ok(false);
    }
    match backend.query_stream(raw) {
        Err(error) if error.kind() == ErrorKind::WorkFailed => Ok(false),
        other => other,
    }
}
