//! Streams for tch, which has none of its own: a prefetching loop with `parallel`, and a server on tokio.
//!
//! Nothing here attaches libtorch. onestream finds it in the process, and each scope moves it.
//!
//! With PyTorch 2.11 installed, and its `torch/lib` on `LD_LIBRARY_PATH`, run `LIBTORCH_USE_PYTORCH=1 cargo run` in this folder.

use anyhow::{Result, ensure};
use onestream::{FutureExt, StreamPool, cuda, frameworks};
use tch::{Device, Kind, Tensor};

const GPU: Device = Device::Cuda(0);
const SIZE: i64 = 2048;

fn batch_of(value: i64) -> Tensor {
    // `pin_memory` does the same, but has libtorch print a warning at each call.
    Tensor::full([SIZE, SIZE], value, (Kind::Float, Device::Cpu)).internal_pin_memory(GPU)
}

/// Returns before the copy is over.
fn copy_to(device: Device, tensor: &Tensor) -> Tensor {
    tensor.to_device_(device, Kind::Float, true, false)
}

/// The largest value of the batch. It takes the GPU far longer than the host, so a missing wait would show.
fn model(batch: &Tensor) -> Tensor {
    let identity = Tensor::eye(SIZE, (Kind::Float, GPU));
    (0..50).fold(batch.shallow_clone(), |values, _| values.matmul(&identity)).max()
}

/// Uploads each batch beside the step before it, with no wait to write.
fn prefetch(batches: &[Tensor]) -> Result<f64> {
    let mut batch = copy_to(GPU, &batches[0]);
    let mut total = Tensor::zeros([], (Kind::Float, GPU));
    for upcoming in &batches[1..] {
        batch = cuda::parallel(None, |fork| {
            let following = fork.branch(|| copy_to(GPU, upcoming))?;
            total += model(&batch);
            Ok(following)
        })?;
    }
    Ok((total + model(&batch)).double_value(&[]))
}

/// Takes no stream: on whichever worker it goes on after an await, libtorch is on its request's.
async fn answer(request: i64) -> Result<f64> {
    let batch = copy_to(GPU, &batch_of(request));
    tokio::task::yield_now().await;
    let reply = copy_to(Device::Cpu, &model(&batch));

    let raw = Some(cuda::get_current_stream(None)?.raw() as usize);
    let holdings = frameworks::status("cuda")?;
    ensure!(holdings.iter().any(|held| held.name == "torch" && held.raw == raw), "libtorch stayed behind");

    let done = cuda::get_current_stream(None)?.done();
    done.await?; // the worker serves other requests meanwhile
    Ok(reply.double_value(&[]))
}

#[tokio::main]
async fn main() -> Result<()> {
    ensure!(tch::Cuda::is_available(), "libtorch finds no GPU: link a CUDA build of it");
    let total = prefetch(&Vec::from_iter((0..8).map(batch_of)))?;
    ensure!(total == 28.0, "the prefetching loop summed 0 to 7 as {total}");

    let pool = StreamPool::new(4, "cuda")?;
    let spawn = |request| {
        let stream = pool.stream();
        tokio::spawn(async move { answer(request).try_on_stream(&stream).await })
    };
    for (request, task) in Vec::from_iter((1..=32).map(|request| (request, spawn(request)))) {
        let reply = task.await??;
        ensure!(reply == request as f64, "request {request} got the answer {reply}");
    }
    println!("8 batches prefetched, and 32 requests answered on 4 streams");
    Ok(())
}
