//! A map for many short-lived keys, which grows and shrinks a little at a time.

mod entries;
mod index;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use entries::Entries;
use index::Index;

/// The hasher of a [`Table`]. It is seeded at random, so callers cannot aim keys at one bucket.
pub type Hasher = foldhash::fast::RandomState;

/// How many keys a rule or a limiter tracks unless it is told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 1 << 20;

/// How many entries are compared to find one to drop.
const SAMPLE: usize = 32;

/// What dropping an entry would cost.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Worth {
    /// Nothing: it is the same as a new one.
    Idle,
    /// Its caller would get back this share of a limit.
    Spent(f64),
    /// It must stay.
    Kept,
}

impl Worth {
    /// The worth of an entry that has used this much of a limit. An exhausted one is kept, so that
    /// no flood of keys can free its caller.
    pub fn of_use(used: u64, limit: u64) -> Self {
        match used {
            0 => Self::Idle,
            _ if used >= limit => Self::Kept,
            _ => Self::Spent(used as f64 / limit as f64),
        }
    }
}

/// A hash map whose entries lie side by side, where they are found by position.
///
/// A position is good until the next removal. Hashes come from the table's [`Hasher`].
#[derive(Debug)]
pub struct Table<K, V> {
    entries: Entries<(K, V)>,
    index: Index,
    hasher: Hasher,
    /// The entries from here on have been seen by the sweep that is under way.
    swept_from: Option<usize>,
    sample_at: usize,
}

impl<K: Hash + Eq, V> Table<K, V> {
    /// The most entries that a table can hold.
    pub const MAX_LEN: usize = u32::MAX as usize;

    /// An empty table, which has allocated nothing.
    pub fn new(hasher: Hasher) -> Self {
        let (entries, index) = (Entries::default(), Index::default());
        Self { entries, index, hasher, swept_from: None, sample_at: 0 }
    }

    /// The number of entries.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The position of a key.
    #[inline]
    pub fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<usize>
    where
        K: Borrow<Q>,
    {
        self.find_by(hash, |other, _| other.borrow() == key)
    }

    /// The position of the entry with this hash that passes the test.
    #[inline]
    pub fn find_by(&self, hash: u64, is_it: impl Fn(&K, &V) -> bool) -> Option<usize> {
        self.index.find(hash, |position| {
            let (key, value) = &self.entries[position];
            is_it(key, value)
        })
    }

    /// The entry at a position.
    ///
    /// # Panics
    /// If the position is not below [`len`](Self::len).
    #[inline]
    pub fn at(&mut self, position: usize) -> (&K, &mut V) {
        let (key, value) = &mut self.entries[position];
        (key, value)
    }

    /// Adds a key that is not in the table, and returns its position.
    pub fn insert(&mut self, hash: u64, key: K, value: V) -> usize {
        let position = self.len();
        self.entries.push((key, value));
        self.index.insert(hash, position, |other| self.hasher.hash_one(&self.entries[other].0));
        position
    }

    /// Looks at up to `count` more entries and drops the idle ones. Returns true when that ends a
    /// pass over the whole table.
    pub fn sweep(&mut self, count: usize, mut is_idle: impl FnMut(&K, &mut V) -> bool) -> bool {
        // Going backwards, a removal only moves an entry that has been seen.
        let end = self.swept_from.map_or(self.len(), |from| from.min(self.len()));
        let start = end.saturating_sub(count);
        for position in (start..end).rev() {
            let (key, value) = self.at(position);
            if is_idle(key, value) {
                self.remove(position);
            }
        }
        self.swept_from = Some(start).filter(|start| *start > 0);
        start == 0
    }

    /// Drops the entry of least worth among a sample, and returns that worth.
    pub fn evict(&mut self, mut worth: impl FnMut(&K, &mut V) -> Worth) -> Worth {
        let len = self.len();
        let sample = (self.sample_at..).take(SAMPLE.min(len)).map(|position| position % len);
        self.sample_at = (self.sample_at + SAMPLE).checked_rem(len).unwrap_or(0);
        let mut least = (Worth::Kept, 0);
        // In a flood the newest entry is one of the flood, however spent the sample is.
        for position in sample.chain(len.checked_sub(1)) {
            let (key, value) = self.at(position);
            match worth(key, value) {
                worth if worth < least.0 => least = (worth, position),
                _ => {}
            }
            if least.0 == Worth::Idle {
                break;
            }
        }
        if least.0 != Worth::Kept {
            self.remove(least.1);
        }
        least.0
    }

    fn remove(&mut self, position: usize) {
        let hash_at = |position: usize| self.hasher.hash_one(&self.entries[position].0);
        let last = self.len() - 1;
        self.index.remove(hash_at(position), position, hash_at);
        if position != last {
            self.index.relocate(hash_at(last), last, position);
        }
        self.entries.swap_remove(position);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn agrees_with_a_hash_map_while_it_grows_and_shrinks() {
        let hasher = Hasher::default();
        let mut table = Table::new(hasher.clone());
        let mut model = HashMap::new();
        let mut random = fastrand::Rng::with_seed(1);
        for keys in [50, 20_000, 300, 5_000] {
            for _ in 0..keys * 2 {
                let key = random.u32(..keys);
                let found = table.find(hasher.hash_one(key), &key).map(|at| *table.at(at).1);
                assert_eq!(found, model.get(&key).copied());
                if found.is_none() {
                    let value = random.u32(..);
                    table.insert(hasher.hash_one(key), key, value);
                    model.insert(key, value);
                }
                if random.u8(..8) == 0 {
                    table.sweep(3, |key, value| *value % 2 == 0 && model.remove(key).is_some());
                }
            }
            for _ in 0..2 {
                while !table.sweep(7, |key, value| *value % 50 != 1 && model.remove(key).is_some())
                {
                }
            }
            assert_eq!(table.len(), model.len());
            assert!(model.values().all(|value| value % 50 == 1));
        }
    }

    #[test]
    fn evicts_an_idle_entry_before_a_spent_one_and_never_a_kept_one() {
        let hasher = Hasher::default();
        let mut table = Table::new(hasher.clone());
        let worths = [Worth::Spent(0.9), Worth::Kept, Worth::Spent(0.1), Worth::Idle];
        for (key, worth) in worths.into_iter().enumerate() {
            table.insert(hasher.hash_one(key), key, worth);
        }
        let evicted = [(); 4].map(|()| table.evict(|_, worth| *worth));
        assert_eq!(evicted, [Worth::Idle, Worth::Spent(0.1), Worth::Spent(0.9), Worth::Kept]);
        assert_eq!(table.len(), 1);
    }
}
