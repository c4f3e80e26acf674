//! Traces that were recorded on an H100 give the reports beside them. tests/python/test_gpu_check.py makes both,
//! from tests/races/racy.py, and checks their lines against that file.

use std::path::Path;
use std::process::{Command, Output};

fn checker(arguments: &[&str]) -> Output {
    let traces = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/traces");
    Command::new(env!("CARGO_BIN_EXE_onestream-check")).args(arguments).current_dir(traces).output().unwrap()
}

#[test]
fn each_trace_gives_its_report() {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/traces").read_dir().unwrap();
    let traces: Vec<_> =
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().unwrap() == "trace").collect();
    assert!(traces.len() >= 16);
    for trace in traces {
        let ran = checker(&["--replay", trace.to_str().unwrap()]);
        assert_eq!(
            String::from_utf8(ran.stderr).unwrap(),
            std::fs::read_to_string(trace.with_extension("txt")).unwrap()
        );
        assert_eq!(ran.status.code(), Some(66));
    }
}

#[test]
fn a_suppression_covers_a_race_only_if_both_halves_match() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (lines, status) in [
        ("# why it is harmless\nCuPy", 0),
        ("*reduce_kernel* vs cupy_fill", 0),
        ("racy.py:*", 0),
        ("CuPy vs CuPy\nTriton\nracy.py", 66),
        ("CuPy vs", 125),
    ] {
        std::fs::write(&file, lines).unwrap();
        let ran = checker(&[
            "--suppressions",
            file.path().to_str().unwrap(),
            "--replay",
            "torch_reads_after_cupy.trace",
        ]);
        let said = String::from_utf8(ran.stderr).unwrap();
        assert_eq!(
            (ran.status.code(), said.contains("1 suppressed")),
            (Some(status), status == 0),
            "{lines}: {said}"
        );
    }
}

#[test]
fn a_damaged_trace_or_a_wrong_option_is_an_error_and_no_clean_run() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let unknown_stream =
        r#"1 {"run":{"stream":1,"operation":{"site":{"name":"","library":""},"accesses":[]}}}"#;
    for text in [
        "",
        "onestream trace 2\n",
        "onestream trace 1\n1 {\"run\":",
        &format!("onestream trace 1\n{unknown_stream}"),
    ] {
        std::fs::write(&file, text).unwrap();
        let ran = checker(&["--replay", file.path().to_str().unwrap()]);
        assert!(
            ran.status.code() == Some(125) && String::from_utf8(ran.stderr).unwrap().contains("--record"),
            "{text}"
        );
    }
    for arguments in [
        &[][..],
        &["--jsn", "true"],
        &["--table-mib", "3", "true"],
        &["--replay", "a", "true"],
        &["-m", "pytest"],
    ] {
        let ran = checker(arguments);
        assert!(
            ran.status.code() == Some(125) && String::from_utf8(ran.stderr).unwrap().contains("usage:"),
            "{arguments:?}"
        );
    }
}
