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
