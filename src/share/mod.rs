//! One state for several copies of this crate in one process.
//!
//! Each shared library that links the crate has its own copy. A copy that joins another keeps no state: it
//! uses that copy's backends and current streams, through a versioned C table. Join before any other use.
#![allow(unsafe_code)]

mod layout;
mod objects;
mod serve;
mod tables;
mod wire;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering};

pub(crate) use objects::HostRecord;
use tables::{HostTable, Remote};

use crate::runtime::host::Host;
use crate::runtime::registry;
use crate::{Error, Result, loaded};

/// Where the Python package keeps the table.
#[doc(hidden)]
pub const CAPSULE_NAME: &CStr = c"onestream._native._table";
/// Changes only if a frozen layout has to. Tables grow without it, and say their size.
const VERSION: u64 = 1;

#[repr(C)]
struct Export {
    version: u64,
    table: *const HostTable,
    this: *const c_void,
}

// SAFETY: it points only at immutable statics.
unsafe impl Sync for Export {}

static THIS_COPY: &dyn Host = &serve::ThisCopy;
static OWN: Export =
    Export { version: VERSION, table: &HostTable::LOCAL, this: (&raw const THIS_COPY).cast() };
static JOINED: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// The table for others to join: this copy's, or its host's. After this, this copy cannot join another.
#[doc(hidden)]
pub fn table() -> Result<*const c_void> {
    registry::note_use()?;
    let joined = JOINED.load(Ordering::Acquire);
    Ok(if joined.is_null() { (&raw const OWN).cast() } else { joined })
}

/// Shares the state of the Python package, which is imported if need be. Call it in the module's init, with
/// the GIL held. It works with any PyO3 version, and with none.
pub fn join_python() -> Result<()> {
    let program = Path::new("");
    // SAFETY: these are the signatures in Python's stable ABI, and Python is called only with the GIL held.
    unsafe {
        let import: unsafe extern "C" fn(*const c_char, c_int) -> *const c_void =
            loaded::function(program, c"PyCapsule_Import")
                .ok_or_else(|| Error::unavailable("this is no Python process: use join_library"))?;
        if !holds_gil() {
            return Err(Error::state(
                "this thread does not hold the GIL: call join_python in the module's init",
            ));
        }
        let table = import(CAPSULE_NAME.as_ptr(), 0);
        if table.is_null() {
            loaded::function::<unsafe extern "C" fn()>(program, c"PyErr_Clear").inspect(|clear| clear());
            return Err(Error::unavailable(
                "`import onestream` failed: install the onestream Python package",
            ));
        }
        join(table)
    }
}

/// Whether Python is running and this thread holds its GIL. Never waits for it.
#[doc(hidden)]
pub fn holds_gil() -> bool {
    type Ask = unsafe extern "C" fn() -> c_int;
    static ASK: std::sync::OnceLock<Option<[Ask; 2]>> = std::sync::OnceLock::new();
    // SAFETY: both have had this signature since Python 3.4, and any thread may call them.
    unsafe {
        let find = |name| loaded::function::<Ask>(Path::new(""), name);
        let ask = ASK.get_or_init(|| Some([find(c"Py_IsInitialized")?, find(c"PyGILState_Check")?]));
        ask.is_some_and(|ask| ask.iter().all(|ask| ask() != 0))
    }
}

/// Shares the state of libonestream: the one in this process, or else `libonestream.so` from the library path.
pub fn join_library() -> Result<()> {
    let find = || loaded::loaded().iter().find_map(|library| table_of(library, c"onestream_table"));
    let table = find().or_else(|| {
        // SAFETY: libonestream runs nothing when it is loaded.
        unsafe { libc::dlopen(c"libonestream.so".as_ptr(), libc::RTLD_NOW) };
        find()
    });
    let table = table.ok_or_else(|| {
        Error::unavailable("libonestream.so did not load: link it, or add its folder to LD_LIBRARY_PATH")
    })?;
    // SAFETY: that symbol returns a table.
    unsafe { join(table) }
}

/// Joins the libonestream or Python package that is already in use in this process, if there is one.
#[doc(hidden)]
pub fn join_loaded() -> Result<()> {
    let table = loaded::loaded().iter().find_map(|library| table_of(library, c"onestream_table_in_use"));
    // SAFETY: that symbol returns a table.
    table.map_or(Ok(()), |table| unsafe { join(table) })
}

fn table_of(library: &Path, symbol: &CStr) -> Option<*const c_void> {
    // SAFETY: libonestream declares both of its table functions so.
    let table = unsafe { loaded::function::<unsafe extern "C" fn() -> *const c_void>(library, symbol)?() };
    (!table.is_null()).then_some(table)
}

/// Shares the state behind `table`, however that was obtained. Joining the same state again changes nothing.
///
/// # Safety
/// `table` must be null or the result of `onestream_table()`, and neither library may ever be unloaded.
pub unsafe fn join(table: *const c_void) -> Result<()> {
    if table.is_null() {
        return Err(Error::invalid("the table is null: pass the result of onestream_table()"));
    }
    if table == JOINED.load(Ordering::Acquire) || table == (&raw const OWN).cast() {
        return Ok(());
    }
    // SAFETY: every version of the export begins with its number, and this version's table with its size.
    let (version, export) = unsafe { (table.cast::<u64>().read(), table.cast::<Export>()) };
    // SAFETY: as above.
    if version != VERSION || unsafe { (*export).table.cast::<usize>().read() } < size_of::<HostTable>() {
        return Err(Error::unsupported(format!(
            "the onestream in this process has a table of version {version} that does not fit this copy's version {VERSION} \
             (crate {}): upgrade the older of the two",
            env!("CARGO_PKG_VERSION")
        )));
    }
    let joined = registry::become_guest(|| {
        JOINED.store(table.cast_mut(), Ordering::Release);
        // SAFETY: the version fits, so this is the export's layout.
        Box::new(unsafe { Remote { table: (*export).table, this: (*export).this, _storage: None } })
    })?;
    joined.then_some(()).ok_or_else(|| {
        Error::state("it is too late to join: this copy of onestream has state of its own. Join before its first use, in the module's init")
    })
}
