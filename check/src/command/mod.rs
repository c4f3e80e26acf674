//! The command, which `onestream-check` and `python -m onestream check` both are.

pub(crate) mod child;
mod intake;
mod options;
mod saved;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use intake::Intake;
use options::Options;
use saved::{Ending, Saved};

use crate::report::Report;
use crate::{lock, nvidia};

/// The exit status for races, as ThreadSanitizer's is.
const RACES: u8 = 66;
/// That for a check that could not be made, as `env` and `timeout` have for their own failures.
const NO_CHECK: u8 = 125;

/// What differs between the two commands.
pub struct Front {
    /// The shared library that has the recorder.
    pub recorder: PathBuf,
    /// Set if the program is a Python one.
    pub python: Option<Python>,
    /// Folders of Python packages, in which NVIDIA's may lie.
    pub packages: Vec<PathBuf>,
}

/// How to run a Python program.
pub struct Python {
    /// The interpreter.
    pub interpreter: PathBuf,
    /// The folder of the `sitecustomize` module that tells the recorder each thread's line.
    pub site: PathBuf,
}

/// Runs the command with the arguments after its name, and returns its exit status.
pub fn run(front: &Front, arguments: Vec<OsString>) -> u8 {
    let is_python = front.python.is_some();
    let outcome = match options::parse(arguments, is_python) {
        Ok(Some(options)) => check(front, &options),
        Ok(None) => Ok(u8::from(write!(std::io::stdout(), "{}", options::usage(is_python)).is_err())),
        Err(mistake) => Err(format!("{mistake}\n{}", options::usage(is_python))),
    };
    outcome.unwrap_or_else(|reason| {
        let _ = writeln!(std::io::stderr(), "onestream check: {reason}");
        NO_CHECK
    })
}

fn program(front: &Front, options: &Options) -> Result<Command, String> {
    let Some(Python { interpreter, site }) = &front.python else {
        let mut command = Command::new(&options.program[0]);
        command.args(&options.program[1..]);
        return Ok(command);
    };
    let (mut command, first) = (Command::new(interpreter), &options.program[0]);
    if first == "-m" {
        command.env("ONESTREAM_CHECK_MODULE", &options.program[1]);
    } else if !std::fs::exists(first).unwrap_or(false) {
        return Err(format!(
            "there is no script {}: check its path, or use -m for a module",
            first.display()
        ));
    }
    let earlier = std::env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
    let path = std::env::join_paths(
        [site.clone()].into_iter().chain(earlier.iter().flat_map(std::env::split_paths)),
    );
    command.args(&options.program).env("PYTHONPATH", path.map_err(|cause| cause.to_string())?);
    Ok(command)
}

fn check(front: &Front, options: &Options) -> Result<u8, String> {
    let mut intake = Intake::default();
    options.suppressions.iter().try_for_each(|path| intake.suppressions.read(path))?;
    let (mut output, ending) = match &options.replay {
        Some(path) => intake.replay(path).and_then(|ending| Ok((open_output(options)?, ending)))?,
        None => {
            let mut program = program(front, options)?;
            nvidia::prepare(front, &options.watching, &mut program)?;
            if options.json && options.output.is_none() {
                program.stdout(std::io::stderr());
            }
            // Both are opened before the run, which may be long.
            intake.saved = options.record.as_deref().map(Saved::create).transpose()?;
            let (output, status) = (open_output(options)?, child::run(program, &intake)?);
            if let Some(Err(reason)) = intake.saved.as_ref().map(|saved| saved.finish(status)) {
                lock(&intake.findings).fail(reason);
            }
            (output, Ending::Program(status))
        }
    };
    let mut findings = lock(&intake.findings);
    let (status, failure) = match ending {
        Ending::Program(status) => (status, describe_failure(status)),
        Ending::Unknown => (
            ExitStatus::default(),
            Some("may have failed, and the trace may be incomplete: version 1 does not say".to_owned()),
        ),
        Ending::CutShort => {
            findings.fail("the trace is cut short, since it has no end mark".to_owned());
            (ExitStatus::default(), None)
        }
    };
    let report =
        Report::new(&findings, &intake.suppressions, failure, |counted| !counted.unclaimed.is_empty());
    let text = if options.json { report.json() } else { report.text() };
    let written = output.write_all(text.as_bytes()).and_then(|()| output.flush());
    written.map_err(|cause| format!("the report could not be written ({cause})"))?;
    Ok(exit_status(&report, status))
}

fn describe_failure(status: ExitStatus) -> Option<String> {
    match (status.code(), status.signal()) {
        (Some(0), _) => None,
        (Some(code), _) => Some(format!("failed with status {code}")),
        (None, signal) => Some(format!("was ended by signal {}", signal.unwrap_or(0))),
    }
}

fn open_output(options: &Options) -> Result<Box<dyn Write>, String> {
    const STARTS: [&str; 6] =
        ["error[", "warning[", "error: race", "onestream check: ", "{\n  \"races\"", "{\n  \"failures\""];
    Ok(match &options.output {
        Some(path) => Box::new(saved::create(path, "--output", |start| {
            STARTS.iter().any(|ours| start.starts_with(ours))
        })?),
        None if options.json => Box::new(std::io::stdout()),
        None => Box::new(std::io::stderr()),
    })
}

fn exit_status(report: &Report, program: ExitStatus) -> u8 {
    match program.code().or(program.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8 {
        _ if !report.races.is_empty() => RACES,
        _ if !report.failures.is_empty() => NO_CHECK,
        0 if report.has_checked_nothing() => NO_CHECK,
        // The program's own must not be taken for one of the checker's.
        RACES | NO_CHECK => 1,
        own => own,
    }
}
