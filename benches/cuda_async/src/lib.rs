//! NVIDIA's cuda-async as a contender, which benches/peers loads.

use cuda_async::device_operation::{value, with_context};

/// Sets 64 bytes and awaits that, `count` times.
///
/// # Safety
/// `address` must have 64 bytes of device 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn memset_then_await(count: usize, address: u64) {
    for _ in 0..count {
        let memset = with_context(|context| {
            // SAFETY: by this function's contract.
            value(unsafe {
                cuda_core::sys::cuMemsetD8Async(address, 1, 64, context.get_cuda_stream().cu_stream())
            })
        });
        assert_eq!(futures_executor::block_on(memset.into_future()).unwrap(), 0);
    }
}
