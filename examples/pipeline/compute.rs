//! The compute step. It takes no stream: it runs on the current one.

use onestream::{DeviceBuffer, HostBuffer, native};

use crate::Outcome;

const ROUNDS: u32 = 8;

/// The computation itself, on whole 32-bit words.
pub fn scramble(bytes: &mut [u8]) {
    for bytes in bytes.as_chunks_mut().0 {
        let round = |word: u32, _| {
            let word = word.wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
            word ^ (word >> 15)
        };
        *bytes = (0..ROUNDS).fold(u32::from_le_bytes(*bytes), round).to_le_bytes();
    }
}

pub enum Compute {
    /// The host can reach the device's memory.
    InPlace,
    /// There is no kernel, so the bytes visit the host.
    OnHost(HostBuffer),
    #[cfg(all(feature = "cuda", not(feature = "custom-device")))]
    Kernel(cudarc::driver::CudaFunction),
}

impl Compute {
    /// On cuda, the variable `PIPELINE_ON_HOST` asks for the host's step instead of the kernel.
    pub fn new(chunk_bytes: usize) -> Outcome<Self> {
        let context = native::context(None)?;
        #[cfg(all(feature = "cuda", not(feature = "custom-device")))]
        if std::env::var_os("PIPELINE_ON_HOST").is_none() {
            let ptx = cudarc::nvrtc::Ptx::from_src(include_str!("scramble.ptx"));
            let module = native::default_stream(None)?.to_cudarc()?.context().load_module(ptx)?;
            return Ok(Self::Kernel(module.load_function("scramble")?));
        }
        Ok(if context.capabilities().host_memory {
            Self::InPlace
        } else {
            Self::OnHost(context.allocator().host_buffer(chunk_bytes)?)
        })
    }

    pub fn run(&mut self, buffer: &mut DeviceBuffer, len: usize) -> Outcome {
        let stream = native::get_current_stream(None)?;
        match self {
            Self::InPlace => stream.enqueue_with(buffer, move |bytes| scramble(&mut bytes[..len]))?,
            Self::OnHost(scratch) => {
                stream.copy_range(buffer, 0..len, scratch, 0)?;
                stream.enqueue_with(scratch, move |bytes| scramble(&mut bytes[..len]))?;
                stream.copy_range(scratch, 0..len, buffer, 0)?;
            }
            #[cfg(all(feature = "cuda", not(feature = "custom-device")))]
            #[allow(unsafe_code)]
            Self::Kernel(kernel) => {
                use cudarc::driver::{LaunchConfig, PushKernelArg};
                let (launcher, words) = (stream.to_cudarc()?, u32::try_from(len / 4)?);
                // SAFETY: the arguments are the kernel's, and it stays within `words` of the buffer.
                stream.launch_with(buffer, |address| unsafe {
                    launcher
                        .launch_builder(kernel)
                        .arg(&address)
                        .arg(&words)
                        .arg(&ROUNDS)
                        .launch(LaunchConfig::for_num_elems(words))
                })??;
            }
        }
        Ok(())
    }
}
