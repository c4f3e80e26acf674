//! One pointer that every copy of this crate in the process can find.
//!
//! An exported symbol would not do: programs export none, and two versions of the crate in one file would
//! clash. So each copy has a word of its own and an ELF note that leads to it. The dynamic linker lists the
//! notes of everything that it has loaded, in load order, and the word of the first copy is the shared one.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::atomic::AtomicPtr;

use super::libraries::{self, Handle};

/// The note's header (the lengths of its name and contents, and its type) and its padded name. A 32-bit
/// distance to the word follows. Copies of every version look for exactly this.
const HEADER: [u32; 3] = [10, 4, 1];
const NAME: [u8; 12] = *b"onestream\0\0\0";

/// The files that have a copy with a note, in load order, and the address of each one's word.
#[inline(never)]
fn words() -> Vec<(PathBuf, usize)> {
    #[cfg(any(
        target_arch = "x86_64",
        target_arch = "x86",
        target_arch = "aarch64",
        target_arch = "riscv64",
        target_arch = "loongarch64"
    ))]
    // SAFETY: this adds data to two other sections, and no instruction. It stands inside this function so
    // that it is linked whenever the function is.
    unsafe {
        std::arch::asm!(
            ".pushsection .bss.onestream, \"aw\", %nobits",
            ".balign 8",
            "2: .zero 8",
            ".popsection",
            ".pushsection .note.onestream, \"a\", %note",
            ".balign 4",
            ".long 10, 4, 1",
            ".ascii \"onestream\\0\\0\\0\"",
            ".long 2b - .",
            ".popsection",
            options(nomem, nostack, preserves_flags),
        );
    }
    let wanted = [HEADER.map(u32::to_ne_bytes).as_flattened(), &NAME].concat();
    let mut found = Vec::new();
    libraries::for_each(|path, info| {
        // SAFETY: the record lists its program headers, and the library stays loaded during this call.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        for header in headers.iter().filter(|header| header.p_type == libc::PT_NOTE) {
            let start = (info.dlpi_addr as usize).wrapping_add(header.p_vaddr as usize);
            // SAFETY: a note segment lies in loaded, read-only memory.
            let notes = unsafe { std::slice::from_raw_parts(start as *const u8, header.p_memsz as usize) };
            for note in notes.windows(wanted.len() + 4).step_by(4) {
                if let Some(distance @ &[a, b, c, d]) = note.strip_prefix(&*wanted) {
                    let word = distance
                        .as_ptr()
                        .addr()
                        .wrapping_add_signed(i32::from_ne_bytes([a, b, c, d]) as isize);
                    found.push((path.clone(), word));
                }
            }
        }
    });
    found
}

/// The shared pointer, which starts as null. `None` on a processor for which no note is made.
pub(crate) fn shared() -> Option<&'static AtomicPtr<c_void>> {
    loop {
        let first = words().into_iter().next()?;
        // Once pinned it stays the first for good. It may have been unloaded just before, so look again.
        Handle::pin(&first.0);
        if words().first() == Some(&first) {
            // SAFETY: the word is aligned, zeroed at load, only ever used atomically, and never unloaded.
            return Some(unsafe { AtomicPtr::from_ptr(first.1 as *mut *mut c_void) });
        }
    }
}

/// Keeps the file that holds this copy loaded for good, since threads and other copies point into it.
pub(crate) fn pin_this_copy() {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: dladdr fills `info` when it succeeds, with the file's name as a C string.
    unsafe {
        if libc::dladdr(pin_this_copy as *const c_void, info.as_mut_ptr()) != 0 {
            let file = std::ffi::CStr::from_ptr(info.assume_init().dli_fname);
            Handle::pin(&libraries::path_from_bytes(file.to_bytes()));
        }
    }
}
