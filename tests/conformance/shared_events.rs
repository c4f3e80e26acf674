//! Events that reach beyond a process or a graph.

use crate::target::*;

cases! {
    fn only_a_recorded_interprocess_event_is_exported(t) {
        let (stream, event) = (t.stream()?, Event::builder().interprocess(true).build()?);
        fails!(event.ipc_handle(), InvalidState, "record");
        fails!(stream.record_event()?.ipc_handle(), InvalidArgument, "interprocess");
        if !t.can.interprocess_events {
            fails!(event.record(&stream), Unsupported);
            fails!(Event::from_ipc_handle(t.device, &[0; 64]), Unsupported);
            return Ok(());
        }
        event.record(&stream)?;
        assert_ne!(event.ipc_handle()?, [0; 64]);
        fails!(Event::from_ipc_handle(t.device, &[0; 63]), InvalidArgument, 64);
    }

    fn an_opened_event_follows_each_record_of_the_exported_one(t) {
        // A real driver opens it only in another process, which tests/python/test_gpu_shares.py does.
        t.double()?;
        need(t.can.interprocess_events, "needs interprocess events")?;
        let ([producer, consumer], event) = (t.streams(), Event::builder().interprocess(true).build()?);
        event.record(&producer)?;
        let opened = Event::from_ipc_handle(t.device, &event.ipc_handle()?)?;
        for _ in 0..2 {
            let gate = t.gate(&producer)?;
            event.record(&producer)?;
            consumer.wait_event(&opened)?;
            assert!(!opened.query()? && !consumer.query()?);
            drop(gate);
            opened.synchronize().and(consumer.synchronize())?;
        }
    }

    fn a_graph_records_and_waits_for_external_events(t) {
        need(t.can.capture && t.can.external_events, "needs external events")?;
        let external = || Event::builder().external(true).build();
        let ([before, stream, after], start, end) = (t.streams(), external()?, external()?);
        let graph = stream.capture(|| stream.wait_event(&start).and_then(|()| end.record(&stream)))?;
        for _ in 0..2 {
            let gate = t.gate(&before)?;
            start.record(&before)?;
            graph.launch(&stream)?;
            after.wait_event(&end)?;
            assert!(!end.query()? && !after.query()?);
            drop(gate);
            after.synchronize()?;
            assert!(end.query()?);
        }
    }

    fn timing_works_or_says_why_not(t) {
        let (stream, timed) = (t.stream()?, || Event::builder().timing(true).build());
        let (start, end) = (timed()?, timed()?);
        let elapsed = start.record(&stream).and(end.record(&stream)).and(stream.synchronize()).and_then(|()| start.elapsed(&end));
        if t.can.timing_events {
            return elapsed.map(drop).map_err(Stop::Fail);
        }
        fails!(elapsed, Unsupported, "timing");
        let (start, end) = (stream.record_event()?, stream.record_event()?);
        fails!(start.elapsed(&end), Unsupported, "no timing events");
    }
}
