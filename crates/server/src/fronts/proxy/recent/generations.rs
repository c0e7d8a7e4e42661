//! A map that forgets its oldest entries.

use std::collections::HashMap;
use std::mem;

/// Keeps at least the `SIZE` entries that were written last, and at most twice as many.
#[derive(Debug, Default)]
pub struct Generations<V, const SIZE: usize> {
    young: HashMap<u64, V>,
    /// Dropped whole when `young` is full.
    old: HashMap<u64, V>,
}

impl<V: Default, const SIZE: usize> Generations<V, SIZE> {
    pub fn get(&self, key: u64) -> Option<&V> {
        self.young.get(&key).or_else(|| self.old.get(&key))
    }

    pub fn get_or_default(&mut self, key: u64) -> &mut V {
        if self.young.len() >= SIZE && !self.young.contains_key(&key) {
            self.old = mem::take(&mut self.young);
        }
        self.young.entry(key).or_insert_with(|| self.old.remove(&key).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_entries_that_are_still_written_outlive_two_generations() {
        let mut map = Generations::<u64, 10>::default();
        for key in 1..=100 {
            *map.get_or_default(key) = key;
            *map.get_or_default(0) += 1;
        }
        assert_eq!([0, 70, 95].map(|key| map.get(key).copied()), [Some(100), None, Some(95)]);
    }
}
