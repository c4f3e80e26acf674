//! loom models of the lock-free or hand-locked pieces. Each is the crate's own file, on loom's primitives.
#![allow(dead_code)]

mod os {
    pub mod sync {
        pub use loom::sync::Mutex;
        pub use loom::sync::atomic::{AtomicUsize, Ordering};

        pub fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
            mutex.lock().unwrap()
        }
    }
}

mod error {
    pub use onestream::{Error, ErrorKind, Result};
}

mod backend {
    pub mod polling {
        use onestream::Result;

        pub fn poll_until(_: std::time::Duration, mut is_done: impl FnMut() -> Result<bool>) -> Result<bool> {
            while !is_done()? {
                loom::thread::yield_now();
            }
            Ok(true)
        }
    }
}

#[path = "../src/engine/capture_lock.rs"]
mod capture_lock;
#[path = "../src/engine/waits/signal.rs"]
mod signal;

use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use loom::sync::atomic::{AtomicU64, Ordering::SeqCst};
use loom::thread;

/// loom fails the test if the cell, which stands for a stream's state, is read and written at once.
#[test]
fn a_capture_never_begins_during_a_call() {
    for (nested, twice) in [(false, false), (true, false), (false, true)] {
        loom::model(move || {
            let stream = Rc::new((capture_lock::CaptureLock::default(), loom::cell::Cell::new(false)));
            let captured = stream.clone();
            let capturer =
                thread::spawn(move || captured.0.take().map(|_alone| captured.1.set(true)).unwrap());
            let call = if nested { stream.0.share_nested() } else { stream.0.share() };
            // The second share cannot have the seat, so it is counted.
            let call = if twice { (stream.0.share_nested(), call).0 } else { call };
            assert_eq!(stream.1.get(), stream.1.get());
            drop(call);
            capturer.join().unwrap();
        });
    }
}

struct Woken(AtomicU64);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_pending_future_is_woken_through_its_latest_waker() {
    loom::model(|| {
        let signal = Arc::new(signal::Signal::default());
        let [first, second] = [(); 2].map(|()| Arc::new(Woken(AtomicU64::new(0))));
        let watcher = signal.clone();
        let watcher = thread::spawn(move || watcher.complete(7));
        let ready = [&first, &second]
            .into_iter()
            .any(|woken| signal.poll(&Waker::from(woken.clone())) == Poll::Ready(7));
        watcher.join().unwrap();
        assert!(ready || (second.0.load(SeqCst) == 1 && signal.poll(Waker::noop()) == Poll::Ready(7)));
    });
}
