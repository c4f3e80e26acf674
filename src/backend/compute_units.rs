//! Handing out a device's compute units to partitions.

use std::sync::Mutex;

use crate::error::{Error, Result};
use crate::os::sync::lock;

/// Set in the number of each partition that is made here, to tell it from one that a driver has numbered.
const OWN: usize = 1 << (usize::BITS - 1);

/// The partitions of one device, each a run of its groups of units. Each new one starts where the last ended, so
/// they overlap only once the device has been given out. They are kept forever, since their streams may be.
pub(super) struct Shares<T>(Mutex<(usize, Vec<Share<T>>)>);

/// The indices of a partition's groups, and what the driver made of them.
type Share<T> = (Vec<usize>, T);

impl<T: Clone> Shares<T> {
    pub fn new() -> Self {
        Self(Mutex::new((0, Vec::new())))
    }

    /// Returns the partition's number and its units, which are the most whole groups that fit into `units`.
    /// `make` is called with the groups' indices, unless the same run was made before.
    pub fn take(
        &self,
        units: usize,
        groups: usize,
        group_size: usize,
        make: impl FnOnce(&[usize]) -> Result<T>,
    ) -> Result<(usize, usize)> {
        if !(group_size..=groups * group_size).contains(&units) {
            return Err(Error::invalid(format!(
                "a partition of this device has from {group_size} to {} SMs, not {units}",
                groups * group_size
            )));
        }
        let (count, mut state) = (units / group_size, lock(&self.0));
        let (next, known) = &mut *state;
        let run: Vec<_> = (*next..*next + count).map(|group| group % groups).collect();
        let index = known.iter().position(|(earlier, _)| *earlier == run).unwrap_or(known.len());
        if index == known.len() {
            known.push((run.clone(), make(&run)?));
        }
        *next = (*next + count) % groups;
        Ok((OWN | index, count * group_size))
    }

    /// What `make` gave for a partition, if that was made here.
    pub fn get(&self, partition: usize) -> Option<T> {
        lock(&self.0).1.get(partition ^ OWN).map(|(_, made)| made.clone())
    }
}
