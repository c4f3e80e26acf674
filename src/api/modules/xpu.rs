//! Streams on Kunlunxin XPUs, through the vendor's CUDA-compatible runtime.

use crate::backend::Provider;

static PROVIDER: Provider = Provider::built_in("xpu");

crate::stream_api!(name: "xpu", provider: PROVIDER);
