//! Serves concurrent requests on tokio, each on a stream of its own.

use onestream::native::{self, Stream};
use onestream::{FutureExt, Result};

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
    let mut tasks = Vec::new();
    for request in 0..REQUESTS {
        tasks.push((request, tokio::spawn(answer(request).on_stream(Stream::new(None)?.as_ref()))));
    }
    for (request, task) in tasks {
        if task.await??? != usize::from(request) * BYTES {
            return Err(format!("request {request} got a wrong answer").into());
        }
    }
    println!("{REQUESTS} requests answered on {}", native::NAME);
    Ok(())
}
