/// A sentence of documentation that names the vendors' functions behind a call, with links to their manuals.
macro_rules! vendor_call {
    (stream, $($names:tt)*) => { vendor_call!("STREAM", "stream_management", $($names)*) };
    (event, $($names:tt)*) => { vendor_call!("EVENT", "event_management", $($names)*) };
    (device, $($names:tt)*) => { vendor_call!("CTX", "device_management", $($names)*) };
    (memory, $($names:tt)*) => { vendor_call!("MEM", "memory_management", $($names)*) };
    (graph, $($names:tt)*) => { vendor_call!("GRAPH", "graph_management", $($names)*) };
    ($cuda_page:literal, $hip_page:literal, $cuda:literal, $hip:literal) => {
        concat!(
            "It calls [`", $cuda, "`](https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__", $cuda_page,
            ".html) on cuda, and [`", $hip, "`](https://rocm.docs.amd.com/projects/HIP/en/latest/reference/",
            "hip_runtime_api/modules/", $hip_page, ".html) on hip."
        )
    };
}
