//! Which stream is current on a device. The first of these that exists decides:
//!
//! 1. the *leader*: the attached framework of the lowest rank that this thread can reach, and that the
//!    program uses;
//! 2. the innermost entry on the thread's stack that chooses a stream for the device;
//! 3. the thread's setting;
//! 4. the process's stream;
//! 5. the device's default stream.
//!
//! Only its own thread touches a stack. Entering a scope pushes an entry and *hands* its stream to every
//! framework, and leaving undoes both. Three things can interfere, and each has one answer:
//! - A scope is left while later ones are open. The next entry takes over what it had to put back.
//! - A scope is left from another thread, or while its task is suspended. Its token is posted, and the owner
//!   ends it at its next call.
//! - A framework's code, run by a change, leaves a scope: Python's collector can do that. The token is posted
//!   likewise, and the scope ends when that change is complete.
//!
//! Each file stands only on those above it:
//!
//! 1. `stack`: a stack whose entries can also be removed from the middle
//! 2. `posted`: the tokens of scopes that were left away from their stack
//! 3. `framework`: what an attached library must provide
//! 4. `thread`: each thread's state
//! 5. `choice`: the answer without frameworks
//! 6. `attached`: the attached frameworks
//! 7. `handover`: giving them a stream, and taking it back
//! 8. `outer`: the streams that a scope replaces, and its waits for them
//! 9. `scopes`: entering and leaving
//! 10. `read`: the answer with frameworks
//! 11. `set`: the setters
//! 12. `frame`: a task's scopes
//! 13. `attach`: attaching, detaching and reporting
//! 14. `autograd`: the order of PyTorch's backward pass
//! 15. `pytorch`: the one framework that is built in

pub(crate) mod attach;
mod attached;
mod autograd;
mod choice;
pub(crate) mod frame;
pub(crate) mod framework;
mod handover;
pub(crate) mod outer;
mod posted;
pub(crate) mod pytorch;
pub(crate) mod read;
pub(crate) mod scopes;
pub(crate) mod set;
mod stack;
pub(crate) mod thread;

pub(super) use thread::forget_inherited_scopes;
