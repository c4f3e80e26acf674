//! Takes a file through an overlapped three-stream pipeline, and through one stream to compare.
//!
//! The file is read a window of chunks at a time, so memory does not grow with it.

mod compute;
mod stages;

use std::io::Read;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use compute::{Compute, scramble};
use onestream::native::{self, Stream};
use stages::Chunk;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: pipeline [FILE]   (with no FILE, 256 MiB of generated data)";
const GENERATED_BYTES: u64 = 256 << 20;
const WINDOW: usize = 12;
const LARGEST_CHUNK: usize = 4 << 20;

struct Noise(fastrand::Rng);

impl Read for Noise {
    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        self.0.fill(bytes);
        Ok(bytes.len())
    }
}

/// Fills as many chunks as the source has bytes for, and returns how many chunks and bytes that was.
fn read_window(source: &mut dyn Read, chunks: &mut [Chunk]) -> Outcome<(usize, usize)> {
    let (mut count, mut total) = (0, 0);
    for chunk in chunks {
        let mut bytes = chunk.input.write()?;
        let len = std::io::copy(&mut source.take(bytes.len() as u64), &mut &mut bytes[..])? as usize;
        if len == 0 {
            break;
        }
        chunk.len = len.next_multiple_of(4);
        bytes[len..chunk.len].fill(0);
        (count, total) = (count + 1, total + len);
    }
    Ok((count, total))
}

/// Compares each output with the plain sequential result, then spoils it for the next run.
fn check(chunks: &mut [Chunk], expected: &[Vec<u8>]) -> Outcome {
    for (chunk, expected) in chunks.iter_mut().zip(expected) {
        let mut output = chunk.output.write()?;
        if output[..chunk.len] != *expected {
            return Err("the result differs from the sequential computation".into());
        }
        output.fill(0xA5);
    }
    Ok(())
}

fn run(name: &str, source: &mut dyn Read) -> Outcome {
    let context = native::context(None)?;
    println!("backend:    {} ({}, {})", native::NAME, context.device(), context.name());
    let chunk_bytes =
        (context.free_memory().unwrap_or(usize::MAX) / (8 * WINDOW)).clamp(4096, LARGEST_CHUNK) & !3;
    let timing = context.capabilities().timing_events;
    let mut chunks = (0..WINDOW)
        .map(|_| Chunk::new(context.allocator(), chunk_bytes, timing))
        .collect::<Outcome<Vec<_>>>()?;
    let (mut compute, streams) =
        (Compute::new(chunk_bytes)?, [Stream::new(None)?, Stream::new(None)?, Stream::new(None)?]);

    let (mut bytes, mut steps, mut overlapped_steps) = (0, 0, 0);
    let (mut overlapped, mut serial, mut last_report) = (Duration::ZERO, Duration::ZERO, Instant::now());
    let mut expected = vec![Vec::new(); WINDOW];
    loop {
        let (count, read) =
            read_window(source, &mut chunks).map_err(|cause| format!("cannot read {name}: {cause}"))?;
        let window = &mut chunks[..count];
        if count == 0 {
            break;
        }
        for (chunk, expected) in window.iter().zip(&mut expected) {
            chunk.input.read()?[..chunk.len].clone_into(expected);
            scramble(expected);
        }
        if bytes == 0 {
            // Untimed, so that neither side pays for touching memory and streams first.
            stages::run(window, &mut compute, streams.each_ref())?;
            check(window, &expected)?;
        }
        serial += stages::run(window, &mut compute, [&streams[0]; 3])?;
        check(window, &expected)?;
        overlapped += stages::run(window, &mut compute, streams.each_ref())?;
        check(window, &expected)?;
        overlapped_steps += if timing { stages::overlapped_steps(window)? } else { 0 };
        (bytes, steps) = (bytes + read, steps + count);
        if last_report.elapsed() > Duration::from_secs(2) {
            eprintln!("... {} MiB", bytes >> 20);
            last_report = Instant::now();
        }
    }

    println!("input:      {name}, {bytes} bytes in {steps} chunks");
    println!("result:     equal to the sequential computation");
    if bytes > 0 {
        println!(
            "throughput: {:.2} GB/s, not counting reading and checking",
            bytes as f64 / overlapped.as_secs_f64() / 1e9
        );
        println!("speed-up:   {:.2}x over one stream", serial.as_secs_f64() / overlapped.as_secs_f64());
    }
    if bytes > 0 && timing {
        println!("overlap:    {overlapped_steps} of {steps} compute steps ran beside a copy");
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = match &arguments[..] {
        [] => run("generated data", &mut Noise(fastrand::Rng::with_seed(1)).take(GENERATED_BYTES)),
        [flag] if flag == "--help" || flag == "-h" => {
            println!("{USAGE}");
            Ok(())
        }
        [path] => match std::fs::File::open(path) {
            Ok(mut file) => run(&path.to_string_lossy(), &mut file),
            Err(cause) => {
                Err(format!("cannot open {}: {cause}. Name a readable file, or none", path.display()).into())
            }
        },
        _ => Err(USAGE.into()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
