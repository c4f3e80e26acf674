//! Streams on host threads. This backend is always there.

use crate::backend::Provider;

static PROVIDER: Provider = Provider::built_in("cpu");

crate::stream_api!(name: "cpu", provider: PROVIDER);
