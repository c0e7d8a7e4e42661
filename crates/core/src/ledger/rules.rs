//! Changing the rules, and asking about them.

use std::sync::Arc;

use super::Ledger;
use crate::{Basis, Proposal, Rule, RuleId, StoredRule, Time};

impl Ledger {
    /// Adds a rule, or replaces the one with its id. The counts stay unless `epoch` or `per_child`
    /// changes, and slots and holds stay in any case.
    pub fn set_rule(&mut self, rule: Arc<Rule>, epoch: u64, now: Time) {
        self.advance(now);
        let old = self.stored(rule.id());
        let is_switch = |old: &StoredRule| old.rule.spec().per_child != rule.spec().per_child;
        let switches_per_child = old.as_ref().is_some_and(is_switch);
        let mut basis = old.map_or_else(|| Basis::new(&rule), |old| old.basis);
        if basis.epoch != epoch || switches_per_child {
            basis.reset(epoch);
        }
        self.install(StoredRule { rule, is_in_force: true, basis, since: now }, now);
    }

    /// Brings a rule to its stored state. If it was deleted and made again meanwhile, the old one's
    /// counters are returned, as [`remove_rule`](Self::remove_rule) does.
    pub fn install(&mut self, stored: StoredRule, now: Time) -> Option<impl Send + use<>> {
        self.advance(now);
        let id = stored.rule.id();
        let known = self.counters.handle_of(id).map(|handle| self.counters.written(handle));
        let is_another = known.is_some_and(|old| old.created_at() != stored.rule.created_at());
        let removed = if is_another { self.remove_rule(id) } else { None };
        self.replace(stored);
        // It may be a temporary rule that has ended already.
        self.advance(now);
        removed
    }

    /// Deletes a rule. Dropping what is returned frees its counters, which can take a while.
    pub fn remove_rule(&mut self, id: RuleId) -> Option<impl Send + use<>> {
        let handle = self.counters.handle_of(id)?;
        self.queue.mark_all_ready();
        Some(self.rules.remove(handle, &mut self.counters))
    }

    /// Clears one counter of a rule, unless it has heard of the reset at that time or a later one.
    pub fn reset_child(&mut self, id: RuleId, key: &str, at: Time, now: Time) {
        self.advance(now);
        if let Some(mut stored) = self.stored(id) {
            stored.basis.reset_child(key, at);
            self.replace(stored);
        }
    }

    /// The other counters that a reset of this rule, or of one key of it, must clear too: a child's
    /// under an override and under its template go together. `None` stands for all of a rule's.
    pub fn reset_along_with(
        &mut self,
        id: RuleId,
        key: Option<&str>,
    ) -> Vec<(RuleId, Option<String>)> {
        let Some(handle) = self.counters.handle_of(id) else { return Vec::new() };
        self.rules.reset_along_with(handle, key, &mut self.counters)
    }

    /// Whether [`propose_handovers`](Self::propose_handovers) has anything to look at.
    pub fn has_handovers_due(&self) -> bool {
        self.rules.has_handovers_due() && !self.counters.is_loading()
    }

    /// Works out which counts must move between overrides and their templates. It leaves out those
    /// whose counters have yet to be [read](crate::Replica::poll_read_for_handovers).
    pub fn propose_handovers(&mut self, now: Time) -> Proposal {
        self.advance(now);
        self.rules.follow_older_peers(&mut self.counters);
        self.rules.propose_handovers(&mut self.counters)
    }

    /// Takes in that a proposal was stored.
    pub fn finish_handovers(&mut self, proposal: Proposal) {
        self.rules.finish_handovers(proposal, &mut self.counters);
    }

    /// Makes every handover at once, for a ledger that shares no store.
    pub fn hand_over_locally(&mut self, now: Time) {
        let mut proposal = self.propose_handovers(now);
        for (id, mut basis) in std::mem::take(&mut proposal.bases) {
            // No peer has anything to report later.
            basis.carryover.opened_at = None;
            if let Some(stored) = self.stored(id) {
                self.replace(StoredRule { basis, ..stored });
            }
        }
        self.finish_handovers(proposal);
    }

    /// The templates in force that this override names a child or caller of.
    pub fn templates_of(&self, own: &Rule) -> Vec<Arc<Rule>> {
        let templates = self.rules.templates_of(own).into_iter();
        templates.map(|template| Arc::clone(self.counters.written(template))).collect()
    }

    /// Makes a plan valid although no rule may name it any more.
    pub fn keep_plan(&mut self, name: &str) {
        self.rules.census.keep_plan(name);
    }

    /// The plans that a rule once named, and none in force does.
    pub fn dropped_plans(&self) -> impl Iterator<Item = &str> {
        self.rules.census.dropped_plans()
    }

    /// Whether any rule names this plan, or ever has.
    pub fn has_plan(&self, name: &str) -> bool {
        self.rules.census.has_plan(name)
    }

    /// Whether any rule caps tokens.
    pub fn has_token_rules(&self) -> bool {
        self.rules.census.has_token_rules()
    }

    /// Whether any rule caps cost.
    pub fn has_cost_rules(&self) -> bool {
        self.rules.census.has_cost_rules()
    }

    /// Whether any rule is for this category.
    pub fn has_category(&self, name: &str) -> bool {
        self.rules.has_category(name)
    }

    /// The rule as [`install`](Self::install) would be given it now.
    pub fn stored(&self, id: RuleId) -> Option<StoredRule> {
        self.counters.handle_of(id).map(|handle| StoredRule::of(self.counters.entry(handle)))
    }

    fn replace(&mut self, stored: StoredRule) {
        self.rules.replace(stored, &mut self.counters);
        self.queue.mark_all_ready();
    }
}
