//! Copy in, compute and copy out, ordered by events.

use std::time::{Duration, Instant};

use onestream::native::{Event, Stream};
use onestream::{Allocator, DeviceBuffer, HostBuffer};

use crate::Outcome;
use crate::compute::Compute;

pub struct Chunk {
    pub input: HostBuffer,
    pub output: HostBuffer,
    on_device: DeviceBuffer,
    /// Rounded up to whole words.
    pub len: usize,
    /// The start and end of each stage.
    marks: [[Event; 2]; 3],
}

impl Chunk {
    pub fn new(allocator: Allocator, bytes: usize, timing: bool) -> Outcome<Self> {
        let pair = || -> Outcome<_> {
            Ok([Event::builder().timing(timing).build()?, Event::builder().timing(timing).build()?])
        };
        let (input, output) = (allocator.host_buffer(bytes)?, allocator.host_buffer(bytes)?);
        Ok(Self {
            input,
            output,
            on_device: allocator.device_buffer(bytes)?,
            len: 0,
            marks: [pair()?, pair()?, pair()?],
        })
    }
}

/// Takes the chunks through the three stages, and returns how long that took.
pub fn run(
    chunks: &mut [Chunk],
    compute: &mut Compute,
    [upload, work, download]: [&Stream; 3],
) -> Outcome<Duration> {
    let start = Instant::now();
    for Chunk { input, output, on_device, len, marks: [uploading, computing, downloading] } in chunks {
        uploading[0].record(upload)?;
        upload.copy_range(input, 0..*len, on_device, 0)?;
        uploading[1].record(upload)?;

        work.wait_event(&uploading[1])?;
        computing[0].record(work)?;
        work.try_scope(|| compute.run(on_device, *len))?;
        computing[1].record(work)?;

        download.wait_event(&computing[1])?;
        downloading[0].record(download)?;
        download.copy_range(on_device, 0..*len, output, 0)?;
        downloading[1].record(download)?;
    }
    download.synchronize()?;
    Ok(start.elapsed())
}

/// By the device's clock, how many of the last run's compute steps ran beside another chunk's copy.
pub fn overlapped_steps(chunks: &[Chunk]) -> Outcome<usize> {
    let span = |[start, end]: &[Event; 2]| -> Outcome<_> {
        let origin = &chunks[0].marks[0][0];
        Ok((origin.elapsed_ms(start)?, origin.elapsed_ms(end)?))
    };
    let copies = chunks
        .iter()
        .flat_map(|chunk| [span(&chunk.marks[0]), span(&chunk.marks[2])])
        .collect::<Outcome<Vec<_>>>()?;
    let steps = chunks.iter().map(|chunk| span(&chunk.marks[1])).collect::<Outcome<Vec<_>>>()?;
    Ok(steps.iter().filter(|step| copies.iter().any(|copy| copy.0 < step.1 && step.0 < copy.1)).count())
}
