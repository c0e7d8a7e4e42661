//! Questions about which rules apply, whatever their counts.

use std::sync::Arc;

use super::{Grant, Ledger, Places};
use crate::matching::{Purpose, Query};
use crate::{Dimension, InputError, Nanos, Rule, Status, Subjects};

impl Ledger {
    /// The rules that a request with these subjects must pass, shadow rules included.
    pub fn rules_matching(
        &mut self,
        subjects: &Subjects<'_>,
        now: Nanos,
    ) -> Result<Vec<Arc<Rule>>, InputError> {
        self.advance(now);
        let query = Query::new(subjects)?;
        let mut places = Places::new();
        self.locate(&query, Purpose::Admission, &mut places);
        places.retain(|place| self.override_beside(place).is_none());
        Ok(places.iter().map(|place| Arc::clone(self.books.terms(place).rule)).collect())
    }

    /// Whether an enforced rule caps the cost of calls with these subjects.
    pub fn caps_cost_of(&mut self, subjects: &Subjects<'_>) -> bool {
        if !self.has_cost_rules() {
            return false;
        }
        let Ok(query) = Query::new(subjects) else { return false };
        let plan = Some(query.plan.unwrap_or_default());
        let mut places = Places::new();
        self.locate(&query, Purpose::Admission, &mut places);
        places.retain(|place| self.override_beside(place).is_none());
        places.iter().any(|place| caps_cost(&self.books.look(place).status(plan)))
    }

    /// Whether an enforced rule caps the cost of an admitted request.
    pub fn caps_cost_of_grant(&mut self, grant: &Grant) -> bool {
        self.has_cost_rules()
            && grant
                .counters
                .iter()
                .any(|id| self.books.open(*id).is_some_and(|open| caps_cost(&open.status(None))))
    }
}

fn caps_cost(status: &Status) -> bool {
    status.limit(Dimension::Cost).is_some() && !status.rule.spec().shadow
}
