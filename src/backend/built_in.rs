//! The one list of the backends that come with the crate.
//!
//! To add one: write its module, add its row here, and give it a Cargo feature and a module in src/api.

use super::interface::Backend;
use crate::error::{Error, Result};

/// Loads a driver.
pub(crate) type Open = fn() -> Result<Box<dyn Backend>>;

/// Where a built-in name's devices come from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The host itself. It has no driver whose state a fork could break, so a child opens it afresh.
    Host(Open),
    /// A vendor's driver; `None` without the Cargo feature.
    Driver(Option<Open>),
    /// The name stands for whichever plugin was loaded first.
    Plugins,
}

pub(crate) struct BuiltIn {
    pub name: &'static str,
    /// What else people type for it.
    pub aliases: &'static [&'static str],
    pub feature: &'static str,
    /// The operating systems that it works on.
    pub systems: &'static [&'static str],
    pub source: Source,
}

macro_rules! driver {
    ($module:ident, $feature:literal, $aliases:expr, $systems:expr) => {{
        #[cfg(feature = $feature)]
        let open: Option<Open> = Some(super::$module::open);
        #[cfg(not(feature = $feature))]
        let open = None;
        BuiltIn {
            name: stringify!($module),
            aliases: $aliases,
            feature: $feature,
            systems: $systems,
            source: Source::Driver(open),
        }
    }};
}

pub(crate) const PLUGINS: BuiltIn = BuiltIn {
    name: "custom",
    aliases: &[],
    feature: "custom-device",
    systems: &["linux"],
    source: Source::Plugins,
};

/// In the order in which a program that names no backend tries them.
pub(crate) static ALL: [BuiltIn; 5] = [
    driver!(cuda, "cuda", &["gpu"], &["linux", "windows"]),
    driver!(hip, "hip", &["rocm"], &["linux"]),
    driver!(xpu, "xpu", &[], &["linux"]),
    PLUGINS,
    BuiltIn {
        name: "cpu",
        aliases: &[],
        feature: "",
        systems: &["linux", "macos", "windows"],
        source: Source::Host(super::cpu::open),
    },
];

/// The backend that `text` is the name or an alias of, in any case.
pub(crate) fn find(text: &str) -> Option<&'static BuiltIn> {
    ALL.iter()
        .find(|known| [known.name].iter().chain(known.aliases).any(|name| name.eq_ignore_ascii_case(text)))
}

impl BuiltIn {
    pub fn check_system(&self) -> Result<()> {
        crate::os::system::require(self.name, self.systems)
    }

    pub fn not_compiled_in(&self) -> Error {
        let Self { name, feature, .. } = self;
        let which = if *name == "xpu" { " (Kunlunxin's, not Intel's)" } else { "" };
        Error::unavailable(format!(
            "{name}{which} is not compiled in: enable onestream's Cargo feature `{feature}`"
        ))
    }
}
