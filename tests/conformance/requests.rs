//! A request is as safe as a call, also where others share its stream.

use std::sync::Arc;

use futures_executor::block_on;
use onestream::{FutureExt, StreamPool};

use crate::order::{is_held, runs};
use crate::target::*;
use crate::tasks::poll_once;

cases! {
    fn a_request_starts_after_its_caller_and_ends_with_its_work(t) {
        for stream in [t.stream()?, t.non_blocking()?] {
            let caller = t.non_blocking()?;
            let (_caller, before) = (caller.enter()?, t.gate(&caller)?);
            let mut inside = None;
            let mut request = Box::pin(async { inside = is_held(&t.current()).then_some(7) }.on_stream(&stream));
            assert!(poll_once(&mut request).is_pending());
            drop(before);
            block_on(request)?;
            assert_eq!(inside, Some(7));
            let mut request = Box::pin(async { t.gate(&t.current()).ok() }.on_stream(&stream));
            assert!(poll_once(&mut request).is_pending() && runs(&caller));
        }
    }

    fn a_failure_goes_to_its_own_request(t) {
        let pool = StreamPool::new(1, t.device)?;
        let (failing, beside) = (pool.stream(), pool.stream());
        failing.enqueue(quiet_panic)?;
        beside.synchronize().and(block_on(beside.done()))?;
        fails!(failing.synchronize(), WorkFailed, "on purpose");
        failing.enqueue(quiet_panic)?;
        drop(failing);
        pool.stream().synchronize()?;
    }

    fn a_cancelled_requests_failure_never_reaches_the_next(t) {
        let stream = t.stream()?;
        let cancelled = async {
            stream.enqueue(quiet_panic).unwrap();
            std::future::pending::<()>().await;
        };
        assert!(poll_once(&mut Box::pin(cancelled.on_stream(&stream))).is_pending());
        block_on(async {}.on_stream(&stream))?;
        fails!(block_on(async { t.current().enqueue(quiet_panic) }.try_on_stream(&stream)), WorkFailed);
    }

    fn a_stream_is_busy_until_a_cancelled_requests_work_is_over(t) {
        t.need_gates()?;
        let (pool, mut gate) = (StreamPool::new(2, t.device)?, None);
        let first = pool.stream().clone();
        first.synchronize()?;
        let cancelled = async {
            gate = t.gate(&t.current()).ok();
            std::future::pending::<()>().await;
        };
        let _dispatcher = t.non_blocking()?.enter()?;
        let lease = pool.stream();
        assert!(poll_once(&mut Box::pin(cancelled.on_stream(&lease))).is_pending());
        drop(lease);
        assert!(is_held(&first) && runs(&pool.stream()));
        drop(gate);
        pool.streams().try_for_each(Stream::synchronize)?;
        assert_eq!(*pool.stream(), first);
    }

    fn a_threads_successive_uses_of_pools_are_in_order(t) {
        let (pool, other) = (StreamPool::new(3, t.device)?, StreamPool::new(1, t.device)?);
        let (held, beside) = (pool.stream(), pool.stream());
        let gate = t.gate(&held)?;
        drop((held, beside));
        assert!(on_thread(|| runs(&pool.stream())));
        assert!(is_held(&pool.stream()) && is_held(&other.stream()));
        drop(gate);
        assert!(runs(&pool.stream()));
    }

    fn a_capture_takes_no_other_requests_work(t) {
        need(t.can.capture, "needs capture")?;
        let pool = StreamPool::new(1, t.device)?;
        let (own, other) = (pool.stream(), pool.stream());
        fails!(own.capture(|| Ok(())), InvalidState, "several requests", "new stream");
        drop(other);
        own.capture(|| {
            assert!(on_thread(|| !pool.stream().is_capturing().unwrap()));
            Ok(())
        })?;
    }

    fn a_launch_on_the_default_stream_fails_a_blocking_capture_and_says_why(t) {
        need(t.can.capture && t.can.blocking_streams && t.double().is_err(), "a double counts this as a misuse")?;
        let (stream, mut buffer) = (t.stream()?, t.context().allocator().device_buffer(8)?);
        let ruined = stream.capture(|| {
            let _device = onestream::enter_device(t.device)?;
            assert!(t.driver("StreamQuery", &[0]).is_ok_and(|status| status != 0));
            stream.fill(&mut buffer, 1)
        });
        fails!(ruined, Capturing, "stream 0", "another thread", "blocking=False");
        stream.synchronize()?;
    }

    fn our_calls_on_other_threads_leave_a_blocking_capture_valid(t) {
        need(t.can.capture, "needs capture")?;
        let [stream, other] = t.streams();
        stream.capture(|| {
            on_thread(|| {
                other.scope(|| other.synchronize())??;
                fails!(t.default().record_event(), Capturing);
                fails!(t.default().synchronize(), Capturing);
                other.hold(t.stream()?)
            })
        })?;
    }

    fn what_a_capture_holds_goes_with_its_graph_and_its_last_launch(t) {
        need(t.can.capture, "needs capture")?;
        let (stream, mut buffer, value) = (t.stream()?, t.context().allocator().device_buffer(8)?, Arc::new(()));
        let graph = stream.capture(|| stream.fill(&mut buffer, 1).and(stream.hold(value.clone())))?;
        let gate = t.gate(&stream)?;
        graph.launch(&stream)?;
        drop(graph);
        assert!(is_held(&stream) && Arc::strong_count(&value) == 2);
        drop(gate);
        eventually(|| Arc::strong_count(&value) == 1);
    }

    fn buffers_go_with_another_librarys_graph(t) {
        need(t.name == "cuda", "needs user objects")?;
        let before = t.live_objects()?[2];
        crate::capture::during_foreign_capture(t, |handle| {
            Ok(t.adopt(handle)?.fill(&mut t.context().allocator().device_buffer(1 << 20)?, 1)?)
        })?;
        eventually(|| t.live_objects().is_ok_and(|live| live[2] == before));
    }
}
