//! What the host says of its processor and memory.

use crate::backend::MemoryInfo;
use crate::{Error, Result};

const MAX_DEVICES: usize = 1024;

pub(super) fn device_count() -> Result<usize> {
    let setting = std::env::var_os("ONESTREAM_CPU_DEVICES").unwrap_or_default();
    let setting = setting.to_string_lossy();
    match setting.trim() {
        "" => Ok(1),
        text => text.parse().ok().filter(|count| (1..=MAX_DEVICES).contains(count)).ok_or_else(|| {
            Error::invalid(format!(
                "ONESTREAM_CPU_DEVICES is {text:?}: set it to a number from 1 to {MAX_DEVICES}"
            ))
        }),
    }
}

pub(super) fn processor_name() -> String {
    field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned())
}

pub(super) fn memory() -> Result<MemoryInfo> {
    let bytes =
        |key| Some(field("/proc/meminfo", key)?.trim_end_matches(" kB").parse::<usize>().ok()? * 1024);
    let figures = bytes("MemTotal").zip(bytes("MemAvailable"));
    let (total, free) =
        figures.ok_or_else(|| Error::unavailable("/proc/meminfo cannot be read: mount /proc"))?;
    Ok(MemoryInfo { total, free })
}

fn field(file: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(key))?.split_once(':')?;
    Some(value.trim().to_owned())
}
