//! Each device's streams. Making one costs the driver microseconds, and some libraries attach megabytes of
//! workspace to each one that they meet, so dropped streams are reused.
//!
//! A queue that the pool knows is in one of these states:
//! - **Live**: some handle points to it. It is listed by its raw handle, so that whoever adopts that handle
//!   gets the same stream, and a new stream is never the same queue.
//! - **Spare**: it was made here, and its last handle is gone. It may still be busy, or be part of a capture,
//!   so a new stream asks before it takes one. The one that was dropped last is tried first.
//! - **Being destroyed**: there were too many spares. The reaper waits until destroying it is harmless.
//!
//! An **immortal** queue is one whose raw handle another library holds without a reference, as PyTorch's
//! allocator does. It is reused like any other, but never destroyed. If it is a foreign one, its owner is kept.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use once_cell::sync::OnceCell;
use rustc_hash::FxHashMap;

use super::Stream;
use super::record::{LastOuter, Origin, Owner, Record, StreamInfo};
use crate::backend::{RawStream, failures};
use crate::engine::capture_lock::CaptureLock;
use crate::engine::devices::{DeviceState, PerDevice};
use crate::engine::driver_events::DriverEvent;
use crate::engine::gate::Driver;
use crate::engine::{epoch, reaper};
use crate::error::{Error, ErrorKind, Result};
use crate::os::sync::lock;
use crate::os::thread;
use crate::swallowed;

const MAX_LIVE: usize = 1 << 16;
/// Immortal spares come on top of this.
const MAX_MORTAL_SPARES: usize = 64;
/// Busy spares that a new stream passes over before it asks the driver for another.
const TRIES: usize = 4;
/// The log hears of it when this many foreign streams are kept forever.
const MANY_KEPT: usize = 256;

/// What a spare must have in common with a new stream.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    /// It must be in the device's range.
    pub priority: i32,
    pub blocking: bool,
    /// 0 for the whole device.
    pub partition: usize,
}

impl Wanted {
    pub const PLAIN: Self = Self { priority: 0, blocking: false, partition: 0 };

    pub fn fits(self, device: &DeviceState, info: &StreamInfo) -> bool {
        (info.priority, info.blocking) == (self.priority, self.blocking)
            && (!device.capabilities().partitions || info.raw.state == self.partition)
    }
}

/// A raw handle, with the thread that it is bound to.
type Key = (usize, u64);

struct Spare {
    info: StreamInfo,
    immortal: bool,
    /// It stays with its queue, because it may be part of a capture for as long as the queue is.
    reused_event: Option<DriverEvent>,
    last_outer: Option<LastOuter>,
}

#[derive(Default)]
struct Lists {
    live: FxHashMap<Key, Weak<Record>>,
    /// The one to try first is at the back.
    spares: VecDeque<Spare>,
    mortal_spares: usize,
    immortal_foreign: FxHashMap<usize, Stream>,
}

#[derive(Default)]
struct Pool {
    lists: Mutex<Lists>,
    owned: AtomicUsize,
    default: OnceCell<Stream>,
    default_lock: Arc<CaptureLock>,
}

static POOLS: PerDevice<Pool> = PerDevice::new();

fn key(info: &StreamInfo) -> Key {
    (info.raw.handle, info.thread)
}

impl Lists {
    fn unlist(&mut self, record: &Record) {
        if self.live.get(&key(&record.info)).is_some_and(|listed| std::ptr::eq(listed.as_ptr(), record)) {
            self.live.remove(&key(&record.info));
        }
    }

    fn take_spare(&mut self, wanted: impl Fn(&Spare) -> bool) -> Option<Spare> {
        let spare = self.spares.remove(self.spares.iter().rposition(wanted)?)?;
        self.mortal_spares -= usize::from(!spare.immortal);
        Some(spare)
    }

    fn add_spare(&mut self, spare: Spare, place: fn(&mut VecDeque<Spare>, Spare)) {
        self.mortal_spares += usize::from(!spare.immortal);
        place(&mut self.spares, spare);
    }
}

impl Pool {
    fn revive(&self, device: &'static DeviceState, spare: Spare) -> Stream {
        self.owned.fetch_add(1, Relaxed);
        let origin = Origin::Owned { immortal: spare.immortal.into() };
        let stream = Stream::from_parts(device, spare.info, origin, Arc::default(), spare.reused_event);
        if spare.last_outer.is_some() {
            stream.0.has_last_outer.store(true, Relaxed);
            *lock(&stream.0.last_outer) = spare.last_outer;
        }
        stream
    }

    fn idle_spare(&self, driver: Driver, device: &DeviceState, wanted: Wanted) -> Option<Spare> {
        let fits = |spare: &Spare| wanted.fits(device, &spare.info);
        for _ in 0..TRIES {
            let spare = lock(&self.lists).take_spare(fits)?;
            // A backend that cannot query without waiting has only immortal spares. They can never be
            // destroyed, so one is reused unchecked.
            if !device.capabilities().query || is_idle(driver, spare.info.raw).unwrap_or(false) {
                return Some(spare);
            }
            lock(&self.lists).add_spare(spare, VecDeque::push_front);
        }
        None
    }
}

pub(crate) fn default_stream(device: &'static DeviceState) -> Result<&'static Stream> {
    device.gate().check_not_inherited("default_stream")?;
    let pool = POOLS.of(device);
    pool.default.get_or_try_init(|| {
        let raw = RawStream::new(device.index, default_handle(device)?);
        let info = StreamInfo::new(raw, 0, Some(device.capabilities().blocking_streams));
        Ok(Stream::from_parts(device, info, Origin::Default, pool.default_lock.clone(), None))
    })
}

/// Only a plugin is asked, so that the default stream of any other backend can be had inside a driver's callback.
fn default_handle(device: &DeviceState) -> Result<usize> {
    let ask = || device.gate().pass("default_stream", |driver| driver.default_handle(device.index));

    if device.runtime.is_plugin { ask() } else { Ok(0) }
}

pub(super) fn default_lock(device: &DeviceState) -> &'static CaptureLock {
    &POOLS.of(device).default_lock
}

/// The partition that the thread works in, if it has set one through the driver, or else 0.
#[inline]
pub(crate) fn current_partition(device: &DeviceState) -> Result<usize> {
    match device.capabilities().partitions {
        true => device.gate().pass("new_stream", |driver| driver.current_partition(device.index)),
        false => Ok(0),
    }
}

/// A stream that no other live one shares.
pub(crate) fn new_stream(device: &'static DeviceState, wanted: Wanted) -> Result<Stream> {
    let Wanted { priority, blocking, partition } = wanted;
    device.gate().pass("new_stream", |driver| {
        let pool = POOLS.of(device);
        if pool.owned.load(Relaxed) >= MAX_LIVE {
            let message =
                format!("{} has {MAX_LIVE} live streams already: drop or reuse some", device.name());
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        let create = || {
            let can = device.capabilities();
            let raw = match partition {
                0 => driver.create_stream(device.index, priority, blocking && can.blocking_streams),
                _ => {
                    driver.create_partition_stream(device.index, partition, priority, can.blocking_partitions)
                }
            };
            raw.map(|raw| (raw, false, None, None))
        };
        let reuse = |spare: Spare| Ok((spare.info.raw, spare.immortal, spare.reused_event, spare.last_outer));
        let (raw, immortal, reused_event, last_outer) =
            pool.idle_spare(driver, device, wanted).map_or_else(create, reuse)?;
        let info = StreamInfo::new(raw, priority, Some(blocking));
        let stream = pool.revive(device, Spare { info, immortal, reused_event, last_outer });
        if lock(&pool.lists).live.insert(key(&info), Arc::downgrade(&stream.0)).is_some() {
            // A foreign stream had this handle before, and a thread may still have that one cached.
            epoch::advance();
        }
        Ok(stream)
    })
}

/// The stream with `handle`, which is on `device` unless the handle itself says otherwise.
///
/// # Safety
/// `handle` must be a stream of this backend that stays alive as long as `owner`, or without one as long as
/// the result and its clones are used.
pub(crate) unsafe fn adopt(
    device: &'static DeviceState,
    handle: usize,
    owner: Option<Owner>,
) -> Result<Stream> {
    // SAFETY: by this function's contract.
    let found = device.gate().pass("adopt", |driver| unsafe { driver.adopt_stream(device.index, handle) })?;
    let device = device.runtime.device(found.stream.device)?;
    let default = default_stream(device)?;
    let thread = if found.per_thread { thread::number() } else { 0 };
    let listed = match found.stream.is_default() || found.stream == default.info().raw {
        true => default.clone(),
        false => list(device, StreamInfo { thread, ..StreamInfo::new(found.stream, found.priority, None) }),
    };
    let Some(owner) = owner else { return Ok(listed) };
    let (info, lock) = (listed.0.info, listed.0.lock.clone());
    Ok(Stream::from_parts(device, info, Origin::WithOwner { listed, owner }, lock, None))
}

/// The one live record of a queue.
fn list(device: &'static DeviceState, info: StreamInfo) -> Stream {
    let pool = POOLS.of(device);
    // Declared before the lock, so that it is dropped after it: a stream's drop takes this lock.
    let known;
    let mut lists = lock(&pool.lists);
    known = lists.live.get(&key(&info)).and_then(Weak::upgrade).map(Stream);
    if let Some(known) =
        known.as_ref().filter(|known| known.is_made_here() || known.info().raw.context == info.raw.context)
    {
        return known.clone();
    }
    let stream = match lists.take_spare(|spare| key(&spare.info) == key(&info)) {
        Some(spare) => pool.revive(device, spare),
        None => Stream::from_parts(device, info, Origin::Borrowed, Arc::default(), None),
    };
    lists.live.insert(key(&info), Arc::downgrade(&stream.0));
    stream
}

/// That very stream, live or dropped. A queue that has gone to another stream was idle then, and is not found.
pub(in crate::engine) fn find(device: &'static DeviceState, wanted: &LastOuter) -> Option<Stream> {
    let pool = POOLS.of(device);
    if let Some(default) = pool.default.get().filter(|default| default.info().id == wanted.id) {
        return Some(default.clone());
    }
    // Declared before the lock, so that it is dropped after it: a stream's drop takes this lock.
    let live;
    let mut lists = lock(&pool.lists);
    live = lists.live.get(&(wanted.handle, 0)).and_then(Weak::upgrade).map(Stream);
    if let Some(live) = &live {
        return (live.info().id == wanted.id).then(|| live.clone());
    }
    let revived = pool.revive(device, lists.take_spare(|spare| spare.info.id == wanted.id)?);
    lists.live.insert(key(revived.info()), Arc::downgrade(&revived.0));
    Some(revived)
}

pub(super) fn unlist(record: &Record) {
    lock(&POOLS.of(record.device).lists).unlist(record);
}

pub(super) fn leak_foreign(stream: &Stream) {
    let mut lists = lock(&POOLS.of(stream.device()).lists);
    let before = lists.immortal_foreign.len();
    lists.immortal_foreign.entry(stream.info().raw.handle).or_insert_with(|| stream.clone());
    let reached_many = before < MANY_KEPT && lists.immortal_foreign.len() == MANY_KEPT;
    drop(lists);
    if reached_many {
        swallowed::warn(&format!(
            "{MANY_KEPT} foreign streams of {} have been leaked, because a library that was given them may use \
             them at any later time. Each costs device memory, about 0.5 MB on CUDA: reuse a few streams, or make \
             them with onestream",
            stream.device().name()
        ));
    }
}

pub(super) fn retire(
    record: &Record,
    immortal: bool,
    reused_event: Option<DriverEvent>,
    last_outer: Option<LastOuter>,
) {
    let (device, spare) = (record.device, Spare { info: record.info, immortal, reused_event, last_outer });
    POOLS.of(device).owned.fetch_sub(1, Relaxed);
    let mut lists = lock(&POOLS.of(device).lists);
    lists.unlist(record);
    // Its raw handle is valid forever, so an immortal one must stay where an adoption finds it.
    if immortal || !record.had_host_work.load(Relaxed) || !device.capabilities().query {
        return keep_or_destroy(device, spare, lists);
    }
    drop(lists);
    // Nobody is left to hear of a failure of that work, so it is looked for, and goes to the log.
    let mut spare = Some(spare);
    let mut attempt = move |driver: Driver| {
        let idle = spare.as_ref().map_or(Ok(true), |spare| is_idle(driver, spare.info.raw))?;
        spare
            .take_if(|_| idle)
            .into_iter()
            .for_each(|spare| keep_or_destroy(device, spare, lock(&POOLS.of(device).lists)));
        Ok(idle)
    };
    if !device.gate().pass("query", &mut attempt).unwrap_or(false) {
        reaper::later(device, "wait for a dropped stream", attempt);
    }
}

fn keep_or_destroy(device: &'static DeviceState, spare: Spare, mut lists: MutexGuard<'_, Lists>) {
    if spare.immortal || (device.capabilities().query && lists.mortal_spares < MAX_MORTAL_SPARES) {
        return lists.add_spare(spare, VecDeque::push_back);
    }
    drop(lists);
    destroy(device, spare);
}

pub(crate) fn release_spares(device: &'static DeviceState) {
    let default = POOLS.of(device).default.get();
    drop(default.and_then(|default| default.0.reused_event.try_lock()?.take()));
    let mut lists = lock(&POOLS.of(device).lists);
    let (immortal, mortal): (VecDeque<_>, _) = lists.spares.drain(..).partition(|spare| spare.immortal);
    (lists.spares, lists.mortal_spares) = (immortal, 0);
    drop(lists);
    mortal.into_iter().for_each(|spare| destroy(device, spare));
}

/// Never while the stream is part of a capture: the driver crashes if that ends on another thread meanwhile.
fn destroy(device: &'static DeviceState, spare: Spare) {
    let prompt = device.capabilities().prompt_release;
    let attempt = move |driver: Driver| {
        let Spare { info: StreamInfo { raw, .. }, .. } = &spare;
        let _dropped_with_this_closure = &spare.reused_event;
        let harmless = if prompt { !driver.is_capturing(*raw)? } else { is_idle(driver, *raw)? };
        Ok(harmless && driver.destroy_stream(*raw).map(|()| true)?)
    };
    if !(prompt && device.gate().pass("destroy_stream", &attempt).unwrap_or(false)) {
        reaper::later(device, "destroy a stream", attempt);
    }
}

/// Whether a dropped stream is done. No handle to it is left, so it cannot start to capture meanwhile.
fn is_idle(driver: Driver, raw: RawStream) -> Result<bool> {
    if driver.is_capturing(raw)? {
        return Ok(false);
    }
    match driver.query_stream(raw) {
        Err(error) if error.is_of_work() => {
            failures::log_if_unheard(&error, "on a stream that was dropped before anyone asked");
            Ok(false)
        }
        other => other,
    }
}
