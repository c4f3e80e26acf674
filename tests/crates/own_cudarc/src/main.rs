//! Chooses cudarc's CUDA version and links the driver itself.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let theirs = cudarc::driver::CudaContext::new(1)?.new_stream()?;
    let ours = onestream::cuda::Stream::from_cudarc(&theirs)?;
    assert_eq!((ours.raw(), ours.device().index()), (theirs.cu_stream().cast(), Some(1)));
    Ok(ours.synchronize()?)
}
