//! Graph capture: ours, and another library's.

use futures_executor::block_on;

use crate::target::*;
use crate::tasks::poll_once;

/// Runs `body` while another library captures a stream in global mode, and checks that its graph is valid.
pub fn during_foreign_capture(t: &Target, body: impl FnOnce(usize) -> Outcome) -> Outcome {
    let (handle, mut graph) = (t.foreign_stream()?, 0_usize);
    let _device = onestream::enter_device(t.device)?;
    assert_eq!(t.driver("StreamBeginCapture", &[handle, 0])?, 0);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| body(handle)));
    assert_eq!(
        t.driver("StreamEndCapture", &[handle, &raw mut graph as usize])?,
        0,
        "the capture was ruined"
    );
    assert_eq!((t.driver("GraphDestroy", &[graph])?, t.driver("StreamDestroy", &[handle])?), (0, 0));
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

cases! {
    fn everyday_calls_leave_a_foreign_capture_valid(t) {
        drop(t.stream()?);
        during_foreign_capture(t, |handle| {
            let everyday = || -> Outcome {
                let adopted = t.adopt(handle)?;
                assert_eq!(adopted.scope(|| t.current())?, adopted);
                let fresh = t.streams::<70>();
                assert!(fresh[0].synchronize_timeout(PATIENCE)? && fresh[0].query()?);
                drop((fresh[1].record_event()?, t.context().allocator().device_buffer(12345)?, fresh));
                Ok(t.context().release_unused()?)
            };
            on_thread(everyday).and(everyday())
        })?;
    }

    fn waiting_for_a_capturing_stream_is_refused_unasked(t) {
        during_foreign_capture(t, |handle| {
            let stream = t.adopt(handle)?;
            let (event, _current) = (stream.record_event()?, stream.enter()?);
            assert!(stream.is_capturing()?);
            let attempts = [stream.query().map(drop), stream.synchronize(), stream.enqueue(|| ()), block_on(stream.done())];
            for refused in attempts.into_iter().chain([event.query().map(drop), event.synchronize(), onestream::synchronize(t.device)]) {
                fails!(refused, Capturing);
            }
            Ok(())
        })?;
    }

    fn futures_finish_while_another_thread_captures(t) {
        let stream = t.stream()?;
        let gate = t.gate(&stream)?;
        let mut futures = Vec::from_iter((0..50).map(|_| stream.done()));
        assert!(futures.iter_mut().all(|future| poll_once(future).is_pending()));
        during_foreign_capture(t, |_| {
            drop(gate);
            Ok(on_thread(|| futures.into_iter().chain([stream.done()]).try_for_each(block_on))?)
        })?;
    }

    fn a_graph_replays_and_keeps_its_buffers(t) {
        let ([stream, side, other], allocator) = (t.streams(), t.context().allocator());
        if !t.can.capture {
            fails!(stream.capture(|| Ok(())), Unsupported, "capture");
            return Ok(());
        }
        let (mut input, mut output) = (allocator.host_buffer(32)?, allocator.host_buffer(32)?);
        input.write()?.fill(1);
        let graph = stream.capture(|| {
            let mut scratch = allocator.device_buffer(32)?;
            t.current().copy(&input, &mut scratch)?;
            side.fork_join(|| t.current().copy(&scratch, &mut output))?
        })?;
        t.context().release_unused()?;
        assert_eq!((output.read()?[0], stream.is_capturing()?, side.is_capturing()?), (0, false, false));
        for (round, on) in [(2, &stream), (3, &other), (4, &stream)] {
            input.write()?.fill(round);
            graph.launch(on)?;
            assert_eq!(*output.read()?, [round; 32]);
        }
        let _lent = output.read()?;
        fails!(graph.launch(&stream), InvalidState, "slice");
    }

    fn a_failed_capture_leaves_the_streams_usable(t) {
        need(t.can.capture, "needs capture")?;
        let ([stream, side], mut buffer) = (t.streams(), t.context().allocator().device_buffer(8)?);
        fails!(stream.capture(|| side.fork_join(|| side.fill(&mut buffer, 1).and(side.synchronize()))?), Capturing);
        let panicking = || stream.capture(|| side.fork_join(quiet_panic));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).is_err());
        fails!(stream.capture(|| side.wait_stream(&stream).and(side.fill(&mut buffer, 1))), Capturing);
        fails!(stream.capture(|| stream.capture(|| Ok(())).map(drop)), Capturing);
        fails!(t.default().capture(|| Ok(())), InvalidArgument, "default stream");
        assert_eq!(t.current(), t.default());
        side.fill(&mut buffer, 2)?;
        stream.wait_stream(&side)?;
        stream.synchronize()?;
    }

    fn a_side_stream_that_fails_half_way_is_joined_in_the_graph(t) {
        need(t.can.capture, "needs capture")?;
        let ([stream, side], mut buffer) = (t.streams(), t.context().allocator().device_buffer(8)?);
        let graph = stream.capture(|| {
            let half_way = side.fork_join(|| side.fill(&mut buffer, 1).and(side.synchronize()));
            half_way.map(|result| assert!(result.is_err()))
        })?;
        graph.launch(&stream)?;
        stream.synchronize()?;
    }
}
