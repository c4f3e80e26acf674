//! Statuses, the last error's text, and null checks.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;

use onestream::{Error, ErrorKind, Result};

pub type Status = i32;
/// A place for a result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Defines C functions whose bodies return a `Result<()>`, and from which no panic escapes.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $crate::status::Status {
            onestream::__front::contain(|| $body).map_or_else($crate::status::report, |()| 0)
        }
    )*};
}

/// Shadows each argument with what it points to, or returns an error that names the null one.
macro_rules! not_null {
    ($($argument:ident),*) => {
        $(let $argument = $argument.ok_or_else(|| $crate::status::null(stringify!($argument)))?;)*
    };
}

pub(crate) use {export, not_null};

#[cold]
pub fn report(error: Error) -> Status {
    let text = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    error.kind() as Status
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

#[cold]
pub fn null(argument: &str) -> Error {
    invalid(format!("the argument `{argument}` is null: pass a valid pointer"))
}

#[inline]
pub fn put<T>(place: &mut MaybeUninit<T>, value: T) -> Result<()> {
    place.write(value);
    Ok(())
}

pub fn check_flags(flags: u32, known: u32) -> Result<()> {
    if flags & !known == 0 {
        Ok(())
    } else {
        Err(invalid(format!("unknown flags {:#x}: use those in onestream.h", flags & !known)))
    }
}

/// # Safety
/// `text` must be null or a C string that outlives the result.
pub unsafe fn c_text<'a>(text: *const c_char, argument: &str) -> Result<&'a CStr> {
    // SAFETY: by this function's contract.
    if text.is_null() { Err(null(argument)) } else { Ok(unsafe { CStr::from_ptr(text) }) }
}

#[unsafe(no_mangle)]
pub extern "C" fn onestream_last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"the thread is ending, and keeps no error text".as_ptr())
}
