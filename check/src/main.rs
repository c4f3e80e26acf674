//! `onestream-check PROGRAM ARGS`

use onestream_check::command::{self, Front};

fn main() -> std::process::ExitCode {
    let folder = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    // Beside the program in cargo's target folder, and in PREFIX/lib once installed.
    let places = ["", "../lib"]
        .map(|place| folder.clone().unwrap_or_default().join(place).join("libonestream_check.so"));
    let recorder = places.iter().find(|place| place.exists()).unwrap_or(&places[1]).clone();
    command::run(
        &Front { recorder, python: None, packages: Vec::new() },
        std::env::args_os().skip(1).collect(),
    )
    .into()
}
