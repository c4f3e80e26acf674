//! Copies and fills, whose extents the driver reports itself.

use super::sys;
use crate::trace::{Access, Extent, Operation, Site, Unseen};

pub fn named(name: &str, accesses: Vec<(Access, Extent)>) -> Operation {
    Operation { site: Site { name: name.to_owned(), ..Site::default() }, accesses, ..Operation::default() }
}

fn rows(start: u64, len: u64, pitch: u64, count: u64) -> Extent {
    if count <= 1 || pitch == len {
        Extent::Range { start, len: len * count.max(1) }
    } else {
        Extent::Rows { start, len, pitch, count }
    }
}

/// Host memory is left out: the host's own accesses, which order it, cannot be seen.
pub fn copy(copy: &sys::Transfer) -> Operation {
    // The distance between the layers of a copy in three dimensions is not reported, so only the first counts.
    let side = |start, pitch| rows(start, copy.width, pitch, copy.height);
    let (read, write) = (
        (Access::Read, side(copy.srcAddress, copy.srcPitch)),
        (Access::Write, side(copy.dstAddress, copy.dstPitch)),
    );
    let mut operation = match copy.direction {
        sys::HOST_TO_HOST => named("copy on the host", Vec::new()),
        sys::HOST_TO_DEVICE => named("copy to the device", vec![write]),
        sys::DEVICE_TO_HOST => named("copy to the host", vec![read]),
        _ => named("copy on the device", vec![read, write]),
    };
    // An array has no address.
    operation.accesses.retain(|(_, extent)| {
        !matches!(extent, Extent::Range { start: 0, .. } | Extent::Rows { start: 0, .. })
    });
    operation.unseen = (copy.depth > 1).then_some(Unseen::Layers);
    operation
}

pub fn fill(fill: &sys::Fill) -> Operation {
    named(
        "fill of memory",
        vec![(
            Access::Write,
            rows(fill.address, fill.width * u64::from(fill.elementSize), fill.pitch, fill.height),
        )],
    )
}
