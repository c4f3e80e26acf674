//! loom models of the lock-free or hand-locked pieces. Each is the crate's own file, on loom's primitives.
#![allow(dead_code)]

mod os {
    pub(crate) use super::sync;
}

mod sync {
    pub use loom::sync::Mutex;
    pub use loom::sync::atomic::{AtomicU64, Ordering};

    pub fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

#[path = "../src/done/signal.rs"]
mod signal;
#[path = "../src/current/slot.rs"]
mod slot;

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use loom::thread;
use sync::{AtomicU64, Ordering::SeqCst};

/// A thread's cached read, as in src/current/read.rs.
fn read(slot: &slot::ProcessSlot<u8>, cache: &mut (u64, Option<u8>)) -> Option<u8> {
    let epoch = slot.epoch();
    if cache.0 != epoch {
        *cache = (epoch, slot.get());
    }
    cache.1
}

#[test]
fn a_reader_never_keeps_a_replaced_process_stream() {
    loom::model(|| {
        let slot = Arc::new(slot::ProcessSlot::default());
        let writers = [1, 2]
            .map(|value| (slot.clone(), value))
            .map(|(slot, value)| thread::spawn(move || slot.replace(value)));
        let mut cache = (0, None);
        read(&slot, &mut cache);
        let replaced = writers.map(|writer| writer.join().unwrap());
        assert_eq!(read(&slot, &mut cache), slot.get());
        assert!(matches!(replaced, [None, Some(1)] | [Some(2), None]));
    });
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
