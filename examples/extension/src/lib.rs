//! A Python extension whose op takes no stream: it runs on its caller's, whichever library set that.

use std::collections::BTreeMap;
use std::sync::Mutex;

use cudarc::driver::{CudaFunction, LaunchConfig, PushKernelArg};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

fn failed(error: impl ToString) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

/// Adds 1 to `count` float32 values at `address` on the current GPU, on the current stream.
#[pyfunction]
fn add_one(address: u64, count: u32) -> PyResult<()> {
    static KERNELS: Mutex<BTreeMap<onestream::Device, CudaFunction>> = Mutex::new(BTreeMap::new());
    let current = onestream::cuda::get_current_stream(None)?;
    let stream = current.to_cudarc()?;
    let mut kernels = KERNELS.lock().map_err(failed)?;
    let kernel = match kernels.entry(current.device()) {
        std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
        std::collections::btree_map::Entry::Vacant(slot) => {
            let module = stream.context().load_module(include_str!("add_one.ptx").into()).map_err(failed)?;
            slot.insert(module.load_function("add_one").map_err(failed)?)
        }
    };
    // SAFETY: the arguments are the kernel's, and the caller vouches for the address.
    let launched = unsafe {
        stream
            .launch_builder(kernel)
            .arg(&address)
            .arg(&count)
            .launch(LaunchConfig::for_num_elems(count.max(1)))
    };
    launched.map(drop).map_err(failed)
}

/// The handle of the stream that an op on `device` would use.
#[pyfunction]
fn current_raw_stream(device: &str) -> PyResult<usize> {
    Ok(onestream::get_current_stream(device)?.raw() as usize)
}

/// A new stream that starts after the work that `stream` has so far. That may be any library's.
#[pyfunction]
fn fork(stream: onestream::Stream) -> PyResult<onestream::Stream> {
    let side = onestream::Stream::new(stream.device())?;
    side.wait_stream(&stream)?;
    Ok(side)
}

/// Returns its argument, which must be a cuda stream, as a `onestream.Stream`.
#[pyfunction]
fn as_cuda_stream(stream: onestream::cuda::Stream) -> onestream::cuda::Stream {
    stream
}

#[pymodule]
fn onestream_example(module: &Bound<'_, PyModule>) -> PyResult<()> {
    onestream::share::join_python()?;
    module.add_function(wrap_pyfunction!(add_one, module)?)?;
    module.add_function(wrap_pyfunction!(fork, module)?)?;
    module.add_function(wrap_pyfunction!(as_cuda_stream, module)?)?;
    module.add_function(wrap_pyfunction!(current_raw_stream, module)?)
}
