//! What the host says of its processor and memory.

use crate::error::{Error, Result};

pub(crate) fn processor_name() -> String {
    field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned())
}

/// The total and the available bytes.
pub(crate) fn memory() -> Result<(usize, usize)> {
    let bytes =
        |key| Some(field("/proc/meminfo", key)?.trim_end_matches(" kB").parse::<usize>().ok()? * 1024);
    let figures = bytes("MemTotal").zip(bytes("MemAvailable"));
    figures.ok_or_else(|| Error::unavailable("/proc/meminfo cannot be read: mount /proc"))
}

fn field(file: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(key))?.split_once(':')?;
    Some(value.trim().to_owned())
}
