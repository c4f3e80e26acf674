//! Device names, as people type them.

use std::fmt;
use std::str::FromStr;

use super::built_in::{self, BuiltIn};
use crate::error::{Error, Result};

const NAME_BYTES: usize = 32;

/// A backend's name, held inline so that [`Device`] is `Copy` and parsing allocates nothing.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[repr(C)]
pub(crate) struct Name([u8; NAME_BYTES]);

impl Name {
    pub fn parse(text: &str) -> Result<Self> {
        let text = built_in::find(text).map_or(text, |known| known.name);
        let well_formed = text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if !well_formed || text.len() > NAME_BYTES {
            return Err(Error::invalid(format!(
                "{text:?} is not a backend's name: write a letter, then at most {} letters, digits, '_', '-' \
                 or '.', as in \"cuda\" or \"cpu\"",
                NAME_BYTES - 1
            )));
        }
        let mut bytes = [0; NAME_BYTES];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        Ok(Self(bytes))
    }

    pub fn as_str(&self) -> &str {
        let len = self.0.iter().position(|byte| *byte == 0).unwrap_or(NAME_BYTES);
        std::str::from_utf8(&self.0[..len]).unwrap_or_default()
    }

    pub fn built_in(&self) -> Option<&'static BuiltIn> {
        built_in::find(self.as_str())
    }

    #[cold]
    pub fn no_such_device(&self, index: usize, count: usize) -> Error {
        let name = self.as_str();
        Error::invalid(format!(
            "there is no {name}:{index}: {name} has {count} device(s), so use an index below {count}"
        ))
        .during(name, "device")
    }

    pub fn is_taken(&self) -> Error {
        Error::invalid(format!("a backend called {} exists already: choose another name", self.as_str()))
    }
}

/// A device of any backend, such as `cuda:0` or `FakeCPU:1`. Without an index it means that backend's
/// current device.
///
/// Parsing only reads the text; whether the device exists is checked where it is used.
///
/// ```
/// let device: onestream::Device = " GPU:1 ".parse()?;
/// assert_eq!((device.backend(), device.index()), ("cuda", Some(1)));
/// # Ok::<(), onestream::Error>(())
/// ```
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Device {
    pub(crate) name: Name,
    pub(crate) index: Option<usize>,
}

impl Device {
    /// The device `index` of a backend or plugin type; `None` is its current device.
    ///
    /// # Errors
    /// `InvalidArgument` unless the name is a letter and then at most 31 letters, digits, `_`, `-` or `.`.
    pub fn new(backend: &str, index: Option<usize>) -> Result<Self> {
        Ok(Self { name: Name::parse(backend)?, index })
    }

    /// The backend's name, or the plugin's device type.
    pub fn backend(&self) -> &str {
        self.name.as_str()
    }

    /// The index, if one was given.
    pub fn index(&self) -> Option<usize> {
        self.index
    }

    /// The error for a stream of this device where one of `wanted` is needed.
    #[cold]
    pub(crate) fn is_not(self, wanted: Self, operation: &str) -> Error {
        Error::invalid(format!("the stream is on {self}, not on {wanted}: use a stream of {wanted}"))
            .during(wanted.backend(), operation)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((backend, index)) = text.split_once(':') else {
            return Self::new(text.trim(), None);
        };
        let index = index.trim();
        match index.parse() {
            Ok(number) if !index.starts_with('+') => Self::new(backend.trim(), Some(number)),
            _ => Err(Error::invalid(format!(
                "{text:?} is not a device: after the colon write an index from 0 up, as in \"cuda:0\""
            ))),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => f.pad(&format!("{}:{index}", self.backend())),
            None => f.pad(self.backend()),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}

/// How the crate root's functions take a device: a [`Device`], its text, an index, or `None`.
///
/// An index and `None`, which is the current device, name no backend. They mean [`native`](crate::native), the one
/// that the Cargo features picked. Any crate of a program can add a feature, so a library should name its backend.
pub trait ToDevice {
    /// The device that this names.
    ///
    /// # Errors
    /// `InvalidArgument` for text that is malformed, and `Unavailable` if `native` is meant and does not open.
    fn to_device(&self) -> Result<Device>;
}

impl ToDevice for Device {
    #[inline]
    fn to_device(&self) -> Result<Device> {
        Ok(*self)
    }
}

impl ToDevice for str {
    fn to_device(&self) -> Result<Device> {
        self.parse()
    }
}

impl ToDevice for String {
    fn to_device(&self) -> Result<Device> {
        self.parse()
    }
}

impl<T: ToDevice + ?Sized> ToDevice for &T {
    #[inline]
    fn to_device(&self) -> Result<Device> {
        (**self).to_device()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn parses_what_people_type() {
        for (typed, meant) in [
            ("cuda", "cuda"),
            ("gpu:0", "cuda:0"),
            ("CUDA:1", "cuda:1"),
            ("  cpu : 2\n", "cpu:2"),
            ("ROCm:3", "hip:3"),
            ("FakeCPU:1", "FakeCPU:1"),
        ] {
            assert_eq!(typed.parse::<Device>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn refuses_malformed_names() {
        let long = "x".repeat(33);
        for typed in
            ["", ":0", "0", "cuda:", "cuda:-1", "cuda:+1", "cuda:0:1", "cuda 0", "cüda", "a\0", &long]
        {
            assert_eq!(typed.parse::<Device>().unwrap_err().kind(), ErrorKind::InvalidArgument, "{typed}");
        }
    }
}
