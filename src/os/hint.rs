//! What the compiler cannot know about our hot paths.

/// Tells the compiler that the branch which calls this is rarely taken. `#[cold]` on the function that the branch
/// calls would say so too, but would also make that function slower.
/// `std::hint::cold_path` does the same from Rust 1.95 on.
#[cold]
#[inline(always)]
pub(crate) fn cold_path() {}
