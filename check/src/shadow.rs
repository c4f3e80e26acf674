//! Who last touched each byte.
//!
//! An access is dropped once a later one stands in for it: one that comes after it, touches the same byte, and
//! conflicts with all that it conflicts with. Whatever would race with the old one then races with the new one. So
//! what is kept follows the memory touched, and not the length of the run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::analysis::Seen;
use crate::bytes::{self, Bytes, Pages};
use crate::order::{Clock, Time};
use crate::trace::{Access, PAGE};

struct Use {
    by: Rc<Seen>,
    time: Time,
    access: Access,
    bytes: Bytes,
}

/// An earlier operation that races with a new one.
pub struct Conflict {
    pub earlier: Rc<Seen>,
    /// The earlier one's access, and the new one's.
    pub accesses: (Access, Access),
    pub address: u64,
    pub len: u64,
}

#[derive(Default)]
pub struct Shadow(FxHashMap<u64, Vec<Use>>);

impl Shadow {
    /// One for each earlier operation that `clock` has not passed and that conflicts. Of several ways in which two
    /// conflict, the one with the most writing is given.
    pub fn conflicts(&self, touched: &BTreeMap<Access, Pages>, clock: &Clock) -> Vec<Conflict> {
        let mut found = BTreeMap::<(u64, Access, Access), Conflict>::new();
        for (&access, pages) in touched {
            for (page, bytes) in &pages.0 {
                let is_rival = |old: &&Use| old.access.conflicts_with(access) && !clock.has_passed(old.time);
                for old in self.0.get(page).into_iter().flatten().filter(is_rival) {
                    let Some((offset, len)) = old.bytes.overlap(bytes) else { continue };
                    let (accesses, address) = ((old.access, access), page * PAGE + offset);
                    let first = || Conflict { earlier: old.by.clone(), accesses, address, len: 0 };
                    found.entry((old.by.number, old.access, access)).or_insert_with(first).len += len;
                }
            }
        }
        let last_of_each: BTreeMap<u64, Conflict> =
            found.into_iter().map(|((number, ..), conflict)| (number, conflict)).collect();
        last_of_each.into_values().collect()
    }

    /// `clock` is that of the operation `by`, and `host` is what every later operation comes after.
    pub fn add(
        &mut self,
        by: &Rc<Seen>,
        time: Time,
        touched: BTreeMap<Access, Pages>,
        clock: &Clock,
        host: &Clock,
    ) {
        for (access, pages) in touched {
            for (page, bytes) in pages.0 {
                let uses = self.0.entry(page).or_default();
                uses.retain_mut(|old| {
                    if access.covers(old.access) && clock.has_passed(old.time) {
                        old.bytes.remove(&bytes);
                    }
                    !host.has_passed(old.time) && !old.bytes.is_empty()
                });
                // Most pages only ever have one or two, and a vector would start with room for four.
                uses.reserve_exact(usize::from(uses.len() < 4));
                uses.push(Use { by: by.clone(), time, access, bytes });
            }
        }
    }

    pub fn forget(&mut self, range: &Range<u64>) {
        let pages = bytes::pages_of(range);
        let forget_in = |page: &u64, uses: &mut Vec<Use>| {
            uses.retain_mut(|old| {
                old.bytes.remove(&bytes::within(*page, range));
                !old.bytes.is_empty()
            });
            !uses.is_empty()
        };
        if pages.end - pages.start > self.0.len() as u64 {
            return self.0.retain(|page, uses| !pages.contains(page) || forget_in(page, uses));
        }
        for page in pages {
            if self.0.get_mut(&page).is_some_and(|uses| !forget_in(&page, uses)) {
                self.0.remove(&page);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }
}
