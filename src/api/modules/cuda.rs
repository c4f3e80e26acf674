//! Streams on NVIDIA GPUs, in the primary context that the runtime API also uses.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

/// The cudarc whose streams these convert to and from.
pub use cudarc;
use cudarc::driver::{CudaContext, CudaStream};

use crate::api::stream::{make_immortal, owner};
use crate::backend::cuda::{check_loadable, driver};
use crate::backend::{Provider, RawStream};
use crate::error::Result;
use crate::link::{self, Callback};
use crate::os::sync::lock;

static PROVIDER: Provider = Provider::built_in("cuda");

crate::stream_api!(name: "cuda", provider: PROVIDER);

impl Stream {
    /// The same queue as a cudarc stream, for kernel launches and cuBLAS.
    ///
    /// cudarc holds no reference to it, so from now on the queue is reused but never destroyed, and a foreign
    /// stream's owner is kept forever. cudarc's own calls leave its context current on the thread. It orders
    /// the uses of its slices across such streams, as it does across its own.
    ///
    /// # Errors
    /// `InvalidState` for another thread's per-thread stream, and the driver's.
    pub fn to_cudarc(&self) -> Result<Arc<CudaStream>> {
        if let Some(original) = owner(self).and_then(|owner| owner.downcast_ref::<Arc<CudaStream>>()) {
            return Ok(original.clone());
        }
        // This passes the gate, so a fork, a driver's callback or the wrong thread is refused before cudarc runs.
        self.is_capturing()?;
        let context = self.cudarc_context()?;
        make_immortal(self)?;
        // SAFETY: the handle is a stream of that context. It stays valid forever, or else it was adopted with
        // no owner, and whoever did that has promised to keep it valid for what is made from it.
        Ok(unsafe { context.wrap_borrowed_stream(self.raw().cast()) })
    }

    /// Adopts a cudarc stream, and keeps it alive.
    ///
    /// # Errors
    /// Only the driver's.
    pub fn from_cudarc(stream: &Arc<CudaStream>) -> Result<Self> {
        // SAFETY: a cudarc stream's handle lives as long as it does.
        unsafe {
            Self::from_raw_with_owner(stream.context().ordinal(), stream.cu_stream().cast(), stream.clone())
        }
    }

    /// Kept forever, because cudarc destroys a foreign context when it drops the wrapper.
    fn cudarc_context(&self) -> Result<Arc<CudaContext>> {
        static CONTEXTS: Mutex<Vec<(usize, usize, Arc<CudaContext>)>> = Mutex::new(Vec::new());
        let RawStream { device, context, .. } = self.0.0.info().raw;
        let mut contexts = lock(&CONTEXTS);
        if let Some((.., known)) = contexts.iter().find(|known| (known.0, known.1) == (device, context)) {
            return Ok(known.clone());
        }
        check_loadable()?;
        let make = || match context {
            0 => CudaContext::new(device),
            _ => cudarc::driver::result::device::get(device as i32)
                // SAFETY: the context is the stream's own, on that device, and the wrapper is never dropped.
                .and_then(|handle| unsafe { CudaContext::from_raw_context(device, handle, context as _) }),
        };
        let keep = |made: &Arc<CudaContext>| contexts.push((device, context, made.clone()));
        // cudarc leaves its context current, so the thread's own is put back afterwards.
        Callback::around(
            || make().and_then(track_slices).inspect(keep),
            |body| link::while_current(self.0.0.device(), context, body),
        )?
        .map_err(|error| driver::error(error.0 as u32, "CudaContext::new"))
    }
}

/// cudarc orders its slices across streams only while it has made a stream itself, so one is made and kept.
fn track_slices(context: Arc<CudaContext>) -> Result<Arc<CudaContext>, cudarc::driver::DriverError> {
    // With tracking on, the first stream would wait for the whole device, for the sake of earlier slices.
    // SAFETY: the wrapper is new, so it has no slices, and gets none before tracking is on again.
    unsafe {
        context.disable_event_tracking();
        let stream = context.new_stream();
        context.enable_event_tracking();
        // Even after an error the wrapper must stay, since dropping it would destroy a foreign context.
        std::mem::forget(context.clone());
        std::mem::forget(stream?);
    }
    Ok(context)
}
