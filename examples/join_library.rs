//! Shares the state of libonestream, as a Rust program or plugin beside C++ would.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    onestream::share::join_library()?;
    let stream = onestream::cpu::Stream::new(None)?;
    let _scope = stream.enter()?;

    let (mut backend, mut seen_from_c) = (std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: these are the signatures in onestream.h.
    unsafe {
        let library = libloading::Library::new("libonestream.so")?;
        library
            .get::<unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> i32>("onestream_backend_open")?(
            c"cpu".as_ptr(),
            &mut backend,
        );
        library.get::<unsafe extern "C" fn(*mut c_void, i32, *mut *mut c_void) -> i32>(
            "onestream_get_current_raw",
        )?(backend, 0, &mut seen_from_c);
    }
    assert_eq!(seen_from_c, stream.raw());
    println!("C sees {stream:?}");
    Ok(())
}
