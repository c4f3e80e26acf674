//! The work on one buffer that later work may have to wait for: its latest write, and each stream's latest
//! read since. Reads do not conflict with each other.

use std::collections::HashMap;
use std::sync::Arc;

use crate::engine::events::Mark;
use crate::engine::streams::Stream;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Marks, by the id of their stream.
#[derive(Default)]
pub(super) struct Uses {
    write: Option<(u64, Arc<Mark>)>,
    reads: HashMap<u64, Arc<Mark>>,
}

impl Uses {
    /// What an access must wait for. Work on the stream `except` is in order by itself.
    pub fn conflicts(&self, access: Access, except: Option<&Stream>) -> Vec<Arc<Mark>> {
        let reads = (access == Access::Write).then_some(&self.reads).into_iter().flatten();
        let all = self.write.iter().map(|(stream, mark)| (stream, mark)).chain(reads);
        let except = except.map(|stream| stream.info().id);
        all.filter(|(stream, _)| Some(**stream) != except).map(|(_, mark)| mark.clone()).collect()
    }

    /// Returns the marks that this one supersedes, for the caller to drop outside its lock.
    #[must_use]
    pub fn add(&mut self, stream: &Stream, access: Access, mark: &Arc<Mark>) -> Vec<Arc<Mark>> {
        let (stream, mark) = (stream.info().id, mark.clone());
        match access {
            Access::Read => self.reads.insert(stream, mark).into_iter().collect(),
            Access::Write => {
                std::mem::replace(self, Self { write: Some((stream, mark)), ..Self::default() }).into_marks()
            }
        }
    }

    /// Takes out the marks that `is_over` picks, for the caller to drop outside its lock.
    #[must_use]
    pub fn remove(&mut self, mut is_over: impl FnMut(&Arc<Mark>) -> bool) -> Vec<Arc<Mark>> {
        let write = self.write.take_if(|(_, mark)| is_over(mark));
        self.reads.extract_if(|_, mark| is_over(mark)).chain(write).map(|(_, mark)| mark).collect()
    }

    pub fn reader_count(&self) -> usize {
        self.reads.len()
    }

    pub fn into_marks(self) -> Vec<Arc<Mark>> {
        self.reads.into_iter().chain(self.write).map(|(_, mark)| mark).collect()
    }
}
