//! Living with the interpreter: calling Python code, holding its objects, and surviving its signals and its exit.
//!
//! Nothing here knows the package's classes. Each file stands only on those above it:
//!
//! 1. `calls`: running Python code from native frames
//! 2. `main_thread`: the thread that gets signals, and that can be asked to run something
//! 3. `held`: Python objects in native code's keeping
//! 4. `hooks`: the package's Python functions that native code calls
//! 5. `interrupts`: keeping Ctrl-C from splitting a change
//! 6. `failures`: exceptions on their way through the engine
//! 7. `errors`: errors as exceptions
//! 8. `logging`: the engine's warnings, for Python's `logging`
//! 9. `variables`: the objects that the calling function names

pub mod calls;
pub mod errors;
pub mod failures;
pub mod held;
pub mod hooks;
pub mod interrupts;
pub mod logging;
pub mod main_thread;
pub mod variables;
