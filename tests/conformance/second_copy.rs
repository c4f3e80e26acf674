//! libonestream, as a second copy of the crate in the test's process.

use std::ffi::CString;
use std::path::PathBuf;

use crate::target::*;

/// `scripts/test` builds it and names it.
pub fn library() -> Option<PathBuf> {
    std::env::var_os("ONESTREAM_TEST_LIBRARY").map(PathBuf::from)
}

#[derive(Clone, Copy)]
pub struct SecondCopy {
    library: Library,
    backend: usize,
}

impl SecondCopy {
    pub fn load(backend: &str) -> Outcome<Self> {
        let library = Library::open(library().ok_or(Stop::Skip("needs ONESTREAM_TEST_LIBRARY"))?);
        let (copy, name) = (Self { library, backend: 0 }, CString::new(backend).unwrap());
        Ok(Self { backend: copy.output("onestream_backend_open", &[name.as_ptr() as usize]), library })
    }

    /// Calls a function whose last argument is its result.
    fn output(&self, function: &str, arguments: &[usize]) -> usize {
        let mut output = 0_usize;
        self.library.ok(function, &[arguments, &[&raw mut output as usize]].concat());
        output
    }

    fn with_handle<T>(&self, stream: &Stream, body: impl FnOnce(usize) -> T) -> T {
        let device = stream.device().index().unwrap();
        let handle =
            self.output("onestream_stream_adopt", &[self.backend, device, stream.raw() as usize, 0, 0]);
        let result = body(handle);
        self.library.ok("onestream_stream_release", &[handle]);
        result
    }

    pub fn enter(&self, stream: &Stream) -> u64 {
        self.with_handle(stream, |handle| self.output("onestream_enter", &[handle]) as u64)
    }

    pub fn leave(&self, scope: u64) {
        self.library.ok("onestream_leave", &[scope as usize]);
    }

    pub fn set(&self, stream: &Stream) {
        self.with_handle(stream, |handle| self.library.ok("onestream_set_current_stream", &[handle]));
    }

    pub fn current(&self, device: Device) -> usize {
        self.output("onestream_get_current_raw", &[self.backend, device.index().unwrap()])
    }
}
