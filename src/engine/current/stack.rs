//! A stack from which any entry can be removed cheaply, and found by its keys.
//!
//! Removing from the middle leaves a gap, so that other entries keep their positions. The first and the last
//! slot of a gap hold its length, which lets a walk in either direction jump over it. The keys are indexed
//! only when a search gets past the top, so pushing and popping pay nothing for that.
#![allow(unsafe_code)]

use std::collections::BTreeSet;

pub(super) trait Keyed {
    type Key: Copy + Ord;

    fn keys(&self) -> impl Iterator<Item = Self::Key>;
}

enum Slot<T> {
    Filled(T),
    Gap(usize),
}

pub(super) struct Stack<T: Keyed> {
    /// The last one is always filled.
    slots: Vec<Slot<T>>,
    gap_slots: usize,
    /// The keys and positions of the entries below `indexed`.
    index: BTreeSet<(T::Key, usize)>,
    indexed: usize,
}

impl<T: Keyed> Stack<T> {
    pub const fn new() -> Self {
        Self { slots: Vec::new(), gap_slots: 0, index: BTreeSet::new(), indexed: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.gap_slots
    }

    /// The position that the next entry gets.
    #[inline]
    pub fn height(&self) -> usize {
        self.slots.len()
    }

    /// Builds the entry where it will lie. `Vec::push` would copy it there, which stalls on the fresh stores.
    #[inline(always)]
    pub fn push_with(&mut self, entry: impl FnOnce() -> T) {
        self.slots.reserve(1);
        // SAFETY: there is room for one more, and it is written before it is counted.
        unsafe {
            self.slots.as_mut_ptr().add(self.slots.len()).write(Slot::Filled(entry()));
            self.slots.set_len(self.slots.len() + 1);
        }
    }

    #[inline]
    pub fn top(&self) -> Option<&T> {
        self.get(self.slots.len().checked_sub(1)?)
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<&T> {
        if let Slot::Filled(entry) = self.slots.get(position)? { Some(entry) } else { None }
    }

    pub fn get_mut(&mut self, position: usize) -> Option<&mut T> {
        if let Slot::Filled(entry) = self.slots.get_mut(position)? { Some(entry) } else { None }
    }

    /// Pops the top without copying or dropping it, if `take` gets out of it all that needs a drop. It gives
    /// up, as `take` may, where there is more to do than that.
    #[inline(always)]
    pub fn pop_quickly<Taken>(&mut self, take: impl FnOnce(&mut T) -> Option<Taken>) -> Option<Taken> {
        if self.gap_slots | self.indexed != 0 {
            return None;
        }
        let Slot::Filled(top) = self.slots.last_mut()? else { return None };
        take(top).inspect(|_| std::mem::forget(self.slots.pop()))
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        if self.gap_slots | self.indexed != 0 {
            return self.remove(self.slots.len().checked_sub(1)?);
        }
        if let Slot::Filled(entry) = self.slots.pop()? { Some(entry) } else { None }
    }

    #[inline(never)]
    pub fn remove(&mut self, position: usize) -> Option<T> {
        self.get(position)?;
        let gap_at = |slot: Option<&Slot<T>>| if let Some(Slot::Gap(len)) = slot { *len } else { 0 };
        let start = position - gap_at(self.slots[..position].last());
        let end = position + 1 + gap_at(self.slots.get(position + 1));
        let Slot::Filled(entry) = std::mem::replace(&mut self.slots[position], Slot::Gap(1)) else {
            return None;
        };
        entry.keys().for_each(|key| _ = self.index.remove(&(key, position)));
        self.gap_slots += 1;
        if end == self.slots.len() {
            self.slots.truncate(start);
            (self.gap_slots, self.indexed) = (self.gap_slots - (end - start), self.indexed.min(start));
        } else {
            (self.slots[start], self.slots[end - 1]) = (Slot::Gap(end - start), Slot::Gap(end - start));
        }
        Some(entry)
    }

    /// Closes the gaps once they are most of the stack. This changes positions.
    pub fn compact(&mut self) {
        if self.gap_slots > self.len() {
            self.slots.retain(|slot| matches!(slot, Slot::Filled(_)));
            (self.gap_slots, self.index, self.indexed) = (0, BTreeSet::new(), 0);
        }
    }

    /// The position of the topmost entry that has `key`.
    pub fn find(&mut self, key: T::Key) -> Option<usize> {
        if self.top()?.keys().any(|own| own == key) {
            return Some(self.slots.len() - 1);
        }
        for (position, slot) in self.slots.iter().enumerate().skip(self.indexed) {
            if let Slot::Filled(entry) = slot {
                self.index.extend(entry.keys().map(|key| (key, position)));
            }
        }
        self.indexed = self.slots.len();
        self.index.range((key, 0)..=(key, usize::MAX)).next_back().map(|(_, position)| *position)
    }

    /// The entries with their positions, from the top down.
    #[inline]
    pub fn downward(&self) -> impl Iterator<Item = (usize, &T)> {
        let mut end = self.slots.len();
        std::iter::from_fn(move || {
            if let Slot::Gap(len) = self.slots[..end].last()? {
                end -= len;
            }
            end = end.checked_sub(1)?;
            Some((end, self.get(end)?))
        })
    }

    /// The entries above the one at `position`, from there up.
    pub fn above(&self, mut position: usize) -> impl Iterator<Item = (usize, &T)> {
        std::iter::from_fn(move || {
            position += 1;
            if let Slot::Gap(len) = self.slots.get(position)? {
                position += len;
            }
            Some((position, self.get(position)?))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Keyed for u32 {
        type Key = u32;

        fn keys(&self) -> impl Iterator<Item = u32> {
            KEYS_READ.set(KEYS_READ.get() + 1);
            [*self].into_iter()
        }
    }

    thread_local!(static KEYS_READ: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });

    #[test]
    fn removing_first_to_last_looks_at_each_entry_a_few_times() {
        let (mut stack, count) = (Stack::new(), 40_000);
        (0..count).for_each(|entry| stack.push_with(|| entry));
        for entry in 0..count {
            assert_eq!(stack.find(entry).and_then(|position| stack.remove(position)), Some(entry));
            stack.compact();
        }
        assert!(KEYS_READ.get() < 5 * count);
    }

    #[test]
    fn it_behaves_as_a_vector_would() {
        let (mut stack, mut model, mut random) = (Stack::new(), Vec::new(), fastrand::Rng::with_seed(1));
        for fresh in 0..20_000 {
            match random.u8(..8) {
                0..4 if model.len() < 40 => (stack.push_with(|| fresh), model.push(fresh)).0,
                4 => assert_eq!(stack.pop(), model.pop()),
                5 => stack.compact(),
                6 => stack
                    .pop_quickly(|top| Some(*top))
                    .into_iter()
                    .for_each(|top| assert_eq!(model.pop(), Some(top))),
                _ if model.is_empty() => assert_eq!(stack.find(fresh), None),
                _ => {
                    let index = random.usize(..model.len());
                    let position = stack.find(model[index]).unwrap();
                    assert!(stack.above(position).map(|(_, entry)| entry).eq(&model[index + 1..]));
                    assert_eq!(stack.remove(position), Some(model.remove(index)));
                }
            }
            assert!(stack.downward().map(|(_, entry)| entry).eq(model.iter().rev()));
            assert_eq!(stack.len(), model.len());
        }
    }
}
