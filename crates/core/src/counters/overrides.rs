//! The overrides that lie on a template's counters.

use std::hint::cold_path;
use std::sync::Arc;

use compact_str::CompactString;
use smallvec::SmallVec;

use crate::rules::Pattern;
use crate::rules::matching::{Map, RuleHandle};
use crate::{Rule, RuleId};

/// What one override makes of a template's counter.
#[derive(Debug)]
pub(crate) struct Override {
    /// The override's own.
    pub handle: RuleHandle,
    /// The caps that apply to the counter.
    pub rule: Arc<Rule>,
    /// Whether the override has a counter of its own, so that this one only counts.
    pub is_beside: bool,
    /// The lowest applies where several name one child.
    pub rank: (usize, RuleId),
}

#[derive(Debug, Default)]
pub(crate) struct Overrides {
    by_key: Map<CompactString, SmallVec<[Override; 1]>>,
    /// Those whose key holds a `*`.
    by_pattern: Vec<(String, Override)>,
}

impl Overrides {
    #[inline(always)]
    pub fn find(&self, key: &str) -> Option<&Override> {
        if self.by_key.is_empty() && self.by_pattern.is_empty() {
            return None;
        }
        cold_path();
        self.search(key)
    }

    #[inline(never)]
    fn search(&self, key: &str) -> Option<&Override> {
        let named = self.by_key.get(key).into_iter().flatten();
        let matched =
            self.by_pattern.iter().filter(|(pattern, _)| Pattern::new(pattern).matches(key));
        named.chain(matched.map(|(_, found)| found)).min_by_key(|found| found.rank)
    }

    pub fn insert(&mut self, key: String, is_pattern: bool, entry: Override) {
        if is_pattern {
            self.by_pattern.push((key, entry));
        } else {
            self.by_key.entry(key.into()).or_default().push(entry);
        }
    }

    pub fn remove(&mut self, key: &str, handle: RuleHandle) {
        self.by_pattern.retain(|(_, entry)| entry.handle != handle);
        if let Some(entries) = self.by_key.get_mut(key) {
            entries.retain(|entry| entry.handle != handle);
            if entries.is_empty() {
                self.by_key.remove(key);
            }
        }
    }
}
