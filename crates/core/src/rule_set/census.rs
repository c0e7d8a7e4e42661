//! How many rules in force there are of the kinds that callers ask about.

use std::collections::BTreeMap;

use compact_str::CompactString;

use crate::rules::split_managers_plan;
use crate::{Dimension, Rule};

#[derive(Debug, Default)]
pub(crate) struct Census {
    token_rules: isize,
    cost_rules: isize,
    /// Every plan that a rule has ever named, in lower case.
    plans: BTreeMap<String, isize>,
}

impl Census {
    /// Takes in that a rule has come into force, for a change of 1, or gone, for -1.
    pub(super) fn count(&mut self, rule: &Rule, change: isize) {
        let caps = |dimension: &Dimension| rule.caps(*dimension);
        let caps_tokens = Dimension::COUNTED.into_iter().filter(caps).any(Dimension::is_tokens);
        self.token_rules += change * isize::from(caps_tokens);
        self.cost_rules += change * isize::from(rule.caps(Dimension::Cost));
        debug_assert!(self.token_rules >= 0 && self.cost_rules >= 0, "a rule went that never came");
        for plan in rule.spec().plans.keys() {
            *self.plans.entry(plan.to_ascii_lowercase()).or_default() += change;
        }
    }

    pub fn keep_plan(&mut self, name: &str) {
        self.plans.entry(name.to_ascii_lowercase()).or_default();
    }

    pub fn dropped_plans(&self) -> impl Iterator<Item = &str> {
        self.plans.iter().filter(|(_, rules)| **rules == 0).map(|(name, _)| name.as_str())
    }

    pub fn has_plan(&self, name: &str) -> bool {
        self.plans.contains_key(name)
            || self.plans.contains_key(&*CompactString::from(name).to_ascii_lowercase())
            || split_managers_plan(name).is_some_and(|(_, name)| self.has_plan(name))
    }

    pub fn has_token_rules(&self) -> bool {
        self.token_rules > 0
    }

    pub fn has_cost_rules(&self) -> bool {
        self.cost_rules > 0
    }
}
