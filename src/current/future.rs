//! A stream that is current whenever one future runs.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::frame::Frame;
use crate::{Error, Result, Stream};

/// Adds [`on_stream`](Self::on_stream) to every future.
pub trait FutureExt: Future + Sized {
    /// Makes `stream` current whenever this future runs or is dropped, on whichever thread, and at no other
    /// time. Scopes and settings that it makes stay with it across awaits.
    ///
    /// The output is an error, and the future is dropped, if the stream cannot be made current.
    fn on_stream(self, stream: &Stream) -> OnStream<Self> {
        OnStream { future: Some(self), frame: Frame::new(Some(stream)) }
    }
}

impl<F: Future> FutureExt for F {}

pin_project_lite::pin_project! {
    /// The future of [`FutureExt::on_stream`].
    #[must_use = "futures do nothing unless awaited"]
    pub struct OnStream<F> {
        #[pin]
        future: Option<F>,
        frame: Result<Frame>,
    }

    impl<F> PinnedDrop for OnStream<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let (Ok(frame), true) = (this.frame, this.future.is_some()) {
                // On an error the future is dropped with this struct, outside its scopes.
                let _ = frame.run(|| this.future.set(None));
            }
        }
    }
}

impl<F: Future> Future for OnStream<F> {
    type Output = Result<F::Output>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let frame = this.frame.as_mut().map_err(|error| error.clone())?;
        let polled = frame.run(|| {
            let polled = this.future.as_mut().as_pin_mut().map(|future| future.poll(context));
            if matches!(polled, Some(Poll::Ready(_))) {
                this.future.set(None);
            }
            polled
        })?;
        let finished = || Poll::Ready(Err(Error::state("the future has finished: do not poll it again")));
        polled.map_or_else(finished, |polled| polled.map(Ok))
    }
}
