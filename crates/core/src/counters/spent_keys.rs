//! Remembers which evicted keys had spent a budget.
//!
//! In an outage an evicted key cannot be read, and is taken for a new one. Without this, every stall
//! of the store would give a spent key another share.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::Time;

/// That takes about 8 MB.
const MAX_KEYS: usize = 1 << 18;

/// By a key's digest, until when it is spent.
#[derive(Debug, Default)]
pub(crate) struct SpentKeys(BTreeMap<u64, Time>);

impl SpentKeys {
    /// Notes until when a key is spent, or that it is not.
    pub fn note(&mut self, digest: u64, until: Option<Time>, now: Time) {
        let Some(until) = until else {
            self.0.remove(&digest);
            return;
        };
        // Digests are random, so this finds what has expired as fast as keys come.
        if let Some((&neighbour, &its_end)) = self.0.range(digest..).next()
            && (its_end <= now || self.0.len() >= MAX_KEYS)
        {
            self.0.remove(&neighbour);
        }
        self.0.insert(digest, until);
    }

    pub fn contains(&self, key: &str, now: Time) -> bool {
        self.0.get(&Self::digest(key)).is_some_and(|until| now < *until)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn digest(key: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        hasher.finish()
    }
}
