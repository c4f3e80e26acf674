//! The stream handles that CUDA-like runtimes reserve.

use super::types::{Adopted, RawStream};
use crate::error::{Error, Result};
use crate::os::memory::is_mapped;

/// The handle that means another stream on every thread.
pub(super) const PER_THREAD: usize = 2;

/// Describes a reserved handle, and turns away numbers that cannot be streams, which a runtime would follow
/// without a check. `None` for an ordinary handle.
pub(super) fn screen(device: usize, handle: usize) -> Result<Option<Adopted>> {
    match handle {
        0 | 1 => Ok(Some(Adopted::new(RawStream::new(device, 0), 0))),
        PER_THREAD => {
            Ok(Some(Adopted { per_thread: true, ..Adopted::new(RawStream::new(device, handle), 0) }))
        }
        _ if is_mapped(handle) => Ok(None),
        _ => Err(Error::invalid(format!(
            "{handle:#x} points to no memory, so it is no stream: pass a raw handle, not an id or an index"
        ))),
    }
}
