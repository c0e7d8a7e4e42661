//! A bounded table that many threads update at once, and that forgets idle keys as it is used.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use tokenweir_core::{Hasher, KeyHash, Length, Sought, Table, Time, Worth};

use crate::Clock;
use crate::brief_lock::BriefLock;

const MAX_SHARDS: usize = 64;
/// Eviction chooses within one shard, so a small table is not split.
const MIN_KEYS_A_SHARD: usize = 1024;

/// Stands for a key of type `K` without owning one.
pub(crate) trait Lookup<K, V>: Sought<K, V> + Hash {
    fn to_key(self) -> K;
}

impl<K: Borrow<Q>, V, Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized> Lookup<K, V> for &Q {
    fn to_key(self) -> K {
        self.to_owned().into()
    }
}

#[derive(Debug)]
pub(crate) struct Sharded<K, V> {
    clock: Clock,
    hasher: Hasher,
    shards: Box<[Shard<K, V>]>,
    max_keys: usize,
    sweep_interval: Length,
    /// From this time on each call sweeps a little, until every shard has been swept.
    sweep_at: AtomicU64,
    shared: Padded<Shared>,
}

type Shard<K, V> = Padded<BriefLock<Table<K, V>>>;

/// Keeps what one thread writes off the cache lines that others read.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// What any thread may write, whichever shard it holds.
#[derive(Debug, Default)]
struct Shared {
    len: AtomicUsize,
    shard_being_swept: Mutex<usize>,
}

impl<K: Hash, V: Default> Sharded<K, V> {
    /// `lifetime` is about how long an entry takes to become idle.
    pub fn new(clock: Clock, max_keys: usize, lifetime: Length) -> Self {
        let hasher = Hasher::default();
        let shards = 1 << (max_keys / MIN_KEYS_A_SHARD).clamp(1, MAX_SHARDS).ilog2();
        Self {
            shards: (0..shards)
                .map(|_| Padded(BriefLock::new(Table::new(hasher.clone()))))
                .collect(),
            clock,
            hasher,
            max_keys: max_keys.max(1),
            sweep_interval: lifetime.clamp(Length::seconds(10), Length::HOUR),
            sweep_at: 0.into(),
            shared: Padded::default(),
        }
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Changes a key's value. A new key is kept only if that leaves it with something to remember,
    /// and only if there is room or some other key can go.
    #[inline(always)]
    pub fn update<R>(
        &self,
        key: impl Lookup<K, V>,
        worth: impl Fn(&V, Time) -> Worth + Copy,
        change: impl FnOnce(&mut V, Time) -> R,
    ) -> R {
        // In this order the hash is worked out while the clock is read.
        let hash = self.hasher.hash_one(key);
        let now = self.clock.time();
        let worth = move |value: &V| worth(value, now);
        if now.as_nanos() >= self.sweep_at.load(Relaxed) {
            self.sweep_some(now, worth);
        }
        // The high half of the hash picks the shard, and the low half a place in its table.
        let shard = &self.shards[(hash >> KeyHash::BITS) as usize & (self.shards.len() - 1)];
        let mut table = shard.0.lock();
        match table.get(hash as KeyHash, key) {
            Some((_, value)) => change(value, now),
            None => {
                self.add(&mut table, hash as KeyHash, key, worth, move |value| change(value, now))
            }
        }
    }

    /// Drops every idle key, and counts the rest.
    pub fn count(&self, worth: impl Fn(&V, Time) -> Worth) -> usize {
        let now = self.clock.time();
        let worth = |value: &V| worth(value, now);
        let _sweeping = self.shared.0.shard_being_swept.lock();
        for shard in &self.shards {
            // The first pass may only be the rest of one that was under way.
            for _ in 0..2 {
                while !self.sweep(shard, &worth) {}
            }
        }
        self.shared.0.len.load(Relaxed)
    }

    #[cold]
    fn add<R>(
        &self,
        table: &mut Table<K, V>,
        hash: KeyHash,
        key: impl Lookup<K, V>,
        worth: impl Fn(&V) -> Worth,
        change: impl FnOnce(&mut V) -> R,
    ) -> R {
        let mut value = V::default();
        let outcome = change(&mut value);
        if worth(&value) != Worth::Idle && self.make_room(table, hash, worth) {
            table.insert(hash, key.to_key(), value);
        }
        outcome
    }

    /// Counts one more key or, at `max_keys`, evicts one. Returns false if none can go.
    fn make_room(
        &self,
        table: &mut Table<K, V>,
        hash: KeyHash,
        worth: impl Fn(&V) -> Worth,
    ) -> bool {
        let grow = |len: usize| (len < self.max_keys).then_some(len + 1);
        self.shared.0.len.try_update(Relaxed, Relaxed, grow).is_ok()
            || table.evict_for(hash, |_, value| worth(value)) != Worth::Kept
    }

    #[cold]
    fn sweep_some(&self, now: Time, worth: impl Fn(&V) -> Worth) {
        let Some(mut shard) = self.shared.0.shard_being_swept.try_lock() else { return };
        while self.sweep(&self.shards[*shard], &worth) {
            *shard = (*shard + 1) % self.shards.len();
            if *shard == 0 {
                self.sweep_at.store((now + self.sweep_interval).as_nanos(), Relaxed);
                return;
            }
        }
    }

    /// Sweeps a few of the shard's keys, and returns whether that ended a pass over it.
    fn sweep(&self, shard: &Shard<K, V>, worth: &impl Fn(&V) -> Worth) -> bool {
        let mut table = shard.0.lock();
        let before = table.len();
        let is_done = table.sweep(|_, value| worth(value) == Worth::Idle);
        self.shared.0.len.fetch_sub(before - table.len(), Relaxed);
        is_done
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn calls_on_one_key_free_the_idle_keys_of_every_shard() {
        let clock = crate::ManualClock::at(0);
        let table = Sharded::<u32, Time>::new(clock.clock(), 1 << 20, Length::MINUTE);
        let worth = |until: &Time, now| if *until <= now { Worth::Idle } else { Worth::Spent(0.5) };
        let touch =
            |key: u32| table.update(&key, worth, |until, now| *until = now + Length::MINUTE);
        (0..10_000).for_each(touch);
        assert_eq!(table.shared.0.len.load(Relaxed), 10_000);
        clock.advance(Duration::from_secs(61));
        (0..1_000).for_each(|_| touch(7));
        assert_eq!(table.shared.0.len.load(Relaxed), 1);
    }
}
