//! Reading traces, live or saved, into the findings.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use crate::analysis::Analysis;
use crate::findings::Findings;
use crate::lock;
use crate::trace::Message;

/// The first line of a saved trace. Each further one is a process's number, a space and a message.
const HEADER: &str = "onestream trace 1";

pub struct Saved(Mutex<BufWriter<File>>);

impl Saved {
    pub fn create(path: &Path) -> Result<Self, String> {
        let start =
            |mut file: File| writeln!(file, "{HEADER}").map(|()| Self(Mutex::new(BufWriter::new(file))));
        File::create(path)
            .and_then(start)
            .map_err(|cause| format!("{} cannot be written ({cause}): choose another file", path.display()))
    }

    pub fn finish(&self) -> Result<(), String> {
        lock(&self.0).flush().map_err(unsaved)
    }
}

fn unsaved(cause: std::io::Error) -> String {
    format!("the trace could not be saved ({cause})")
}

fn take(line: &str, analysis: &mut Analysis, findings: &Mutex<Findings>) -> Result<(), String> {
    let message: Message =
        serde_json::from_str(line).map_err(|cause| format!("a message is malformed ({cause})"))?;
    lock(findings).note(&message);
    analysis.step(message)?.into_iter().for_each(|race| lock(findings).add(race));
    Ok(())
}

/// Reads one process's trace to its end, also after a failure, so that the process is never held up.
pub fn follow(source: impl Read, process: u64, findings: &Mutex<Findings>, saved: Option<&Saved>) {
    let (mut source, mut line, mut analysis) = (BufReader::new(source), String::new(), Analysis::default());
    // A last line without its end is that of a process that was killed while it wrote.
    while source.read_line(&mut line).is_ok() && line.ends_with('\n') {
        let written =
            saved.map_or(Ok(()), |saved| write!(lock(&saved.0), "{process} {line}").map_err(unsaved));
        if let Err(reason) = take(&line, &mut analysis, findings).and(written) {
            lock(findings).fail(reason);
        }
        line.clear();
    }
}

pub fn replay(path: &Path, findings: &Mutex<Findings>) -> Result<(), String> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        format!("{} is no trace that can be read ({cause}): make one with --record", path.display())
    };
    let mut lines = BufReader::new(File::open(path).map_err(|cause| unreadable(&cause))?).lines();
    if lines.next().and_then(Result::ok).as_deref() != Some(HEADER) {
        return Err(unreadable(&format!("it does not begin with {HEADER:?}")));
    }
    let mut processes = FxHashMap::<String, Analysis>::default();
    for (line, number) in lines.zip(2..) {
        let line = line.map_err(|cause| unreadable(&cause))?;
        let (process, message) = line.split_once(' ').unwrap_or_default();
        take(message, processes.entry(process.to_owned()).or_default(), findings)
            .map_err(|cause| unreadable(&format!("line {number}: {cause}")))?;
    }
    lock(findings).processes = processes.len() as u64;
    Ok(())
}
