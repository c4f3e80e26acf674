//! `onestream._native`. It also exports libonestream's C functions, so C++ can link against the wheel.

mod awaiting;
mod calls;
mod check;
mod cupy_slots;
mod current;
mod devices;
mod errors;
mod event;
mod failures;
mod fastcall;
mod follower;
mod frames;
mod frameworks;
mod getter;
mod graph;
mod held;
mod interrupts;
mod logging;
mod main_thread;
mod paddle;
mod partition;
mod pool;
mod sharing;
mod stream;
mod tasks;
mod tvm_ffi;
mod waits;
mod with_blocks;
mod work;

// Only its exported symbols are wanted.
use onestream_capi as _;
use pyo3::prelude::*;

/// The native half of onestream.
#[pymodule(gil_used = false)]
mod _native {
    use pyo3::prelude::*;
    use pyo3::types::PyCapsule;

    #[pymodule_export]
    use crate::awaiting::{Done, Notifier};
    #[pymodule_export]
    use crate::calls::close;
    #[pymodule_export]
    use crate::check::{run_check, trace_line, watch_lines};
    #[pymodule_export]
    use crate::cupy_slots::{patch_cupy, probe_cupy, unpatch_cupy};
    #[pymodule_export]
    use crate::current::{clear_stream, current_stream, default_stream, set_process_stream, set_stream};
    #[pymodule_export]
    use crate::devices::{
        backends, choose_backend_again, device_count, get_device, load_plugin, mem_get_info, min_chunk_size,
        priority_range, resolve_device, set_device, synchronize,
    };
    use crate::errors::Raise;
    #[pymodule_export]
    use crate::event::{Event, borrow_event};
    #[pymodule_export]
    use crate::follower::attach_follower;
    #[pymodule_export]
    use crate::frames::{Frame, running_frame};
    #[pymodule_export]
    use crate::frameworks::{
        attach_adapter, attach_pytorch, detach, holdings, note_pytorch_stream, set_unused,
    };
    #[pymodule_export]
    use crate::graph::Graph;
    #[pymodule_export]
    use crate::main_thread::set_main_thread;
    #[pymodule_export]
    use crate::paddle::{attach_paddle, can_read_paddle};
    #[pymodule_export]
    use crate::partition::{Partition, partition};
    #[pymodule_export]
    use crate::pool::{Lease, StreamPool};
    #[pymodule_export]
    use crate::sharing::{set_unified, shared_stream};
    #[pymodule_export]
    use crate::stream::{Stream, adopt};
    #[pymodule_export]
    use crate::tasks::{watch_asyncio, watch_scheduler};
    #[pymodule_export]
    use crate::tvm_ffi::attach_tvm_ffi;
    #[pymodule_export]
    use crate::with_blocks::{enter_device, exit_method};

    #[pymodule_init]
    #[allow(unsafe_code)]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::calls::package(module.py())?;
        crate::logging::start();
        let table = onestream::__front::table().raise()?.cast_mut();
        // SAFETY: the table and the name are static, and the result is a new reference or null.
        let capsule = unsafe {
            Bound::from_owned_ptr_or_err(
                module.py(),
                pyo3::ffi::PyCapsule_New(table, onestream::__front::CAPSULE_NAME.as_ptr(), None),
            )
        }?;
        module.add("_table", capsule.cast_into::<PyCapsule>()?)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
