//! Which copy runs the engine. It is decided once, by one compare-and-swap on a word that all copies share.
//!
//! A copy proposes, in this order: the table that it was told to join; that of a libonestream or Python package
//! that is in use; that of one which is merely loaded; its own. The two in the middle are found by their
//! exported symbols, because those of release 0.1.0 know nothing of the shared word.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::local::Local;
use super::seam::{Engine, EngineTable, RELEASED_TABLE_SIZE};
use super::tables::Remote;
use crate::backend::drivers::CompiledIn;
use crate::error::{Error, Result};
use crate::os::libraries::{self, Handle};
use crate::os::{rendezvous, system};
use crate::{engine, swallowed};

/// Changes only if a frozen layout has to. Tables grow without it, and say their size.
const VERSION: u64 = 1;

/// What `onestream_table()` points to.
#[repr(C)]
pub(super) struct Export {
    pub version: u64,
    pub table: *const EngineTable,
    pub this: *const c_void,
}

// SAFETY: it points only at immutable statics.
unsafe impl Sync for Export {}

static LOCAL: &dyn Engine = &Local;
static OWN: Export = Export { version: VERSION, table: &EngineTable::LOCAL, this: (&raw const LOCAL).cast() };
/// The export that this copy uses. Null until its first use.
static CHOSEN: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

#[inline]
fn own() -> *mut c_void {
    (&raw const OWN).cast_mut().cast()
}

/// Where this copy's calls go.
pub(super) enum Seam {
    Local,
    Remote(Remote<EngineTable>),
}

impl Seam {
    /// False before the first use, too.
    #[inline(always)]
    pub fn is_local() -> bool {
        CHOSEN.load(Ordering::Acquire) == own()
    }

    #[inline]
    pub fn get() -> Result<Self> {
        let chosen = CHOSEN.load(Ordering::Acquire);
        let chosen =
            if chosen.is_null() { elect(|| table_in_a_library().or_else(start_a_library))? } else { chosen };
        // SAFETY: only exports that `check` has accepted are chosen.
        Ok(if chosen == own() { Self::Local } else { Self::Remote(unsafe { remote(chosen) }) })
    }
}

/// # Safety
/// `export` must have passed `check`.
#[inline]
unsafe fn remote(export: *const c_void) -> Remote<EngineTable> {
    // SAFETY: the version fits, so this is the export's layout.
    let Export { table, this, .. } = unsafe { &*export.cast::<Export>() };
    Remote { table: *table, this: *this, _storage: None }
}

/// # Safety
/// `export` must be a result of `onestream_table()`, of any version.
unsafe fn check(export: *const c_void) -> Result<()> {
    // SAFETY: every version of the export begins with its number, and this version's table with its size.
    let version = unsafe { export.cast::<u64>().read() };
    // SAFETY: as above.
    if version == VERSION && unsafe { remote(export) }.size() >= RELEASED_TABLE_SIZE {
        return Ok(());
    }
    Err(Error::unsupported(format!(
        "the onestream in this process has a table of version {version} that does not fit this copy's version {VERSION} \
         (crate {}): upgrade the older of the two",
        env!("CARGO_PKG_VERSION")
    )))
}

/// Makes `proposal`, or this copy, the process's engine unless there is one, and returns the winner.
fn vote(proposal: impl FnOnce() -> Option<*mut c_void>) -> Result<*mut c_void> {
    rendezvous::pin_this_copy();
    engine::start();
    let shared = rendezvous::shared();
    let winner = match shared.map(|shared| shared.load(Ordering::Acquire)).filter(|winner| !winner.is_null())
    {
        Some(winner) => winner,
        None => {
            let proposal = proposal().unwrap_or(own());
            // SAFETY: proposals are exports.
            unsafe { check(proposal) }?;
            if shared.is_none() && proposal == own() {
                // Chosen before the warning, or a logger that calls onestream would vote and warn again, endlessly.
                choose(proposal);
                swallowed::warn(
                    "copies of onestream cannot find each other on this processor, so each has its own current \
                     streams: if this process has several, have each call share::join_library() first",
                );
            }
            shared.map_or(proposal, |shared| first_of(shared, proposal))
        }
    };
    // SAFETY: the shared word holds only exports.
    unsafe { check(winner) }.map(|()| winner)
}

/// Stores `value` unless the word has one, and returns what it has then.
fn first_of(word: &AtomicPtr<c_void>, value: *mut c_void) -> *mut c_void {
    word.compare_exchange(std::ptr::null_mut(), value, Ordering::AcqRel, Ordering::Acquire)
        .map_or_else(|first| first, |_| value)
}

#[cold]
fn elect(proposal: impl FnOnce() -> Option<*mut c_void>) -> Result<*mut c_void> {
    vote(proposal).map(choose)
}

/// Uses `export`, which has passed `check`, from now on. Returns another if a thread was quicker.
fn choose(export: *mut c_void) -> *mut c_void {
    extern "C" fn log(text: *const u8, len: usize) {
        // SAFETY: the engine passes the bytes of a string.
        swallowed::log_here(&String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text, len) }));
    }
    if export != own() {
        // SAFETY: by this function's contract.
        let engine = unsafe { remote(export) };
        // An engine that is too old for these has every driver itself, and logs nothing.
        let _ = (engine.add_drivers(&CompiledIn), engine.add_log(log));
    }
    first_of(&CHOSEN, export)
}

fn ask_libraries(symbol: &CStr) -> Option<*mut c_void> {
    libraries::loaded().iter().find_map(|library| {
        // SAFETY: libonestream declares both of its table functions so.
        let table =
            unsafe { libraries::function::<unsafe extern "C" fn() -> *mut c_void>(library, symbol)?() };
        (!table.is_null()).then_some(table)
    })
}

fn table_in_a_library() -> Option<*mut c_void> {
    ask_libraries(c"onestream_table_in_use")
}

fn start_a_library() -> Option<*mut c_void> {
    ask_libraries(c"onestream_table")
}

/// The table of the process's engine, for libonestream's `onestream_table`. This counts as a use.
#[doc(hidden)]
pub fn table() -> Result<*const c_void> {
    let chosen = CHOSEN.load(Ordering::Acquire);
    // It starts no other library, since that might ask this one in turn.
    Ok(if chosen.is_null() { elect(table_in_a_library)? } else { chosen })
}

/// As [`table`], but null if no copy has been used yet.
pub fn table_in_use() -> *const c_void {
    let chosen = CHOSEN.load(Ordering::Acquire);
    let of_others = || rendezvous::shared().map_or(chosen, |shared| shared.load(Ordering::Acquire));
    if chosen.is_null() { of_others() } else { chosen }
}

/// Joins libonestream: the one in this process, or else `libonestream.so.1` or `libonestream.so` from the library path.
///
/// A copy joins a libonestream that is loaded by itself, at its first use. Call this to have it loaded.
///
/// # Errors
/// `Unavailable` if it does not load, `Unsupported` on other systems than Linux, and otherwise as for [`join`].
pub fn join_library() -> Result<()> {
    system::require("libonestream", &["linux"])?;
    // SAFETY: libonestream runs nothing when it is loaded.
    let load = |name| unsafe { Handle::load(Path::new(name)) }.ok().and_then(|_| start_a_library());
    let table =
        start_a_library().or_else(|| ["libonestream.so.1", "libonestream.so"].into_iter().find_map(load));
    let table = table.ok_or_else(|| {
        Error::unavailable("libonestream.so did not load: link it, or add its folder to LD_LIBRARY_PATH")
    })?;
    // SAFETY: that symbol returns a table.
    unsafe { join(table) }
}

/// Joins the engine behind `table`, however that was obtained. Joining the same one again changes nothing.
///
/// # Errors
/// `Unsupported` if the table is of an incompatible version. `InvalidState` if this copy already uses another
/// engine, which happens only when the table is of release 0.1.0.
///
/// # Safety
/// `table` must be null or the result of `onestream_table()`.
pub unsafe fn join(table: *const c_void) -> Result<()> {
    if table.is_null() {
        return Err(Error::invalid("the table is null: pass the result of onestream_table()"));
    }
    let table = table.cast_mut();
    // SAFETY: by this function's contract.
    unsafe { check(table) }?;
    if CHOSEN.load(Ordering::Acquire).is_null() {
        if vote(|| Some(table))? != table {
            swallowed::warn(
                "this process has two onestream engines, whose current streams differ: upgrade the older one",
            );
        }
        choose(table);
    }
    (CHOSEN.load(Ordering::Acquire) == table).then_some(()).ok_or_else(|| {
        Error::state(
            "it is too late to join: this copy of onestream uses another engine already. Join before its first use, \
             in the module's init, or upgrade the onestream that it joins",
        )
    })
}
