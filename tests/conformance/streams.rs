//! Streams and events.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use onestream::Priority;

use crate::target::*;
use crate::tasks::poll_once;

cases! {
    fn a_name_stays_with_its_stream_and_not_with_its_queue(t) {
        let named = Stream::builder(t.device).name("decode").build()?;
        assert!(named.clone().name().as_deref() == Some("decode") && format!("{named:?}").contains("\"decode\""));
        drop(named);
        assert_eq!(t.stream()?.name(), None);
        for wrong in [String::new(), "two\nlines".to_owned(), "x".repeat(257)] {
            fails!(Stream::builder(t.device).name(wrong).build(), InvalidArgument, "name");
        }
    }

    fn a_pool_spreads_many_threads_evenly(t) {
        need(t.can.separate_streams, "needs separate streams")?;
        let pool = onestream::StreamPool::new(4, t.device)?;
        let taken: Vec<_> = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(|| [(); 50].map(|()| pool.stream())));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        assert!(taken.iter().all(|one| taken.iter().filter(|other| ***other == **one).count() == 50));
        let first = taken.iter().map(|pooled| pooled.id()).min();
        drop(taken);
        // A stream counts as busy until it has passed the end of its last use.
        pool.streams().try_for_each(Stream::synchronize)?;
        assert_eq!([pool.stream().id(), pool.stream().id()].map(Some).map(|id| id == first), [true, false]);
        fails!(onestream::StreamPool::new(0, t.device), InvalidArgument, "from 1");
    }

    fn host_work_runs_in_order(t) {
        let (stream, seen) = (t.stream()?, Arc::new(Mutex::new(Vec::new())));
        for index in 0..200 {
            let seen = seen.clone();
            stream.enqueue(move || seen.lock().unwrap().push(index))?;
        }
        stream.synchronize()?;
        assert!(stream.query()?);
        assert_eq!(*seen.lock().unwrap(), Vec::from_iter(0..200));
    }

    fn a_held_stream_does_not_hold_another(t) {
        let [held, free] = t.streams();
        let allocator = t.context().allocator();
        let (host, mut device) = (allocator.host_buffer(64)?, allocator.device_buffer(64)?);
        let gate = t.gate(&held)?;
        free.copy(&host, &mut device)?;
        free.synchronize()?;
        assert!(!held.query()? && !held.synchronize_timeout(Duration::from_millis(2))?);
        drop(gate);
        assert!(held.synchronize_timeout(PATIENCE)?);
    }

    fn wait_stream_holds_the_stream_and_not_the_host(t) {
        let [first, second] = t.streams();
        let gate = t.gate(&first)?;
        second.wait_stream(&first)?;
        assert!(!second.record_event()?.synchronize_timeout(Duration::from_millis(5))?);
        drop(gate);
        second.synchronize()?;
        assert!(first.synchronize_timeout(PATIENCE)?);
    }

    fn a_wait_binds_to_the_record_before_it(t) {
        let ([held, idle, early, late], event) = (t.streams(), Event::new());
        let gate = t.gate(&held)?;
        event.record(&idle)?;
        early.wait_event(&event)?;
        event.record(&held)?;
        late.wait_event(&event)?;
        event.record(&idle)?;
        early.synchronize()?;
        event.synchronize()?;
        assert!(!late.synchronize_timeout(Duration::from_millis(5))?);
        drop(gate);
        late.synchronize()?;
    }

    fn a_host_wait_keeps_the_record_that_it_began_with(t) {
        let [held, idle] = t.streams();
        // Once its handle is given out, an event cannot simply change to another of the driver's.
        for give_out_handle in [false, true] {
            let (event, gate) = (Event::new(), t.gate(&held)?);
            event.record(&held)?;
            let (handle, mut blocking, mut awaited) = (give_out_handle.then(|| event.raw()), event.done(), event.done());
            assert!(poll_once(&mut awaited).is_pending());
            event.record(&idle)?;
            event.synchronize()?;
            assert!(!blocking.wait_timeout(Duration::from_millis(5))? && poll_once(&mut awaited).is_pending());
            drop(gate);
            let _later_work = t.gate(&held)?;
            event.record(&held)?;
            assert!(blocking.wait_timeout(PATIENCE)? && awaited.wait_timeout(PATIENCE)? && !event.query()?);
            assert!(handle.is_none_or(|handle| handle == event.raw()));
        }
    }

    fn a_stream_and_its_last_event_are_done_together(t) {
        need(t.name == "cpu", "is for cpu")?;
        let stream = t.stream()?;
        for round in 0..40_000 {
            stream.enqueue(|| ())?;
            let event = stream.record_event()?;
            let (first, second): (&dyn Fn() -> _, &dyn Fn() -> _) = (&|| stream.query().unwrap(), &|| event.query().unwrap());
            let (first, second) = if round % 2 == 0 { (first, second) } else { (second, first) };
            while !first() {
                std::thread::yield_now();
            }
            assert!(second(), "round {round}");
        }
    }

    #[alone]
    fn a_pending_event_is_destroyed_only_where_that_is_harmless(t) {
        let (double, stream) = (t.double()?, t.stream()?);
        need(!t.can.prompt_release, "it is harmless here")?;
        let gate = t.gate(&stream)?;
        stream.record_event()?;
        t.context().release_unused()?;
        drop(gate);
        eventually(|| double.count("live events") == 0);
        assert_eq!(double.count("pending events destroyed"), 0);
    }

    fn an_unrecorded_event_is_complete(t) {
        let (stream, event) = (t.stream()?, Event::new());
        assert!(event.query()? && event.raw().is_null() && event.device().is_none());
        event.synchronize()?;
        stream.wait_event(&event)?;
        stream.synchronize()?;
    }

    fn events_time_the_work_between_them(t) {
        let stream = t.stream()?;
        let [start, end] = [(); 2].map(|()| Event::builder().timing(true).build().unwrap());
        if !t.can.timing_events {
            fails!(start.record(&stream), Unsupported, "timing");
            return Ok(());
        }
        fails!(start.elapsed(&end), InvalidState, "never recorded");
        start.record(&stream)?;
        start.synchronize()?;
        let gate = t.gate(&stream)?;
        end.record(&stream)?;
        fails!(start.elapsed(&end), InvalidState, "not complete");
        drop(gate);
        end.synchronize()?;
        assert!(start.elapsed(&end)? > Duration::ZERO);
        fails!(start.elapsed(&stream.record_event()?), InvalidArgument, "timing");
    }

    fn a_flag_that_the_backend_lacks_is_an_error(t) {
        let stream = t.stream()?;
        let shared = Event::builder().interprocess(true).build()?.record(&stream);
        if t.can.interprocess_events { shared? } else { drop(fails!(shared, Unsupported, "interprocess")) }
        fails!(Event::builder().interprocess(true).timing(true).build(), InvalidArgument);
    }

    fn new_streams_are_blocking_in_the_driver_unless_asked(t) {
        for (stream, blocking) in [(t.stream()?, true), (t.non_blocking()?, false)] {
            let mut flags = 0_u32;
            assert_eq!(t.driver("StreamGetFlags", &[stream.raw() as usize, &raw mut flags as usize])?, 0);
            assert_eq!((flags == 0, stream.is_blocking()), (blocking, Some(blocking)));
        }
    }

    fn waiting_on_a_blocking_event_sleeps(t) {
        need(t.can.blocking_events, "needs blocking events").and(need_linux())?;
        let (stream, event) = (t.stream()?, Event::builder().blocking(true).build()?);
        let gate = t.gate(&stream)?;
        event.record(&stream)?;
        let (send, receive) = mpsc::channel();
        let waiter = std::thread::spawn(move || {
            send.send(std::fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
            event.synchronize()
        });
        // A thread that spins is never seen asleep many times in a row.
        let (stat, mut asleep) = (receive.recv().unwrap().join("stat"), 0);
        eventually(|| {
            asleep = if std::fs::read_to_string(&stat).unwrap().contains(") S ") { asleep + 1 } else { 0 };
            asleep == 20
        });
        drop(gate);
        waiter.join().unwrap()?;
    }

    fn priority_is_checked_and_read_back(t) {
        let range = t.context().priority_range()?;
        let high = Stream::builder(t.device).priority(Priority::HIGH).build()?;
        assert_eq!((high.priority(), t.stream()?.priority()), (range.greatest, 0));
        assert_eq!(Stream::builder(t.device).priority(Priority::LOW).build()?.priority(), range.least);
        for outside in [range.greatest - 1, range.least + 1, i32::MIN] {
            fails!(Stream::builder(t.device).priority(outside).build(), InvalidArgument, format!("{} (first) to {}", range.greatest, range.least));
        }
        let mut real = 1_i32;
        if t.driver("StreamGetPriority", &[high.raw() as usize, &raw mut real as usize]).is_ok() {
            assert_eq!(real, range.greatest);
        }
    }

    fn a_hundred_live_streams_are_a_hundred_queues(t) {
        let streams: [Stream; 100] = t.streams();
        assert_eq!(streams.iter().map(Stream::id).collect::<HashSet<_>>().len(), 100);
        need(!streams[0].raw().is_null(), "the device gives no handles")?;
        assert_eq!(streams.iter().map(Stream::raw).collect::<HashSet<_>>().len(), 100);
    }

    fn only_idle_dropped_streams_are_reused(t) {
        t.context().release_unused()?;
        let (busy, idle) = (t.stream()?, t.stream()?);
        let _gate = t.gate(&busy)?;
        let (busy_raw, idle_raw, idle_id) = (busy.raw(), idle.raw(), idle.id());
        drop((busy, idle));
        let fresh: [Stream; 3] = t.streams();
        assert!(fresh.iter().all(|stream| stream.raw() != busy_raw && stream.id() != idle_id));
        assert!(fresh.iter().any(|stream| stream.raw() == idle_raw));
    }

    fn work_outlives_its_dropped_stream(t) {
        let (stream, (send, receive)) = (t.stream()?, mpsc::channel());
        let gate = t.gate(&stream)?;
        stream.enqueue(move || send.send(7).unwrap())?;
        drop(stream);
        drop(gate);
        t.context().release_unused()?;
        assert_eq!(receive.recv_timeout(PATIENCE), Ok(7));
    }

    fn a_panic_in_work_is_reported_once(t) {
        let stream = t.stream()?;
        stream.enqueue(quiet_panic)?;
        fails!(stream.synchronize(), WorkFailed, "on purpose");
        stream.synchronize()?;
        stream.enqueue(quiet_panic)?;
        eventually(|| stream.query().is_err());
        stream.synchronize()?;
    }

    fn a_panic_reaches_the_streams_that_waited(t) {
        need(t.name == "cpu", "only cpu events carry failures")?;
        let [failing, waiter, second_hand, bystander] = t.streams();
        let gate = t.gate(&failing)?;
        failing.enqueue(quiet_panic)?;
        waiter.wait_stream(&failing)?;
        second_hand.wait_stream(&waiter)?;
        drop(gate);
        for stream in [&failing, &waiter, &second_hand] {
            fails!(stream.synchronize(), WorkFailed, "on purpose");
        }
        bystander.wait_stream(&failing)?;
        bystander.synchronize()?;
    }

    fn work_that_waits_for_its_own_stream_gets_an_error(t) {
        let ([stream, behind], (send, receive)) = (t.streams(), mpsc::channel());
        let own = stream.clone();
        stream.enqueue(move || {
            let through_another = behind.wait_stream(&own).and_then(|()| behind.synchronize());
            send.send([own.synchronize(), onestream::synchronize(own.device()), through_another]).unwrap();
        })?;
        let expected = if t.can.reentrant { onestream::ErrorKind::Deadlock } else { onestream::ErrorKind::InvalidState };
        for result in receive.recv_timeout(PATIENCE).unwrap() {
            assert_eq!(result.unwrap_err().kind(), expected);
        }
        stream.synchronize()?;
    }

    fn device_synchronize_waits_for_every_stream(t) {
        let (streams, done) = (t.streams::<4>(), Arc::new(Mutex::new(0)));
        for stream in streams.iter().cycle().take(40) {
            let done = done.clone();
            stream.enqueue(move || *done.lock().unwrap() += 1)?;
        }
        onestream::synchronize(t.device)?;
        assert_eq!(*done.lock().unwrap(), 40);
    }

    fn streams_of_two_devices_can_wait_for_each_other(t) {
        let (near, far, (send, receive)) = (t.stream()?, Stream::new(t.second_device()?)?, mpsc::channel());
        let second = send.clone();
        far.enqueue(move || send.send(1).unwrap())?;
        near.wait_stream(&far)?;
        near.enqueue(move || second.send(2).unwrap())?;
        assert_eq!(Vec::from_iter(receive), [1, 2]);
        fails!(far.record_event()?.record(&near), InvalidArgument, "new event");
    }

    fn another_backends_stream_cannot_be_waited_for(t) {
        need(t.name != "cpu", "needs two backends")?;
        fails!(t.stream()?.wait_stream(&Stream::new("cpu:0")?), InvalidArgument, t.name, "cpu:0");
    }
}
