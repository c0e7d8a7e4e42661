//! Questions about which rules apply, whatever their counts.

use std::sync::Arc;

use super::Ledger;
use crate::counters::CounterRefs;
use crate::rules::matching::{Purpose, Query};
use crate::{Dimension, Hold, InputError, Rule, Status, Subjects, Time};

impl Ledger {
    /// The rules that a request with these subjects must pass, shadow rules included.
    pub fn rules_matching(
        &mut self,
        subjects: &Subjects<'_>,
        now: Time,
    ) -> Result<Vec<Arc<Rule>>, InputError> {
        self.advance(now);
        let query = Query::new(subjects)?;
        let matches = self.capping_counters(&query, Purpose::Admission);
        Ok(matches.iter().map(|found| Arc::clone(self.counters.terms(found).rule)).collect())
    }

    /// Whether an enforced rule caps the cost of calls with these subjects.
    pub fn caps_cost_of(&mut self, subjects: &Subjects<'_>) -> bool {
        if !self.has_cost_rules() {
            return false;
        }
        let Ok(query) = Query::new(subjects) else { return false };
        let plan = Some(query.plan.unwrap_or_default());
        let matches = self.capping_counters(&query, Purpose::Admission);
        matches.iter().any(|found| caps_cost(&self.counters.get_or_blank(found).status(plan)))
    }

    /// Whether an enforced rule caps the cost of an admitted request.
    pub fn caps_cost_of_hold(&mut self, hold: &Hold) -> bool {
        self.has_cost_rules()
            && hold.counters.iter().any(|id| {
                self.counters.get_by_id(*id).is_some_and(|counter| caps_cost(&counter.status(None)))
            })
    }

    /// The counters that match, without those of templates that leave the capping to an override.
    pub(super) fn capping_counters<'a>(
        &mut self,
        query: &'a Query<'a>,
        purpose: Purpose,
    ) -> CounterRefs<'a> {
        let mut matches = CounterRefs::new();
        self.rules.find(query, purpose, &self.counters, &mut matches);
        matches.retain(|found| self.counters.terms(found).override_beside().is_none());
        matches
    }
}

fn caps_cost(status: &Status) -> bool {
    status.limit(Dimension::Cost).is_some() && !status.rule.spec().shadow
}
