//! Has an override count on while its template is out of force, as after a typo in the config.
//!
//! Like a pool, it opens its own counter with the template's count. Once the template is back, it
//! returns only what it has added to that.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Proposal;
use super::pairs::pairs;
use crate::RuleId;
use crate::counters::{Counters, Snapshot};
use crate::rules::Relation;
use crate::rules::matching::{Link, RuleHandle};

/// By override, the templates whose counter it was on as they went out of force.
#[derive(Debug, Default)]
pub(super) struct Orphans(BTreeMap<RuleHandle, Vec<RuleId>>);

impl Orphans {
    /// Takes in that a template is about to leave this override.
    pub fn note(&mut self, own: RuleHandle, template: RuleHandle, counters: &Counters) {
        let is_shared = |it: &Link| it.template == template && it.relation == Relation::Shared;
        if counters.entry(own).links.iter().any(is_shared) {
            self.0.entry(own).or_default().push(counters.written(template).id());
        }
    }

    pub fn forget(&mut self, own: RuleHandle) {
        self.0.remove(&own);
    }

    /// A template that was deleted is not among them, as its counts went with it.
    pub fn former_templates(&self, own: RuleHandle, counters: &Counters) -> Vec<RuleHandle> {
        self.0.get(&own).into_iter().flatten().filter_map(|id| counters.handle_of(*id)).collect()
    }

    /// Gives an override that has no template its start. `buckets` are those that the two shared.
    pub fn propose_for(
        &self,
        own: RuleHandle,
        buckets: Option<&BTreeMap<String, Snapshot>>,
        counters: &mut Counters,
        proposal: &mut Proposal,
    ) {
        let rule = Arc::clone(counters.written(own));
        for pair in pairs(own, &rule, &self.former_templates(own, counters), true, counters) {
            let shared = buckets.and_then(|buckets| buckets.get(&pair.own_key));
            pair.raise_to_template(shared, counters, proposal);
        }
        // From now on it counts what no template does.
        let entry = counters.entry(own);
        let carryover = &entry.state.basis.carryover;
        if entry.is_in_force && (carryover.was_counted_by_both || carryover.return_scan.is_some()) {
            let carryover = &mut proposal.basis_of(own, counters).carryover;
            carryover.was_counted_by_both = false;
            carryover.return_scan = None;
        }
    }
}
