//! Putting rules in force, and taking them out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use compact_str::CompactString;

use super::Ledger;
use crate::{Basis, Dimension, Nanos, Rule, RuleId};

/// A rule with all that a ledger needs to know of it.
#[derive(Clone, Debug)]
pub struct StoredRule {
    /// The version that applies, or that last did.
    pub rule: Arc<Rule>,
    /// False for a rule that has ended or left the config, whose counts wait for its return.
    pub is_in_force: bool,
    /// Which saved counts are its own.
    pub basis: Basis,
    /// Since when this version applies.
    pub since: Nanos,
}

/// How many rules in force there are of the kinds that callers ask about.
#[derive(Debug, Default)]
pub(super) struct Census {
    token_rules: isize,
    cost_rules: isize,
    /// Every plan that a rule has ever named, in lower case.
    plans: BTreeMap<String, isize>,
}

impl Census {
    fn count(&mut self, rule: &Rule, change: isize) {
        let caps = |dimension: &Dimension| rule.caps(*dimension);
        let caps_tokens = Dimension::COUNTED.into_iter().filter(caps).any(Dimension::is_tokens);
        self.token_rules += change * isize::from(caps_tokens);
        self.cost_rules += change * isize::from(rule.caps(Dimension::Cost));
        for plan in rule.spec().plans.keys() {
            *self.plans.entry(plan.to_ascii_lowercase()).or_default() += change;
        }
    }
}

/// When the temporary rules end.
#[derive(Debug)]
pub(super) struct Endings {
    slots: BTreeSet<(Nanos, usize)>,
    /// The first of those times, which every call compares its own with.
    pub next: Nanos,
}

impl Default for Endings {
    fn default() -> Self {
        Self { slots: BTreeSet::new(), next: Nanos::MAX }
    }
}

impl Endings {
    fn change(&mut self, change: impl FnOnce(&mut BTreeSet<(Nanos, usize)>) -> bool) {
        change(&mut self.slots);
        self.next = self.slots.first().map_or(Nanos::MAX, |(at, _)| *at);
    }
}

impl Ledger {
    /// Adds a rule, or replaces the one with its id. The counts stay unless `epoch` or `per_child`
    /// changes, and slots and holds stay in any case.
    pub fn set_rule(&mut self, rule: Arc<Rule>, epoch: u64, now: Nanos) {
        self.advance(now);
        let mut basis = self.basis(rule.id()).cloned().unwrap_or_default();
        let old = self.books.slot_of(rule.id()).map(|slot| self.books.written(slot).spec());
        if basis.epoch != epoch || old.is_some_and(|old| old.per_child != rule.spec().per_child) {
            basis.reset(epoch);
        }
        drop(self.install(StoredRule { rule, is_in_force: true, basis, since: now }, now));
    }

    /// Brings a rule to its stored state. If it was deleted and made again meanwhile, the old one's
    /// counters are returned, as [`remove_rule`](Self::remove_rule) does.
    pub fn install(&mut self, stored: StoredRule, now: Nanos) -> Option<impl Send + use<>> {
        self.advance(now);
        let known = self.books.slot_of(stored.rule.id()).map(|slot| self.books.written(slot));
        let is_another = known.is_some_and(|old| old.created_at() != stored.rule.created_at());
        let removed = if is_another { self.remove_rule(stored.rule.id()) } else { None };
        self.replace(stored);
        self.advance(now);
        removed
    }

    /// Takes a rule out of force, and keeps its counts in case it returns.
    pub fn retire_rule(&mut self, id: RuleId) {
        if let Some(slot) = self.books.slot_of(id) {
            self.replace(StoredRule { is_in_force: false, ..self.stored(slot) });
        }
    }

    /// Deletes a rule. Dropping what is returned frees its counters, which can take a while.
    pub fn remove_rule(&mut self, id: RuleId) -> Option<impl Send + use<>> {
        let slot = self.books.slot_of(id)?;
        self.retire_rule(id);
        self.handovers.forget(slot);
        Some(self.books.remove_rule(slot))
    }

    /// Clears one counter of a rule, unless it has heard of the reset at that time or a later one.
    pub fn reset_child(&mut self, id: RuleId, key: &str, at: Nanos, now: Nanos) {
        self.advance(now);
        if let Some(slot) = self.books.slot_of(id) {
            let mut stored = self.stored(slot);
            stored.basis.reset_child(key, at);
            self.replace(stored);
        }
    }

    /// Which saved counts are a rule's own, and how they are read.
    pub fn basis(&self, id: RuleId) -> Option<&Basis> {
        self.books.slot_of(id).map(|slot| &self.books.slots[slot].state.basis)
    }

    /// Makes a plan valid although no rule may name it any more.
    pub fn keep_plan(&mut self, name: &str) {
        self.census.plans.entry(name.to_ascii_lowercase()).or_default();
    }

    /// The plans that a rule once named, and none in force does.
    pub fn dropped_plans(&self) -> impl Iterator<Item = &str> {
        self.census.plans.iter().filter(|(_, rules)| **rules == 0).map(|(name, _)| name.as_str())
    }

    /// Whether any rule caps tokens.
    pub fn has_token_rules(&self) -> bool {
        self.census.token_rules > 0
    }

    /// Whether any rule caps cost.
    pub fn has_cost_rules(&self) -> bool {
        self.census.cost_rules > 0
    }

    /// Whether any rule names this plan, or ever has.
    pub fn has_plan(&self, name: &str) -> bool {
        let plans = &self.census.plans;
        plans.contains_key(name)
            || plans.contains_key(&*CompactString::from(name).to_ascii_lowercase())
    }

    /// Whether any rule is for this category.
    pub fn has_category(&self, name: &str) -> bool {
        self.index.has_category(name)
    }

    /// Ends each temporary rule whose time is up, at that very time.
    #[cold]
    pub(super) fn end_temporary_rules(&mut self, now: Nanos) {
        while let Some(&(end, slot)) = self.endings.slots.first()
            && end <= now
        {
            self.books.now = self.books.now.max(end);
            let ended = self.stored(slot);
            self.replace(match ended.rule.successor.clone() {
                Some(rule) => StoredRule { rule, since: end, ..ended },
                None => StoredRule { is_in_force: false, ..ended },
            });
        }
    }

    pub(super) fn stored(&self, slot: usize) -> StoredRule {
        let slot = &self.books.slots[slot];
        StoredRule {
            rule: Arc::clone(&slot.written),
            is_in_force: slot.is_in_force,
            basis: slot.state.basis.clone(),
            since: slot.since,
        }
    }

    /// The one way in which a rule changes.
    pub(super) fn replace(&mut self, stored: StoredRule) {
        let rule = Arc::clone(&stored.rule);
        let mut overrides = Vec::new();
        let known = self.books.slot_of(rule.id());
        if let Some(slot) = known.filter(|slot| self.books.slots[*slot].is_in_force) {
            // A reset of one child must not cost as much as all the overrides of its template.
            if stored.is_in_force && self.books.written(slot).is_written_as(&rule) {
                self.unlink(slot);
                self.link(slot, stored.basis);
                return self.waiters.stir_all();
            }
            overrides = self.overrides_of(slot);
            overrides.iter().for_each(|own| self.unlink(*own));
            self.unlist(slot);
        }
        let slot = known.unwrap_or_else(|| self.books.add_rule(Arc::clone(&rule)));
        self.unlink(slot);
        self.books.slots[slot].rewrite(&stored);
        if stored.basis.carryover.is_beside && !stored.is_in_force {
            self.handovers.rest(slot);
        }
        if stored.is_in_force {
            self.census.count(&rule, 1);
            self.index.insert(slot, Arc::clone(&rule));
            rule.ends_at()
                .into_iter()
                .for_each(|end| self.endings.change(|it| it.insert((end, slot))));
        }
        self.link(slot, stored.basis);

        overrides.extend(self.overrides_of(slot));
        overrides.sort_unstable();
        overrides.dedup();
        overrides.into_iter().for_each(|own| self.relink(own));
        self.waiters.stir_all();
    }

    fn unlist(&mut self, slot: usize) {
        let rule = self.books.written(slot);
        self.census.count(rule, -1);
        self.index.remove(slot, rule);
        if let Some(end) = rule.ends_at() {
            self.endings.change(|slots| slots.remove(&(end, slot)));
        }
    }
}
