//! Streams on AMD GPUs, through the HIP runtime.

static PROVIDER: crate::backend::Provider = crate::backend::Provider::built_in("hip");

crate::stream_api!(name: "hip", provider: PROVIDER);
