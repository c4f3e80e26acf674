//! One result, passed from the thread that finds it to the task that waits for it.

use std::task::{Poll, Waker};

use crate::os::sync::{Mutex, lock};

pub(crate) struct Signal<T>(Mutex<(Option<T>, Option<Waker>)>);

impl<T> Default for Signal<T> {
    fn default() -> Self {
        Self(Mutex::new((None, None)))
    }
}

impl<T> Signal<T> {
    /// Takes the result, or else arranges for `waker` to be woken by `complete`.
    pub fn poll(&self, waker: &Waker) -> Poll<T> {
        // A waker is foreign code: it is cloned, dropped and woken outside the lock.
        let mut waker = Some(waker.clone());
        let mut state = lock(&self.0);
        std::mem::swap(&mut state.1, &mut waker);
        let result = state.0.take();
        drop(state);
        result.map_or(Poll::Pending, Poll::Ready)
    }

    pub fn complete(&self, result: T) {
        let mut state = lock(&self.0);
        state.0 = Some(result);
        let waker = state.1.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
