//! Timing several contenders in turns, and printing their medians as JSON lines.

use std::time::Instant;

const ROUNDS: usize = 21;

/// A name, and a function that does its operation so many times.
pub type Contender<'a> = (&'a str, Box<dyn FnMut(usize) + 'a>);

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn report(operation: &str, contender: &str, value: f64) {
    println!(r#"{{"operation": "{operation}", "contender": "{contender}", "value": {value:.2}}}"#);
}

/// Reports nanoseconds per operation. Each round times every contender, so drift hits all alike.
pub fn race<'a>(operation: &str, count: usize, contenders: impl IntoIterator<Item = Contender<'a>>) {
    let mut contenders: Vec<_> = contenders.into_iter().map(|(name, run)| (name, run, Vec::new())).collect();
    for _ in 0..ROUNDS {
        for (_, run, samples) in &mut contenders {
            let start = Instant::now();
            run(count);
            samples.push(start.elapsed().as_nanos() as f64 / count as f64);
        }
    }
    contenders.into_iter().for_each(|(name, _, samples)| report(operation, name, median(samples)));
}

/// Reads a clock, such as that of the thread's or the process's processor time.
#[allow(unsafe_code)]
pub fn seconds_on(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a local.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
