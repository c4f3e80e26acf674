//! A library that asks for the current stream, as the engine sees it. `when_to_follow` says when it gets one.
//!
//! It is patched at the first scope or set, and needs no telling from then on, so a scope costs no Python code
//! and no GIL. If it cannot be patched, its adapter sets its stream instead.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use onestream::__front::{Framework, OpenDevice, Owner, Traits};
use onestream::backend::HostWork;
use onestream::{Device, Result, Stream};
use pyo3::prelude::*;

use crate::interpreter::calls::call;
use crate::interpreter::errors::Raise;
use crate::interpreter::held::HeldObject;
use crate::interpreter::interrupts::despite_interrupts;
use crate::libraries::adapter::{Adapter, change_if_reachable};
use crate::libraries::cupy;
use crate::libraries::when_to_follow::{self, InScope, is_bypassed, without_followers};

struct Follower {
    /// Patches the library if that is still to do, and says whether it is patched.
    patch: HeldObject,
    is_patched: OnceLock<bool>,
    /// For the library's own current stream, if it has one.
    own: Option<Adapter>,
    is_cupy: bool,
}

impl Follower {
    /// `None` if it is yet to be patched, and this thread lacks the GIL for that.
    #[inline]
    fn patch(&self) -> Result<Option<bool>> {
        if let Some(is_patched) = self.is_patched.get() {
            return Ok(Some(*is_patched));
        }
        let outcome =
            change_if_reachable(|py| despite_interrupts(py, || call(self.patch.bind(py), ()))?.is_truthy())?;
        Ok(outcome.map(|is_patched| *self.is_patched.get_or_init(|| is_patched)))
    }

    /// Whether it is sure to be on the current stream, whichever that is.
    #[inline]
    fn follows(&self, device: Device) -> Result<bool> {
        let is_patched = self.is_patched.get().copied();
        if is_patched == Some(false) || !when_to_follow::is_unified() && is_patched.is_none() {
            return Ok(false);
        }
        Ok(when_to_follow::is_unified()
            || when_to_follow::is_in_scope(device.index().unwrap_or(0))
            || OpenDevice::open(device)?.has_choice()?)
    }
}

// SAFETY: a handle comes only from the adapter, which keeps the contract.
unsafe impl Framework<Stream> for Follower {
    fn traits(&self) -> Result<Traits> {
        self.own.as_ref().map_or(Ok(Traits::PASSIVE), Adapter::traits)
    }

    #[inline]
    fn current(&self, device: Device) -> Result<Option<usize>> {
        match &self.own {
            Some(own) if !is_bypassed() && !self.follows(device)? => {
                if self.is_cupy && cupy::is_on_default(device.index().unwrap_or(0)) {
                    return Ok(Some(0));
                }
                without_followers(|| own.current(device))
            }
            _ => Ok(None),
        }
    }

    fn owner(&self, device: Device) -> Result<Option<Owner>> {
        self.own.as_ref().map_or(Ok(None), |own| without_followers(|| own.owner(device)))
    }

    fn set(&self, stream: Stream) -> Result<bool> {
        let Some(is_patched) = self.patch()? else { return Ok(false) };
        if is_patched && when_to_follow::is_in_scope(stream.device().index().unwrap_or(0)) {
            return Ok(true);
        }
        when_to_follow::note_setting(&stream);
        // Its own stream is set too, since that counts again once the setting is cleared.
        let reached = self.own.as_ref().map_or(Ok(true), |own| without_followers(|| own.set(stream)))?;
        Ok(reached || is_patched)
    }

    #[inline]
    fn enter(&self, stream: Stream) -> Result<Option<HostWork>> {
        match (self.patch()?, &self.own) {
            (None, _) => Ok(None),
            (Some(false), Some(own)) => own.enter(stream),
            _ => {
                let in_scope = InScope::new(&stream);
                Ok(Some(HostWork::new(move || {
                    drop(in_scope);
                    Ok(())
                })))
            }
        }
    }
}

/// `patch` is called at the first scope or set. `own` reaches the library's own stream, if it has one.
#[pyfunction]
pub fn attach_follower(name: &str, backend: &str, patch: Py<PyAny>, own: Option<Adapter>) -> PyResult<()> {
    let follower =
        Follower { patch: HeldObject::new(patch), is_patched: OnceLock::new(), own, is_cupy: name == "cupy" };
    onestream::frameworks::attach(name, backend, follower).raise()
}
