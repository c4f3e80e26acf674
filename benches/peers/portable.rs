//! The benchmarks that need no vendor's library.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use onestream::{cpu, native};

use crate::timing::{median, processor_time, race, report};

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
    // Where two threads share a core, this tells that apart from contention.
    report("current stream, 8 threads", "onestream", median((0..11).map(|_| time_reads(8)).collect()));
}
