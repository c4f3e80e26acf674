//! Naming a stream for Nsight and for the race checker.
//!
//! NVTX has no library of its own. A tool names one in `NVTX_INJECTION64_PATH`, and each user of NVTX loads that
//! and lets it fill a table of functions. This is such a user, which calls only `nvtxNameCuStreamA`.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::backend::library::path_variable;
use crate::os::libraries::Handle;

/// The number of slots of each of NVTX's modules, from module 1 on. Slot 0 is never used.
const MODULES: [usize; 6] = [16, 9, 15, 7, 16, 7];
const CUDA_MODULE: usize = 1;
const NAME_STREAM: usize = 5;

static SLOTS: [[AtomicUsize; 16]; 6] = [const { [const { AtomicUsize::new(0) }; 16] }; 6];
/// For each module, pointers to its slots, and null after the last.
static LISTS: OnceLock<[[usize; 17]; 6]> = OnceLock::new();

#[repr(C)]
struct Callbacks(usize, unsafe extern "C" fn(u32, *mut *const usize, *mut u32) -> i32);

#[repr(C)]
struct VersionInfo(usize, u32, u32, extern "C" fn(u32));

unsafe extern "C" fn module_slots(module: u32, list: *mut *const usize, size: *mut u32) -> i32 {
    let address = |module: usize, slot: usize| {
        if (1..MODULES[module]).contains(&slot) { SLOTS[module][slot].as_ptr() as usize } else { 0 }
    };
    let lists =
        LISTS.get_or_init(|| std::array::from_fn(|module| std::array::from_fn(|slot| address(module, slot))));
    let Some(index) = (module as usize).checked_sub(1).filter(|index| *index < MODULES.len()) else {
        return 0;
    };
    // SAFETY: the tool passes null or a place for each result.
    unsafe {
        list.as_mut().into_iter().for_each(|list| *list = lists[index].as_ptr());
        size.as_mut().into_iter().for_each(|size| *size = MODULES[index] as u32);
    }
    1
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore_version(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks(size_of::<Callbacks>(), module_slots);
    static VERSION_INFO: VersionInfo = VersionInfo(size_of::<VersionInfo>(), 3, 0, ignore_version);
    match id {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION_INFO).cast(),
        _ => std::ptr::null(),
    }
}

fn start_tool() -> Option<()> {
    type Start = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> i32;
    // SAFETY: the user has started the program under this tool, and that is the signature of its entry.
    unsafe {
        let tool = Handle::load(&path_variable("NVTX_INJECTION64_PATH")?).ok()?;
        (tool.function::<Start>(c"InitializeInjectionNvtx2")?(export_table) != 0).then_some(())
    }
}

/// It does nothing unless the program runs under a tool.
pub(super) fn name_stream(handle: usize, name: &str) {
    static TOOL: OnceLock<Option<()>> = OnceLock::new();
    let function =
        TOOL.get_or_init(start_tool).map_or(0, |()| SLOTS[CUDA_MODULE][NAME_STREAM].load(Ordering::Acquire));
    if let (1.., Ok(name)) = (function, CString::new(name)) {
        // SAFETY: the tool has put its `nvtxNameCuStreamA` there.
        unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn(usize, *const c_char)>(function)(
                handle,
                name.as_ptr(),
            )
        }
    }
}
