//! The primary context of each device, which the runtime API shares, and switching between contexts.
//!
//! A *green* context is a primary one that is confined to some of the device's SMs. Streams, events and memory of
//! the two mix freely. So a thread that has set a green context keeps it wherever the primary one would do.
#![allow(unsafe_code)]

use cudarc::driver::sys::{CUcontext, CUdevice};
use once_cell::sync::OnceCell;

use super::driver::{DRIVER, relaxed};
use crate::error::{Error, Result};
use crate::swallowed::OrWarn;

pub(super) struct Contexts(Vec<(CUdevice, OnceCell<usize>)>);

#[inline]
pub(super) fn current() -> Result<usize> {
    let mut context = std::ptr::null_mut();
    cu!(cuCtxGetCurrent(&mut context)).map(|()| context as usize)
}

/// Makes `context` current, and returns what was.
#[inline]
pub(super) fn swap(context: usize) -> Result<usize> {
    let before = current()?;
    if before != context {
        cu!(cuCtxSetCurrent(context as CUcontext))?;
    }
    Ok(before)
}

/// Puts a context back. A failure here must not strand the thread, so it is tried once more.
#[inline]
pub(super) fn restore(context: usize) -> Result<()> {
    #[cold]
    fn set(context: usize) -> Result<()> {
        let attempt = || cu!(cuCtxSetCurrent(context as CUcontext));
        attempt().or_else(|_| attempt())
    }
    let mut now = std::ptr::null_mut();
    if cu_status!(cuCtxGetCurrent(&mut now)) == 0 && now as usize == context { Ok(()) } else { set(context) }
}

#[inline]
pub(super) fn inside<T>(context: usize, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = swap(context)?;
    let result = body();
    if before != context {
        // The result must stand regardless, or an object would be lost or destroyed twice.
        restore(before).or_warn("put the thread's context back");
    }
    result
}

pub(super) fn driver_has_green_contexts() -> bool {
    DRIVER.get().is_some_and(|driver| driver.cuStreamGetGreenCtx.is_some())
}

impl Contexts {
    pub fn list() -> Result<Self> {
        let mut count = 0;
        cu!(cuDeviceGetCount(&mut count))?;
        let devices = (0..count).map(|ordinal| {
            let mut device = 0;
            cu!(cuDeviceGet(&mut device, ordinal)).map(|()| (device, OnceCell::default()))
        });
        devices.collect::<Result<_>>().map(Self)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn handle(&self, device: usize) -> CUdevice {
        self.0[device].0
    }

    /// `context`, or for 0 the device's primary one, which is retained forever on first use.
    #[inline]
    pub fn resolve(&self, device: usize, context: usize) -> Result<usize> {
        if context != 0 {
            return Ok(context);
        }
        let (handle, primary) = &self.0[device];
        let retain = || {
            let mut context = std::ptr::null_mut();
            relaxed(|| cu!(cuDevicePrimaryCtxRetain(&mut context, *handle))).map(|()| context as usize)
        };
        primary.get_or_try_init(retain).copied()
    }

    /// As `resolve`, but for 0 the thread's green context if it has one on the device.
    pub fn resolve_here(&self, device: usize, context: usize, current: usize) -> Result<usize> {
        if context == 0 && self.is_green_on(device, current)? {
            Ok(current)
        } else {
            self.resolve(device, context)
        }
    }

    #[inline(always)]
    pub fn is_primary(&self, device: usize, context: usize) -> bool {
        self.0.get(device).and_then(|(_, primary)| primary.get()) == Some(&context)
    }

    /// Makes current what `resolve_here` gives, where the thread's context is `before`, and returns that.
    #[cold]
    pub fn switch(&self, device: usize, context: usize, before: usize) -> Result<usize> {
        let wanted = self.resolve_here(device, context, before)?;
        if wanted != before {
            cu!(cuCtxSetCurrent(wanted as _))?;
        }
        Ok(before)
    }

    /// `current` must be the thread's context.
    pub fn is_green_on(&self, device: usize, current: usize) -> Result<bool> {
        if current == 0 || self.is_primary(device, current) || !driver_has_green_contexts() {
            return Ok(false);
        }
        let mut green = std::ptr::null_mut();
        // A context that its owner has destroyed gives an error here, and is simply replaced.
        let asked = cu_newer!(cuStreamGetGreenCtx(std::ptr::null_mut(), &mut green));
        Ok(asked.is_ok() && !green.is_null() && self.locate(current)?.0 == device)
    }

    pub fn is_started(&self, device: usize) -> Result<bool> {
        let (mut flags, mut active) = (0, 0);
        cu!(cuDevicePrimaryCtxGetState(self.handle(device), &mut flags, &mut active)).map(|()| active != 0)
    }

    /// The device of `context`, and 0 if it is the primary one or else the context. Starts none.
    #[inline]
    pub fn locate(&self, context: usize) -> Result<(usize, usize)> {
        match self.0.iter().position(|(_, primary)| primary.get() == Some(&context)) {
            Some(device) => Ok((device, 0)),
            None => self.locate_unknown(context),
        }
    }

    #[cold]
    fn locate_unknown(&self, context: usize) -> Result<(usize, usize)> {
        let mut handle = 0;
        inside(context, || cu!(cuCtxGetDevice(&mut handle)))?;
        let device = self.0.iter().position(|(known, _)| *known == handle);
        let device = device
            .ok_or_else(|| Error::invalid("the context is on a device that the driver does not list"))?;
        let primary = self.is_started(device)? && self.resolve(device, 0)? == context;
        Ok((device, if primary { 0 } else { context }))
    }
}
