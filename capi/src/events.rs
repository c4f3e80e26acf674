//! Events.
#![allow(unsafe_code)]

use onestream::{Event, Stream};

use crate::status::{Out, check_flags, export, not_null, put};

const TIMING: u32 = 1;
const BLOCKING: u32 = 2;
const INTERPROCESS: u32 = 4;

export! {
    fn onestream_event_create(flags: u32, event: Out<Box<Event>>) {
        not_null!(event);
        check_flags(flags, TIMING | BLOCKING | INTERPROCESS)?;
        let has = |flag| flags & flag != 0;
        put(event, Box::new(Event::builder().timing(has(TIMING)).blocking(has(BLOCKING)).interprocess(has(INTERPROCESS)).build()?))
    }

    fn onestream_event_release(event: Option<Box<Event>>) {
        not_null!(event);
        drop(event);
        Ok(())
    }

    fn onestream_event_record(event: Option<&Event>, stream: Option<&Stream>) {
        not_null!(event, stream);
        event.record(stream)
    }

    fn onestream_event_query(event: Option<&Event>, done: Out<bool>) {
        not_null!(event, done);
        put(done, event.query()?)
    }

    fn onestream_event_synchronize(event: Option<&Event>) {
        not_null!(event);
        event.synchronize()
    }

    fn onestream_event_elapsed_ms(start: Option<&Event>, end: Option<&Event>, ms: Out<f64>) {
        not_null!(start, end, ms);
        put(ms, start.elapsed_ms(end)?)
    }
}
