//! A value that is made once, by a step that may fail and be tried again.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::sync::{AtomicPtr, Mutex, Ordering, lock};

/// Unlike `OnceLock`, runs one fallible initializer at a time, so racing threads never make two contexts.
pub(crate) struct TryOnce<T> {
    value: AtomicPtr<T>,
    making: Mutex<()>,
    owns: PhantomData<T>,
}

impl<T> Default for TryOnce<T> {
    fn default() -> Self {
        Self { value: AtomicPtr::new(std::ptr::null_mut()), making: Mutex::new(()), owns: PhantomData }
    }
}

impl<T: Send + Sync> TryOnce<T> {
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null or a published box that lives until `self` is dropped.
        unsafe { self.value.load(Ordering::Acquire).as_ref() }
    }

    #[inline]
    pub fn get_or_try<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        self.get().map_or_else(|| self.make(make), Ok)
    }

    #[cold]
    fn make<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        let _making = lock(&self.making);
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let value = Box::into_raw(Box::new(make()?));
        self.value.store(value, Ordering::Release);
        // SAFETY: as in `get`.
        Ok(unsafe { &*value })
    }
}

impl<T> Drop for TryOnce<T> {
    fn drop(&mut self) {
        let value = self.value.load(Ordering::Acquire);
        if !value.is_null() {
            // SAFETY: it came from `Box::into_raw`, and no borrow of it outlives `self`.
            drop(unsafe { Box::from_raw(value) });
        }
    }
}
