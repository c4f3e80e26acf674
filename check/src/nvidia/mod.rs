//! The recorder for NVIDIA's GPUs, on its Sanitizer API. Each file stands only on those above it:
//!
//! 1. `sys`: the layouts and functions of NVIDIA's two libraries
//! 2. `tensor_map`: what a kernel's tensor maps cover
//! 3. `table`: where the code in `patch/` notes a launch's accesses, and reading that back
//! 4. `setup`: finding the library and assembling the patch, before the program starts
//! 5. `origin`: the library and the line that made a call
//! 6. `graph`: a graph's edges, and its kernels' arguments
//! 7. `holds`: streams that wait for the host
//! 8. `recorder`: the process's state, and its connection to the command
//! 9. `launches`: kernels and graphs, from their start to their accesses
//! 10. `copies`: copies and fills
//! 11. `call`: what one driver call has done so far
//! 12. `functions`: the driver's functions, by name
//! 13. `callbacks`: all else that the driver reports
//! 14. `entry`: the symbols by which the driver and NVTX load all this

mod call;
mod callbacks;
mod copies;
mod entry;
mod functions;
mod graph;
mod holds;
mod launches;
mod origin;
mod recorder;
mod setup;
mod sys;
mod table;
mod tensor_map;

pub use origin::{Interpreter, set_interpreter};
pub(crate) use setup::prepare;
