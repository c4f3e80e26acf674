//! The native half of following other libraries. `onestream._libraries` has the other half, and decides what is attached.
//!
//! Each file stands only on those above it:
//!
//! 1. `adapter`: a library whose stream is read and set through Python
//! 2. `when_to_follow`: when a library that asks for its stream gets onestream's
//! 3. `cupy`: making CuPy ask
//! 4. `follower`: a library that asks, as the engine sees it
//! 5. `paddle`: reading Paddle's stream without the GIL
//! 6. `tvm_ffi`: tvm-ffi's two C functions

pub mod adapter;
pub mod cupy;
pub mod follower;
pub mod paddle;
pub mod tvm_ffi;
pub mod when_to_follow;
