//! The `try_` forms, whose body's error comes back as it is.

use std::sync::mpsc;

use futures_executor::block_on;
use onestream::{ErrorKind, FutureExt};

use crate::target::*;

#[derive(Debug, PartialEq)]
enum Mine {
    Own,
    Ours(ErrorKind),
}

impl From<onestream::Error> for Mine {
    fn from(error: onestream::Error) -> Self {
        Self::Ours(error.kind())
    }
}

fn fail() -> Result<(), Mine> {
    Err(Mine::Own)
}

cases! {
    fn a_body_runs_on_the_stream_and_its_error_ends_the_scope(t) {
        let (stream, read) = (t.stream()?, || Ok::<_, Mine>(t.current()));
        assert_eq!(stream.try_scope(read).unwrap(), stream);
        assert_eq!(stream.try_fork_join(read).unwrap(), stream);
        assert_eq!(block_on(async { read() }.try_on_stream(&stream)).unwrap(), stream);
        let failed = [stream.try_scope(fail), stream.try_fork_join(fail), block_on(async { fail() }.try_on_stream(&stream))];
        assert_eq!(failed, [fail(), fail(), fail()]);
        assert_eq!(t.current(), t.default());
    }

    fn a_side_stream_is_joined_when_its_body_fails(t) {
        let ([main, side], (send, receive)) = (t.streams(), mpsc::channel());
        let (_scope, gate) = (main.enter()?, t.gate(&side)?);
        let (first, second) = (send.clone(), send);
        assert_eq!(side.try_fork_join(|| side.enqueue(move || first.send("side").unwrap()).map_err(Mine::from).and(fail())), fail());
        main.enqueue(move || second.send("main").unwrap())?;
        assert!(!main.query()?);
        drop(gate);
        assert_eq!(Vec::from_iter(receive), ["side", "main"]);
    }

    fn a_launch_gives_its_own_error_or_ours(t) {
        let (stream, mut buffer) = (t.stream()?, t.context().allocator().device_buffer(8)?);
        assert_eq!([stream.try_launch_with(&mut buffer, |_| fail()), stream.try_launch_reading(&buffer, |_| fail())], [fail(), fail()]);
        let far = Stream::new(t.second_device()?)?;
        assert_eq!(far.try_launch_reading(&buffer, |_| fail()), Err(Mine::Ours(ErrorKind::InvalidArgument)));
    }
}
