//! Events.
#![allow(unsafe_code)]

use onestream::{Event, Stream};

use crate::devices::{Backend, resolve};
use crate::status::{Out, check_flags, export, not_null, put};

const TIMING: u32 = 1;
const BLOCKING: u32 = 2;
const INTERPROCESS: u32 = 4;
const EXTERNAL: u32 = 8;

export! {
    fn onestream_event_create(flags: u32, event: Out<Box<Event>>) {
        not_null!(event);
        check_flags(flags, TIMING | BLOCKING | INTERPROCESS | EXTERNAL)?;
        let has = |flag| flags & flag != 0;
        put(event, Box::new(Event::builder().timing(has(TIMING)).blocking(has(BLOCKING)).interprocess(has(INTERPROCESS)).external(has(EXTERNAL)).build()?))
    }

    fn onestream_event_ipc_handle(event: Option<&Event>, handle: Out<[u8; 64]>) {
        not_null!(event, handle);
        put(handle, event.ipc_handle()?)
    }

    fn onestream_event_open(backend: Backend, device: i32, handle: Option<&[u8; 64]>, event: Out<Box<Event>>) {
        not_null!(handle, event);
        put(event, Box::new(Event::from_ipc_handle(resolve(backend, device)?.name(), handle)?))
    }

    fn onestream_event_raw(event: Option<&Event>, raw: Out<*mut std::ffi::c_void>) {
        not_null!(event, raw);
        put(raw, event.raw())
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
