//! Wording the findings, for people and as JSON.

use std::path::Path;

use serde_json::{Value, json};

use crate::analysis::{Race, Seen, StreamLabel};
use crate::findings::{Counted, Findings, demangle};
use crate::trace::{Access, Line, StreamKind, Unseen};

/// Templates make kernels' names run to many lines. The JSON has them whole.
const LONGEST_NAME: usize = 96;

pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let ending = if noun.ends_with(['h', 's']) { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { ending })
}

fn short_name(symbol: &str) -> String {
    let whole = demangle(symbol).replace("at::native::", "").replace("(anonymous namespace)::", "");
    // Numba's names end in tags that encode its compiler's flags.
    let name = whole.split("[abi:").next().unwrap_or_default();
    let namespaces = name.split('<').next().and_then(|head| head.rfind("::")).map_or(0, |end| end + 2);
    let name = if name.len() > LONGEST_NAME { &name[namespaces..] } else { name };
    name.char_indices().nth(LONGEST_NAME).map_or(name.to_owned(), |(end, _)| format!("{}...", &name[..end]))
}

fn is_per_thread(stream: &StreamLabel) -> bool {
    stream.handle == 0 && stream.kind == StreamKind::Blocking
}

fn stream_name(stream: &StreamLabel) -> String {
    match (&stream.name, stream.kind) {
        (Some(name), _) => format!("stream {name:?}"),
        (None, StreamKind::Default) => "the default stream".to_owned(),
        (None, _) if is_per_thread(stream) => "a per-thread default stream".to_owned(),
        (None, _) => format!("stream {:#x}", stream.handle),
    }
}

fn place(line: &Line) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    format!(
        "{}:{}",
        Path::new(&line.file).strip_prefix(here).unwrap_or(line.file.as_ref()).display(),
        line.number
    )
}

/// The line at which the operation was put into its stream.
fn submitted_at(seen: &Seen) -> Option<&Line> {
    seen.graph.as_ref().map_or(seen.site.line.as_ref(), |(_, launch)| launch.as_ref())
}

fn is_within_graph(Race { first: (_, first), second: (_, second), .. }: &Race) -> bool {
    first.graph.as_ref().zip(second.graph.as_ref()).is_some_and(|((one, _), (other, _))| one == other)
}

fn verb(access: Access) -> &'static str {
    match access {
        Access::Read => "read",
        Access::Atomic => "atomic update",
        Access::Write => "write",
    }
}

fn help(race: &Race) -> String {
    let (first, second) = (&race.first.1, &race.second.1);
    let before = |line: Option<&Line>| {
        line.map_or("before the second".to_owned(), |line| format!("before {}", place(line)))
    };
    if is_within_graph(race) {
        let line = before(second.site.line.as_ref());
        return format!(
            "they are on two branches of one graph: make the second's stream wait for the first's {line}, in the capture"
        );
    }
    if [first, second].iter().all(|seen| is_per_thread(&seen.stream)) {
        return format!(
            "each thread has a default stream of its own: make the second's wait for the first's {}",
            before(submitted_at(second))
        );
    }
    format!(
        "make {} wait for {} {}",
        stream_name(&second.stream),
        stream_name(&first.stream),
        before(submitted_at(second))
    )
}

fn notes(race: &Race) -> Vec<String> {
    let mut notes = Vec::new();
    for (which, (access, seen), (_, other)) in
        [("first", &race.first, &race.second), ("second", &race.second, &race.first)]
    {
        let subject =
            format!("the {which} {}", if seen.site.name.contains(' ') { "operation" } else { "kernel" });
        match &seen.current {
            Some(current) => notes.push(format!(
                "{subject} went to the default stream while {} was current: give it the current stream, or call onestream.unify()",
                stream_name(current)
            )),
            None if seen.stream.kind == StreamKind::Default && other.stream.kind == StreamKind::NonBlocking => {
                notes.push("the default stream and a non-blocking stream do not wait for each other".to_owned());
            }
            None => {}
        }
        if seen.is_estimate {
            notes.push(format!("{subject}'s {} is worked out from its tensor maps", verb(*access)));
        }
    }
    if race.second.0 == Access::Write && race.second.1.site.library == "PyTorch" && !is_within_graph(race) {
        let stream = stream_name(&race.first.1.stream);
        notes.push(format!(
            "if a tensor was freed in between and its memory reused, call record_stream on it with {stream}"
        ));
    }
    notes
}

fn quote(lead: &str, line: &Line) -> String {
    let text = std::fs::read_to_string(&line.file).ok();
    let source = text.as_ref().and_then(|text| text.lines().nth(line.number.checked_sub(1)? as usize));
    let quoted = source.map(|source| format!("       | {}\n", source.trim())).unwrap_or_default();
    format!("     --> {lead}{}\n{quoted}", place(line))
}

fn half_text(which: &str, (access, seen): &(Access, Seen)) -> String {
    let (name, stream) = (short_name(&seen.site.name), stream_name(&seen.stream));
    let head = format!("  {which}: {} by {name} ({}) on {stream}\n", verb(*access), seen.site.library);
    let lines = match &seen.graph {
        None => vec![("", &seen.site.line)],
        Some((_, launch)) => vec![("captured at ", &seen.site.line), ("in a graph launched at ", launch)],
    };
    lines
        .into_iter()
        .filter_map(|(lead, line)| Some(quote(lead, line.as_ref()?)))
        .fold(head, |text, line| text + &line)
}

fn race_text(Counted { race, count, .. }: &Counted) -> String {
    let [first, second] = [race.first.0, race.second.0]
        .map(|access| format!("{} {}", if access == Access::Atomic { "an" } else { "a" }, verb(access)));
    let (len, times) = (counted(race.len, "byte"), counted(*count, "time"));
    let notes: String = notes(race).iter().map(|note| format!("  note: {note}\n")).collect();
    format!(
        "error: race between {first} and {second} of {len} at {:#x}, {times}\n{}{}  help: {}\n{notes}\n",
        race.address,
        half_text("first", &race.first),
        half_text("second", &race.second),
        help(race)
    )
}

fn explain(reason: Unseen) -> &'static str {
    match reason {
        Unseen::TableFull => "the table was full: raise --table-mib",
        Unseen::NotPatched => "its code could not be instrumented",
        Unseen::Skipped => "it was skipped",
        Unseen::Held => "its stream was waiting for the host",
        Unseen::TensorMap => "it may store through a tensor map",
        Unseen::Layers => "only its first layer was seen",
        Unseen::NoWrite => "it was not seen to write anything",
    }
}

/// `ending` says how the program failed, if it did.
pub fn text(findings: &Findings, ending: Option<&str>) -> String {
    let races: String = findings.races().map(race_text).collect();
    let verdict = match findings.races().count() {
        _ if findings.operations == 0 => {
            "nothing was checked, since the program ran no operation on a GPU".to_owned()
        }
        0 => format!("no race in {}", counted(findings.operations, "operation")),
        count => format!("{} in {}", counted(count, "race"), counted(findings.operations, "operation")),
    };
    let processes =
        (findings.processes > 1).then(|| format!(" of {}", counted(findings.processes, "process")));
    let suppressed =
        (findings.suppressed() > 0).then(|| format!(", and {} suppressed", findings.suppressed()));
    let mut lines = vec![format!(
        "onestream check: {verdict}{}{}",
        processes.unwrap_or_default(),
        suppressed.unwrap_or_default()
    )];
    if !findings.unseen.is_empty() {
        lines.push(
            "  a race of these kernels can be missed, since not all their accesses were seen:".to_owned(),
        );
    } else if findings.operations > 0 {
        lines.push("  the accesses of every kernel were seen".to_owned());
    }
    for ((reason, symbol), count) in &findings.unseen {
        lines.push(format!(
            "    {}, {}: {}",
            short_name(symbol),
            counted(*count, "launch"),
            explain(*reason)
        ));
    }
    lines.extend(findings.failures.iter().map(|reason| format!("  the check is incomplete: {reason}")));
    lines.extend(ending.map(|ending| format!("  the program {ending}")));
    races + &lines.join("\n") + "\n"
}

fn half_json((access, seen): &(Access, Seen)) -> Value {
    json!({
        "access": access,
        "operation": demangle(&seen.site.name),
        "library": seen.site.library,
        "stream": { "name": seen.stream.name, "handle": seen.stream.handle, "kind": seen.stream.kind },
        "line": seen.site.line.as_ref().or(submitted_at(seen)),
        "graph_launch": seen.graph.as_ref().and_then(|(_, line)| line.as_ref()),
    })
}

pub fn json(findings: &Findings, ending: Option<&str>) -> String {
    let race = |Counted { race, count, .. }: &Counted| {
        json!({
            "first": half_json(&race.first),
            "second": half_json(&race.second),
            "address": race.address,
            "bytes": race.len,
            "count": count,
            "help": help(race),
            "notes": notes(race),
        })
    };
    let unseen = findings.unseen.iter().map(|((reason, symbol), count)| json!({ "kernel": demangle(symbol), "reason": reason, "launches": count }));
    let all = json!({
        "races": findings.races().map(race).collect::<Vec<_>>(),
        "suppressed": findings.suppressed(),
        "operations": findings.operations,
        "processes": findings.processes,
        "unseen": unseen.collect::<Vec<_>>(),
        "failures": findings.failures,
        "program_failure": ending,
    });
    format!("{all:#}\n")
}
