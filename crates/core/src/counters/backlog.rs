//! The counters that wait for a flush.

use std::collections::VecDeque;

use super::CounterId;

const CHUNK: usize = 1024;
/// How many emptied chunks are kept, so that admission has none to allocate.
const MAX_SPARE: usize = 128;

/// A queue in chunks, since one that doubled would stop admission for as long as the copy takes.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    chunks: VecDeque<Chunk>,
    spare: Vec<Chunk>,
    len: usize,
}

type Chunk = VecDeque<CounterId>;

/// The counters that have changed, while they are lent out to be sorted.
#[derive(Debug)]
#[must_use = "they are not saved unless they are returned"]
pub struct Unsaved {
    chunks: VecDeque<Chunk>,
    len: usize,
}

impl Unsaved {
    /// Puts the oldest counters first. A store writes rows faster in the order that it first got them.
    pub fn sort(&mut self) {
        let mut sorted: Vec<_> = self.chunks.iter().flatten().copied().collect();
        sorted.sort_unstable_by_key(|id| id.serial);
        self.chunks.iter_mut().flatten().zip(sorted).for_each(|(place, id)| *place = id);
    }
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(never)]
    pub fn push(&mut self, id: CounterId) {
        if self.chunks.back().is_none_or(|last| last.len() == CHUNK) {
            self.chunks.push_back(self.spare.pop().unwrap_or_else(|| Chunk::with_capacity(CHUNK)));
        }
        let last = self.chunks.len() - 1;
        self.chunks[last].push_back(id);
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<CounterId> {
        let id = self.chunks.front_mut()?.pop_front();
        self.len -= 1;
        let emptied = self.chunks.pop_front_if(|first| first.is_empty());
        self.spare.extend(emptied.filter(|_| self.spare.len() < MAX_SPARE));
        id
    }

    pub fn lend(&mut self) -> Unsaved {
        Unsaved { chunks: self.chunks.drain(..).collect(), len: std::mem::take(&mut self.len) }
    }

    /// Puts what was lent before what has come since.
    pub fn take_back(&mut self, Unsaved { chunks, len }: Unsaved) {
        chunks.into_iter().rev().for_each(|chunk| self.chunks.push_front(chunk));
        self.len += len;
    }
}
