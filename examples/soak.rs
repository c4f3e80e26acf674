//! Mixed operations on 16 threads that come and go. Fails if memory or threads grow.
//!
//! usage: soak [OPERATIONS], by default ten million.

use onestream::native::{self, Event, Stream};

const THREADS: u64 = 16;
const WAVES: u64 = 20;
/// How much the second half may exceed the first.
const SLACK_KIB: usize = 16 << 10;

fn churn(seed: u64, operations: u64) -> onestream::Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut streams, mut event, mut guards) =
        ([Stream::new(None)?, Stream::new(None)?], Event::new(), Vec::new());
    let allocator = native::context(None)?.allocator();
    for _ in 0..operations {
        let which = random.usize(..2);
        let (stream, other) = (&streams[which], &streams[1 - which]);
        match random.u32(..1000) {
            0..300 => drop(native::get_current_stream(None)?),
            300..450 if guards.len() < 8 => guards.push(stream.enter()?),
            300..600 if !guards.is_empty() => drop(guards.swap_remove(random.usize(..guards.len()))),
            600..680 => drop(native::set_current_stream(stream)?),
            680..700 => native::clear_current_stream(None)?,
            700..705 => drop(native::set_process_stream(stream)?),
            705..770 => event = stream.record_event()?,
            770..830 => stream.wait_event(&event)?,
            830..880 => stream.wait_stream(other)?,
            880..900 => streams[which] = Stream::new(None)?,
            900..902 => stream.enqueue(|| ())?,
            902..906 => stream.fill(&mut allocator.device_buffer(1024)?, 1)?,
            906..910 => futures_executor::block_on(stream.done())?,
            910..920 => stream.synchronize()?,
            _ => drop(stream.query()?),
        }
    }
    Ok(())
}

fn own_status(field: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?.parse().ok()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let operations: u64 = std::env::args().nth(1).map_or(Ok(10_000_000), |count| count.parse())?;
    let (context, mut samples) = (native::context(None)?, Vec::new());
    for wave in 0..WAVES {
        let threads = Vec::from_iter((0..THREADS).map(|thread| {
            std::thread::spawn(move || churn(wave * THREADS + thread, operations / WAVES / THREADS))
        }));
        for thread in threads {
            thread.join().map_err(|_| "a thread panicked")??;
        }
        context.synchronize()?;
        // Long enough for idle workers to end.
        std::thread::sleep(std::time::Duration::from_millis(150));
        let on_device = if context.capabilities().host_memory {
            0
        } else {
            context.total_memory()? - context.free_memory()?
        };
        samples.push([
            own_status("VmRSS:").ok_or("no /proc")?,
            on_device >> 10,
            own_status("Threads:").ok_or("no /proc")?,
        ]);
    }
    println!("{operations} operations on {}", native::NAME);
    let (early, late) = samples.split_at(samples.len() / 2);
    for (index, (name, slack)) in
        [("resident KiB", SLACK_KIB), ("device KiB", SLACK_KIB), ("threads", 4)].into_iter().enumerate()
    {
        let [early, late] =
            [early, late].map(|half| half.iter().map(|sample| sample[index]).max().unwrap_or(0));
        println!("{name}: at most {early} in the first half, {late} in the second");
        if late > early + slack {
            return Err(format!("{name} grew").into());
        }
    }
    Ok(())
}
