//! How streams, work, owners and errors cross between copies of the crate. Every layout here is frozen.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;

use super::wire::{Boxed, Held, Pair, Wire};
use crate::backend::HostWork;
use crate::backend::names::Name;
use crate::backend::work::Callback;
use crate::error::{Details, Source};
use crate::runtime::registry;
use crate::stream::Owner;
use crate::stream::record::{Facts, Origin, Record};
use crate::{Error, ErrorKind, Result, Stream, janitor};

/// A counted reference to a record of the host. Only the host looks inside.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct SentStream {
    pub record: Boxed,
    pub retain: unsafe extern "C" fn(*mut c_void),
    pub backend: Name,
    pub facts: Facts,
}

/// A guest's reference to the host's record.
pub(crate) struct HostRecord(Held, unsafe extern "C" fn(*mut c_void));

unsafe extern "C" fn retain(record: *mut c_void) {
    // SAFETY: the caller holds a reference to the record.
    unsafe { Arc::increment_strong_count(record.cast::<Record>()) }
}

unsafe extern "C" fn release(record: *mut c_void) {
    let _ = crate::error::contain(|| {
        // SAFETY: the caller gives its reference up.
        unsafe { Arc::decrement_strong_count(record.cast::<Record>()) };
        Ok(())
    });
}

impl Wire for Stream {
    type C = SentStream;

    fn send(self) -> SentStream {
        let (backend, facts) = (self.0.device.runtime.name, self.0.facts);
        if let Origin::Hosted(HostRecord(Held(record), retain)) = &self.0.origin {
            // SAFETY: we hold a reference to the record.
            unsafe { retain(record.data) };
            return SentStream { record: *record, retain: *retain, backend, facts };
        }
        SentStream {
            record: Boxed { data: Arc::into_raw(self.0) as *mut c_void, release },
            retain,
            backend,
            facts,
        }
    }

    unsafe fn receive(sent: SentStream) -> Result<Self> {
        if crate::runtime::host::get().is_none() {
            // SAFETY: guests send only the host's records, and this is the host.
            return Ok(Self(unsafe { Arc::from_raw(sent.record.data.cast()) }));
        }
        let origin = Origin::Hosted(HostRecord(Held(sent.record), sent.retain));
        Ok(Self::from_parts(
            registry::find(sent.backend)?.device(Some(sent.facts.raw.device))?,
            sent.facts,
            origin,
        ))
    }
}

/// Drops its value where that is allowed, which only the value's own copy of the crate can tell.
struct Deferring(Option<Owner>);

impl Drop for Deferring {
    fn drop(&mut self) {
        janitor::release(self.0.take());
    }
}

impl Wire for Owner {
    type C = Boxed;

    fn send(self) -> Boxed {
        Boxed::new(Deferring(Some(self)))
    }

    unsafe fn receive(sent: Boxed) -> Result<Self> {
        Ok(Box::new(Held(sent)))
    }
}

type Run = unsafe extern "C" fn(*mut c_void, bool, *mut SentError) -> bool;

impl Wire for HostWork {
    type C = Pair<Boxed, Run>;

    fn send(self) -> Self::C {
        unsafe extern "C" fn run(work: *mut c_void, in_driver: bool, error: *mut SentError) -> bool {
            // SAFETY: `work` is the box below, and `error` is the receiver's local.
            unsafe {
                let outcome =
                    (*work.cast::<Option<Callback>>()).take().map_or(Ok(()), |work| work(in_driver));
                outcome.map_err(|cause| error.write(cause.send())).is_ok()
            }
        }
        Pair(Boxed::new(Some(self.0)), run)
    }

    unsafe fn receive(Pair(work, run): Self::C) -> Result<Self> {
        let work = Held(work);
        Ok(Self(Box::new(move |in_driver| {
            let (work, mut error) = (work, MaybeUninit::uninit());
            // SAFETY: `run` came with `work`, and writes `error` if it returns false.
            unsafe {
                if run(work.0.data, in_driver, error.as_mut_ptr()) {
                    Ok(())
                } else {
                    Err(Error::receive(error.assume_init())?)
                }
            }
        })))
    }
}

/// Its address tells this copy from the others.
static THIS_COPY: std::sync::atomic::AtomicU8 = std::sync::atomic::AtomicU8::new(0);

/// An error's source in another copy. It is opaque here, and is itself again once it is sent home.
struct SourceAbroad {
    _storage: Held,
    home: usize,
    address: usize,
}

impl std::fmt::Debug for SourceAbroad {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl std::fmt::Display for SourceAbroad {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an error of another library in this process")
    }
}

impl std::error::Error for SourceAbroad {}

impl Wire for Source {
    type C = Pair<Boxed, Pair<usize, usize>>;

    fn send(self) -> Self::C {
        let abroad = self.downcast_ref::<SourceAbroad>().map(|source| Pair(source.home, source.address));
        let storage = Boxed::new(self);
        Pair(storage, abroad.unwrap_or(Pair(THIS_COPY.as_ptr() as usize, storage.data as usize)))
    }

    unsafe fn receive(Pair(storage, Pair(home, address)): Self::C) -> Result<Self> {
        let source = SourceAbroad { _storage: Held(storage), home, address };
        Ok(if home == THIS_COPY.as_ptr() as usize {
            // SAFETY: at home, `address` is the box of `send`, which the storage keeps alive.
            unsafe { (*(address as *const Source)).clone() }
        } else {
            Arc::new(source)
        })
    }
}

type ErrorParts = ((i32, String), (Option<(String, String)>, Option<(i64, String)>), Option<Source>);
type SentError = <ErrorParts as Wire>::C;

impl Wire for Error {
    type C = SentError;

    #[cold]
    fn send(self) -> SentError {
        let Details { kind, message, site, status, source } = self.into_details();
        ((kind as i32, message), (site, status), source).send()
    }

    #[cold]
    unsafe fn receive(sent: SentError) -> Result<Self> {
        // SAFETY: it was sent in this form.
        let ((kind, message), (site, status), source) = unsafe { ErrorParts::receive(sent) }?;
        Ok(Self::from_details(Details { kind: ErrorKind::from_number(kind), message, site, status, source }))
    }
}
