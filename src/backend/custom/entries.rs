//! Calling a plugin's entries, which are C++ behind a C signature, and may throw.
#![allow(unsafe_code)]

use crate::os::exceptions::catching;
use crate::sys::plugin::{C_Callback, C_Status};

/// How a call of an entry ended.
pub(super) enum Ended {
    With(C_Status),
    Threw(String),
    /// It was not made, since the plugin has been finalized.
    Finalized,
}

/// An argument that is passed in one integer register.
pub(super) trait Word {
    fn word(self) -> usize;
}

impl Word for usize {
    fn word(self) -> usize {
        self
    }
}

impl Word for u8 {
    fn word(self) -> usize {
        self.into()
    }
}

impl<T> Word for *mut T {
    fn word(self) -> usize {
        self as usize
    }
}

impl<T> Word for *const T {
    fn word(self) -> usize {
        self as usize
    }
}

impl Word for C_Callback {
    fn word(self) -> usize {
        self.map_or(0, |function| function as usize)
    }
}

pub(super) trait Entry {
    type Arguments;

    /// # Safety
    /// As for a plain call.
    unsafe fn call_catching(self, arguments: Self::Arguments) -> Ended;
}

macro_rules! entries {
    ($(($($argument:ident: $type:ident),*))*) => {$(
        impl<$($type: Word),*> Entry for unsafe extern "C" fn($($type),*) -> C_Status {
            type Arguments = ($($type,)*);

            #[inline]
            unsafe fn call_catching(self, ($($argument,)*): Self::Arguments) -> Ended {
                // SAFETY: the function takes these words, and the caller vouches for the call.
                unsafe { catching(self as usize, [$($argument.word()),*]) }.map_or_else(Ended::Threw, |status| Ended::With(status as C_Status))
            }
        }
    )*};
}

entries!(() (a: A) (a: A, b: B) (a: A, b: B, c: C) (a: A, b: B, c: C, d: D) (a: A, b: B, c: C, d: D, e: E));
