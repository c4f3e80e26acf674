//! One of several users of a stream.

use super::stream::Stream;
use crate::error::Result;
use crate::link::{self, Object, kinds};

/// A request is in progress for as long as this lives.
pub struct Request {
    /// Failures of the host work that goes through this handle are reported only through it.
    pub stream: Stream,
    in_progress: Object<kinds::Request>,
}

#[doc(hidden)]
impl Request {
    /// If `stream` is a request's handle already, this is the same request.
    pub fn begin(stream: &Stream) -> Result<Self> {
        let (stream, in_progress) = link::begin_request(stream.handle())?;
        Ok(Self { stream: Stream(stream), in_progress })
    }

    pub(super) fn has_task(&self) -> bool {
        link::request_has_task(self.in_progress.as_ref()).unwrap_or(false)
    }
}

/// Whether several requests are in progress on the stream.
#[doc(hidden)]
pub fn is_shared(stream: &Stream) -> Result<bool> {
    link::requests_in_progress(stream.handle()).map(|count| count > 1)
}

/// A new stream like `shared`, which keeps one request's work out of a graph that another request captures.
#[doc(hidden)]
pub fn substitute_for(shared: &Stream) -> Result<Stream> {
    let builder = Stream::builder(shared.device()).priority(shared.priority());
    builder.blocking(shared.is_blocking() == Some(true)).build()
}
