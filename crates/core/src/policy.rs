//! The settings that apply to all rules.

use crate::rules::scalar::keywords;
use crate::{DEFAULT_MAX_KEYS, Tolerance};

keywords! {
    /// What an instance does while it cannot reach the store.
    OnStoreOutage, "outage policy" {
        /// Admit from its share of each limit.
        Degrade = "degrade",
        /// Refuse every request that a rule matches.
        Refuse = "refuse",
    }
}

keywords! {
    /// What happens to a request that no rule matches.
    Unmatched, "policy for unmatched requests" {
        /// It passes.
        Allow = "allow" | "pass",
        /// It is refused.
        Refuse = "refuse",
    }
}

/// The settings that apply to all rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How far several instances may together pass a rule that does not set its own.
    pub tolerance: Tolerance,
    /// What to do while the store is out of reach.
    pub on_store_outage: OnStoreOutage,
    /// What to do with a request that no rule matches.
    pub unmatched: Unmatched,
    /// The most children or callers that one rule tracks.
    pub max_keys: usize,
    /// The most requests that may wait for room on one counter.
    pub max_queue: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            tolerance: Tolerance::default(),
            on_store_outage: OnStoreOutage::Degrade,
            unmatched: Unmatched::Allow,
            max_keys: DEFAULT_MAX_KEYS,
            max_queue: 10_000,
        }
    }
}
