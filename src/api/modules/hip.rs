//! Streams on AMD GPUs, through the HIP runtime.

use crate::backend::Provider;

static PROVIDER: Provider = Provider::built_in("hip");

crate::stream_api!(name: "hip", provider: PROVIDER);
