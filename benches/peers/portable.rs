//! The benchmarks that need no vendor's library.

use std::hint::black_box;
use std::rc::Rc;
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

/// A read's shape, on memory that no other thread touches: a thread-local, two checks, and a count up and down.
#[inline(always)]
fn read_nothing_shared() -> usize {
    thread_local!(static OWN: Rc<(usize, usize)> = Rc::new((0, 1)));
    OWN.with(|own| {
        let counted = black_box(own).clone();
        assert!(black_box(&counted).0 == black_box(0) && counted.1 != 0);
        counted.1
    })
}

/// By each thread's own clock, so that a thread which waits for a core is not charged for it.
fn time_on_threads(threads: usize, operation: impl Fn() -> usize + Sync) -> f64 {
    const COUNT: usize = 5_000_000;
    let start = Barrier::new(threads);
    let time = || {
        start.wait();
        let before = processor_time(libc::CLOCK_THREAD_CPUTIME_ID);
        (0..COUNT).for_each(|_| _ = black_box(operation()));
        (processor_time(libc::CLOCK_THREAD_CPUTIME_ID) - before) * 1e9 / COUNT as f64
    };
    std::thread::scope(|scope| {
        let running = Vec::from_iter((0..threads).map(|_| scope.spawn(time)));
        median(running.into_iter().map(|thread| thread.join().unwrap()).collect())
    })
}

/// Threads that share a core slow each other whatever they do, which the loop that shares nothing shows.
pub fn reads_on_many_threads() {
    let read = || native::get_current_stream(black_box(Some(0))).unwrap().raw() as usize;
    let rounds = Vec::from_iter((0..11).map(|_| {
        [1, 16].map(|threads| [time_on_threads(threads, read), time_on_threads(threads, read_nothing_shared)])
    }));
    for (row, operation) in
        ["current stream, one thread", "current stream, 16 threads"].into_iter().enumerate()
    {
        for (column, name) in ["onestream", "a loop that shares nothing"].into_iter().enumerate() {
            report(operation, name, median(rounds.iter().map(|round| round[row][column]).collect()));
        }
    }
}
