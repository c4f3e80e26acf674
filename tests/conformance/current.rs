//! Which stream and device are current.

use std::sync::Barrier;

use onestream::{clear_current_stream, enter_device, get_current_stream, set_current_stream};

use crate::target::*;

cases! {
    fn each_thread_has_its_own_current_device(t) {
        let (second, _first) = (t.second_device()?, onestream::enter_device(t.device)?);
        on_thread(|| onestream::set_device(second))?;
        assert_eq!(t.current_device(), t.device, "a backend must keep the current device for each thread, as in a thread-local variable");
    }

    fn scope_beats_thread_beats_process_beats_default(t) {
        let [process, thread, scoped] = t.streams();
        let is_plugin = onestream::__front::OpenBackend::open(&t.name)?.is_plugin();
        assert!(t.current() == t.default() && (is_plugin || t.default().raw().is_null()));
        let _process = ProcessStream::set(&process)?;
        assert_eq!(set_current_stream(&thread)?, process);
        assert_eq!(scoped.scope(|| t.current())?, scoped);
        assert_eq!(t.current(), thread);
        clear_current_stream(t.device)?;
        assert_eq!(t.current(), process);
    }

    fn the_context_gives_the_same_answer(t) {
        let [shared, own] = t.streams();
        assert_eq!(t.current(), t.default());
        let previous = on_thread(|| t.context().set_stream(&shared))?;
        assert_eq!(t.current(), shared);
        set_current_stream(&own)?;
        assert_eq!(t.context().stream()?, own);
        t.context().set_stream(&previous)?;
    }

    fn threads_keep_their_own_streams(t) {
        let both_set = Barrier::new(2);
        std::thread::scope(|scope| {
            for stream in t.streams::<2>() {
                let both_set = &both_set;
                scope.spawn(move || {
                    set_current_stream(&stream).unwrap();
                    both_set.wait();
                    assert_eq!(t.current(), stream);
                });
            }
        });
        assert_eq!(t.current(), t.default());
    }

    fn the_process_stream_outlives_the_thread_that_set_it(t) {
        let (id, _process) = on_thread(|| t.stream().and_then(|stream| Ok((stream.id(), ProcessStream::set(&stream)?))))?;
        t.context().release_unused()?;
        assert_eq!(t.current().id(), id);
        t.current().synchronize()?;
    }

    #[alone]
    fn a_replaced_stream_lives_on_and_is_destroyed_once(t) {
        let before = t.live_objects()?[0];
        set_current_stream(&t.stream()?)?;
        let replaced = set_current_stream(&t.default())?;
        assert_eq!(t.live_objects()?[0], before + 1);
        replaced.synchronize()?;
        drop(replaced);
        assert_eq!(t.live_objects()?[0], before);
    }

    fn nested_scopes_unwind_exactly_also_on_panic(t) {
        let [a, b] = t.streams();
        for order in [&[&a, &a][..], &[&a, &b, &a, &b]] {
            let mut guards = order.iter().map(|stream| stream.enter()).collect::<Result<Vec<_>, _>>()?;
            for expected in order.iter().rev() {
                assert_eq!(t.current(), **expected);
                guards.pop();
            }
            assert_eq!(t.current(), t.default());
        }
        let _outer = a.enter()?;
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| b.scope(|| a.scope(|| b.scope(quiet_panic))))).is_err());
        assert_eq!(t.current(), a);
    }

    fn guards_may_be_dropped_in_any_order(t) {
        let [a, b, c] = t.streams();
        let (first, second, third) = (a.enter()?, b.enter()?, c.enter()?);
        drop(second);
        assert_eq!(t.current(), c);
        drop(third);
        assert_eq!(t.current(), a);
        drop(first);
        assert_eq!(t.current(), t.default());
    }

    fn a_set_inside_a_scope_ends_with_it(t) {
        let [outer, scoped, inner] = t.streams();
        set_current_stream(&outer)?;
        let guard = scoped.enter()?;
        assert_eq!(set_current_stream(&inner)?, scoped);
        assert_eq!(t.current(), inner);
        clear_current_stream(t.device)?;
        assert_eq!(t.current(), t.default());
        drop(guard);
        assert_eq!(t.current(), outer);
    }

    fn entering_another_devices_stream_switches_both(t) {
        let other = t.second_device()?;
        let (far, unnamed) = (Stream::new(other)?, Device::new(&t.name, None)?);
        let guard = far.enter()?;
        assert_eq!((t.current_device(), get_current_stream(unnamed)?.id(), t.current()), (other, far.id(), t.default()));
        set_current_stream(&t.stream()?)?;
        let later = enter_device(other)?;
        drop(guard);
        assert_eq!((t.current_device(), t.current()), (other, t.default()));
        drop(later);
        assert_eq!((t.current_device(), get_current_stream(unnamed)?.id()), (t.device, t.default().id()));
    }

    fn a_device_chosen_through_the_driver_counts(t) {
        let other = t.second_device()?;
        match t.name.as_str() {
            "cuda" => t.driver("CtxSetCurrent", &[t.driver_output("DevicePrimaryCtxRetain", &[1])?])?,
            _ => t.driver("SetDevice", &[1])?,
        };
        assert_eq!(get_current_stream(&t.name)?.device(), other);
    }

    fn the_threads_context_is_left_as_it_was_found(t) {
        need(t.name == "cuda", "needs driver contexts")?;
        let foreign = on_thread(|| t.foreign_stream())?;
        let stream = t.adopt(foreign)?;
        stream.wait_stream(&t.stream()?)?;
        t.default().synchronize()?;
        t.context().allocator().device_buffer(8)?;
        let inside = stream.scope(|| t.driver_output("CtxGetCurrent", &[]))??;
        assert_eq!(inside, t.driver_output("DevicePrimaryCtxRetain", &[0])?);
        assert_eq!(t.driver_output("CtxGetCurrent", &[])?, 0);
    }

    #[alone]
    fn reading_a_named_device_makes_no_driver_call(t) {
        let (double, stream) = (t.double()?, t.stream()?);
        set_current_stream(&stream)?;
        let before = double.count("calls");
        assert!((0..100).all(|_| t.current() == stream));
        assert_eq!(double.count("calls"), before);
    }

    #[alone]
    fn racing_threads_get_one_context(t) {
        let start = Barrier::new(16);
        let contexts: Vec<_> = std::thread::scope(|scope| {
            let racers = Vec::from_iter((0..16).map(|_| scope.spawn(|| (start.wait(), t.context(), t.stream().unwrap()).1)));
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        });
        assert!(contexts.iter().all(|context| std::ptr::eq(*context, contexts[0])));
        if let Some(double) = t.double().ok().filter(|_| t.name == "cuda") {
            assert_eq!(double.count("retains"), 1);
        }
        let context = contexts[0];
        assert!(!context.name().is_empty() && context.min_chunk_size() > 0);
        assert!((1..=context.total_memory()?).contains(&context.free_memory()?));
    }

    fn bad_input_is_refused_and_changes_nothing(t) {
        let (own, count) = (t.stream()?, onestream::device_count(&t.name)?);
        set_current_stream(&own)?;
        let absent = Device::new(&t.name, Some(count + 7))?;
        fails!(Stream::new(absent), InvalidArgument, absent, format!("{count} device"));
        fails!(onestream::set_device(absent), InvalidArgument);
        fails!(enter_device(absent), InvalidArgument);
        fails!(clear_current_stream(absent), InvalidArgument);
        if let Ok(other) = t.second_device() {
            fails!(t.context().set_stream(&Stream::new(other)?), InvalidArgument, other, t.device);
            assert_eq!(get_current_stream(other)?, onestream::default_stream(other)?);
        }
        assert_eq!((t.current(), t.current_device(), on_thread(|| t.current())), (own, t.device, t.default()));
    }

    fn very_many_guards_end_in_any_order(t) {
        let (streams, count) = (t.streams::<2>(), 40_000);
        for stride in [1, 7919] {
            let mut guards = (0..count).map(|index| streams[index % 2].enter().map(Some)).collect::<Result<Vec<_>, _>>()?;
            (0..count - 1).for_each(|turn| guards[turn * stride % (count - 1)] = None);
            assert_eq!(t.current(), streams[1]);
            guards.clear();
            assert_eq!(t.current(), t.default());
        }
    }

    fn scope_depth_has_a_limit(t) {
        let stream = t.stream()?;
        let mut guards = (0..1 << 16).map(|_| stream.enter()).collect::<Result<Vec<_>, _>>()?;
        fails!(stream.enter(), LimitExceeded, "65536");
        while guards.pop().is_some() {}
        assert_eq!(t.current(), t.default());
    }

    #[alone]
    fn a_scope_that_has_ended_does_not_keep_its_stream(t) {
        let before = t.live_objects()?;
        let used = || t.stream().inspect(|stream| (0..2).for_each(|_| stream.scope(|| ()).unwrap())).unwrap();
        let released_elsewhere = || on_thread(|| t.live_objects().ok()) == Some(before);
        drop(used());
        assert!(released_elsewhere());
        // Its last handle is dropped by another thread, before or after the one that entered it ends.
        drop(on_thread(used));
        eventually(released_elsewhere);
        let stream = used();
        on_thread(|| drop(stream));
        assert_eq!(t.live_objects()?, before);
    }
}
