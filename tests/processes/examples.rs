//! The example programs, on whichever backend is native. `cargo test` builds them beside this program.

use std::process::Command;

use crate::support::*;

/// Whether it succeeded, and what it printed.
fn example(name: &str, arguments: &[&str]) -> Outcome<(bool, String)> {
    let program = std::env::current_exe().unwrap().parent().unwrap().join("../examples").join(name);
    need(program.exists(), "the examples are not built")?;
    let output = Command::new(program)
        .args(arguments)
        .env("LD_LIBRARY_PATH", doubles().join("cuda"))
        .env("PIPELINE_ON_HOST", "1")
        .env("ONESTREAM_HIP_LIBRARY", doubles().join("hip/libamdhip64.so"))
        .env("ONESTREAM_XPU_LIBRARY", doubles().join("xpu/libcudart.so"))
        .env("CUSTOM_DEVICE_ROOT", doubles().join("example"))
        .output()
        .unwrap();
    Ok((
        output.status.success(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
    ))
}

#[track_caller]
fn expect((succeeded, text): (bool, String), success: bool, words: &str) {
    assert!(succeeded == success && text.contains(words), "{text}");
}

cases! {
    fn the_pipeline_takes_any_file() {
        let file = std::env::temp_dir().join(format!("onestream-input-{}", std::process::id()));
        for len in [0, 3, (4 << 20) + 1] {
            std::fs::write(&file, Vec::from_iter((0..len).map(|index: u32| (index % 251) as u8))).unwrap();
            let outcome = example("pipeline", &[file.to_str().unwrap()]);
            std::fs::remove_file(&file).unwrap();
            expect(outcome?, true, &format!("{len} bytes in {} chunks\nresult:     equal", len.div_ceil(4 << 20)));
        }
        expect(example("pipeline", &["/nonesuch"])?, false, "cannot open /nonesuch");
        expect(example("pipeline", &["/"])?, false, "cannot read /");
    }

    fn the_other_examples_run() {
        expect(example("devices", &[])?, true, "cpu:0");
        expect(example("server", &[])?, true, &format!("32 requests answered on {}", onestream::native::NAME));
    }
}
