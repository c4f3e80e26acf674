//! What a whole run has shown, over all its processes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Certainty, Finding, Race, Seen};
use crate::trace::{Flaw, Gap, Line, PINNED_MEMORY, Place, Sight, Site, Unseen};

/// Work on the default stream is worth a note once it has held other streams up this often.
const MANY_BARRIERS: u64 = 10;

/// Something to report.
pub enum Fault {
    Race(Box<Race>),
    Flaw(Flaw, Box<Seen>),
    Barrier(Box<Seen>),
}

impl Fault {
    /// Whether it fails the run.
    pub fn is_error(&self) -> bool {
        match self {
            Self::Race(race) => race.certainty != Certainty::OrderedByAnotherThread,
            Self::Flaw(..) => true,
            Self::Barrier(_) => false,
        }
    }
}

/// A fault inside a library is one fault, whoever calls it. In the user's code, the callers often choose the streams.
fn grouped(place: &Place) -> Place {
    let callers = if place.library_line.is_some() { Vec::new() } else { place.callers.clone() };
    Place { callers, ..place.clone() }
}

/// Where an operation is from. Its kernel counts only if its line or its memory is unknown.
#[derive(Eq, Hash, PartialEq)]
struct Origin(Place, Option<Line>, Option<String>);

impl Origin {
    fn of(seen: &Seen, knows_memory: bool) -> Self {
        let Site { name, place, .. } = &*seen.site;
        let launch = seen.graph.as_ref().and_then(|(_, line)| line.clone());
        Self(grouped(place), launch, (place.line.is_none() || !knows_memory).then(|| name.clone()))
    }
}

/// Faults count as one if they have this in common.
#[derive(Eq, Hash, PartialEq)]
enum Key {
    Race(Certainty, [Origin; 2], Option<Place>),
    Flaw(Flaw, Origin),
    Barrier(Origin),
}

pub struct Counted {
    /// Its first occurrence.
    pub fault: Fault,
    pub count: u64,
    /// The processes in which it has happened since they last asked for their errors, as pytest does after each test.
    pub unclaimed: FxHashSet<u64>,
    /// For a possible race: its pairs of sites, and whether either half ran at full speed. It is open until each is settled.
    sites: FxHashSet<([Arc<Site>; 2], bool)>,
}

#[derive(Default)]
pub struct Findings {
    pub processes: u64,
    pub operations: u64,
    /// How many of them were kernels that ran at full speed.
    pub estimated: u64,
    /// How many launches of each kernel were not seen in full, by the reason and its symbol.
    pub unseen: BTreeMap<(Unseen, String), u64>,
    pub gaps: BTreeSet<Gap>,
    /// Why the run proves nothing.
    pub failures: Vec<String>,
    all: Vec<Counted>,
    positions: FxHashMap<Key, usize>,
    compared: FxHashSet<[Arc<Site>; 2]>,
    tiled: FxHashSet<[Arc<Site>; 2]>,
}

impl Findings {
    pub fn note(&mut self, process: u64, finding: Finding) {
        match finding {
            Finding::Operation(seen) => {
                self.operations += 1;
                self.estimated += u64::from(seen.sight == Sight::Estimated);
                if let Some(reason) = seen.unseen {
                    *self.unseen.entry((reason, seen.site.name.clone())).or_default() += 1;
                }
            }
            Finding::Race(race) => {
                let halves = [&race.first.1, &race.second.1];
                let (sites, certainty) = (halves.map(|seen| seen.site.clone()), race.certainty);
                let origins = halves.map(|seen| Origin::of(seen, race.memory.is_some()));
                let is_estimated = halves.iter().any(|seen| seen.sight == Sight::Estimated);
                let allocated_at = race.memory.as_ref().map(|memory| &memory.allocated_at);
                let memory =
                    allocated_at.filter(|site| site.name != PINNED_MEMORY).map(|site| grouped(&site.place));
                let counted =
                    self.count(process, Key::Race(certainty, origins, memory), || Fault::Race(race));
                match certainty {
                    Certainty::Possible => drop(counted.sites.insert((sites, is_estimated))),
                    _ => drop(self.compared.insert(sites)),
                }
            }
            Finding::Compared(first, second) => drop(self.compared.insert([first, second])),
            Finding::Tiled(first, second) => {
                *self.unseen.entry((Unseen::Tiles, second.name.clone())).or_default() += 1;
                self.tiled.insert([first, second]);
            }
            Finding::Flaw(flaw, seen) => {
                let key = Key::Flaw(flaw, Origin::of(&seen, true));
                self.count(process, key, || Fault::Flaw(flaw, Box::new(Seen::clone(&seen))));
            }
            Finding::Barrier(seen) => {
                self.count(process, Key::Barrier(Origin::of(&seen, true)), || {
                    Fault::Barrier(Box::new(Seen::clone(&seen)))
                });
            }
            Finding::Gap(gap) => drop(self.gaps.insert(gap)),
            Finding::Failure(reason) => self.fail(reason),
        }
    }

    fn count(&mut self, process: u64, key: Key, fault: impl FnOnce() -> Fault) -> &mut Counted {
        let position = *self.positions.entry(key).or_insert(self.all.len());
        if position == self.all.len() {
            self.all.push(Counted {
                fault: fault(),
                count: 0,
                unclaimed: FxHashSet::default(),
                sites: FxHashSet::default(),
            });
        }

        let counted = &mut self.all[position];
        counted.count += 1;
        counted.unclaimed.insert(process);
        counted
    }

    pub fn claim(&mut self, process: u64) {
        let errors = self.all.iter_mut().filter(|counted| counted.fault.is_error());
        errors.for_each(|counted| _ = counted.unclaimed.remove(&process));
    }

    pub fn fail(&mut self, reason: String) {
        if !self.failures.contains(&reason) {
            self.failures.push(reason);
        }
    }

    /// Those to report, in the order in which they first happened.
    pub fn faults(&self) -> impl Iterator<Item = &Counted> {
        self.all.iter().filter(|counted| match &counted.fault {
            Fault::Race(race) if race.certainty == Certainty::Possible => {
                counted.sites.iter().any(|(sites, is_estimated)| {
                    !(self.compared.contains(sites) || (*is_estimated && self.tiled.contains(sites)))
                })
            }
            Fault::Barrier(_) => counted.count >= MANY_BARRIERS,
            _ => true,
        })
    }
}
