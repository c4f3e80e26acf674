//! A kernel of your own beside candle.
//!
//! candle keeps one stream for each device, and takes no other. So the program makes that stream current, and every
//! library that asks onestream launches in order with candle's work.
//!
//! With CUDA's toolkit installed, run `cargo run` in this folder. candle takes some minutes to compile its kernels.

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Storage, Tensor};
use onestream::cuda::cudarc::driver::{CudaFunction, DevicePtr, LaunchConfig, PushKernelArg};
use onestream::cuda::{self, Stream};

const SIZE: usize = 2048;

/// Stands for a library that knows nothing of candle, and takes no stream.
///
/// # Safety
/// `address` must point to `count` floats, which live until the current stream's work is over.
unsafe fn add_one(kernel: &CudaFunction, address: u64, count: u32) -> Result<()> {
    let stream = cuda::get_current_stream(None)?.to_cudarc()?;
    let mut launch = stream.launch_builder(kernel);
    // SAFETY: these are the kernel's arguments, by this function's contract.
    unsafe { launch.arg(&address).arg(&count).launch(LaunchConfig::for_num_elems(count)) }?;
    Ok(())
}

fn address_of(tensor: &Tensor) -> Result<u64> {
    let (storage, _) = tensor.storage_and_layout();
    let Storage::Cuda(storage) = &*storage else { anyhow::bail!("the tensor is not on a GPU") };
    let values = storage.as_cuda_slice::<f32>()?;
    Ok(values.device_ptr(values.stream()).0)
}

/// Slow work of candle's, then the kernel, then candle's again. In order they give `start + 1`.
fn step(device: &Device, kernel: &CudaFunction, start: f32) -> Result<f32> {
    let identity = Tensor::eye(SIZE, DType::F32, device)?;
    let first = Tensor::full(start, (SIZE, SIZE), device)?.contiguous()?;
    let values = (0..50).try_fold(first, |values, _| values.matmul(&identity))?;
    // SAFETY: a product is a whole new tensor of floats, and candle frees it in order on the current stream.
    unsafe { add_one(kernel, address_of(&values)?, values.elem_count().try_into()?) }?;
    Ok(values.min_all()?.to_scalar()?)
}

fn main() -> Result<()> {
    // The first is on CUDA's per-thread stream, and the second on a non-blocking one.
    for device in [Device::new_cuda(0)?, Device::new_cuda_with_stream(0)?] {
        let candles = device.as_cuda_device()?.cuda_stream();
        let module = candles.context().load_module(include_str!("../../extension/src/add_one.ptx").into())?;
        let kernel = module.load_function("add_one")?;

        let _scope = Stream::from_cudarc(&candles)?.enter()?;
        for start in [1.0, 2.0, 3.0] {
            let result = step(&device, &kernel, start)?;
            ensure!(result == start + 1.0, "the kernel ran out of order: {start} became {result}");
        }
    }
    println!("the kernel ran in order with candle's work, on both kinds of its streams");
    Ok(())
}
