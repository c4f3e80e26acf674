//! The current stream, scopes and frameworks.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use onestream::__front::{self as front, Label, Labeller, Left};
use onestream::{Error, ErrorKind, Result, Stream, frameworks};

use crate::devices::{Backend, index, parse_index, resolve};
use crate::status::{Out, c_text, export, not_null, put};

#[repr(C)]
pub struct Scope(u64);

type Getter = unsafe extern "C" fn(*mut c_void, i32, *mut *mut c_void) -> i32;
type Setter = unsafe extern "C" fn(*mut c_void, i32, *mut c_void) -> i32;

/// Scopes go by label, so that leaving one twice or on another thread is noticed.
pub fn enter(open: impl FnOnce(Label) -> Result<u64>) -> Result<Scope> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    // Far from those of any other copy of this library.
    let object = ((COUNT.as_ptr() as usize) << 15).wrapping_add(COUNT.fetch_add(1, Ordering::Relaxed))
        & (usize::MAX >> 4);
    open(label(object)).map(|_| Scope(object as u64))
}

pub fn leave(scope: &Scope) -> Result<()> {
    let unknown = "this thread has no such scope: leave each once, on the thread that entered it";
    match front::leave_labelled(label(scope.0 as usize))? {
        Left::NotFound => Err(Error::new(ErrorKind::InvalidState, unknown)),
        _ => Ok(()),
    }
}

fn label(object: usize) -> Label {
    Label { by: Labeller::C, object, is_paired: false }
}

fn check(status: i32, what: &str) -> Result<()> {
    let failed = || {
        Error::new(
            ErrorKind::Framework,
            format!("a registered framework's {what} returned {status}: fix or detach it"),
        )
    };
    if status == 0 { Ok(()) } else { Err(failed()) }
}

export! {
    fn onestream_get_current_raw(backend: Backend, device: i32, raw: Out<*mut c_void>) {
        not_null!(raw);
        not_null!(backend);
        put(raw, backend.current_stream(parse_index(device)?)?.raw())
    }

    fn onestream_get_current_id(backend: Backend, device: i32, id: Out<u64>) {
        not_null!(id, backend);
        put(id, backend.current_stream(parse_index(device)?)?.id().get())
    }

    fn onestream_get_current_stream(backend: Backend, device: i32, stream: Out<Box<Stream>>) {
        not_null!(stream);
        put(stream, Box::new(resolve(backend, device)?.current_stream()?.to_stream()))
    }

    fn onestream_default_stream(backend: Backend, device: i32, stream: Out<Box<Stream>>) {
        not_null!(stream);
        put(stream, Box::new(resolve(backend, device)?.default_stream()?))
    }

    fn onestream_set_current_stream(stream: Option<&Stream>) {
        not_null!(stream);
        front::set_for_thread(stream)
    }

    fn onestream_clear_current_stream(backend: Backend, device: i32) {
        resolve(backend, device)?.clear_stream()
    }

    fn onestream_set_process_stream(stream: Option<&Stream>) {
        not_null!(stream);
        onestream::set_process_stream(stream).map(drop)
    }

    fn onestream_context_stream(backend: Backend, device: i32, stream: Out<Box<Stream>>) {
        not_null!(stream);
        put(stream, Box::new(resolve(backend, device)?.context()?.stream()?.to_stream()))
    }

    fn onestream_context_set_stream(backend: Backend, device: i32, stream: Option<&Stream>) {
        not_null!(stream);
        resolve(backend, device)?.context()?.set_stream(stream).map(drop)
    }

    fn onestream_enter(stream: Option<&Stream>, scope: Out<Scope>) {
        not_null!(stream, scope);
        put(scope, enter(|label| front::enter(stream, label))?)
    }

    fn onestream_enter_device(backend: Backend, device: i32, scope: Out<Scope>) {
        not_null!(scope);
        put(scope, enter(|label| resolve(backend, device)?.enter_labelled(label))?)
    }

    fn onestream_leave(scope: Scope) {
        leave(&scope)
    }

    fn onestream_attach_pytorch() {
        frameworks::attach_pytorch()
    }

    fn onestream_register_framework(name: *const c_char, backend: *const c_char, get: Option<Getter>, set: Option<Setter>, data: *mut c_void) {
        not_null!(get, set);
        let data = data as usize;
        // SAFETY: the header asks for C strings, and for functions that give and take the framework's streams.
        unsafe {
            let (name, backend) = (c_text(name, "name")?.to_string_lossy(), c_text(backend, "backend")?.to_string_lossy());
            let get = move |device| {
                let mut raw = std::ptr::null_mut();
                check(get(data as _, index(device), &mut raw), "getter").map(|()| raw)
            };
            frameworks::register(&name, &backend, get, move |device, raw| check(set(data as _, index(device), raw), "setter"))
        }
    }

    fn onestream_detach(name: *const c_char) {
        // SAFETY: the header asks for a C string.
        let name = unsafe { c_text(name, "name") }?;
        frameworks::detach(&name.to_string_lossy()).map(drop)
    }
}
