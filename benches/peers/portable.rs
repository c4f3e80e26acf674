//! The benchmarks that need no vendor's library.

use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use onestream::cpu;

use crate::timing::{median, race, report, seconds_on};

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

/// By the thread's own clock, so that one which waits for a core is not charged for it. The read is the same code
/// on every backend, and cpu spares 16 processes the driver's start.
#[inline(never)]
fn time_reads() -> f64 {
    const READS: usize = 20_000_000;
    let before = seconds_on(libc::CLOCK_THREAD_CPUTIME_ID);
    (0..READS).for_each(|_| _ = black_box(cpu::get_current_stream(black_box(Some(0))).unwrap().raw()));
    (seconds_on(libc::CLOCK_THREAD_CPUTIME_ID) - before) * 1e9 / READS as f64
}

/// A time by which every reader will be ready. Processes that began one after another would overlap less than threads.
fn soon() -> f64 {
    seconds_on(libc::CLOCK_MONOTONIC) + 0.1
}

/// The `main` of a process that times the reads once for each start time in its input.
pub fn serve_as_reader() {
    std::io::stdin().lines().for_each(|start| println!("{}", on_threads(1, start.unwrap().parse().unwrap())));
}

fn on_threads(count: usize, start: f64) -> f64 {
    let read = || {
        while seconds_on(libc::CLOCK_MONOTONIC) < start {}
        time_reads()
    };
    std::thread::scope(|scope| {
        let readers = Vec::from_iter((0..count).map(|_| scope.spawn(read)));
        median(readers.into_iter().map(|reader| reader.join().unwrap()).collect())
    })
}

fn in_processes(readers: &mut [Child], start: f64) -> f64 {
    readers.iter_mut().for_each(|reader| writeln!(reader.stdin.as_mut().unwrap(), "{start}").unwrap());
    let answer = |reader: &mut Child| BufReader::new(reader.stdout.as_mut().unwrap()).lines().next();
    median(readers.iter_mut().map(|reader| answer(reader).unwrap().unwrap().parse().unwrap()).collect())
}

/// Threads that share a core slow each other, by how much depends on their instructions. The very same loop in as
/// many processes shares no memory, so what the threads take beyond that is our cost.
pub fn reads_on_many_threads() {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg("reader").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut readers = Vec::from_iter((0..16).map(|_| command.spawn().unwrap()));
    let round = |_| [on_threads(16, soon()), in_processes(&mut readers, soon()), on_threads(1, soon())];
    let rounds = Vec::from_iter((0..11).map(round));
    for (column, name) in
        ["onestream", "16 processes, which share nothing", "one thread"].into_iter().enumerate()
    {
        report(
            "current stream, 16 threads",
            name,
            median(rounds.iter().map(|round| round[column]).collect()),
        );
    }
    readers.iter_mut().for_each(|reader| assert!(reader.wait().unwrap().success()));
}
