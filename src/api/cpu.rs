//! Streams on host threads. This backend is always there.

static PROVIDER: crate::backend::Provider = crate::backend::Provider::built_in("cpu");

crate::stream_api!(name: "cpu", provider: PROVIDER);
