//! What the compiler cannot know about our hot paths.

/// Lays a branch out of the way of the usual one. Unlike `#[cold]` on what the branch calls, it leaves that code as
/// fast as any. `std::hint::cold_path` does the same from Rust 1.95 on.
#[cold]
#[inline(always)]
pub(crate) fn cold_path() {}
