//! Moves counts between an override with a `*` and its template, for the children that memory lacks.

use std::sync::Arc;

use super::Ledger;
use crate::rule_set::Pair;
use crate::rules::Relation;
use crate::rules::matching::RuleHandle;
use crate::{Exchange, Rule, RuleId, Time};

impl Ledger {
    /// The templates whose stored children an override may have yet to start from.
    pub fn templates_to_start_from(&self, id: RuleId) -> Vec<Arc<Rule>> {
        let Some(own) = self.counters.handle_in_force(id) else { return Vec::new() };
        let entry = self.counters.entry(own);
        // Otherwise all were in memory, and every instance gives them its late news.
        if !entry.written.is_keyed() || entry.state.basis.carryover.opened_at.is_some() {
            return Vec::new();
        }
        let templates = self.templates_beside(own).into_iter();
        templates.map(|template| Arc::clone(self.counters.written(template))).collect()
    }

    /// Begins a [read](crate::Replica::handle_read) of these children, under both rules.
    pub(crate) fn read_children(&mut self, id: RuleId, children: &[String]) -> Exchange {
        let mut exchange = Exchange::default();
        for pair in self.pairs_of(id, children) {
            for wanted in pair.locate(&self.counters) {
                exchange.add_read_of(&wanted, &mut self.counters);
            }
        }
        exchange
    }

    /// Raises these children's counters under an override, which has counted since that time, to
    /// their template's counts. They must have been [read](crate::Replica::poll_read_of_children).
    /// Returns false if any found no room in memory.
    pub fn start_children(
        &mut self,
        id: RuleId,
        children: &[String],
        since: Time,
        now: Time,
    ) -> bool {
        self.advance(now);
        let pairs = self.pairs_of(id, children);
        let counters = &mut self.counters;
        pairs.iter().all(|pair| {
            pair.is_known(counters)
                && (!pair.is_comparable(since, counters) || pair.charge_what_is_missing(counters))
        })
    }

    /// The override, if a scan has yet to return its stored children's counts to a template.
    pub fn rule_to_return(&self, id: RuleId) -> Option<Arc<Rule>> {
        let own = self.counters.handle_of(id)?;
        let is_due = !self.templates_to_return_to(own).is_empty();
        is_due.then(|| Arc::clone(self.counters.written(own)))
    }

    /// Moves what these children have spent under an override to their template, so that doing it
    /// twice adds nothing. They must have been [read](crate::Replica::poll_read_of_children).
    /// Returns whether all found room in memory, or `None` if the scan is no longer due.
    pub fn return_children(&mut self, id: RuleId, children: &[String], now: Time) -> Option<bool> {
        self.advance(now);
        self.rule_to_return(id)?;
        let pairs = self.pairs_of(id, children);
        let counters = &mut self.counters;
        Some(pairs.iter().all(|pair| pair.is_known(counters) && pair.move_counts(counters)))
    }

    fn templates_to_return_to(&self, own: RuleHandle) -> Vec<RuleHandle> {
        let entry = self.counters.entry(own);
        let mut templates = self.rules.templates_of(&entry.written);
        templates.retain(|template| {
            let is_pool = entry.written.is_pool_beside(self.counters.written(*template));
            entry.awaits_return_scan() && !is_pool
        });
        templates
    }

    fn templates_beside(&self, own: RuleHandle) -> Vec<RuleHandle> {
        let links = self.counters.entry(own).links.iter();
        links.filter(|link| link.relation == Relation::Beside).map(|link| link.template).collect()
    }

    fn pairs_of(&self, id: RuleId, children: &[String]) -> Vec<Pair> {
        let Some(own) = self.counters.handle_of(id) else { return Vec::new() };
        let rule = self.counters.written(own);
        let templates = [self.templates_to_return_to(own), self.templates_beside(own)].concat();
        let pair = |child: &String| Pair::of_child(own, rule, &templates, child, &self.counters);
        children.iter().filter_map(pair).collect()
    }
}
