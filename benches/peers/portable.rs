//! The benchmarks that need no vendor's library.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use onestream::cpu;
use onestream::native::{self, Stream};

use crate::timing::{looped, median, processor_time, race, report, resident_bytes};

pub fn cpu_jobs() {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    let job = |index: usize| move || RAN.store(index, Ordering::Relaxed);
    let stream = cpu::Stream::new(None).unwrap();
    let ours = |count| {
        (0..count).for_each(|index| stream.enqueue(job(index)).unwrap());
        stream.synchronize().unwrap();
    };
    let channel = |count| {
        let (send, receive) = crossbeam_channel::unbounded::<Box<dyn FnOnce() + Send>>();
        let worker = std::thread::spawn(move || receive.into_iter().for_each(|job| job()));
        (0..count).for_each(|index| send.send(Box::new(job(index))).unwrap());
        drop(send);
        worker.join().unwrap();
    };
    race(
        "cpu: a million jobs",
        1_000_000,
        [("onestream", Box::new(ours) as _), ("crossbeam", Box::new(channel) as _)],
    );
}

/// By each thread's own clock, so that a thread which waits for a core is not charged for it.
pub fn reads_on_many_threads() {
    const READS: usize = 5_000_000;
    let time_reads = |threads| {
        let start = Barrier::new(threads);
        let reader = || {
            start.wait();
            let before = processor_time(libc::CLOCK_THREAD_CPUTIME_ID);
            (0..READS)
                .for_each(|_| _ = black_box(native::get_current_stream(black_box(Some(0))).unwrap().raw()));
            (processor_time(libc::CLOCK_THREAD_CPUTIME_ID) - before) * 1e9 / READS as f64
        };
        std::thread::scope(|scope| {
            median(
                Vec::from_iter((0..threads).map(|_| scope.spawn(reader)))
                    .into_iter()
                    .map(|reader| reader.join().unwrap())
                    .collect(),
            )
        })
    };
    let (one, many): (Vec<_>, Vec<_>) = (0..11).map(|_| (time_reads(1), time_reads(16))).unzip();
    report("current stream, 16 threads", "onestream", median(many));
    report("current stream, 16 threads", "one thread", median(one));
    let eight = median((0..11).map(|_| time_reads(8)).collect());
    report("current stream, 16 threads", "8 threads", eight);
}

pub fn many_live_streams() {
    let mut live = Vec::new();
    for total in [1_000, 10_000] {
        let (label, added) = (format!("{total} live"), (total - live.len()) as f64);
        let (start, resident) = (Instant::now(), resident_bytes());
        live.resize_with(total, || {
            Stream::new(None).and_then(|stream| Ok((stream.record_event()?, stream))).unwrap()
        });
        report("making a stream and an event", &label, start.elapsed().as_nanos() as f64 / added);
        report("bytes per stream and event", &label, (resident_bytes() - resident) / added);
        let mut turns = live.iter().cycle();
        let use_next = || {
            let (event, stream) = turns.next().unwrap();
            stream.scope(|| event.record(&native::get_current_stream(None).unwrap()).unwrap()).unwrap();
        };
        race("enter, read and record", 10_000, [looped(&label, use_next)]);
    }
}
