//! Reading counters without changing them.

use std::sync::Arc;

use super::{Ledger, Places};
use crate::books::Place;
use crate::matching::{Purpose, Query};
use crate::rule::Relation;
use crate::{Cursor, InputError, Nanos, RecentRefusal, RuleId, RuleStats, Stats, Status, Subjects};

impl Ledger {
    /// A rule's counter. That of a rule with one for each child is empty.
    pub fn status(&mut self, id: RuleId, now: Nanos) -> Option<Status> {
        self.advance(now);
        let slot = self.books.slot_in_force(id)?;
        let own = Arc::clone(self.books.written(slot));
        let shared = self.shared_template(slot).zip(own.only_child());
        let shared = shared.and_then(|(template, child)| {
            Some((template, self.books.written(template).key_if_child(child)?))
        });
        let (slot, key) = shared.unwrap_or((slot, ""));
        Some(self.status_at(&self.books.locate(slot, key), None))
    }

    /// The counters that a request with these subjects must pass.
    pub fn statuses_matching(
        &mut self,
        subjects: &Subjects<'_>,
        now: Nanos,
    ) -> Result<Vec<Status>, InputError> {
        self.statuses(subjects, Purpose::Admission, now)
    }

    /// The counters about the subjects that are given, whatever the others may be.
    pub fn statuses_for(
        &mut self,
        subjects: &Subjects<'_>,
        now: Nanos,
    ) -> Result<Vec<Status>, InputError> {
        self.statuses(subjects, Purpose::Browsing, now)
    }

    /// Shows `visit` the status of a few more of a rule's counters. Returns whether any
    /// are left.
    pub fn walk_children(
        &mut self,
        id: RuleId,
        cursor: &mut Cursor,
        now: Nanos,
        mut visit: impl FnMut(Status),
    ) -> bool {
        self.advance(now);
        let Some(slot) = self.books.slot_in_force(id) else { return false };
        // The children of an override with a `*` are among its template's.
        let template = self.shared_template(slot);
        let mut overridden = Vec::new();
        let has_more = self.books.walk(cursor, template.or(Some(slot)), |open| {
            match open.terms.overrides.find(open.terms.key) {
                found if template.is_some() && found.is_none_or(|found| found.slot != slot) => {}
                Some(found) if found.is_beside => overridden.push(open.terms.key.to_owned()),
                _ => visit(open.status(None)),
            }
        });
        for key in overridden {
            visit(self.status_at(&self.books.locate(slot, &key), None));
        }
        has_more
    }

    /// What this instance has seen in all.
    pub fn stats(&self) -> Stats {
        Stats { waiting: self.waiters.len(), ..self.stats }
    }

    /// What this instance has seen of one rule.
    pub fn rule_stats(&self, id: RuleId) -> Option<RuleStats> {
        self.books.slot_in_force(id).map(|slot| self.books.stats(slot))
    }

    /// The last 200 refusals, shadow ones included, from the newest on.
    pub fn recent_refusals(&self) -> impl Iterator<Item = &RecentRefusal> {
        self.recent_refusals.iter()
    }

    fn statuses(
        &mut self,
        subjects: &Subjects<'_>,
        purpose: Purpose,
        now: Nanos,
    ) -> Result<Vec<Status>, InputError> {
        self.advance(now);
        let query = Query::new(subjects)?;
        self.check_plan(&query)?;
        // A request with no plan has the rules' own caps, whichever the last request had.
        let plan = query.plan.or((purpose == Purpose::Admission).then_some(""));
        let mut places = Places::new();
        self.locate(&query, purpose, &mut places);
        places.retain(|place| self.override_beside(place).is_none());
        Ok(places.iter().map(|place| self.status_at(place, plan)).collect())
    }

    /// The status of a counter, or of the override's own that caps its child.
    fn status_at(&mut self, place: &Place<'_>, plan: Option<&str>) -> Status {
        if let Some(slot) = self.override_beside(place) {
            let child = self.books.terms(place).child().unwrap_or_default();
            let key = self.books.written(slot).key_if_child(&child).unwrap_or_default();
            return self.status_at(&self.books.locate(slot, key), plan);
        }
        let status = self.books.look(place).status(plan);
        let link = self.books.slots[place.slot()].links.first();
        let template = link.map(|link| self.books.written(link.template).id());
        Status { template: status.template.or(template), ..status }
    }

    pub(super) fn override_beside(&self, place: &Place<'_>) -> Option<usize> {
        let found = self.books.slots[place.slot()].state.overrides.find(place.key)?;
        found.is_beside.then_some(found.slot)
    }

    /// The template on whose counters an override's caps lie.
    fn shared_template(&self, slot: usize) -> Option<usize> {
        let mut links = self.books.slots[slot].links.iter();
        links.find(|link| link.relation == Relation::Shared && link.lifts).map(|link| link.template)
    }
}
