//! Calling C++ that may throw. An exception that reaches a Rust frame aborts the process, and a shim in C++ would
//! make every build need that compiler. So the call goes through a frame in assembly, which has a handler.
//!
//! This follows the Itanium C++ ABI's rules for unwinding. Each frame names a *personality* function, which the
//! unwinder asks whether the frame catches the exception, and then where it is to go on.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;

use super::libraries::{self, text_or};

/// It comes back in two registers.
#[repr(C)]
struct Outcome {
    result: usize,
    exception: *mut c_void,
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod frame {
    use std::ffi::c_int;

    use super::{Outcome, c_void};

    unsafe extern "C" {
        fn _Unwind_GetLanguageSpecificData(context: *mut c_void) -> usize;
        fn _Unwind_SetGR(context: *mut c_void, register: c_int, value: usize);
        fn _Unwind_SetIP(context: *mut c_void, address: usize);
    }

    unsafe extern "C" fn personality(
        _: c_int,
        actions: c_int,
        _: u64,
        exception: usize,
        context: *mut c_void,
    ) -> c_int {
        const SEARCHING: c_int = 1;
        const ENDING_THE_THREAD: c_int = 8;
        const HANDLER_FOUND: c_int = 6;
        const GO_TO_HANDLER: c_int = 7;
        const KEEP_UNWINDING: c_int = 8;
        /// DWARF's number for the register of `Outcome::exception`: rdx, or x1.
        const REGISTER: c_int = 1;
        if actions & ENDING_THE_THREAD != 0 {
            return KEEP_UNWINDING;
        }
        if actions & SEARCHING != 0 {
            return HANDLER_FOUND;
        }
        // SAFETY: the context is that of `call`'s frame, whose data is the address at which it returns.
        unsafe {
            _Unwind_SetGR(context, REGISTER, exception);
            _Unwind_SetIP(context, _Unwind_GetLanguageSpecificData(context));
        }
        GO_TO_HANDLER
    }

    #[unsafe(naked)]
    pub(super) unsafe extern "C" fn call(
        _: usize,
        _: usize,
        _: usize,
        _: usize,
        _: usize,
        function: usize,
    ) -> Outcome {
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(
            ".cfi_startproc", ".cfi_personality 0x1b, {}", ".cfi_lsda 0x1b, .Lonestream_returned",
            "sub rsp, 8", ".cfi_adjust_cfa_offset 8",
            "call r9", "xor edx, edx",
            ".Lonestream_returned:",
            "add rsp, 8", ".cfi_adjust_cfa_offset -8",
            "ret", ".cfi_endproc",
            sym personality,
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(
            ".cfi_startproc", ".cfi_personality 0x1b, {}", ".cfi_lsda 0x1b, .Lonestream_returned",
            "stp x29, x30, [sp, #-16]!", ".cfi_def_cfa_offset 16", ".cfi_offset x29, -16", ".cfi_offset x30, -8",
            "mov x29, sp", "blr x5", "mov x1, xzr",
            ".Lonestream_returned:",
            "ldp x29, x30, [sp], #16", ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
            "ret", ".cfi_endproc",
            sym personality,
        );
    }
}

/// On other systems and processors an exception still aborts.
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod frame {
    pub(super) unsafe fn call(
        a: usize,
        b: usize,
        c: usize,
        d: usize,
        e: usize,
        function: usize,
    ) -> super::Outcome {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;
        // SAFETY: by the contract of `catching`.
        let result = unsafe { std::mem::transmute::<usize, Function>(function)(a, b, c, d, e) };
        super::Outcome { result, exception: std::ptr::null_mut() }
    }
}

/// Calls a function, and gives its result or the text of what it threw. A narrow result has stray upper bits.
///
/// # Safety
/// `function` must take `N` integers or pointers, at most 5, and return one. The call must be sound.
#[inline]
#[doc(hidden)]
pub unsafe fn catching<const N: usize>(function: usize, arguments: [usize; N]) -> Result<usize, String> {
    const { assert!(N <= 5) };
    let [a, b, c, d, e] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: by this function's contract. Arguments that it does not take are only left in registers.
    unsafe {
        let Outcome { result, exception } = frame::call(a, b, c, d, e, function);
        if exception.is_null() { Ok(result) } else { Err(finish(exception)) }
    }
}

/// Does what `catch (const std::exception &)` would. Without libstdc++, the exception is leaked instead.
#[cold]
unsafe fn finish(exception: *mut c_void) -> String {
    type Pointer = *mut c_void;
    type Matches = unsafe extern "C" fn(Pointer, Pointer, *mut Pointer, u32) -> bool;
    type What = unsafe extern "C" fn(Pointer) -> *const c_char;
    const UNKNOWN: &str = "an exception without a text";
    /// `__class_type_info::__do_catch`, which says whether a handler's type fits, and finds that base.
    const MATCHES: &CStr = c"_ZNK10__cxxabiv117__class_type_info10__do_catchEPKSt9type_infoPPvj";
    let library = Path::new("libstdc++.so.6");
    // SAFETY: these are the signatures in libstdc++, `what` is the third entry of std::exception's table, and
    // the object lives until the catch ends.
    let text = || unsafe {
        let begin: unsafe extern "C" fn(Pointer) -> Pointer =
            libraries::function(library, c"__cxa_begin_catch")?;
        let end: unsafe extern "C" fn() = libraries::function(library, c"__cxa_end_catch")?;
        let thrown: unsafe extern "C" fn() -> Pointer =
            libraries::function(library, c"__cxa_current_exception_type")?;
        let (matches, wanted): (Matches, Pointer) =
            (libraries::function(library, MATCHES)?, libraries::function(library, c"_ZTISt9exception")?);
        // The thrown object follows the unwinder's header of 32 bytes. GCC marks its own in the header's first word.
        let (is_direct, mut object) =
            (exception.cast::<u64>().read() == u64::from_be_bytes(*b"GNUCC++\0"), exception.byte_add(32));
        begin(exception);
        let is_standard = is_direct && matches(wanted, thrown(), &mut object, 1);
        let text =
            is_standard.then(|| text_or((*object.cast::<*const What>()).add(2).read()(object), UNKNOWN));
        end();
        text
    };
    text().unwrap_or_else(|| UNKNOWN.to_owned())
}
