//! Streams on Kunlunxin XPUs, through the vendor's CUDA-compatible runtime.

static PROVIDER: crate::backend::Provider = crate::backend::Provider::built_in("xpu");

crate::stream_api!(name: "xpu", provider: PROVIDER);
