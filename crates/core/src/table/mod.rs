//! A map for many short-lived keys, which grows and shrinks a little at a time.
//!
//! It uses linear hashing: as entries come, one group after another is split in two, and as they
//! go, the last group is merged back. A general hash map would be up to half empty, and would pause
//! to move every entry at once.

mod chunks;
mod group;
mod sample;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::mem;

use smallvec::SmallVec;

use chunks::Chunks;
use group::Group;
use sample::Sample;

/// The hasher of a [`Table`]. It is seeded at random, so callers cannot aim keys at one group.
pub type Hasher = foldhash::fast::SeedableRandomState;

/// The low half of what a table's [`Hasher`] makes of a key.
pub type KeyHash = u32;

/// How many keys a rule or a limiter tracks unless it is told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 1 << 20;

/// The mean size of groups above which one is split, and below which two are merged.
const SPLIT_ABOVE: usize = 16;
const MERGE_BELOW: usize = 6;
const MERGES_A_STEP: usize = 8;
/// How many entries are compared to find one to drop, unless fewer are enough.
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

/// Tells one entry from the others with its hash. A closure would not always be inlined.
pub trait Sought<K, V>: Copy {
    /// Whether this is the entry.
    fn is(self, entry: &(K, V)) -> bool;
}

impl<K: Borrow<Q>, V, Q: Eq + ?Sized> Sought<K, V> for &Q {
    #[inline(always)]
    fn is(self, (key, _): &(K, V)) -> bool {
        key.borrow() == self
    }
}

/// Where an entry is, until the table next gains or loses one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    group: usize,
    index: usize,
}

/// How far a pass over a table has come. It stays good however the table changes meanwhile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pass(KeyHash);

/// A hash map that takes little more memory than its entries.
#[derive(Debug)]
pub struct Table<K, V> {
    groups: Chunks<Group<K, V>>,
    /// The bits of a hash that pick among the groups which have been split in this round.
    mask: usize,
    len: usize,
    hasher: Hasher,
    /// Where the next `sweep` goes on.
    sweeping: Pass,
    /// Where the next `evict` takes its sample.
    sampling: Pass,
    /// Where the latest entry was inserted. It may have moved since.
    newest: Position,
}

impl<K: Hash, V> Table<K, V> {
    /// An empty table, which has allocated nothing.
    pub fn new(hasher: Hasher) -> Self {
        Self {
            groups: Chunks::default(),
            mask: 0,
            len: 0,
            hasher,
            sweeping: Pass::default(),
            sampling: Pass::default(),
            newest: Position::default(),
        }
    }

    /// The number of entries.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The entry that is sought, if there is one.
    #[inline(always)]
    pub fn get(&mut self, hash: KeyHash, sought: impl Sought<K, V>) -> Option<(&K, &mut V)> {
        // Most rules have one counter, which needs no search by its hash.
        let (key, value) = if self.len <= 1 && self.mask == 0 {
            let only = self.groups.first_mut()?.entries_mut().first_mut()?;
            sought.is(only).then_some(only)?
        } else {
            let group = self.group_of(hash);
            self.groups[group].get(hash, sought)?
        };
        Some((key, value))
    }

    /// Adds a key that is not in the table.
    pub fn insert(&mut self, hash: KeyHash, key: K, value: V) {
        self.len += 1;
        if self.len > self.groups.len() * SPLIT_ABOVE {
            self.split();
        }
        let group = self.group_of(hash);
        self.newest = Position { group, index: self.groups[group].push(hash, (key, value)) };
    }

    pub(crate) fn at(&mut self, Position { group, index }: Position) -> (&K, &mut V) {
        let (key, value) = &mut self.groups[group].entries_mut()[index];
        (key, value)
    }

    /// The next few positions of a pass, which is over when it is back at its default.
    ///
    /// An entry that exists throughout a pass comes at least once.
    pub(crate) fn step(&self, pass: &mut Pass) -> impl Iterator<Item = Position> + use<K, V> {
        let group = self.next_group(pass);
        let len = if self.is_empty() { 0 } else { self.groups[group].entries().len() };
        // Going backwards, a removal only moves an entry that has been seen.
        (0..len).rev().map(move |index| Position { group, index })
    }

    /// Looks at a few more entries and drops the idle ones. Returns true when that ends a pass over
    /// the whole table, and the memory that it freed has been given back.
    pub fn sweep(&mut self, mut is_idle: impl FnMut(&K, &mut V) -> bool) -> bool {
        let mut pass = self.sweeping;
        // Merging in the midst of a pass would pile up the groups that it has yet to thin out.
        if pass == Pass::default() && self.is_sparse() {
            (0..MERGES_A_STEP).for_each(|_| self.merge());
            return !self.is_sparse();
        }
        let mut thinned = None;
        for position in self.step(&mut pass) {
            let (key, value) = self.at(position);
            if is_idle(key, value) {
                self.remove(position);
                thinned = Some(position.group);
            }
        }
        if let Some(group) = thinned {
            self.groups[group].trim();
        }
        self.sweeping = pass;
        pass == Pass::default() && !self.is_sparse()
    }

    /// Drops the entry of least worth among a sample, and returns that worth.
    pub fn evict(&mut self, worth: impl FnMut(&K, &mut V) -> Worth) -> Worth {
        let mut pass = self.sampling;
        let least = self.evict_from(&mut pass, worth);
        self.sampling = pass;
        least
    }

    /// Like [`evict`](Self::evict), to make room for a key with this hash. It first samples that
    /// key's own group, which is in the cache by now and then need not grow.
    pub fn evict_for(&mut self, hash: KeyHash, worth: impl Fn(&K, &mut V) -> Worth) -> Worth {
        match self.evict_from(&mut Pass(hash), &worth) {
            Worth::Kept => self.evict(worth),
            least => least,
        }
    }

    fn evict_from(&mut self, pass: &mut Pass, mut worth: impl FnMut(&K, &mut V) -> Worth) -> Worth {
        let mut sample = Sample::new();
        while sample.len() < SAMPLE.min(self.len) && !sample.is_enough() {
            let group = self.next_group(pass);
            for (index, (key, value)) in self.groups[group].entries_mut().iter_mut().enumerate() {
                sample.add(Position { group, index }, worth(key, value));
            }
        }
        // In a flood the newest entry is one of the flood, however spent the sample is.
        let newest = self.newest;
        if self.holds(newest) {
            let (key, value) = self.at(newest);
            sample.add(newest, worth(key, value));
        }
        let Some((position, least)) = sample.least() else { return Worth::Kept };
        self.remove(position);
        self.groups[position.group].trim();
        least
    }

    fn holds(&self, Position { group, index }: Position) -> bool {
        group < self.groups.len() && index < self.groups[group].entries().len()
    }

    #[inline(always)]
    fn group_of(&self, hash: KeyHash) -> usize {
        let split = hash as usize & self.mask;
        std::hint::select_unpredictable(split < self.groups.len(), split, split & self.mask >> 1)
    }

    /// Counts through hashes with their bits reversed. In that order the two halves of a group are
    /// neighbours, so no split or merge moves an entry from ahead of the pass to behind it.
    fn next_group(&self, Pass(hash): &mut Pass) -> usize {
        let group = self.group_of(*hash);
        let is_split = (group | self.mask & !(self.mask >> 1)) < self.groups.len();
        let mask = if is_split { self.mask } else { self.mask >> 1 } as KeyHash;
        *hash = (*hash | !mask).reverse_bits().wrapping_add(1).reverse_bits();
        group
    }

    fn remove(&mut self, Position { group, index }: Position) {
        self.groups[group].remove(index, |(key, _)| self.hasher.hash_one(key) as KeyHash);
        self.len -= 1;
    }

    fn split(&mut self) {
        let new = self.groups.len();
        self.groups.push(Group::with_capacity(0));
        self.mask = self.groups.len().next_power_of_two() - 1;
        let old = new & self.mask >> 1;
        let entries = mem::replace(&mut self.groups[old], Group::with_capacity(0)).into_entries();
        let hashes: SmallVec<[KeyHash; 64]> =
            entries.iter().map(|(key, _)| self.hasher.hash_one(key) as KeyHash).collect();
        let moving = hashes.iter().filter(|hash| self.group_of(**hash) == new).count();
        self.groups[old] = Group::with_capacity(entries.len() - moving);
        self.groups[new] = Group::with_capacity(moving);
        for (hash, entry) in hashes.into_iter().zip(entries) {
            self.refile(hash, entry);
        }
    }

    fn is_sparse(&self) -> bool {
        self.groups.len() > self.len.div_ceil(MERGE_BELOW)
    }

    fn merge(&mut self) {
        if self.is_sparse()
            && let Some(last) = self.groups.pop()
        {
            self.mask = self.groups.len().next_power_of_two() - 1;
            for entry in last.into_entries() {
                self.refile(self.hasher.hash_one(&entry.0) as KeyHash, entry);
            }
        }
    }

    fn refile(&mut self, hash: KeyHash, entry: (K, V)) {
        let group = self.group_of(hash);
        self.groups[group].push(hash, entry);
    }
}

#[cfg(test)]
mod tests;
