//! The file of races not to report. Each line is a pattern for one half of a race, or two with ` vs ` between them.

use std::path::Path;

use wildmatch::WildMatch;

use crate::analysis::{Race, Seen};
use crate::findings::demangle;

#[derive(Default)]
pub struct Suppressions(Vec<[WildMatch; 2]>);

/// A pattern may match the kernel, the library, or a line with or without its folders.
fn matches(pattern: &WildMatch, seen: &Seen) -> bool {
    let lines =
        seen.site.line.iter().chain(seen.graph.iter().flat_map(|(_, line)| line)).map(ToString::to_string);
    let is_tail = |line: String| {
        let mut tails = line.match_indices('/').map(|(slash, _)| &line[slash + 1..]);
        pattern.matches(&line) || tails.any(|tail| pattern.matches(tail))
    };
    pattern.matches(&demangle(&seen.site.name))
        || pattern.matches(&seen.site.library)
        || lines.into_iter().any(is_tail)
}

impl Suppressions {
    pub fn read(&mut self, path: &Path) -> Result<(), String> {
        let text = std::fs::read_to_string(path).map_err(|cause| {
            format!("the suppressions in {} cannot be read ({cause}): check the path", path.display())
        })?;
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let padded = format!(" {line} ");
            match padded.split(" vs ").map(str::trim).collect::<Vec<_>>()[..] {
                [one] => self.0.push([one, "*"].map(WildMatch::new)),
                [one, other] if !one.is_empty() && !other.is_empty() => {
                    self.0.push([one, other].map(WildMatch::new))
                }
                _ => {
                    return Err(format!(
                        "{}:{number} is no suppression: write PATTERN, or PATTERN vs PATTERN",
                        path.display()
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn cover(&self, race: &Race) -> bool {
        let (first, second) = (&race.first.1, &race.second.1);
        let in_order = |one, other| matches(one, first) && matches(other, second);
        self.0.iter().any(|[one, other]| in_order(one, other) || in_order(other, one))
    }
}
