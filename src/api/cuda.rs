//! Streams on NVIDIA GPUs, in the primary context that the runtime API also uses.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

/// The cudarc whose streams these convert to and from.
pub use cudarc;
use cudarc::driver::{CudaContext, CudaStream};

use crate::backend::cuda::{check_loadable, driver};
use crate::os::sync::lock;

static PROVIDER: crate::backend::Provider = crate::backend::Provider::built_in("cuda");

crate::stream_api!(name: "cuda", provider: PROVIDER);

impl Stream {
    /// The same queue as a cudarc stream, for kernel launches and cuBLAS.
    ///
    /// cudarc holds no reference to it, so from now on the queue is reused but never destroyed. cudarc's own
    /// calls leave its context current on the thread, and do not order its slices across such streams.
    pub fn to_cudarc(&self) -> crate::Result<Arc<CudaStream>> {
        if let Some(original) = self.owner().and_then(|owner| owner.downcast_ref::<Arc<CudaStream>>()) {
            return Ok(original.clone());
        }
        self.call("to_cudarc", |_, raw| {
            let context = self.cudarc_context(raw.device, raw.context)?;
            self.lend()?;
            // SAFETY: the handle is a stream of that context, and `lend` keeps it valid.
            Ok(unsafe { context.wrap_borrowed_stream(raw.handle as _) })
        })
    }

    /// Adopts a cudarc stream, and keeps it alive.
    pub fn from_cudarc(stream: &Arc<CudaStream>) -> crate::Result<Self> {
        // SAFETY: a cudarc stream's handle lives as long as it does.
        unsafe {
            Self::from_raw_with_owner(stream.context().ordinal(), stream.cu_stream().cast(), stream.clone())
        }
    }

    /// Kept for good, because cudarc destroys a foreign context when it drops the wrapper.
    fn cudarc_context(&self, device: usize, context: usize) -> crate::Result<Arc<CudaContext>> {
        static CONTEXTS: Mutex<Vec<(usize, usize, Arc<CudaContext>)>> = Mutex::new(Vec::new());
        let mut contexts = lock(&CONTEXTS);
        if let Some((.., known)) = contexts.iter().find(|known| (known.0, known.1) == (device, context)) {
            return Ok(known.clone());
        }
        check_loadable()?;
        self.state().while_current(context, || {
            let made = match context {
                0 => CudaContext::new(device),
                _ => cudarc::driver::result::device::get(device as i32)
                    // SAFETY: the context is the stream's own, on that device, and the wrapper is never dropped.
                    .and_then(|handle| unsafe {
                        CudaContext::from_raw_context(device, handle, context as _)
                    }),
            };
            let made = made.map_err(|error| driver::error(error.0 as u32, "CudaContext::new"))?;
            contexts.push((device, context, made.clone()));
            Ok(made)
        })
    }
}
