//! The dynamic linker: what it has loaded, and loading more.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::platform;
pub(crate) use super::platform::{file_of, loaded};

/// The path whose bytes these are.
pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    platform::path_from_bytes(bytes)
}

/// The loaded libraries whose file names start with `prefix`, in load order.
pub(crate) fn all_loaded(prefix: &str) -> impl Iterator<Item = PathBuf> {
    let matches = |name: &OsStr| name.as_encoded_bytes().starts_with(prefix.as_bytes());
    loaded().into_iter().filter(move |path| path.file_name().is_some_and(matches))
}

pub(crate) fn find_loaded(prefix: &str) -> Option<PathBuf> {
    all_loaded(prefix).next()
}

pub(crate) fn paddle_is_loaded() -> bool {
    find_loaded("libpaddle").is_some()
}

/// The address of a function in any loaded library whose file name starts with `prefix`.
pub fn function_of_loaded(prefix: &str, name: &CStr) -> Option<usize> {
    // SAFETY: it is only an address.
    all_loaded(prefix).find_map(|library| unsafe { function(&library, name) })
}

/// The folders of Python packages from which a library has been loaded. Others that pip installed lie there too.
#[cfg(any(feature = "hip", feature = "xpu"))]
pub(crate) fn package_folders() -> Vec<PathBuf> {
    let is_of_packages =
        |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let mut folders = Vec::new();
    for folder in loaded().iter().filter_map(|file| file.ancestors().find(is_of_packages)) {
        if !folders.iter().any(|known| known == folder) {
            folders.push(folder.to_owned());
        }
    }
    folders
}

/// The linker maps a file's segments without looking at its length, and dies of SIGBUS where it reads past the end.
fn is_truncated(path: &Path) -> Option<bool> {
    let file = std::fs::File::open(path).ok().filter(|_| path.components().count() > 1)?;
    let number = |offset: u64, len: usize| {
        let mut bytes = [0; 8];
        (&file).seek(SeekFrom::Start(offset)).ok()?;
        (&file).read_exact(&mut bytes[..len]).ok().map(|()| u64::from_le_bytes(bytes))
    };
    // A 64-bit, little-endian ELF file. The linker has its own error for anything that is none.
    (number(0, 6)? == u64::from_le_bytes(*b"\x7fELF\x02\x01\0\0")).then_some(())?;
    let (table, entry_size, entries, len) =
        (number(32, 8)?, number(54, 2)?, number(56, 2)?, file.metadata().ok()?.len());
    let end = |entry: u64| number(entry.checked_add(8)?, 8)?.checked_add(number(entry.checked_add(32)?, 8)?);
    Some((0..entries).any(|index| end(table.saturating_add(index * entry_size)).is_none_or(|end| end > len)))
}

/// An open library. It is never closed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handle(usize);

impl Handle {
    /// # Safety
    /// The library's initializers run, and must be sound.
    pub unsafe fn load(path: &Path) -> Result<Self, String> {
        if is_truncated(path) == Some(true) {
            return Err("the file is truncated".to_owned());
        }
        // SAFETY: by this function's contract.
        unsafe { platform::load(path) }.map(Self)
    }

    /// Keeps a library that is loaded already from ever being unloaded. An empty path is the global scope.
    pub fn pin(path: &Path) -> Option<Self> {
        platform::reopen(path).map(Self)
    }

    /// # Safety
    /// `F` must be the function pointer type of `name`.
    pub unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the handle is open, and the caller vouches for the type.
        unsafe {
            let address = platform::symbol(self.0, name);
            (address != 0).then(|| std::mem::transmute_copy(&address))
        }
    }

    /// The form that bindgen's loaders take. They keep it forever.
    #[cfg(any(feature = "hip", feature = "xpu", feature = "custom-device"))]
    pub fn into_libloading(self) -> libloading::Library {
        #[cfg(unix)]
        use libloading::os::unix::Library;
        #[cfg(windows)]
        use libloading::os::windows::Library;
        // SAFETY: the handle is the system's, and those loaders never close it.
        unsafe { Library::from_raw(self.0 as _) }.into()
    }
}

/// A function of a loaded library, which is pinned only if it has it. An empty path searches the global scope.
///
/// # Safety
/// `F` must be the function pointer type of `name`.
pub(crate) unsafe fn function<F: Copy>(library: &Path, name: &CStr) -> Option<F> {
    let handle = Handle::pin(library)?;
    // SAFETY: the caller vouches for the type, and a handle that is closed is not used again.
    unsafe {
        let found = handle.function(name);
        if found.is_none() {
            platform::close(handle.0);
        }
        found
    }
}

/// # Safety
/// `text` must be null or a C string.
pub(crate) unsafe fn text_or(text: *const std::ffi::c_char, fallback: &str) -> String {
    if text.is_null() {
        return fallback.to_owned();
    }
    // SAFETY: by this function's contract.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
