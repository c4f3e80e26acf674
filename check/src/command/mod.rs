//! The command, which `onestream-check` and `python -m onestream check` both are.

pub(crate) mod child;
mod intake;
mod options;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Mutex;

use intake::Saved;
use options::Options;

use crate::findings::Findings;
use crate::suppressions::Suppressions;
use crate::{lock, nvidia, report};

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
    let mut suppressions = Suppressions::default();
    options.suppressions.iter().try_for_each(|path| suppressions.read(path))?;
    let findings = Mutex::new(Findings::new(suppressions));
    let (mut output, status) = match &options.replay {
        Some(path) => {
            intake::replay(path, &findings)?;
            (open_output(options)?, ExitStatus::default())
        }
        None => {
            let mut program = program(front, options)?;
            nvidia::prepare(front, options.table_mib, &options.skip, &mut program)?;
            if options.json && options.output.is_none() {
                program.stdout(std::io::stderr());
            }
            // Both are opened before the run, which may be long.
            let (output, saved) =
                (open_output(options)?, options.record.as_deref().map(Saved::create).transpose()?);
            let status = child::run(program, &findings, saved.as_ref())?;
            if let Some(Err(reason)) = saved.as_ref().map(Saved::finish) {
                lock(&findings).fail(reason);
            }
            (output, status)
        }
    };
    let findings = lock(&findings);
    let ending = match (status.code(), status.signal()) {
        (Some(0), _) => None,
        (Some(code), _) => Some(format!("failed with status {code}")),
        (None, signal) => Some(format!("was ended by signal {}", signal.unwrap_or(0))),
    };
    let word = if options.json { report::json } else { report::text };
    let written =
        output.write_all(word(&findings, ending.as_deref()).as_bytes()).and_then(|()| output.flush());
    written.map_err(|cause| format!("the report could not be written ({cause})"))?;
    Ok(exit_status(&findings, status))
}

fn open_output(options: &Options) -> Result<Box<dyn Write>, String> {
    Ok(match &options.output {
        Some(path) => Box::new(std::fs::File::create(path).map_err(|cause| {
            format!("{} cannot be written ({cause}): choose another file", path.display())
        })?),
        None if options.json => Box::new(std::io::stdout()),
        None => Box::new(std::io::stderr()),
    })
}

fn exit_status(findings: &Findings, program: ExitStatus) -> u8 {
    match program.code().or(program.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8 {
        _ if findings.races().next().is_some() => RACES,
        _ if !findings.failures.is_empty() => NO_CHECK,
        // The program's own must not pass for one of ours.
        RACES | NO_CHECK => 1,
        own => own,
    }
}
