//! Reading counters without changing them.

use std::sync::Arc;

use compact_str::CompactString;

use super::Ledger;
use crate::counters::{CounterMut, CounterRef, Counters, Flags};
use crate::queue::Queue;
use crate::rules::Relation;
use crate::rules::matching::{Purpose, Query, RuleHandle};
use crate::{
    Amounts, Crossing, Cursor, InputError, RecentRefusal, Rule, RuleId, RuleStats, SavedRow, Stats,
    Status, Subjects, Time, WaitingFlow, Waits,
};

impl Ledger {
    /// A rule's counter. That of a rule with one for each child is empty, but tells how many
    /// requests wait at all of them.
    pub fn status(&mut self, id: RuleId, now: Time) -> Option<Status> {
        self.advance(now);
        let (rule, key) = self.counter_of(id)?;
        let wanted = self.counters.locate(rule, &key);
        let mut status = status_of(&mut self.counters, &self.queue, &wanted, None);
        if key.is_empty() {
            status.waiting = self.queue.waiting_of_rule(rule, self.counters.now);
        }
        Some(status)
    }

    /// The status of one counter, from all of its stored rows and what memory has beyond those. A
    /// counter that is not in memory stays out of it.
    pub fn status_of_rows(
        &mut self,
        id: RuleId,
        key: &str,
        rows: Vec<SavedRow>,
        now: Time,
    ) -> Option<Status> {
        self.advance(now);
        let counters = &mut self.counters;
        let wanted = counters.locate(counters.handle_in_force(id)?, key);
        if counters.terms(&wanted).override_beside().is_some() {
            return Some(status_of(counters, &self.queue, &wanted, None));
        }
        let is_unread = counters.get_or_blank(&wanted).has(Flags::UNREAD);
        let mut counter =
            if is_unread { counters.blank(&wanted) } else { counters.get_or_blank(&wanted) };
        rows.into_iter().for_each(|row| counter.take_row(row));
        self.queue.mark_ready(&counter);
        let status = status_with_line(&counter, &self.queue, None);
        Some(with_template(status, counters, wanted.rule()))
    }

    /// The counters that a request with these subjects must pass.
    pub fn statuses_matching(
        &mut self,
        subjects: &Subjects<'_>,
        now: Time,
    ) -> Result<Vec<Status>, InputError> {
        self.statuses(subjects, Purpose::Admission, now)
    }

    /// The counters about the subjects that are given, whatever the others may be.
    pub fn statuses_for(
        &mut self,
        subjects: &Subjects<'_>,
        now: Time,
    ) -> Result<Vec<Status>, InputError> {
        self.statuses(subjects, Purpose::Browsing, now)
    }

    /// Shows `visit` the status of a few more of a rule's counters. Returns whether any are left.
    pub fn walk_children(
        &mut self,
        id: RuleId,
        cursor: &mut Cursor,
        now: Time,
        mut visit: impl FnMut(Status),
    ) -> bool {
        self.advance(now);
        let counters = &mut self.counters;
        let Some(handle) = counters.handle_in_force(id) else { return false };
        // The children of an override with a `*` are among its template's.
        let template = shared_template(counters, handle);
        let mut counted_elsewhere = Vec::new();
        let has_more = counters.walk(cursor, template.or(Some(handle)), |counter| {
            if template.is_some() && counter.terms.applied_override() != Some(handle) {
                return;
            }
            match counter.terms.override_beside() {
                Some(_) => counted_elsewhere.push(counter.terms.key.to_owned()),
                None => visit(status_with_line(&counter, &self.queue, None)),
            }
        });
        for key in counted_elsewhere {
            visit(status_of(counters, &self.queue, &counters.locate(handle, &key), None));
        }
        has_more
    }

    /// The rule that has a counter for each of this rule's children: itself, or its template.
    pub fn keeper_of_children(&self, id: RuleId) -> Option<Arc<Rule>> {
        let handle = self.counters.handle_in_force(id)?;
        let keeper = shared_template(&self.counters, handle).unwrap_or(handle);
        Some(Arc::clone(self.counters.written(keeper)))
    }

    /// The rule and key of the counter that caps a child, if it is one of this rule's.
    pub fn counter_of_child<'a>(&self, id: RuleId, child: &'a str) -> Option<(RuleId, &'a str)> {
        let counters = &self.counters;
        let handle = counters.handle_in_force(id)?;
        let template = shared_template(counters, handle);
        let keeper = template.unwrap_or(handle);
        let key = counters.written(keeper).key_if_child(child)?;
        let terms = counters.terms(&counters.locate(keeper, key));
        if template.is_some() && terms.applied_override() != Some(handle) {
            return None;
        }
        let owner = counters.written(terms.override_beside().unwrap_or(keeper));
        Some((owner.id(), owner.key_if_child(child)?))
    }

    /// Adds the children of a few more of a rule's counters to `unsaved`, if the store may not have
    /// them yet. Returns whether any are left.
    pub fn walk_unsaved(
        &mut self,
        id: RuleId,
        cursor: &mut Cursor,
        unsaved: &mut impl Extend<String>,
    ) -> bool {
        let Some(handle) = self.counters.handle_in_force(id) else { return false };
        self.counters.walk(cursor, Some(handle), |counter| {
            if counter.has(Flags::IN_USE) || counter.counter.calls > 0 {
                unsaved.extend(counter.terms.child());
            }
        })
    }

    /// Adds the thresholds that a few more counters have reached, of those that have changed. Returns
    /// whether any are left. A counter that changes again is told of again.
    pub fn poll_crossings(&mut self, crossings: &mut Vec<Crossing>, now: Time) -> bool {
        self.advance(now);
        let has_more = self.counters.find_crossings(crossings);
        // A rule that has ended or left the config keeps its counts, but limits nothing.
        crossings.retain(|crossing| self.counters.handle_in_force(crossing.counted_by).is_some());
        has_more
    }

    /// Whether any counter with thresholds has changed since it was last polled.
    pub fn may_have_crossings(&self) -> bool {
        !self.counters.outbox.unchecked.is_empty()
    }

    /// What this instance has seen in all.
    pub fn stats(&self) -> Stats {
        Stats { waiting: self.queue.len(), ..self.activity.stats() }
    }

    /// How long the requests whose wait has ended waited for room.
    pub fn waits(&self) -> Waits {
        self.activity.waits()
    }

    /// Shows `visit` a few more of those who wait for room. Returns whether any are left. The
    /// cursor starts at zero.
    pub fn walk_waiting(
        &mut self,
        cursor: &mut usize,
        now: Time,
        visit: impl FnMut(WaitingFlow),
    ) -> bool {
        self.advance(now);
        self.queue.walk_convoys(cursor, &mut self.counters, visit)
    }

    /// What this instance has seen of one rule.
    pub fn rule_stats(&self, id: RuleId) -> Option<RuleStats> {
        self.counters.handle_in_force(id).map(|rule| self.counters.stats(rule))
    }

    /// The last 200 refusals, shadow ones included, from the newest on.
    pub fn recent_refusals(&self) -> impl Iterator<Item = &RecentRefusal> {
        self.activity.recent_refusals()
    }

    /// The rule and key of the counter whose status a rule has. An override's is its template's.
    pub(super) fn counter_of(&self, id: RuleId) -> Option<(RuleHandle, CompactString)> {
        let counters = &self.counters;
        let handle = counters.handle_in_force(id)?;
        let on_template = shared_template(counters, handle).and_then(|template| {
            let child = counters.written(handle).only_child()?;
            Some((template, counters.written(template).key_if_child(child)?.into()))
        });
        Some(on_template.unwrap_or((handle, CompactString::default())))
    }

    fn statuses(
        &mut self,
        subjects: &Subjects<'_>,
        purpose: Purpose,
        now: Time,
    ) -> Result<Vec<Status>, InputError> {
        self.advance(now);
        let query = Query::new(subjects)?;
        self.rules.check_plan(&query)?;
        // A request with no plan has the rules' own caps, whichever the last request had.
        let plan = query.plan.or((purpose == Purpose::Admission).then_some(""));
        let matches = self.capping_counters(&query, purpose);
        let status = |index| {
            let mut status = status_of(&mut self.counters, &self.queue, &matches[index], plan);
            let (counter, span) = self.counters.get_as_billed(&matches, index, &query);
            if span != counter.terms.span {
                status.window = Some((span.start.as_nanos(), span.end.as_nanos()));
            }
            status
        };
        Ok((0..matches.len()).map(status).collect())
    }
}

/// The status of a counter, or of the override's own counter that caps its child.
pub(super) fn status_of(
    counters: &mut Counters,
    queue: &Queue,
    wanted: &CounterRef<'_>,
    plan: Option<&str>,
) -> Status {
    let terms = counters.terms(wanted);
    if let Some(own) = terms.override_beside() {
        let child = terms.child().unwrap_or_default();
        let key = counters.written(own).key_if_child(&child).unwrap_or_default();
        return status_of(counters, queue, &counters.locate(own, key), plan);
    }
    let mut status = status_with_line(&counters.get_or_blank(wanted), queue, plan);
    if let Some(used) = used_before_scan(counters, wanted) {
        status.used = status.used.zip(used, u64::max);
    }
    with_template(status, counters, wanted.rule())
}

/// The template's count of a child, while the override's own counter may have yet to be given that.
fn used_before_scan(counters: &mut Counters, wanted: &CounterRef<'_>) -> Option<Amounts> {
    let own = Some(counters.entry(wanted.rule())).filter(|own| own.awaits_scan())?;
    let link = own.links.iter().find(|link| link.relation == Relation::Beside)?;
    let child = own.written.child_of(wanted.key)?;
    let key = counters.written(link.template).key_if_child(&child)?;
    let counter = counters.get_or_blank(&counters.locate(link.template, key));
    Some(counter.view().tally.all_used(counter.moment()))
}

/// Names the template in the status of an override's own counter.
fn with_template(status: Status, counters: &Counters, rule: RuleHandle) -> Status {
    let link = counters.entry(rule).links.first();
    let template = link.map(|link| counters.written(link.template).id());
    Status { template: status.template.or(template), ..status }
}

fn status_with_line(counter: &CounterMut<'_>, queue: &Queue, plan: Option<&str>) -> Status {
    Status { waiting: queue.waiting_at(counter.id, counter.terms.now), ..counter.status(plan) }
}

/// The template on whose counters an override's caps lie.
fn shared_template(counters: &Counters, own: RuleHandle) -> Option<RuleHandle> {
    let mut links = counters.entry(own).links.iter();
    links.find(|link| link.relation == Relation::Shared && link.lifts).map(|link| link.template)
}
