//! The report, for people.

use super::diagnostic::{Diagnostic, Half, MemoryNote, Stream, verb};
use super::names::{self, counted};
use super::{Report, UnseenKernel};
use crate::trace::{Gap, Line, PINNED_MEMORY, Place, Unseen};

fn quote(lead: &str, line: &Line) -> String {
    let text = std::fs::read(&*line.file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).ok();
    let source = text.as_ref().and_then(|text| text.lines().nth(line.number.checked_sub(1)? as usize));
    let quoted = source.map(|source| format!("      | {}\n", source.trim())).unwrap_or_default();
    format!("    --> {lead}{}\n{quoted}", names::line(line))
}

fn half(which: &str, half: &Half) -> String {
    let Half { access, short_name, library, stream, place, graph_launch, .. } = half;
    let access = access.map(|access| format!("{} by ", verb(access))).unwrap_or_default();
    let made_at = |stream: &Stream| stream.made_at.as_ref().map(|line| format!(" at {}", names::line(line)));
    let made = |stream: &Stream| {
        Some(format!(", made by {}{}", stream.made_by.as_ref()?, made_at(stream).unwrap_or_default()))
    };
    let on = stream
        .as_ref()
        .map(|stream| format!(" ({library}) on {}{}", stream.label, made(stream).unwrap_or_default()));
    let mut text = format!("  {which}: {access}{short_name}{}\n", on.unwrap_or_default());
    let is_own_line = |line: &&Line| Some(*line) != graph_launch.as_ref();
    let lead = if graph_launch.is_some() { "captured at " } else { "" };
    text.extend(
        place.library_line.iter().chain(place.line.iter().filter(is_own_line)).map(|line| quote(lead, line)),
    );
    text.extend(place.callers.iter().map(|line| format!("        called from {}\n", names::line(line))));
    text.extend(graph_launch.iter().map(|line| quote("in a graph launched at ", line)));
    text
}

fn at(place: &Place) -> String {
    let in_library = place.library_line.as_ref().map(|line| format!(" in {}", names::line(line)));
    let line = place.line.as_ref().map(|line| format!(" at {}", names::line(line)));
    line.unwrap_or_default() + &in_library.unwrap_or_default()
}

fn memory(MemoryNote { what, bytes, allocated_at, freed_at, first_allocated_at }: &MemoryNote) -> String {
    let allocated = if what == PINNED_MEMORY { "first allocated" } else { "allocated" };
    let text = format!("  memory: {what} of {}, {allocated}{}\n", counted(*bytes, "byte"), at(allocated_at));
    let freed = freed_at.as_ref().map(|place| format!(" and freed{}", at(place))).unwrap_or_default();
    let earlier =
        |place| format!("    the first used the same addresses, which were allocated{}{freed}\n", at(place));
    text + &first_allocated_at.as_ref().map(earlier).unwrap_or_default()
}

impl Diagnostic {
    pub fn text(&self) -> String {
        let (severity, id) = (if self.is_error { "error" } else { "warning" }, <&str>::from(self.id));
        let mut text = format!("{severity}[{id}]: {}, {}\n", self.message, counted(self.count, "time"));
        text += &half(if self.second.is_some() { "first" } else { "work" }, &self.first);
        text.extend(self.second.iter().map(|second| half("second", second)));
        text.extend(self.memory.iter().map(memory));
        text += &format!("  help: {}\n", self.help);
        text.extend(self.notes.iter().map(|note| format!("  note: {note}\n")));
        text + &format!("  to suppress it: {}\n\n", self.suppression)
    }
}

fn unseen(UnseenKernel { short_name, reason, launches, .. }: &UnseenKernel) -> String {
    let reason = match reason {
        Unseen::TableFull => "the table was full",
        Unseen::NotPatched => "its code could not be instrumented",
        Unseen::Skipped => "it was skipped",
        Unseen::Held => "it could not be waited for",
        Unseen::TensorMap => "it may store through a tensor map",
        Unseen::Layers => "only its first layer was seen",
        Unseen::NoWrite => "it was not seen to write anything",
        Unseen::Tiles => {
            "it was taken to store other tiles than an unordered launch, since it loads other ones"
        }
    };
    format!("    {short_name}, {}: {reason}", counted(*launches, "launch"))
}

fn gap(gap: &Gap) -> String {
    let what = match gap {
        Gap::Textures => "the program reads through textures or surfaces, and those accesses cannot be seen",
        Gap::ConstantMemory => {
            "the program writes to a module's variables, and reads of constant ones cannot be seen"
        }
        Gap::SharedWithProcesses => "memory was shared with other processes, and is not checked between them",
        Gap::PinnedEdges => {
            "a download filled only part of a page of its pinned buffer, and early reads of that part cannot be seen"
        }
        Gap::UnknownGraphNode => "a graph has a kind of node that the checker does not know",
    };
    format!("    {what}")
}

impl Report {
    pub fn text(&self) -> String {
        let operations = counted(self.operations, "operation");
        let mut verdict = match self.races.len() {
            _ if self.has_checked_nothing() => {
                "nothing was checked, since the program ran no operation on a GPU".to_owned()
            }
            0 if self.given_to_tests > 0 => format!("no race outside the tests in {operations}"),
            0 => format!("no race in {operations}"),
            count => format!("{} in {operations}", counted(count, "race")),
        };
        verdict.extend((self.processes > 1).then(|| format!(" of {}", counted(self.processes, "process"))));
        verdict.extend((self.suppressed > 0).then(|| format!(", and {} suppressed", self.suppressed)));
        let mut lines = vec![format!("onestream check: {verdict}")];
        let estimated = || {
            format!(
                "  {} ran at full speed, with accesses estimated from their arguments",
                counted(self.estimated, "launch")
            )
        };
        lines.extend((self.estimated > 0).then(estimated));
        if !(self.unseen.is_empty() && self.not_covered.is_empty()) {
            lines.push("  a race can be missed here:".to_owned());
        }
        lines.extend(self.unseen.iter().map(unseen).chain(self.not_covered.iter().map(gap)));
        lines.extend(
            self.unused_suppressions.iter().map(|line| format!("  this suppression matched nothing: {line}")),
        );
        lines.extend(self.failures.iter().map(|reason| format!("  the check is incomplete: {reason}")));
        lines.extend(self.program_failure.iter().map(|failure| format!("  the program {failure}")));
        self.races.iter().chain(&self.warnings).map(Diagnostic::text).collect::<String>()
            + &lines.join("\n")
            + "\n"
    }
}
