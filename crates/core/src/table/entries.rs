//! A vector in chunks, so that growing copies little and shrinking gives memory back.

use std::ops::{Index, IndexMut};

const CHUNK: usize = 256;

#[derive(Debug)]
pub(super) struct Entries<T> {
    chunks: Vec<Vec<T>>,
    len: usize,
}

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), len: 0 }
    }
}

impl<T> Entries<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, entry: T) {
        if self.len.is_multiple_of(CHUNK) {
            // Most tables hold one entry, so the first chunk starts small.
            self.chunks.push(Vec::with_capacity(if self.len == 0 { 1 } else { CHUNK }));
        }
        self.chunks[self.len / CHUNK].push(entry);
        self.len += 1;
    }

    pub fn swap_remove(&mut self, position: usize) {
        let Some(last) = self.chunks.last_mut().and_then(Vec::pop) else { return };
        self.len -= 1;
        self.chunks.pop_if(|chunk| chunk.is_empty());
        if position < self.len {
            self[position] = last;
        }
    }
}

impl<T> Index<usize> for Entries<T> {
    type Output = T;

    #[inline]
    fn index(&self, position: usize) -> &T {
        &self.chunks[position / CHUNK][position % CHUNK]
    }
}

impl<T> IndexMut<usize> for Entries<T> {
    #[inline]
    fn index_mut(&mut self, position: usize) -> &mut T {
        &mut self.chunks[position / CHUNK][position % CHUNK]
    }
}
