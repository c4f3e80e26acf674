//! Serves concurrent requests on tokio, each on a stream from a small pool.
//!
//! A new stream for each request would work too, but libraries such as cuBLAS keep memory for every stream.

use onestream::native;
use onestream::{FutureExt, Result, StreamPool};

const REQUESTS: u8 = 32;
const BYTES: usize = 4096;

/// Takes no stream: whichever worker runs it, the current one is its request's.
async fn answer(request: u8) -> Result<usize> {
    let allocator = native::context(None)?.allocator();
    let (mut on_device, mut reply) = (allocator.device_buffer(BYTES)?, allocator.host_buffer(BYTES)?);
    native::get_current_stream(None)?.fill(&mut on_device, request)?;
    tokio::task::yield_now().await;
    native::get_current_stream(None)?.copy(&on_device, &mut reply)?;
    let done = native::get_current_stream(None)?.done();
    done.await?;
    Ok(reply.read()?.iter().map(|byte| usize::from(*byte)).sum())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (pool, mut tasks) = (StreamPool::new(4, native::get_device()?)?, Vec::new());
    for request in 0..REQUESTS {
        // The task holds this until it ends, which is how the pool knows its least used stream.
        let stream = pool.stream();
        tasks.push((request, tokio::spawn(async move { answer(request).try_on_stream(&stream).await })));
    }
    for (request, task) in tasks {
        if task.await?? != usize::from(request) * BYTES {
            return Err(format!("request {request} got a wrong answer").into());
        }
    }
    println!("{REQUESTS} requests answered on {}", native::NAME);
    Ok(())
}
