//! Keeping a program's order in PyTorch's backward pass.
//!
//! Autograd runs each node on the stream of its forward op, and makes a stream wait only for the gradients that it
//! receives. After a node it frees the tensors that the node had saved. The allocator gives their memory to the next
//! node on the stream where they were made, which need not have waited for the reader. So once a pass has met a stream
//! that onestream made, each node waits for the one before it, as if all were on one stream.
//!
//! The profiler's observers are the only call that libtorch makes before every node. They need no GIL.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::path::Path;
use std::sync::OnceLock;

use crate::engine::devices::{DeviceState, Runtime};
use crate::engine::order;
use crate::engine::streams::pool;
use crate::error::{Result, contain};
use crate::os::libraries;
use crate::swallowed::OrWarn;

/// Nothing says when a pass is over, so a thread remembers this many of the latest.
const MAX_PASSES: usize = 1024;
/// `at::RecordScope::BACKWARD_FUNCTION`.
const BACKWARD_NODES: usize = 1;

/// An `at::RecordFunctionCallback`.
#[repr(C)]
struct Observer {
    start: *const c_void,
    end: *const c_void,
    sampling_probability: f64,
    /// One for each kind of call, and then one for each detail that it needs. Those to spare let both lists grow.
    wants: [bool; 40],
}

#[derive(Clone, Copy)]
pub(super) struct Autograd {
    add_observer: unsafe extern "C" fn(Observer) -> u64,
    current_pass: unsafe extern "C" fn() -> i32,
    /// The handle of PyTorch's current stream, or `None` while it is detached.
    current_stream: fn(&DeviceState) -> Result<Option<usize>>,
}

static OBSERVED: OnceLock<(Autograd, &'static Runtime)> = OnceLock::new();

/// A pass on one device.
struct Pass {
    key: (i32, usize),
    /// The stream of its latest node. A counted handle would keep that queue from being reused.
    stream: usize,
    is_ordered: bool,
}

thread_local! {
    /// The latest is at the back. Passes of several callers take turns on autograd's thread, and must still overlap.
    static PASSES: RefCell<VecDeque<Pass>> = const { RefCell::new(VecDeque::new()) };
}

impl Autograd {
    pub fn find(library: &Path, current_stream: fn(&DeviceState) -> Result<Option<usize>>) -> Option<Self> {
        let add_observer = c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE";
        let current_pass = c"_ZN5torch8autograd25get_current_graph_task_idEv";
        // SAFETY: these are the signatures in ATen/record_function.h and torch/csrc/autograd/graph_task.h.
        unsafe {
            Some(Self {
                add_observer: libraries::function(library, add_observer)?,
                current_pass: libraries::function(library, current_pass)?,
                current_stream,
            })
        }
    }

    /// Call it when PyTorch is given a stream. Until then no pass can meet one, and none should pay for the observer.
    #[inline]
    pub fn observe(&self, runtime: &'static Runtime) {
        OBSERVED.get_or_init(|| {
            let (start, end) = (start_of_node as *const c_void, std::ptr::null());
            let wants = std::array::from_fn(|kind| kind == BACKWARD_NODES);
            // SAFETY: the function is a start callback, and the engine's library is never unloaded.
            unsafe { (self.add_observer)(Observer { start, end, sampling_probability: 1.0, wants }) };
            (*self, runtime)
        });
    }

    fn order_node(&self, runtime: &'static Runtime) -> Result<()> {
        // A forked child, or a process that is ending, can still run a pass on the CPU.
        if runtime.gate.is_closed() {
            return Ok(());
        }
        let device = runtime.device(runtime.current_index()?)?;
        let Some(stream) = (self.current_stream)(device)? else { return Ok(()) };
        // SAFETY: it only reads a thread-local.
        let key = (unsafe { (self.current_pass)() }, device.index);
        let mut pass = take_pass(key).unwrap_or(Pass { key, stream, is_ordered: false });
        let outcome = if pass.stream == stream { Ok(()) } else { pass.move_to(device, stream) };
        PASSES.with_borrow_mut(|passes| {
            passes.drain(..passes.len().saturating_sub(MAX_PASSES - 1));
            passes.push_back(pass);
        });
        outcome
    }
}

fn take_pass(key: (i32, usize)) -> Option<Pass> {
    PASSES.with_borrow_mut(|passes| passes.remove(passes.iter().rposition(|pass| pass.key == key)?))
}

impl Pass {
    fn move_to(&mut self, device: &'static DeviceState, stream: usize) -> Result<()> {
        // SAFETY: autograd may use the streams of a pass until its end, so they are live.
        let (last, next) =
            unsafe { (pool::adopt(device, self.stream, None)?, pool::adopt(device, stream, None)?) };
        self.is_ordered |= last.is_made_here() || next.is_made_here();
        // The default stream waits too, since a node that launches nothing there would break the chain.
        if !self.is_ordered || order::wait(&next, &last, false)? {
            self.stream = stream;
        }
        Ok(())
    }
}

extern "C" fn before_node() {
    if let Some((autograd, runtime)) = OBSERVED.get() {
        contain(|| autograd.order_node(runtime)).or_warn("keep the order of a backward pass");
    }
}

// A start callback returns a `std::unique_ptr`, here an empty one, through a hidden pointer. No Rust signature says so.
cfg_if::cfg_if! {
    if #[cfg(target_arch = "aarch64")] {
        #[unsafe(naked)]
        unsafe extern "C" fn start_of_node() {
            std::arch::naked_asm!("str xzr, [x8]", "b {}", sym before_node)
        }
    } else {
        extern "C" fn start_of_node(context: &mut std::mem::MaybeUninit<usize>) -> &mut usize {
            before_node();
            context.write(0)
        }
    }
}
