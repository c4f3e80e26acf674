//! What needs a process of its own: loading, limits, frameworks, and the examples.
#![allow(unsafe_code)]

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

macro_rules! cases {
    ($(fn $name:ident() $body:block)*) => {
        $(fn $name() -> Outcome {
            $body;
            Ok(())
        })*
        pub const CASES: &[(&str, fn() -> Outcome)] = &[$((stringify!($name), $name)),*];
    };
}

mod cpu;
mod engine;
mod examples;
#[cfg(feature = "cuda")]
mod frameworks;
mod loading;
#[cfg(feature = "custom-device")]
mod plugins;
mod providers;

fn main() {
    support::doubles();
    let files = [
        ("cpu", cpu::CASES),
        ("engine", engine::CASES),
        ("providers", providers::CASES),
        ("examples", examples::CASES),
        ("loading", loading::CASES),
        #[cfg(feature = "cuda")]
        ("frameworks", frameworks::CASES),
        #[cfg(feature = "custom-device")]
        ("plugins", plugins::CASES),
    ];
    let cases = files.into_iter().flat_map(|(file, cases)| {
        cases.iter().map(move |&(name, test)| support::Case {
            name: format!("{file}::{name}"),
            alone: true,
            body: Box::new(test),
        })
    });
    support::run(cases.collect());
}
