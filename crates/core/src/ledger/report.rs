//! Reading counters without changing them.

use super::{Ledger, Places};
use crate::matching::{Purpose, Query};
use crate::{Cursor, InputError, Nanos, RecentRefusal, RuleId, RuleStats, Stats, Status, Subjects};

impl Ledger {
    /// A rule's counter. That of a rule with one for each child is empty.
    pub fn status(&mut self, id: RuleId, now: Nanos) -> Option<Status> {
        self.advance(now);
        let place = self.books.locate(self.books.slot_of(id)?, "");
        Some(self.books.look(&place).status(None))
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
        let Some(slot) = self.books.slot_of(id) else { return false };
        self.books.walk(cursor, Some(slot), |open| visit(open.status(None)))
    }

    /// What this instance has seen in all.
    pub fn stats(&self) -> Stats {
        Stats { waiting: self.waiters.len(), ..self.stats }
    }

    /// What this instance has seen of one rule.
    pub fn rule_stats(&self, id: RuleId) -> Option<RuleStats> {
        self.books.slot_of(id).map(|slot| self.books.stats(slot))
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
        Ok(places.iter().map(|place| self.books.look(place).status(plan)).collect())
    }
}
