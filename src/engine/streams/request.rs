//! One of several users of a stream, which must not hear of the others' failures or lose work to their captures.
//!
//! A request has a handle of its own to the stream. Host work that goes through that handle keeps its failure with the
//! request: waits through the handle report it, and it is logged if the handle goes before that.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use super::Stream;
use super::record::Origin;
use crate::backend::HostWork;
use crate::backend::helpers::HostCalls;
use crate::error::Result;

/// The owner of a request's handle.
struct Request {
    failures: HostCalls,
    in_progress: Weak<InProgress>,
}

/// Counts as one request on its stream, for as long as it lives.
pub(crate) struct InProgress {
    stream: Stream,
    has_task: AtomicBool,
}

impl InProgress {
    /// Whether a task has run on its handle. Work that is left at its end is then that of a cancelled task.
    pub fn has_task(&self) -> bool {
        self.has_task.load(SeqCst)
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.stream.0.requests.fetch_sub(1, SeqCst);
    }
}

impl Stream {
    #[inline]
    fn request(&self) -> Option<&Request> {
        self.owner()?.downcast_ref()
    }

    pub fn is_of_request(&self) -> bool {
        self.request().is_some()
    }

    #[inline]
    pub fn requests_in_progress(&self) -> usize {
        self.listed().requests.load(SeqCst)
    }

    /// Returns the request's handle. If this is one already, a task is starting on it, and it is the same request.
    pub fn begin_request(&self) -> (Self, Arc<InProgress>) {
        if let Some(in_progress) = self.request().and_then(|request| request.in_progress.upgrade()) {
            in_progress.has_task.store(true, SeqCst);
            return (self.clone(), in_progress);
        }
        let listed = if let Origin::WithOwner { listed, .. } = &self.0.origin { listed } else { self };
        listed.0.requests.fetch_add(1, SeqCst);
        let in_progress = Arc::new(InProgress { stream: listed.clone(), has_task: false.into() });
        // A foreign stream's handle has its owner already.
        if !self.outlives_its_handles() {
            return (self.clone(), in_progress);
        }
        let request = Request { failures: HostCalls::default(), in_progress: Arc::downgrade(&in_progress) };
        let origin = Origin::WithOwner { listed: listed.clone(), owner: Box::new(request) };
        (Self::from_parts(self.device(), self.0.info, origin, self.0.lock.clone(), None), in_progress)
    }

    /// For a request's handle, work that keeps its failure from the stream.
    #[inline]
    pub(super) fn keeping_failure(&self, work: HostWork) -> HostWork {
        let Some(Request { failures, .. }) = self.request() else { return work };
        let (failures, raw, position, device) =
            (failures.clone(), self.info().raw, failures.mark(), self.device());
        HostWork(Box::new(move |in_driver| {
            failures.note(
                raw,
                position,
                work.0(in_driver).map_err(|error| device.gate().explain(error, "enqueue")),
            );
            Ok(())
        }))
    }

    /// A position after the request's host work so far.
    pub(in crate::engine) fn request_mark(&self) -> u64 {
        self.request().map_or(0, |request| request.failures.mark())
    }

    /// Reports the request's first failure before `mark`.
    #[inline]
    pub(in crate::engine) fn report_to_request(&self, mark: u64) -> Result<()> {
        self.request().map_or(Ok(()), |request| request.failures.report(self.info().raw, mark))
    }
}
