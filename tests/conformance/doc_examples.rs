//! The examples in the docs that cpu can only refuse, on the devices that can run them.
//!
//! They are copies, since doctests cannot be taken to a machine without cargo. test_docs.py keeps them the same.

use crate::target::*;

fn fill_by_graph(device: &str) -> onestream::Result<u8> {
    let (main, side) = (onestream::Stream::new(device)?, onestream::Stream::new(device)?);
    let allocator = onestream::DeviceContext::get(device)?.allocator();
    let (mut buffer, mut result) = (allocator.device_buffer(64)?, allocator.host_buffer(64)?);
    let graph = main.capture(|| side.try_fork_join(|| side.fill(&mut buffer, 7)))?;
    main.fill(&mut buffer, 0)?; // runs first: the captured fill waits for a launch
    graph.launch(&main)?;
    main.copy(&buffer, &mut result)?;
    Ok(result.read()?[0]) // 7
}

fn three_round_trips(device: &str) -> onestream::Result<Vec<u8>> {
    let stream = onestream::Stream::new(device)?;
    let allocator = onestream::DeviceContext::get(device)?.allocator();
    let (mut input, mut output) = (allocator.host_buffer(64)?, allocator.host_buffer(64)?);
    let graph = stream.capture(|| {
        let mut scratch = allocator.device_buffer(64)?;
        stream.copy(&input, &mut scratch)?;
        stream.copy(&scratch, &mut output)
    })?;
    let round_trip = |value| {
        input.write()?.fill(value);
        graph.launch(&stream)?;
        Ok(output.read()?[0])
    };
    (1..=3).map(round_trip).collect() // [1, 2, 3]
}

fn decode_and_prefill(device: &str) -> onestream::Result<[onestream::Stream; 2]> {
    Ok([onestream::partition(device, 16)?.stream()?, onestream::partition(device, 32)?.stream()?])
}

cases! {
    fn the_manuals_capture(t) {
        need(t.can.capture, "needs capture")?;
        assert_eq!(fill_by_graph(&t.device.to_string())?, 7);
    }

    fn the_example_of_graph(t) {
        need(t.can.capture, "needs capture")?;
        assert_eq!(three_round_trips(&t.device.to_string())?, [1, 2, 3]);
    }

    #[alone]
    fn the_example_of_partition(t) {
        need(t.can.partitions, "needs partitions")?;
        let [decode, prefill] = decode_and_prefill(&t.device.to_string())?;
        let allocator = t.context().allocator();
        let (mut buffer, mut result) = (allocator.device_buffer(64)?, allocator.host_buffer(64)?);
        prefill.fill(&mut buffer, 5)?;
        decode.copy(&buffer, &mut result)?;
        assert_eq!(*result.read()?, [5; 64]);
    }
}
