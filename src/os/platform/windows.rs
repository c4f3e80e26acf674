//! Windows.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsString, c_void};
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use windows_sys::Win32::Foundation::{FreeLibrary, HMODULE};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GetModuleFileNameW, GetModuleHandleExW, GetProcAddress,
    LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR, LoadLibraryExW,
};
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{
    FLS_OUT_OF_INDEXES, FlsAlloc, FlsSetValue, GetCurrentProcess, IsThreadAFiber,
};

#[link(name = "ntdll")]
unsafe extern "system" {
    safe fn RtlDllShutdownInProgress() -> u8;
}

/// A path that is not Unicode loses those parts.
pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

fn wide(path: &Path) -> Vec<u16> {
    path.as_os_str().encode_wide().chain([0]).collect()
}

/// Calls `visit` with the path and the base address of the module that holds `address`, which stays loaded meanwhile.
fn with_module<T>(address: usize, visit: impl FnOnce(PathBuf, usize) -> Option<T>) -> Option<T> {
    let (mut module, mut name) = (null_mut(), vec![0; 1 << 15]);
    // SAFETY: the address is only looked up, the buffer has the length given, and the reference is given up once.
    unsafe {
        if GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, address as _, &mut module) == 0 {
            return None;
        }
        let len = GetModuleFileNameW(module, name.as_mut_ptr(), name.len() as u32);
        let visited = visit(OsString::from_wide(&name[..len as usize]).into(), module as usize);
        FreeLibrary(module);
        visited
    }
}

fn each_module<T>(visit: impl Fn(PathBuf, usize) -> Option<T>) -> Vec<T> {
    let mut modules: Vec<HMODULE> = Vec::new();
    loop {
        let (room, mut needed) = (size_of_val(&*modules) as u32, 0);
        // SAFETY: the call writes at most `room` bytes.
        unsafe { K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), room, &mut needed) };
        modules.resize(needed as usize / size_of::<HMODULE>(), null_mut());
        if needed <= room {
            return modules.into_iter().filter_map(|module| with_module(module as usize, &visit)).collect();
        }
    }
}

pub(crate) fn loaded() -> Vec<PathBuf> {
    each_module(|path, _| Some(path))
}

pub(crate) fn file_of(address: usize) -> Option<PathBuf> {
    with_module(address, |path, _| Some(path))
}

/// A bare name is looked for beside the program and in the system's folder, and never in the current one.
///
/// # Safety
/// The library's initializers run, and must be sound.
pub(crate) unsafe fn load(path: &Path) -> Result<usize, String> {
    let (path, search) = match path.components().count() {
        0 | 1 => (path.to_owned(), 0),
        _ => {
            (std::path::absolute(path).map_err(|cause| cause.to_string())?, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR)
        }
    };
    let path = wide(&path);
    // SAFETY: by this function's contract.
    match unsafe { LoadLibraryExW(path.as_ptr(), null_mut(), search | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS) }
        as usize
    {
        0 => Err(std::io::Error::last_os_error().to_string()),
        library => Ok(library),
    }
}

pub(crate) fn reopen(path: &Path) -> Option<usize> {
    let (name, mut module) = (wide(path), null_mut());
    // SAFETY: the name is null, which means the program, or ends with 0.
    let found =
        unsafe { GetModuleHandleExW(0, if name == [0] { null() } else { name.as_ptr() }, &mut module) };
    (found != 0).then_some(module as usize)
}

/// # Safety
/// `library` must come from `reopen`, and never be used again.
pub(crate) unsafe fn close(library: usize) {
    // SAFETY: by this function's contract.
    unsafe { FreeLibrary(library as HMODULE) };
}

/// # Safety
/// `library` must be open.
pub(crate) unsafe fn symbol(library: usize, name: &CStr) -> usize {
    // SAFETY: by this function's contract.
    unsafe { GetProcAddress(library as HMODULE, name.as_ptr().cast()) }
        .map_or(0, |function| function as usize)
}

/// Each copy puts its word into a section of a fixed name. Where a file has several copies, the first word counts.
pub(crate) fn words() -> Vec<(PathBuf, usize)> {
    #[unsafe(link_section = ".onestrm")]
    static WORD: AtomicUsize = AtomicUsize::new(0);
    // Without a use, the linker would drop it.
    std::hint::black_box(&WORD);
    // SAFETY: the module stays loaded during the visit.
    each_module(|path, base| Some((path, unsafe { section(base, *b".onestrm") }?)))
}

/// The address of a section. The offsets are those of the PE format, and are the same for 32 and 64 bits.
///
/// # Safety
/// `base` must be the address of a loaded module.
unsafe fn section(base: usize, name: [u8; 8]) -> Option<usize> {
    const SECTION_HEADER_SIZE: usize = 40;
    // SAFETY: the loader has checked these headers, and maps them at the module's start.
    unsafe {
        let half = |address: usize| usize::from((address as *const u16).read_unaligned());
        let word = |address: usize| (address as *const u32).read_unaligned() as usize;
        let file_header = base + word(base + 0x3c) + 4;
        let (count, table) = (half(file_header + 2), file_header + 20 + half(file_header + 16));
        let mut headers = (0..count).map(|index| table + index * SECTION_HEADER_SIZE);
        headers
            .find(|header| (*header as *const [u8; 8]).read() == name)
            .map(|header| base + word(header + 12))
    }
}

/// It runs before the destructors of thread-locals, so what those leave on the thread is leaked.
pub(crate) fn on_thread_end(clean_up: fn()) {
    static SLOT: OnceLock<u32> = OnceLock::new();
    unsafe extern "system" fn run(clean_up: *const c_void) {
        // Windows also calls this when a fiber is deleted and its thread goes on, and at exit, when the other
        // threads have been killed with their locks held.
        // SAFETY: the slot's only values are the functions that are stored below.
        unsafe {
            if !clean_up.is_null() && IsThreadAFiber() == 0 && RtlDllShutdownInProgress() == 0 {
                std::mem::transmute::<*const c_void, fn()>(clean_up)()
            }
        }
    }
    // SAFETY: `run` stays loaded, since a copy pins its library at first use, and the slot is never freed.
    unsafe {
        let slot = *SLOT.get_or_init(|| FlsAlloc(Some(run)));
        if slot != FLS_OUT_OF_INDEXES {
            FlsSetValue(slot, clean_up as *const c_void);
        }
    }
}

/// Windows has no fork.
pub(crate) unsafe fn around_fork(_: extern "C" fn(), _: extern "C" fn(), _: extern "C" fn()) {}

#[cfg(any(feature = "cuda", feature = "hip", feature = "xpu"))]
pub(crate) fn is_mapped(address: usize) -> bool {
    use windows_sys::Win32::System::Memory::{MEM_COMMIT, MEMORY_BASIC_INFORMATION, VirtualQuery};
    let mut info = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: the call only looks the mapping up, and writes to a local.
    unsafe { VirtualQuery(address as _, &mut info, size_of_val(&info)) != 0 && info.State == MEM_COMMIT }
}

pub(crate) fn processor_name() -> Option<String> {
    std::env::var("PROCESSOR_IDENTIFIER").ok()
}

pub(crate) fn memory() -> Result<(usize, usize), &'static str> {
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    let bytes = |count: u64| count.try_into().unwrap_or(usize::MAX);
    // SAFETY: `status` is a local, and says its size.
    match unsafe { GlobalMemoryStatusEx(&mut status) } {
        0 => Err("GlobalMemoryStatusEx failed"),
        _ => Ok((bytes(status.ullTotalPhys), bytes(status.ullAvailPhys))),
    }
}
