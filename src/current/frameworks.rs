//! Other libraries that keep a current stream of their own, and which of them are attached.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::{handover, thread};
use crate::backend::HostWork;
use crate::backend::names::Name;
use crate::error::contain;
use crate::os::sync::lock;
use crate::runtime::{DeviceState, host, registry};
use crate::stream::Owner;
use crate::{Device, Error, Result, Stream, ToDevice, process};

/// How a framework behaves. Its layout is frozen.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Traits {
    /// Reads follow the reachable framework of the lowest rank.
    pub rank: u32,
    /// It has one stream for all threads.
    pub process_wide: bool,
    /// It keeps a [`Stream`] for as long as it uses the handle, so the stream need not be kept for good.
    pub holds_reference: bool,
}

impl Traits {
    /// Those of a framework that a user registers.
    pub const REGISTERED: Self = Self { rank: 100, process_wide: false, holds_reference: false };
}

/// A library with its own current stream. The stream's device is current during `set`, `enter` and the undo.
///
/// # Safety
/// `current` must return a stream of that device that lives as long as `owner`'s result, or for good.
pub unsafe trait Framework: Send + Sync + 'static {
    /// How it behaves.
    fn traits(&self) -> Result<Traits>;
    /// Its stream's handle, or `None` if this thread cannot reach it now.
    fn current(&self, device: Device) -> Result<Option<usize>>;
    /// What keeps its current stream alive.
    fn owner(&self, _device: Device) -> Result<Option<Owner>> {
        Ok(None)
    }
    /// Sets its stream, and returns false if it is out of reach.
    fn set(&self, stream: Stream) -> Result<bool>;
    /// Sets its stream, and returns the work that puts back exactly what it had.
    fn enter(&self, stream: Stream) -> Result<Option<HostWork>>;
}

/// Work for [`Framework::enter`] to return.
pub fn undo(work: impl FnOnce() -> Result<()> + Send + 'static) -> HostWork {
    HostWork::new(work)
}

pub(super) struct Attached {
    pub number: u64,
    pub name: String,
    backend: Name,
    pub traits: Traits,
    pub framework: Box<dyn Framework>,
}

impl Attached {
    pub fn note_lent(&self, stream: &Stream) -> Result<()> {
        if self.traits.holds_reference { Ok(()) } else { stream.lend() }
    }
}

pub(super) struct Handed {
    pub attached: Arc<Attached>,
    pub undo: HostWork,
}

/// The frameworks of one device, leader first.
pub(super) type Serving = Rc<[Arc<Attached>]>;

static ATTACHED: Mutex<Vec<Arc<Attached>>> = Mutex::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);
static GENERATION: AtomicU64 = AtomicU64::new(0);

#[inline]
pub(super) fn any() -> bool {
    ANY.load(Ordering::Acquire)
}

#[inline]
pub(super) fn serving(device: &DeviceState) -> Serving {
    let generation = GENERATION.load(Ordering::Acquire);
    let cached = thread::with(|thread| {
        Some(thread.slot(device).frameworks.as_ref().filter(|(made_in, _)| *made_in == generation)?.1.clone())
    });
    cached.unwrap_or_else(|| {
        let serving: Serving = lock(&ATTACHED)
            .iter()
            .filter(|attached| attached.backend == device.runtime.name)
            .cloned()
            .collect();
        let _dropped_unborrowed =
            thread::with(|thread| thread.slot(device).frameworks.replace((generation, serving.clone())));
        serving
    })
}

/// Replaces the frameworks that `outdated` picks with `new`, and returns whether it picked any.
fn replace(outdated: impl Fn(&Attached) -> bool, new: Option<Attached>) -> bool {
    let mut attached = lock(&ATTACHED);
    let removed: Vec<_> = attached.extract_if(.., |attached| outdated(attached)).collect();
    attached.extend(new.map(Arc::new));
    attached.sort_by_key(|attached| attached.traits.rank);
    ANY.store(!attached.is_empty(), Ordering::Release);
    GENERATION.fetch_add(1, Ordering::AcqRel);
    drop(attached);
    registry::opened()
        .flat_map(|runtime| runtime.devices())
        .for_each(|device| device.process_stream.invalidate());
    !removed.is_empty()
}

/// Attaches `framework` to a backend, in place of one of the same name there, and hands it the streams that
/// this thread has chosen.
pub fn attach(name: &str, backend: &str, framework: Box<dyn Framework>) -> Result<()> {
    static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
    registry::note_use()?;
    let backend = match Name::parse(backend)? {
        first_plugin if first_plugin.as_str() == "custom" => registry::find(first_plugin)?.name,
        backend => backend,
    };
    if let Some(host) = host::get() {
        return host.attach(name.to_owned(), backend, framework);
    }
    let (number, traits) = (NEXT_NUMBER.fetch_add(1, Ordering::Relaxed), framework.traits()?);
    replace(
        |old| old.name == name && old.backend == backend,
        Some(Attached { number, name: name.to_owned(), backend, traits, framework }),
    );
    handover::catch_up_everywhere().inspect_err(|_| _ = replace(|attached| attached.number == number, None))
}

pub(super) fn is_attached(name: &str) -> bool {
    lock(&ATTACHED).iter().any(|attached| attached.name == name)
}

/// Stops following and setting a framework, and says whether it was attached. PyTorch's name is `torch`.
/// Scopes that are open still put back what they replaced.
pub fn detach(name: &str) -> Result<bool> {
    process::check_not_forked()?;
    host::get().map_or_else(
        || Ok(replace(|attached| attached.name == name, None)),
        |host| host.detach(name.to_owned()),
    )
}

struct Accessors<G, S>(Arc<(G, S)>);

// SAFETY: the caller of `register` vouches for the getter.
unsafe impl<G, S> Framework for Accessors<G, S>
where
    G: Fn(Device) -> Result<*mut c_void> + Send + Sync + 'static,
    S: Fn(Device, *mut c_void) -> Result<()> + Send + Sync + 'static,
{
    fn traits(&self) -> Result<Traits> {
        Ok(Traits::REGISTERED)
    }

    fn current(&self, device: Device) -> Result<Option<usize>> {
        contain(|| (self.0.0)(device)).map(|raw| Some(raw as usize))
    }

    fn set(&self, stream: Stream) -> Result<bool> {
        contain(|| (self.0.1)(stream.device(), stream.raw())).map(|()| true)
    }

    fn enter(&self, stream: Stream) -> Result<Option<HostWork>> {
        let (accessors, device) = (self.0.clone(), stream.device());
        let before = contain(|| (accessors.0)(device))? as usize;
        self.set(stream)?;
        Ok(Some(undo(move || (accessors.1)(device, before as *mut c_void))))
    }
}

/// Attaches a library that has a per-thread current stream on `backend`, through its getter and setter.
/// Neither may use onestream. Reads follow it unless an earlier framework leads.
///
/// # Safety
/// `get` must return a stream of the device asked for that stays alive while anything read from it is in use.
pub unsafe fn register(
    name: &str,
    backend: &str,
    get: impl Fn(Device) -> Result<*mut c_void> + Send + Sync + 'static,
    set: impl Fn(Device, *mut c_void) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    if name.is_empty() {
        return Err(Error::invalid("a framework needs a name, by which it is detached"));
    }
    attach(name, backend, Box::new(Accessors(Arc::new((get, set)))))
}

/// What one library holds as current on this thread.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holding {
    /// The library.
    pub name: String,
    /// Its stream's handle, or `None` if this thread cannot reach it now.
    pub raw: Option<usize>,
    /// False if that is not the stream that onestream reports.
    pub agrees: bool,
}

/// What onestream, then each attached framework, holds as the device's current stream on this thread.
pub fn status(device: impl ToDevice) -> Result<Vec<Holding>> {
    let device = device.to_device()?.resolve()?;
    if let Some(host) = host::get() {
        return (0..).map_while(|index| host.holding(device.device(), index).transpose()).collect();
    }
    let answer = device.current_stream()?.raw() as usize;
    let mut holdings = vec![Holding { name: "onestream".to_owned(), raw: Some(answer), agrees: true }];
    for attached in serving(device).iter() {
        let raw = attached.framework.current(device.device())?;
        holdings.push(Holding {
            name: attached.name.clone(),
            raw,
            agrees: raw.is_none_or(|raw| raw == answer),
        });
    }
    Ok(holdings)
}
