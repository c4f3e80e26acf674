//! The names of backends in other crates.

use onestream::Result;
use onestream::backend::*;

use crate::support::*;

/// It describes itself as `.0`, and is never asked for more.
struct Described(&'static str);

macro_rules! never_called {
    ($($($word:ident)+($($type:ty),*) -> $output:ty;)*) => {
        $($($word)+(&self, $(_: $type),*) -> Result<$output> { unreachable!() })*
    };
}

// SAFETY: it accepts no work.
unsafe impl Backend for Described {
    fn describe(&self) -> Result<Description> {
        Ok(Description::new(self.0, 1, Capabilities::default()))
    }

    never_called! {
        fn device_name(usize) -> String;
        fn memory_info(usize) -> MemoryInfo;
        fn synchronize_device(usize) -> ();
        fn create_stream(usize, i32, bool) -> RawStream;
        fn destroy_stream(RawStream) -> ();
        fn query_stream(RawStream) -> bool;
        fn synchronize_stream(RawStream) -> ();
        fn wait_event(RawStream, RawEvent) -> ();
        fn enqueue(RawStream, HostWork) -> ();
        fn create_event(RawStream, EventFlags) -> RawEvent;
        fn destroy_event(RawEvent) -> ();
        fn record_event(RawEvent, RawStream) -> ();
        fn query_event(RawEvent) -> bool;
        fn synchronize_event(RawEvent) -> ();
        fn allocate(usize, MemoryKind, usize) -> usize;
        unsafe fn free(usize, MemoryKind, usize, usize) -> ();
        unsafe fn copy(RawStream, Direction, usize, usize, usize) -> ();
        unsafe fn fill(RawStream, usize, u8, usize) -> ();
    }
}

macro_rules! modules {
    ($($module:ident: $name:literal, $description:literal;)*) => {$(
        #[allow(dead_code)]
        mod $module {
            static PROVIDER: super::Provider = super::Provider::new($name, || Ok(Box::new(super::Described($description))));
            onestream::stream_api!(name: $name, provider: PROVIDER);
        }
    )*};
}

modules! {
    first: "twin", "one library";
    alike: "twin", "one library";
    unlike: "twin", "another library";
    impostor: "cpu", "one library";
}

cases! {
    fn a_name_belongs_to_one_provider() {
        let stream = first::default_stream(0)?;
        for second in [alike::device_count(), unlike::device_count(), impostor::device_count()] {
            fails!(second, InvalidArgument, "exists already");
        }
        fails!(alike::Stream::try_from(onestream::Stream::from(stream)), InvalidArgument, "exists already");
    }
}
