//! Streams on a share of a device.

use crate::target::*;

/// A green context of at least 16 SMs, made as another library would, and the context that stands for it.
fn green_context(t: &Target) -> Outcome<(usize, usize)> {
    need(t.name == "cuda" && t.can.partitions, "needs green contexts")?;
    t.stream()?;
    let mut description = 0;
    if t.double().is_err() {
        // Larger than any driver's CUdevResource.
        let (mut whole, mut part, mut parts) = ([0_u64; 64], [0_u64; 64], 1_u32);
        let (whole, part) = (&raw mut whole as usize, &raw mut part as usize);
        assert_eq!(t.driver("DeviceGetDevResource", &[0, whole, 1])?, 0);
        assert_eq!(
            t.driver("DevSmResourceSplitByCount", &[part, &raw mut parts as usize, whole, 0, 0, 16])?,
            0
        );
        description = t.driver_output("DevResourceGenerateDesc", &[part, 1])?;
    }
    let green = t.driver_output("GreenCtxCreate", &[description, 0, 1])?;
    Ok((green, t.driver_output("CtxFromGreenCtx", &[green])?))
}

fn green_context_of(t: &Target, stream: &Stream) -> Outcome<usize> {
    let mut green = 0_usize;
    assert_eq!(t.driver("StreamGetGreenCtx", &[stream.raw() as usize, &raw mut green as usize])?, 0);
    Ok(green)
}

cases! {
    fn a_partition_makes_streams_or_is_unsupported(t) {
        if !t.can.partitions {
            fails!(onestream::partition(t.device, 16), Unsupported);
            return Ok(());
        }
        fails!(onestream::partition(t.device, 0), InvalidArgument, "not 0");
        fails!(onestream::partition(t.device, 100_000), InvalidArgument, "not 100000");
        let share = onestream::partition(t.device, 16)?;
        assert!((8..=16).contains(&share.sms()) && share.device() == t.device);
        fails!(share.builder().device("cpu").build(), InvalidArgument, "cpu:0");
        let (inside, outside) = (share.builder().name("decode").build()?, t.stream()?);
        let gate = t.gate(&inside)?;
        outside.wait_stream(&inside)?;
        assert!(!outside.query()? && inside.scope(|| t.current())? == inside);
        drop(gate);
        outside.synchronize()?;
        let handle = inside.raw();
        drop(inside);
        let plain = t.streams::<8>();
        // On hip only a spare shows it: a stream that was destroyed may leave its address to another.
        assert!(plain.iter().all(|stream| stream.raw() != handle) && share.stream()?.raw() == handle);
    }

    #[alone]
    fn partitions_overlap_only_once_the_device_is_given_out(t) {
        let double = t.double()?;
        need(t.can.partitions, "needs partitions")?;
        let units = |count| -> Outcome<u64> {
            let stream = onestream::partition(t.device, count)?.stream()?;
            Ok(double.call("double_units", &[stream.raw() as usize]) as u64)
        };
        assert_eq!([units(16)?, units(40)?, units(16)?], [0xffff, 0xff_ffff_ffff << 16, 0xff << 56 | 0xff]);
    }

    #[alone]
    fn work_stays_in_the_green_context_that_the_thread_has_set(t) {
        let (green, context) = green_context(t)?;
        let (outside, primary) = (t.stream()?, onestream::enter_device(t.device)?);
        assert_eq!(t.driver("CtxSetCurrent", &[context])?, 0);
        let inside = t.stream()?;
        for stream in [t.current(), inside.clone()] {
            let _scope = stream.enter()?;
            assert_eq!((t.driver_output("CtxGetCurrent", &[])?, green_context_of(t, &stream)?), (context, green));
            let gate = t.gate(&stream)?;
            outside.wait_stream(&stream)?;
            let event = stream.record_event()?;
            assert!(!stream.query()? && !event.query()? && !outside.query()?);
            drop(gate);
            stream.synchronize().and(outside.synchronize())?;
            assert!(event.query()?);
        }
        inside.capture(|| t.stream().map(drop))?;
        assert_eq!(t.adopt(inside.raw() as usize)?, inside);
        drop((inside, primary));
        assert!(t.streams::<4>().iter().all(|stream| green_context_of(t, stream).ok() == Some(0)));
    }
}
