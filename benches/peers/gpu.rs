//! onestream on cuda, beside the bare driver, cudarc and c10.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::hint::black_box;
use std::sync::Mutex;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use cudarc::driver::{CudaContext, sys};
use futures_executor::block_on;
use onestream::cuda::{self, Event, Stream};

use crate::timing::{Contender, looped, median, processor_time, race, report};

macro_rules! driver {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: every handle and address belongs to an object that outlives the benchmark.
        unsafe { sys::$function($($argument),*) }.result().unwrap()
    };
}

/// benches/peers.cc, built against libtorch.
struct Cpp(Option<libloading::Library>);

impl Cpp {
    fn contender<'a>(&'a self, name: &'a str, symbol: &str) -> Option<Contender<'a>> {
        // SAFETY: each function there takes a count.
        let run = unsafe { self.0.as_ref()?.get::<extern "C" fn(usize)>(symbol) }.unwrap();
        Some((name, Box::new(move |count| run(count))))
    }
}

pub fn current_stream() {
    // SAFETY: it is this project's own library.
    let cpp = Cpp(std::env::var_os("ONESTREAM_BENCH_PEERS")
        .map(|path| unsafe { libloading::Library::new(path) }.unwrap()));
    let (own, other) = (Stream::new(None).unwrap(), Stream::new(None).unwrap());
    cuda::set_device(0).and_then(|()| cuda::set_current_stream(&own)).unwrap();
    let read =
        |device| looped("onestream", move || cuda::get_current_stream(black_box(device)).unwrap().raw());
    let named = [
        cpp.contender("c10", "c10_named"),
        cpp.contender("C ABI", "c_named"),
        cpp.contender("C ABI, counted", "c_named_counted"),
    ];
    race("current stream, device named", 200_000, named.into_iter().flatten().chain([read(Some(0))]));
    let context = looped("cuCtxGetCurrent", || driver!(cuCtxGetCurrent(&mut std::ptr::null_mut())));
    race(
        "current stream, current device",
        200_000,
        [read(None), context].into_iter().chain(cpp.contender("c10", "c10_current")),
    );
    let scope = looped("onestream", || other.enter().unwrap());
    race("enter and leave a scope", 100_000, [scope].into_iter().chain(cpp.contender("c10", "c10_guard")));
    // libtorch does not survive being unloaded.
    std::mem::forget(cpp);
}

pub fn driver_calls() {
    let ([a, b], event, bare_event) =
        ([(); 2].map(|()| Stream::new(None).unwrap()), Event::new(), Event::new());
    let context = CudaContext::new(0).unwrap();
    bare_event.record(&a).unwrap();
    let (raw_a, raw_b, raw_event) = (a.raw().cast(), b.raw().cast(), bare_event.raw().cast());
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let capture_checks = looped("its capture checks", || {
        driver!(cuStreamIsCapturing(raw_a, &mut status));
        driver!(cuThreadExchangeStreamCaptureMode(&mut mode));
        driver!(cuThreadExchangeStreamCaptureMode(&mut mode));
    });
    race(
        "query",
        20_000,
        [
            looped("onestream", || a.query().unwrap()),
            looped("driver", || driver!(cuStreamQuery(raw_a))),
            capture_checks,
        ],
    );
    race(
        "synchronize",
        20_000,
        [
            looped("onestream", || a.synchronize().unwrap()),
            looped("driver", || driver!(cuStreamSynchronize(raw_a))),
        ],
    );
    race(
        "record",
        20_000,
        [
            looped("onestream", || event.record(&a).unwrap()),
            looped("driver", || driver!(cuEventRecord(raw_event, raw_a))),
        ],
    );
    let bare_wait = || {
        driver!(cuEventRecord(raw_event, raw_a));
        driver!(cuStreamWaitEvent(raw_b, raw_event, 0));
    };
    race(
        "wait_stream",
        20_000,
        [looped("onestream", || b.wait_stream(&a).unwrap()), looped("driver", bare_wait)],
    );
    // With one stream alive, cudarc does not synchronize the context for each new one.
    let _first = context.new_stream().unwrap();
    race(
        "new stream, dropped",
        2_000,
        [
            looped("onestream", || Stream::new(None).unwrap()),
            looped("cudarc", || context.new_stream().unwrap()),
        ],
    );
}

/// Resumes the task from a host function, which is the usual way to await a stream.
async fn through_host_function(stream: sys::CUstream) {
    static STATE: Mutex<(bool, Option<Waker>)> = Mutex::new((false, None));
    extern "C" fn wake(_: *mut c_void) {
        let (_, waker) = std::mem::replace(&mut *STATE.lock().unwrap(), (true, None));
        waker.into_iter().for_each(Waker::wake);
    }
    driver!(cuLaunchHostFunc(stream, Some(wake), std::ptr::null_mut()));
    std::future::poll_fn(|context| {
        match std::mem::replace(&mut *STATE.lock().unwrap(), (false, Some(context.waker().clone()))) {
            (true, _) => Poll::Ready(()),
            (false, _) => Poll::Pending,
        }
    })
    .await;
}

pub fn awaiting() {
    let stream = Stream::new(None).unwrap();
    let (_scope, raw, mut address) = (stream.enter().unwrap(), stream.raw().cast(), 0);
    driver!(cuMemAlloc_v2(&mut address, 1 << 30));
    let memset = |bytes| driver!(cuMemsetD8Async(address, 1, bytes, raw));
    let contenders = [
        looped("onestream", || (memset(64), block_on(stream.done()).unwrap())),
        looped("blocking synchronize", || (memset(64), driver!(cuStreamSynchronize(raw)))),
        looped("cuLaunchHostFunc", || (memset(64), block_on(through_host_function(raw)))),
    ];
    race("memset, then await", 500, contenders);

    let start = Instant::now();
    (0..20).for_each(|_| memset(1 << 30));
    stream.synchronize().unwrap();
    let memsets = (20.0 * Duration::from_millis(100).div_duration_f64(start.elapsed())) as usize;
    let share_of_core = |_| {
        (0..memsets).for_each(|_| memset(1 << 30));
        let (start, used) = (Instant::now(), processor_time(libc::CLOCK_PROCESS_CPUTIME_ID));
        block_on(stream.done()).unwrap();
        100.0 * (processor_time(libc::CLOCK_PROCESS_CPUTIME_ID) - used) / start.elapsed().as_secs_f64()
    };
    report("percent of a core, awaiting 100 ms", "onestream", median((0..9).map(share_of_core).collect()));
    driver!(cuMemFree_v2(address));
}
