//! What a whole run has shown, over all its processes.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::{Race, Seen};
use crate::suppressions::Suppressions;
use crate::trace::{Access, Line, Message, Operation, Site, Unseen};

/// Races count as one if both halves have these in common.
type Half = (Access, Site, Option<Line>);

fn half((access, seen): &(Access, Seen)) -> Half {
    (*access, seen.site.clone(), seen.graph.as_ref().and_then(|(_, line)| line.clone()))
}

pub struct Counted {
    /// Its first occurrence.
    pub race: Race,
    pub count: u64,
    pub is_suppressed: bool,
}

#[derive(Default)]
pub struct Findings {
    pub suppressions: Suppressions,
    pub processes: u64,
    pub operations: u64,
    /// How many launches of each kernel were not seen in full, by the reason and its symbol.
    pub unseen: BTreeMap<(Unseen, String), u64>,
    /// Why the run proves nothing.
    pub failures: Vec<String>,
    all: Vec<Counted>,
    positions: FxHashMap<(Half, Half), usize>,
}

impl Findings {
    pub fn new(suppressions: Suppressions) -> Self {
        Self { suppressions, ..Self::default() }
    }

    pub fn note(&mut self, message: &Message) {
        match message {
            Message::Run { operation, .. } => self.count(operation),
            Message::RunGraph { nodes, .. } => nodes.iter().for_each(|node| self.count(&node.operation)),
            Message::Failure { reason } => self.fail(reason.clone()),
            _ => {}
        }
    }

    fn count(&mut self, operation: &Operation) {
        self.operations += 1;
        if let Some(reason) = operation.unseen {
            *self.unseen.entry((reason, operation.site.name.clone())).or_default() += 1;
        }
    }

    pub fn fail(&mut self, reason: String) {
        if !self.failures.contains(&reason) {
            self.failures.push(reason);
        }
    }

    pub fn add(&mut self, race: Race) {
        let position =
            *self.positions.entry((half(&race.first), half(&race.second))).or_insert(self.all.len());
        if position == self.all.len() {
            self.all.push(Counted { is_suppressed: self.suppressions.cover(&race), race, count: 0 });
        }
        self.all[position].count += 1;
    }

    /// Those that are not suppressed, in the order in which they first happened.
    pub fn races(&self) -> impl Iterator<Item = &Counted> {
        self.all.iter().filter(|counted| !counted.is_suppressed)
    }

    pub fn suppressed(&self) -> usize {
        self.all.len() - self.races().count()
    }
}

/// A C++ kernel's name as it was written. Any other name stays as it is.
pub fn demangle(symbol: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let parsed = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok()).unwrap_or_else(|| symbol.to_owned())
}
