//! The rules in force: which of them match a request, and what follows when one changes.

mod census;
mod handover;
mod links;
mod orphans;
mod pairs;
mod return_scan;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::counters::{CounterRefs, Counters, RuleEntry};
use crate::rules::matching::{Purpose, Query, RuleHandle, RuleIndex};
use crate::{Basis, InputError, Rule, Time};
use census::Census;
use handover::Handovers;
pub use handover::Proposal;
pub(crate) use pairs::Pair;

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
    pub since: Time,
}

impl StoredRule {
    pub(crate) fn of(entry: &RuleEntry) -> Self {
        Self {
            rule: Arc::clone(&entry.written),
            is_in_force: entry.is_in_force,
            basis: entry.state.basis.clone(),
            since: entry.since,
        }
    }
}

#[derive(Debug)]
pub(crate) struct RuleSet {
    index: RuleIndex,
    pub census: Census,
    handovers: Handovers,
    /// When each temporary rule ends.
    endings: BTreeSet<(Time, RuleHandle)>,
    /// The first of `endings`, which every call compares its time with.
    next_ending: Time,
}

impl Default for RuleSet {
    fn default() -> Self {
        Self {
            index: RuleIndex::default(),
            census: Census::default(),
            handovers: Handovers::default(),
            endings: BTreeSet::new(),
            next_ending: Time::NEVER,
        }
    }
}

impl RuleSet {
    /// Finds the counter of each rule that matches.
    #[inline(never)]
    pub fn find<'a>(
        &mut self,
        query: &'a Query<'_>,
        purpose: Purpose,
        counters: &Counters,
        matches: &mut CounterRefs<'a>,
    ) {
        self.index.find(
            query,
            purpose,
            |rule| &counters.entry(rule).links,
            #[inline(always)]
            |rule, key| matches.push(counters.locate(rule, key)),
        );
    }

    #[inline]
    pub fn check_plan(&self, query: &Query<'_>) -> Result<(), InputError> {
        match query.plan {
            Some(plan) if !self.census.has_plan(plan) => {
                Err(InputError::new("plan", format!("no rule names the plan {plan:.60?}")))
            }
            _ => Ok(()),
        }
    }

    pub fn has_category(&self, name: &str) -> bool {
        self.index.has_category(name)
    }

    pub fn templates_of(&self, own: &Rule) -> Vec<RuleHandle> {
        self.index.templates_of(own)
    }

    /// When the next temporary rule ends.
    #[inline]
    pub fn next_ending(&self) -> Time {
        self.next_ending
    }

    /// Ends each temporary rule whose time is up, at that very time.
    #[cold]
    pub fn end_temporary_rules(&mut self, now: Time, counters: &mut Counters) {
        while let Some(&(end, handle)) = self.endings.first()
            && end <= now
        {
            counters.now = counters.now.max(end);
            let ended = StoredRule::of(counters.entry(handle));
            let next = match ended.rule.successor.clone() {
                Some(rule) => StoredRule { rule, since: end, ..ended },
                None => StoredRule { is_in_force: false, ..ended },
            };
            self.replace(next, counters);
        }
    }

    /// The one way in which a rule comes, changes or goes out of force.
    pub fn replace(&mut self, stored: StoredRule, counters: &mut Counters) {
        let StoredRule { rule, is_in_force, basis, since } = stored;
        let handle = counters.handle_of(rule.id());
        let handle = handle.unwrap_or_else(|| counters.add_rule(Arc::clone(&rule)));
        let was_in_force = counters.entry(handle).is_in_force;
        // A reset of one child must not cost as much as all the overrides of its template.
        if was_in_force && is_in_force && counters.written(handle).is_written_as(&rule) {
            self.unlink(handle, counters);
            return self.link(handle, basis, counters);
        }

        let mut overrides = self.overrides_of(handle, counters);
        if !is_in_force {
            overrides.iter().for_each(|own| self.handovers.orphans.note(*own, handle, counters));
        }
        for &own in [handle].iter().chain(&overrides) {
            self.handovers.keep_shared_buckets(own, counters);
            self.unlink(own, counters);
        }
        if was_in_force {
            self.unlist(handle, counters.written(handle));
        }
        let entry = counters.entry_mut(handle);
        // What a shadow rule would have refused was not refused.
        if entry.written.spec().shadow != rule.spec().shadow {
            entry.stats.refused = 0;
        }
        entry.written = Arc::clone(&rule);
        entry.is_in_force = is_in_force;
        entry.since = since;
        if is_in_force {
            self.list(handle, rule);
        } else if basis.carryover.is_beside() {
            self.handovers.mark_idle(handle);
        }
        self.link(handle, basis, counters);

        overrides.extend(self.overrides_of(handle, counters));
        overrides.sort_unstable();
        overrides.dedup();
        overrides.into_iter().for_each(|own| self.relink(own, counters));
    }

    pub fn remove(&mut self, handle: RuleHandle, counters: &mut Counters) -> RuleEntry {
        let stored = StoredRule::of(counters.entry(handle));
        self.replace(StoredRule { is_in_force: false, ..stored }, counters);
        self.handovers.forget(handle);
        counters.remove_rule(handle)
    }

    fn list(&mut self, handle: RuleHandle, rule: Arc<Rule>) {
        self.census.count(&rule, 1);
        if let Some(end) = rule.ends_at() {
            self.endings.insert((end, handle));
            self.next_ending = self.next_ending.min(end);
        }
        self.index.insert(handle, rule);
    }

    fn unlist(&mut self, handle: RuleHandle, rule: &Rule) {
        self.census.count(rule, -1);
        if let Some(end) = rule.ends_at() {
            self.endings.remove(&(end, handle));
            self.next_ending = self.endings.first().map_or(Time::NEVER, |(at, _)| *at);
        }
        self.index.remove(handle, rule);
    }
}
