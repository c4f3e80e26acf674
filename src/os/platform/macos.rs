//! macOS.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_ulong, c_void};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;

use super::unix::path_from_bytes;

// From mach-o/dyld.h and mach-o/getsect.h. An index that is out of range gives null.
unsafe extern "C" {
    safe fn _dyld_image_count() -> u32;
    safe fn _dyld_get_image_name(index: u32) -> *const c_char;
    safe fn _dyld_get_image_header(index: u32) -> *const c_void;
    fn getsectiondata(
        header: *const c_void,
        segment: *const c_char,
        section: *const c_char,
        size: *mut c_ulong,
    ) -> *mut u8;
}

/// Each loaded file with its Mach-O header.
fn images() -> impl Iterator<Item = (PathBuf, *const c_void)> {
    (0.._dyld_image_count()).filter_map(|index| {
        let (name, header) = (_dyld_get_image_name(index), _dyld_get_image_header(index));
        // SAFETY: the name is a C string of the linker's.
        let path = || path_from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes());
        (!name.is_null() && !header.is_null()).then(|| (path(), header))
    })
}

pub(crate) fn loaded() -> Vec<PathBuf> {
    images().map(|(path, _)| path).collect()
}

/// Each copy puts its word into a section of a fixed name. Where a file has several copies, the first word counts.
pub(crate) fn words() -> Vec<(PathBuf, usize)> {
    #[unsafe(link_section = "__DATA,__onestream")]
    static WORD: AtomicUsize = AtomicUsize::new(0);
    // Without a use, the linker would drop it.
    std::hint::black_box(&WORD);
    // SAFETY: the header is that of a loaded file, and the size goes into a temporary.
    let section =
        |header| unsafe { getsectiondata(header, c"__DATA".as_ptr(), c"__onestream".as_ptr(), &mut 0) };
    images().map(|(path, header)| (path, section(header) as usize)).filter(|(_, word)| *word != 0).collect()
}

/// A pthread key's destructor would be too late, since macOS frees the thread-locals with an earlier key.
pub(crate) fn on_thread_end(clean_up: fn()) {
    struct AtEnd(Cell<fn()>);
    impl Drop for AtEnd {
        fn drop(&mut self) {
            self.0.get()();
        }
    }
    thread_local!(static AT_END: AtEnd = const { AtEnd(Cell::new(|| ())) });
    // It fails in a later destructor, and what that one leaves on the thread is then leaked.
    let _ = AT_END.try_with(|at_end| at_end.0.set(clean_up));
}

/// A value of the kernel's, padded with zeros.
fn sysctl<const N: usize>(name: &CStr) -> Option<[u8; N]> {
    let (mut value, mut len) = ([0; N], N);
    // SAFETY: the call writes at most `len` bytes.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &mut len, std::ptr::null_mut(), 0)
    };
    (status == 0).then_some(value)
}

pub(crate) fn processor_name() -> Option<String> {
    let name = sysctl::<256>(c"machdep.cpu.brand_string")?;
    Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
}

pub(crate) fn memory() -> Result<(usize, usize), &'static str> {
    let number = |name| sysctl(name).map(usize::from_le_bytes);
    let figures = || Some((number(c"hw.memsize")?, number(c"vm.page_free_count")? * number(c"hw.pagesize")?));
    figures().ok_or("sysctl does not give the size of the memory: allow it in the sandbox")
}
