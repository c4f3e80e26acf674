//! Drivers that fail.

use futures_executor::block_on;

use crate::target::*;
use crate::tasks::poll_once;

/// Uses every kind of object on the device that is not current.
fn use_everything(t: &Target, device: Device) -> onestream::Result<()> {
    let context = DeviceContext::get(device)?;
    context.free_memory()?;
    let (stream, side) =
        (Stream::builder(device).priority(onestream::Priority::HIGH).build()?, Stream::new(device)?);
    let (mut host, mut buffer) =
        (context.allocator().host_buffer(16)?, context.allocator().device_buffer(16)?);
    let guard = stream.enter()?;
    onestream::set_current_stream(&side)?;
    stream.fork_join(|| stream.fill(&mut buffer, 4))??;
    guard.leave()?;
    if t.can.capture {
        stream.capture(|| stream.fill(&mut buffer, 4))?.launch(&side)?;
    }
    side.copy(&buffer, &mut host)?;
    side.enqueue(|| ())?;
    side.synchronize()?;
    assert!(side.query()? && side.record_event()?.synchronize_timeout(PATIENCE)?);
    assert_eq!(*host.read()?, [4; 16]);
    context.synchronize()
}

cases! {
    #[alone]
    fn each_failed_driver_call_changes_and_leaks_nothing(t) {
        let (double, far, own) = (t.double()?, t.second_device()?, t.stream()?);
        onestream::set_current_stream(&own)?;
        let (before, mut errors) = (t.live_objects()?, 0);
        use_everything(t, far)?;
        for nth in 1.. {
            double.call("double_fail_call", &[nth]);
            let outcome = use_everything(t, far);
            if double.call("double_fail_call", &[0]) > 0 {
                // The failures that are not errors are those that a second try made up for.
                assert!(outcome.is_ok() && errors > nth / 2, "{errors} errors in {nth} calls: {outcome:?}");
                break;
            }
            if let Err(error) = outcome {
                errors += 1;
                assert_eq!((error.backend(), error.code().is_some(), error.code_name().is_some()), (Some(&*t.name), true, true), "{error}");
            }
            let default = onestream::default_stream(far)?;
            assert_eq!((t.current_device(), t.current(), onestream::get_current_stream(far)?.id()), (t.device, own.clone(), default.id()), "call {nth}");
            // A helper thread may not have let go of an event yet.
            eventually(|| t.live_objects().is_ok_and(|live| live == before));
        }
    }

    #[alone]
    fn a_device_fault_fails_pending_futures(t) {
        let (double, stream) = (t.double()?, t.stream()?);
        double.call("double_hold", &[stream.raw() as usize]);
        let mut pending = stream.done();
        assert!(poll_once(&mut pending).is_pending());
        double.call("double_fault", &[]);
        assert!(block_on(pending).unwrap_err().code().is_some());
        assert!(stream.query().is_err(), "a failing status is not 'not ready'");
    }

    #[alone]
    fn a_trapping_kernel_fails_its_future(t) {
        need(t.name == "cuda" && t.double().is_err(), "needs an NVIDIA GPU")?;
        #[cfg(feature = "cuda")]
        {
            let stream = onestream::cuda::Stream::new(None)?;
            let launcher = stream.to_cudarc()?;
            let ptx = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry fail() { trap; }";
            let kernel = launcher.context().load_module(cudarc::nvrtc::Ptx::from_src(ptx)).unwrap().load_function("fail").unwrap();
            let gate = t.gate(&stream)?;
            #[allow(unsafe_code)]
            // SAFETY: the kernel takes no arguments.
            unsafe { launcher.launch_builder(&kernel).launch(cudarc::driver::LaunchConfig::for_num_elems(1)) }.unwrap();
            let mut pending = stream.done();
            assert!(poll_once(&mut pending).is_pending());
            drop(gate);
            fails!(block_on(pending), Driver, "CUDA_ERROR");
        }
    }

    fn a_missing_stream_wait_is_made_on_the_host(t) {
        let double = t.double()?;
        need(!t.can.stream_wait, "the device can wait itself")?;
        let [held, waiter] = t.streams();
        double.call("double_hold", &[held.raw() as usize]);
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| waiter.wait_stream(&held).unwrap());
            eventually(|| double.count("waiting threads") > 0);
            assert!(!waiting.is_finished() && !held.synchronize_timeout(std::time::Duration::from_millis(2)).unwrap());
            double.call("double_hold", &[0]);
        });
    }
}
