//! Fork, exit, thread exit, and staying off other devices.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::Arc;

use futures_executor::block_on;

use crate::target::*;
use crate::tasks::poll_once;

#[cfg(unix)]
use libc::{fork, waitpid};
#[cfg(not(unix))]
use no_fork::{fork, waitpid};

/// Lets the test of forks compile where it is skipped.
#[cfg(not(unix))]
mod no_fork {
    pub unsafe fn fork() -> i32 {
        unreachable!()
    }

    pub unsafe fn waitpid(_: i32, _: &mut i32, _: i32) {}
}

cases! {
    #[alone]
    fn using_only_device_1_never_starts_device_0(t) {
        let (double, far) = (t.double()?, t.second_device()?);
        let (streams, context) = ([(); 70].map(|()| Stream::new(far).unwrap()), DeviceContext::get(far)?);
        let mut buffer = context.allocator().device_buffer(65 << 20)?;
        streams[0].scope(|| streams[1].fork_join(|| streams[1].fill(&mut buffer, 1)))???;
        double.call("double_hold", &[streams[0].raw() as usize]);
        let mut pending = streams[0].done();
        assert!(poll_once(&mut pending).is_pending());
        double.call("double_hold", &[0]);
        block_on(pending)?;
        // Where null is no stream, reading device 0's has to make one there.
        if onestream::default_stream(far)?.raw().is_null() {
            onestream::get_current_stream(&t.name)?;
        }
        on_thread(|| (onestream::set_current_stream(&streams[2]).unwrap(), drop((streams, buffer))));
        eventually(|| double.count("live buffers") == 0);
        context.release_unused()?;
        assert_eq!((double.count("started 0"), double.count("started 1")), (0, 1));
    }

    #[alone]
    fn a_forked_child_is_refused_what_it_inherits_and_only_cpu_starts_afresh(t) {
        need(cfg!(unix), "needs fork")?;
        let stream = t.stream()?;
        let (event, buffer, guard) = (stream.record_event()?, t.context().allocator().host_buffer(8)?, stream.enter()?);
        let gate = t.gate(&stream).ok();
        let mut pending = stream.done();
        let _ = (poll_once(&mut pending), t.current());
        let waiter = std::thread::spawn({
            let stream = stream.clone();
            move || stream.synchronize()
        });
        // SAFETY: the child uses only onestream, which must cope, and ends with `_exit`.
        let child = unsafe { fork() };
        if child == 0 {
            let attempts = [stream.synchronize(), event.synchronize(), stream.enter().map(drop), buffer.read().map(drop)];
            let more = [block_on(stream.done()), onestream::set_process_stream(&stream).map(drop)];
            let is_refused = |result: onestream::Result<()>| result.is_err_and(|error| error.kind() == onestream::ErrorKind::Forked);
            let inherited_is_refused = attempts.into_iter().chain(more).all(is_refused);
            let afresh = [onestream::get_current_stream(t.device).and_then(|current| current.synchronize()), t.stream().and_then(|new| new.enqueue(|| ()).and(new.synchronize()))];
            let as_promised = inherited_is_refused && afresh.into_iter().all(|result| if t.name == "cpu" { result.is_ok() } else { is_refused(result) });
            drop((pending, guard, buffer, event, stream));
            // SAFETY: no precondition.
            unsafe { libc::_exit(i32::from(!as_promised)) };
        }
        let mut status = -1;
        // SAFETY: `status` is a local.
        unsafe { waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        drop(gate);
        waiter.join().unwrap()?;
    }

    #[alone]
    fn exit_is_clean_with_work_pending_and_threads_waiting(t) {
        let [stream, scoped] = t.streams();
        let mut buffer = t.context().allocator().device_buffer(8)?;
        stream.fill(&mut buffer, 1)?;
        // A driver waits at exit for a callback that is running, so this work ends by itself.
        (0..20).try_for_each(|_| stream.enqueue(|| std::thread::sleep(std::time::Duration::from_millis(10))))?;
        let mut pending = stream.done();
        let _ = poll_once(&mut pending);
        onestream::set_process_stream(&stream)?;
        std::mem::forget((scoped.enter()?, stream.record_event()?, pending));
        std::thread::spawn(move || block_on(stream.done()));
    }

    fn a_thread_local_destructor_may_use_streams(t) {
        struct UsesStreams(Device, Stream, #[expect(dead_code)] Arc<()>);
        impl Drop for UsesStreams {
            fn drop(&mut self) {
                onestream::set_current_stream(&Stream::new(self.0).unwrap()).unwrap();
                assert_eq!(self.1.scope(|| onestream::get_current_stream(self.0).unwrap().id()).unwrap(), self.1.id());
            }
        }
        thread_local!(static LAST: RefCell<Option<UsesStreams>> = const { RefCell::new(None) });
        let ran = Arc::new(());
        for read_first in [false, true] {
            on_thread(|| {
                let _ = read_first.then(|| t.current());
                LAST.set(Some(UsesStreams(t.device, t.stream().unwrap(), ran.clone())));
                t.current();
            });
        }
        eventually(|| Arc::strong_count(&ran) == 1);
    }
}
