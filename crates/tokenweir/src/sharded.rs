//! A bounded table that many threads update at once, and that forgets idle keys as it is used.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use tokenweir_core::{Hasher, Nanos, SECOND, Table, Worth};

const MAX_SHARDS: usize = 64;
/// Eviction chooses within one shard, so a small table is not split.
const MIN_KEYS_A_SHARD: usize = 1024;
/// How many entries a call looks at while a sweep is due.
const SWEEP_STEP: usize = 16;

#[derive(Debug)]
pub(crate) struct Sharded<K, V> {
    hasher: Hasher,
    shards: Box<[Shard<K, V>]>,
    max_keys: usize,
    sweep_interval: Nanos,
    sweep_at: AtomicU64,
    changing: Padded<Changing>,
}

type Shard<K, V> = Padded<Mutex<Table<K, V>>>;

/// Keeps what one thread writes off the cache lines that others read.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Debug, Default)]
struct Changing {
    len: AtomicUsize,
    shard_being_swept: Mutex<usize>,
}

impl<K: Hash + Eq, V: Default> Sharded<K, V> {
    /// `lifetime` is about how long an entry takes to become idle.
    pub fn new(max_keys: usize, lifetime: Nanos) -> Self {
        let hasher = Hasher::default();
        let shards = 1 << (max_keys / MIN_KEYS_A_SHARD).clamp(1, MAX_SHARDS).ilog2();
        Self {
            shards: (0..shards).map(|_| Padded(Mutex::new(Table::new(hasher.clone())))).collect(),
            hasher,
            max_keys: max_keys.clamp(1, Table::<K, V>::MAX_LEN),
            sweep_interval: lifetime.clamp(10 * SECOND, 3_600 * SECOND),
            sweep_at: 0.into(),
            changing: Padded::default(),
        }
    }

    /// Changes a key's value. A new key is kept only if that leaves it with something to remember,
    /// and only if there is room or some other key can go.
    #[inline]
    pub fn update<Q, R>(
        &self,
        key: &Q,
        now: Nanos,
        worth: impl Fn(&V) -> Worth,
        change: impl FnOnce(&mut V) -> R,
    ) -> R
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        if now >= self.sweep_at.load(Relaxed) {
            self.sweep_some(now, &worth);
        }
        let hash = self.hasher.hash_one(key);
        // The table itself uses the hash's lowest and highest bits.
        let mut table = self.shards[(hash >> 40) as usize & (self.shards.len() - 1)].0.lock();
        if let Some(position) = table.find(hash, key) {
            return change(table.at(position).1);
        }
        let mut value = V::default();
        let outcome = change(&mut value);
        if worth(&value) != Worth::Idle && self.make_room(&mut table, &worth) {
            table.insert(hash, key.to_owned().into(), value);
        }
        outcome
    }

    /// Drops every idle key, and counts the rest.
    pub fn count(&self, worth: impl Fn(&V) -> Worth) -> usize {
        let _sweeping = self.changing.0.shard_being_swept.lock();
        for shard in &self.shards {
            // The first pass may only be the rest of one that was under way.
            for _ in 0..2 {
                while !self.sweep(shard, &worth) {}
            }
        }
        self.changing.0.len.load(Relaxed)
    }

    #[inline(never)]
    fn make_room(&self, table: &mut Table<K, V>, worth: &impl Fn(&V) -> Worth) -> bool {
        let grow = |len: usize| (len < self.max_keys).then_some(len + 1);
        self.changing.0.len.try_update(Relaxed, Relaxed, grow).is_ok()
            || table.evict(|_, value| worth(value)) != Worth::Kept
    }

    #[inline(never)]
    fn sweep_some(&self, now: Nanos, worth: &impl Fn(&V) -> Worth) {
        let Some(mut shard) = self.changing.0.shard_being_swept.try_lock() else { return };
        while self.sweep(&self.shards[*shard], worth) {
            *shard = (*shard + 1) % self.shards.len();
            if *shard == 0 {
                return self.sweep_at.store(now.saturating_add(self.sweep_interval), Relaxed);
            }
        }
    }

    fn sweep(&self, shard: &Shard<K, V>, worth: &impl Fn(&V) -> Worth) -> bool {
        let mut table = shard.0.lock();
        let before = table.len();
        let is_done = table.sweep(SWEEP_STEP, |_, value| worth(value) == Worth::Idle);
        self.changing.0.len.fetch_sub(before - table.len(), Relaxed);
        is_done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_on_one_key_free_the_idle_keys_of_every_shard() {
        let table = Sharded::<u32, Nanos>::new(1 << 20, 60 * SECOND);
        let touch = |key: u32, now: Nanos| {
            let worth = |until: &Nanos| if *until <= now { Worth::Idle } else { Worth::Spent(0.5) };
            table.update(&key, now, worth, |until| *until = now + 60 * SECOND);
        };
        (0..10_000).for_each(|key| touch(key, 0));
        assert_eq!(table.changing.0.len.load(Relaxed), 10_000);
        (0..1_000).for_each(|_| touch(7, 61 * SECOND));
        assert_eq!(table.changing.0.len.load(Relaxed), 1);
    }
}
