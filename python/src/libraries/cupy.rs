//! Making CuPy ask. Every launch and copy of CuPy's gets its stream from one of two private Cython classes, both
//! named `_ThreadLocal`. This replaces three slots of their method tables. `_libraries/cupy.py` knows which versions have
//! this layout, and tests the result.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use onestream::__front::{self as front, OpenBackend, OpenDevice};
use onestream::{Current, ErrorKind};
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::classes::stream::Stream;
use crate::interpreter::calls::{stopping_at_exit, tell_pyo3};
use crate::interpreter::errors::{Raise, fail, null_on_error};
use crate::interpreter::hooks;
use crate::scopes::last_read;

use crate::libraries::when_to_follow;

/// How Cython passes `int device_id=-1`. The pointer is null if it is left out.
#[repr(C)]
struct DeviceArgument {
    count: c_int,
    index: c_int,
}

type GetHandle = unsafe extern "C" fn(*mut PyObject, *const DeviceArgument) -> isize;
type HandleForLaunches = unsafe extern "C-unwind" fn() -> isize;
type GetObject = unsafe extern "C" fn(*mut PyObject, *const DeviceArgument) -> *mut PyObject;
type SetObject = unsafe extern "C" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;

/// `get_current_stream_ptr` in the table of cupy_backends.cuda.stream.
const GET_HANDLE: usize = 2;
/// `set_current_stream` and `get_current_stream` in that of cupy.cuda.stream.
const SET_OBJECT: usize = 3;
const GET_OBJECT: usize = 4;
/// Handles up to this one are the default streams.
const LAST_DEFAULT: usize = 2;

struct Tables {
    backend: String,
    opened: OnceLock<OpenBackend>,
    /// Each slot, with CuPy's function and ours.
    slots: [(&'static AtomicPtr<c_void>, usize, usize); 3],
    get_handle: GetHandle,
    get_object: GetObject,
    set_object: SetObject,
    /// It finds the thread's `_ThreadLocal`, and calls the slot `GET_HANDLE` of that.
    handle_for_launches: HandleForLaunches,
}

static TABLES: OnceLock<Tables> = OnceLock::new();
/// The test starts CUDA, so it can be left until CuPy has done that itself.
static IS_UNTESTED: AtomicBool = AtomicBool::new(false);
thread_local! {
    /// During the test: the stream that the slots answer with. The setter replaces it.
    static PROBE: RefCell<Option<Py<PyAny>>> = const { RefCell::new(None) };
    static IS_PROBING: Cell<bool> = const { Cell::new(false) };
    /// The device whose own stream [`is_on_default`] is asking for.
    static ASKED_DEVICE: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// What a slot is to do.
enum Answer<'py> {
    Probe(Bound<'py, PyAny>),
    Follow(OpenDevice, Current),
    CupysOwn,
}

impl Tables {
    #[inline]
    fn answer<'py>(&self, py: Python<'py>, index: Option<usize>) -> PyResult<Answer<'py>> {
        if IS_PROBING.get() {
            let probe = PROBE.with_borrow(|probe| probe.as_ref().map(|probe| probe.bind(py).clone()));
            return Ok(probe.map_or(Answer::CupysOwn, Answer::Probe));
        }
        if when_to_follow::is_bypassed() {
            return Ok(Answer::CupysOwn);
        }
        if IS_UNTESTED.load(Relaxed)
            && IS_UNTESTED.swap(false, Relaxed)
            && !hooks::call(py, |hooks| &hooks.test_cupy, ())?.is_truthy()?
        {
            return Ok(Answer::CupysOwn);
        }
        let backend = match self.opened.get() {
            Some(backend) => *backend,
            None => OpenBackend::open(&self.backend)
                .map(|backend| *self.opened.get_or_init(|| backend))
                .raise()?,
        };
        // CuPy has its own error for an index that is out of range.
        let Ok(device) = backend.device(index) else { return Ok(Answer::CupysOwn) };
        Ok(when_to_follow::stream_to_follow(device)
            .raise()?
            .map_or(Answer::CupysOwn, |current| Answer::Follow(device, current)))
    }
}

/// A stream that a thread had given CuPy before `unify` stays CuPy's until that thread's next switch.
#[inline]
fn may_keep_own(device: OpenDevice, current: &Current) -> PyResult<bool> {
    Ok(current.raw().is_null() && when_to_follow::is_unified() && !device.has_choice().raise()?)
}

/// Runs a slot's `body`, with the device index that CuPy passed.
///
/// # Safety
/// The thread must hold the GIL, and `argument` must be null or valid.
#[inline]
unsafe fn serve<T>(
    argument: *const DeviceArgument,
    body: impl FnOnce(Python<'_>, &Tables, Option<usize>) -> PyResult<T>,
) -> PyResult<T> {
    // SAFETY: by this function's contract.
    let (py, argument) = unsafe { (Python::assume_attached(), argument.as_ref()) };
    let index = argument.filter(|given| given.count > 0).and_then(|given| given.index.try_into().ok());
    let tables = TABLES
        .get()
        .ok_or_else(|| fail(ErrorKind::Internal, "CuPy is patched, but its tables are unknown"))?;
    front::contain(|| Ok(body(py, tables, index))).raise()?
}

/// Whether CuPy's own stream is known to be the default one. Every scope asks, and through Python that would take
/// longer than all the rest of the scope.
pub fn is_on_default(index: usize) -> bool {
    let is_patched = |tables: &&Tables| tables.slots[0].0.load(Relaxed) as usize == tables.slots[0].2;
    let tables = TABLES.get().filter(is_patched);
    let Some(tables) = tables.filter(|_| !IS_UNTESTED.load(Relaxed) && front::holds_gil()) else {
        return false;
    };
    ASKED_DEVICE.set(Some(index as c_int));
    // SAFETY: this thread holds the GIL. An error is cleared, since asking through Python raises it again.
    unsafe {
        let handle = stopping_at_exit(|| (tables.handle_for_launches)());
        if handle == -1 {
            ffi::PyErr_Clear();
        }
        ASKED_DEVICE.take().is_none() && handle == 0
    }
}

unsafe extern "C" fn get_handle(this: *mut PyObject, argument: *const DeviceArgument) -> isize {
    if let Some((index, tables)) = ASKED_DEVICE.take().zip(TABLES.get()) {
        // SAFETY: these are the arguments of CuPy's own function, with a device that exists.
        return unsafe { (tables.get_handle)(this, &DeviceArgument { count: 1, index }) };
    }
    // SAFETY: these are the arguments that CuPy's own function would have had.
    let own = || TABLES.get().map_or(0, |tables| unsafe { (tables.get_handle)(this, argument) });
    let body = |py: Python<'_>, tables: &Tables, index| match tables.answer(py, index)? {
        Answer::Probe(probe) => probe.getattr("ptr")?.extract(),
        Answer::Follow(device, current) if !may_keep_own(device, &current)? => Ok(current.raw() as isize),
        _ => Ok(own()),
    };
    // SAFETY: CuPy calls its slots with the GIL.
    let (py, outcome) = unsafe { (Python::assume_attached(), serve(argument, body)) };
    outcome.unwrap_or_else(|error| {
        // Before CuPy 14 this slot cannot raise, and its caller would launch on the error value.
        tell_pyo3(py, || error.write_unraisable(py, None));
        own()
    })
}

unsafe extern "C" fn get_object(this: *mut PyObject, argument: *const DeviceArgument) -> *mut PyObject {
    let body = |py: Python<'_>, tables: &Tables, index| {
        // SAFETY: these are the arguments that CuPy's own function would have had. It returns a new reference.
        let own = || unsafe { Bound::from_owned_ptr_or_err(py, (tables.get_object)(this, argument)) };
        let object = match tables.answer(py, index)? {
            Answer::Probe(probe) => probe,
            Answer::Follow(device, current) => {
                let own = own()?;
                let handle: usize = own.getattr(pyo3::intern!(py, "ptr"))?.extract()?;
                let stays = handle > LAST_DEFAULT && may_keep_own(device, &current)?;
                if stays || handle == current.raw() as usize { own } else { object_for(py, &current)? }
            }
            Answer::CupysOwn => own()?,
        };
        Ok(object.into_ptr())
    };
    // SAFETY: CuPy calls its slots with the GIL.
    unsafe { null_on_error(Python::assume_attached(), serve(argument, body)) }
}

fn object_for<'py>(py: Python<'py>, current: &Current) -> PyResult<Bound<'py, PyAny>> {
    last_read::CUPYS
        .get_or_make(py, current, || hooks::call(py, |hooks| &hooks.to_cupy, (Stream(current.to_stream()),)))
}

unsafe extern "C" fn set_object(this: *mut PyObject, stream: *mut PyObject) -> *mut PyObject {
    let body = |py: Python<'_>, tables: &Tables, _| {
        // SAFETY: CuPy lends its argument for this call.
        let object = unsafe { Bound::from_borrowed_ptr(py, stream) };
        let index = object.getattr(pyo3::intern!(py, "device_id"))?.extract::<isize>()?.try_into().ok();
        match tables.answer(py, index)? {
            Answer::Probe(_) => drop(PROBE.replace(Some(object.unbind()))),
            Answer::Follow(..) => drop(hooks::call(py, |hooks| &hooks.switch_with_cupy, (object,))?),
            // SAFETY: these are the arguments that CuPy's own function would have had.
            Answer::CupysOwn => return Ok(unsafe { (tables.set_object)(this, stream) }),
        }
        Ok(py.None().into_ptr())
    };
    // SAFETY: CuPy calls its slots with the GIL.
    unsafe { null_on_error(Python::assume_attached(), serve(std::ptr::null(), body)) }
}

/// # Safety
/// The capsule must point to a static table with more than `index` slots.
unsafe fn slot(table: &Bound<'_, PyCapsule>, index: usize) -> PyResult<&'static AtomicPtr<c_void>> {
    // SAFETY: it is a capsule, and its table is as this function's contract says.
    unsafe {
        let start = ffi::PyCapsule_GetPointer(table.as_ptr(), ffi::PyCapsule_GetName(table.as_ptr()));
        if start.is_null() {
            Err(PyErr::fetch(table.py()))
        } else {
            Ok(AtomicPtr::from_ptr(start.cast::<*mut c_void>().add(index)))
        }
    }
}

/// Replaces the slots. `low` and `high` are the tables of a CuPy whose layout is known, and `handle_for_launches` is the
/// address of its `get_current_stream_ptr`.
#[pyfunction]
pub fn patch_cupy(
    backend: String,
    low: &Bound<'_, PyCapsule>,
    high: &Bound<'_, PyCapsule>,
    handle_for_launches: usize,
    test_late: bool,
) -> PyResult<()> {
    // SAFETY: the caller has checked the version, in which these slots exist and have these types.
    let found = unsafe {
        let slots = [slot(low, GET_HANDLE)?, slot(high, GET_OBJECT)?, slot(high, SET_OBJECT)?];
        let theirs = slots.map(|slot| slot.load(Relaxed));
        if theirs.iter().any(|function| function.is_null()) {
            return Err(fail(ErrorKind::Unsupported, "a slot of its tables is empty"));
        }
        let ours = [get_handle as *const (), get_object as *const (), set_object as *const ()];
        Tables {
            backend,
            opened: OnceLock::new(),
            slots: std::array::from_fn(|each| (slots[each], theirs[each] as usize, ours[each] as usize)),
            get_handle: std::mem::transmute::<*mut c_void, GetHandle>(theirs[0]),
            get_object: std::mem::transmute::<*mut c_void, GetObject>(theirs[1]),
            set_object: std::mem::transmute::<*mut c_void, SetObject>(theirs[2]),
            handle_for_launches: std::mem::transmute::<usize, HandleForLaunches>(handle_for_launches),
        }
    };
    IS_UNTESTED.store(test_late, Relaxed);
    TABLES.get_or_init(|| found).slots.iter().for_each(|(slot, _, ours)| slot.store(*ours as _, Relaxed));
    Ok(())
}

/// Gives CuPy its own functions back.
#[pyfunction]
pub fn unpatch_cupy(py: Python<'_>) {
    last_read::forget(py);
    for (slot, theirs, _) in TABLES.get().iter().flat_map(|tables| &tables.slots) {
        slot.store(*theirs as _, Relaxed);
    }
}

/// Has the slots answer this thread with `stream`, or with None as usual, and returns what they held.
#[pyfunction]
pub fn probe_cupy(stream: Option<Py<PyAny>>) -> Option<Py<PyAny>> {
    IS_PROBING.set(stream.is_some());
    PROBE.replace(stream)
}
