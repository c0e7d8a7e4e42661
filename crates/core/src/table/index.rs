//! Finds positions by hash, and resizes without ever rehashing all of them at once.

use std::mem;

use hashbrown::HashTable;

/// How many buckets each change moves from the old table to the new.
const STEP: usize = 32;
/// A table this small is not worth shrinking.
const SMALL: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Index {
    current: HashTable<u32>,
    /// The table before the last resize, until it has been emptied into `current`.
    draining: HashTable<u32>,
    drained: usize,
}

impl Index {
    #[inline]
    pub fn find(&self, hash: u64, is_it: impl Fn(usize) -> bool) -> Option<usize> {
        let is_it = |position: &u32| is_it(*position as usize);
        match self.current.find(hash, is_it) {
            Some(position) => Some(*position as usize),
            None => self.find_draining(hash, &is_it),
        }
    }

    #[inline(never)]
    fn find_draining(&self, hash: u64, is_it: &dyn Fn(&u32) -> bool) -> Option<usize> {
        self.draining.find(hash, is_it).map(|position| *position as usize)
    }

    pub fn insert(&mut self, hash: u64, position: usize, hash_at: impl Fn(usize) -> u64) {
        self.drain_some(&hash_at);
        let len = self.current.len();
        if len == self.current.capacity() && self.draining.is_empty() {
            self.resize(len + len / 4 + 1);
        }
        self.current.insert_unique(hash, position as u32, |other| hash_at(*other as usize));
    }

    pub fn remove(&mut self, hash: u64, position: usize, hash_at: impl Fn(usize) -> u64) {
        for table in [&mut self.current, &mut self.draining] {
            if let Ok(entry) = table.find_entry(hash, |other| *other as usize == position) {
                entry.remove();
                break;
            }
        }
        self.drain_some(&hash_at);
        let buckets = self.current.num_buckets();
        if buckets > SMALL && self.current.len() < buckets / 8 && self.draining.is_empty() {
            self.resize(buckets * 7 / 32);
        }
    }

    pub fn relocate(&mut self, hash: u64, from: usize, to: usize) {
        let mut tables = [&mut self.current, &mut self.draining].into_iter();
        if let Some(at) = tables.find_map(|table| table.find_mut(hash, |at| *at as usize == from)) {
            *at = to as u32;
        }
    }

    /// `capacity` leaves room for every insertion that can happen before the draining ends.
    fn resize(&mut self, capacity: usize) {
        self.draining = mem::replace(&mut self.current, HashTable::with_capacity(capacity));
        self.drained = 0;
    }

    fn drain_some(&mut self, hash_at: &impl Fn(usize) -> u64) {
        if self.draining.is_empty() {
            self.draining = HashTable::new();
            return;
        }
        let hash_at = |position: &u32| hash_at(*position as usize);
        for bucket in self.drained..self.drained + STEP {
            if let Ok(entry) = self.draining.get_bucket_entry(bucket) {
                let (position, _) = entry.remove();
                self.current.insert_unique(hash_at(&position), position, hash_at);
            }
        }
        self.drained += STEP;
    }
}
