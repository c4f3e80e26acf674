//! The hip backend: finding AMD's runtime, and what it does differently from other CUDA-like runtimes.
#![allow(unsafe_code)]

use std::path::PathBuf;

use super::library::{Library, path_variable};
use crate::os::libraries;
use crate::sys::hip as sys;

const SONAMES: [&str; 4] = ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"];

struct Hip {
    api: sys::Library,
    path: String,
    count: usize,
    calls: HostCalls,
}

/// A runtime that is loaded already comes first, since handles mean nothing in another one.
fn candidates() -> Vec<PathBuf> {
    if let Some(file) =
        path_variable("ONESTREAM_HIP_LIBRARY").or_else(|| libraries::find_loaded("libamdhip64"))
    {
        return vec![file];
    }
    let named = path_variable("ROCM_PATH").map(|root| root.join("lib"));
    let folders = named.into_iter().chain([PathBuf::new(), "/opt/rocm/lib".into()]);
    folders.flat_map(|folder| SONAMES.map(|soname| folder.join(soname))).collect()
}

pub(crate) fn open() -> Result<Box<dyn Backend>> {
    let remedy = "install ROCm, or set ROCM_PATH to its folder or ONESTREAM_HIP_LIBRARY to the file";
    // SAFETY: it is AMD's library, or one that the user named.
    let library = unsafe { Library::load("the HIP runtime", candidates(), remedy) }?;
    let path = library.path();
    // SAFETY: the bindings describe this library.
    let api = unsafe { sys::Library::from_library(library.handle.into_libloading()) }
        .map_err(|cause| Error::unavailable(cause.to_string()))?;
    Ok(Box::new(
        Hip { api, path: path.display().to_string(), count: 0, calls: HostCalls::default() }.start()?,
    ))
}

impl Hip {
    fn select(&self, device: c_int) -> Result<()> {
        call!(self.hipSetDevice(device))
    }
}

fn can_capture(api: &sys::Library) -> bool {
    api.hipStreamBeginCapture.is_ok() && api.hipStreamGetCaptureInfo.is_ok() && api.hipGraphLaunch.is_ok()
}

runtime_api! {
    impl Hip as "hip", prefix hip, host memory hipHostMalloc / hipHostFree, capture can_capture;

    fn device_name(&self, device: usize) -> Result<String> {
        let mut name = [0; 256];
        call!(self.hipDeviceGetName(name.as_mut_ptr(), 255, device as c_int))?;
        // SAFETY: the last byte is still 0.
        Ok(unsafe { text_or(name.as_ptr(), "") })
    }

    fn capture_id(&self, stream: RawStream) -> Result<u64> {
        let (mut state, mut id) = (sys::hipStreamCaptureStatusNone, 0);
        self.on(stream.device, || call!(self.hipStreamGetCaptureInfo(stream.handle as _, &mut state, &mut id)))?;
        Ok(id)
    }

    fn begin_capture(&self, stream: RawStream) -> Result<()> {
        self.on(stream.device, || call!(self.hipStreamBeginCapture(stream.handle as _, sys::hipStreamCaptureModeRelaxed)))
    }

    fn end_capture(&self, stream: RawStream) -> Result<usize> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        self.relaxed(stream.device, || {
            call!(self.hipStreamEndCapture(stream.handle as _, &mut graph))?;
            let made = call!(self.hipGraphInstantiate(&mut executable, graph, null_mut(), null_mut(), 0));
            call!(self.hipGraphDestroy(graph)).or_warn("destroy a graph");
            made.map(|()| executable as usize)
        })
    }

    fn launch_graph(&self, graph: usize, stream: RawStream) -> Result<()> {
        self.on(stream.device, || call!(self.hipGraphLaunch(graph as _, stream.handle as _)))
    }

    fn destroy_graph(&self, graph: usize, stream: RawStream) -> Result<()> {
        self.relaxed(stream.device, || call!(self.hipGraphExecDestroy(graph as _)))
    }
}
