//! Gives a new calendar rule what was spent in its window before it was made.

use std::collections::{BTreeMap, BTreeSet};

use super::Ledger;
use crate::counters::{CounterRefs, Cut, EraTally};
use crate::rules::Relation;
use crate::rules::matching::{Link, Purpose, Query, RuleHandle};
use crate::windows::Schedule;
use crate::{Basis, BillingDay, Cursor, Hold, Period, RuleId, Subjects, Time, Usage};

/// The counts that a backfill is for. It ends with them, at a reset or with the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backfill {
    /// The new rule.
    pub rule: RuleId,
    /// When its present window began.
    pub window_start: Time,
    epoch: u64,
}

/// What history says of one counter.
#[derive(Clone, Debug, Default)]
pub struct Spent {
    /// The counter's key.
    pub key: String,
    /// What its calls have used in the window.
    pub usage: Usage,
    /// The plans that they were on.
    pub plans: Vec<String>,
}

/// What a backfill has given a pool of spend that its template had counted, by key.
///
/// It is stored as returned, or the template would count it twice once the pool gives its counts back.
#[derive(Debug, Default)]
pub struct Overlap(BTreeMap<String, EraTally>);

impl Overlap {
    /// Whether there is nothing to store.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes it in the pool's basis, but for what has been reset since.
    pub fn add_to(&self, basis: &mut Basis, backfill: Backfill) {
        for (key, returned) in &self.0 {
            if basis.epoch == backfill.epoch && !basis.child_resets.contains_key(key) {
                basis.carryover.returned.insert(key.clone(), *returned);
            }
        }
    }
}

/// Which counts history's totals are compared with.
#[derive(Clone, Copy, Debug)]
pub enum Compare {
    /// The present ones, which may have calls that history had yet to hear of.
    Now,
    /// Those of the [cut](Ledger::begin_cut) at which history was read.
    AtCut,
}

impl Ledger {
    /// What to fill in for a rule: its window, and those of customers with a billing day. There is
    /// nothing unless the rule counts by the calendar, and has not had its counts from a template.
    pub fn backfills_of(&mut self, id: RuleId, now: Time) -> Vec<Backfill> {
        self.advance(now);
        let Some(handle) = self.counters.handle_in_force(id) else { return Vec::new() };
        let entry = self.counters.entry(handle);
        let rule = &entry.state.rule;
        let is_calendar =
            matches!(rule.schedule, Schedule::Calendar(period, ..) if period != Period::Total);
        if !is_calendar || entry.links.iter().any(|link| link.relation != Relation::Pool) {
            return Vec::new();
        }
        let mut days = vec![None];
        if rule.schedule.is_monthly() && rule.is_keyed() && self.counters.has_billing_days() {
            days.extend((1..=31).map(BillingDay::new));
        }
        let start_of = |day| rule.schedule.span_for(day, self.counters.now).start;
        let starts: BTreeSet<_> = days.into_iter().map(start_of).collect();
        let epoch = entry.state.basis.epoch;
        starts.into_iter().map(|window_start| Backfill { rule: id, window_start, epoch }).collect()
    }

    /// What to fill in for the templates that count an override's children.
    pub fn backfills_of_templates(&mut self, id: RuleId, now: Time) -> Vec<Backfill> {
        let Some(own) = self.counters.handle_in_force(id) else { return Vec::new() };
        let links = self.counters.entry(own).links.iter();
        let templates: Vec<_> = links
            .filter(|link| link.relation != Relation::Pool)
            .map(|link| self.counters.written(link.template).id())
            .collect();
        templates.into_iter().flat_map(|template| self.backfills_of(template, now)).collect()
    }

    /// Tells `visit` the rule and key of each counter that these subjects are charged to.
    pub fn visit_counters_of(
        &mut self,
        subjects: &Subjects<'_>,
        mut visit: impl FnMut(RuleId, &str),
    ) {
        let Ok(query) = Query::new(subjects) else { return };
        let mut matches = CounterRefs::new();
        self.rules.find(&query, Purpose::Admission, &self.counters, &mut matches);
        for found in &matches {
            visit(self.counters.written(found.rule()).id(), found.key);
        }
    }

    /// Raises counters to their totals, so that doing it twice adds nothing. They must have been
    /// [read](crate::Replica::poll_read_of_keys). Returns false if any found no room in memory.
    pub fn backfill(
        &mut self,
        backfill: Backfill,
        totals: &[Spent],
        compare: Compare,
        overlap: &mut Overlap,
        now: Time,
    ) -> bool {
        let is_current = self.backfills_of(backfill.rule, now).contains(&backfill);
        let Some(rule) = self.counters.handle_of(backfill.rule).filter(|_| is_current) else {
            return true;
        };
        let overlaps = self.is_pool_of_an_older_template(rule);
        for Spent { key, usage, plans } in totals {
            let wanted = self.counters.locate(rule, key);
            if self.counters.terms(&wanted).child_reset_at(key).is_some() {
                continue;
            }
            // History has what the scan is about to add, so the child is left to a later pass.
            let laid = self.counters.entry(rule).state.overrides.find(key);
            if laid.is_some_and(|own| self.counters.entry(own.handle).awaits_return_scan()) {
                continue;
            }
            let billing = self.counters.billing_of_child(&wanted);
            let counter = self.counters.get_or_insert(&wanted);
            let Some(mut counter) = counter.filter(|it| !it.is_unknown()) else { return false };
            counter.follow_billing(billing);
            if counter.terms.span.start == backfill.window_start {
                counter.guess_plan(plans);
                let total = usage.amounts(counter.terms.rule.counts_cached);
                let before = counter.view().tally;
                match compare {
                    // History may have been read before these refunds, which must stay taken back.
                    Compare::Now => counter.raise_to(total - counter.refunds_kept_apart()),
                    Compare::AtCut => counter.raise_to_cut(total),
                }
                let added = counter.view().tally.without(before);
                if overlaps && !added.all_used(counter.moment()).is_zero() {
                    overlap.0.insert(key.clone(), counter.returned_with(added));
                }
            }
        }
        true
    }

    /// A template that came with its pool has had none of the pool's calls from history.
    fn is_pool_of_an_older_template(&self, rule: RuleHandle) -> bool {
        let entry = self.counters.entry(rule);
        let is_older =
            |link: &Link| self.counters.written(link.template).created_at() < entry.since;
        // Switching `per_child` off clears the counts, so such a pool never returns any.
        !entry.written.spec().per_child && entry.links.iter().any(is_older)
    }
}

/// Cuts of history.
impl Ledger {
    /// Takes in that history has been given every call that has ended here, and gets no more for now.
    pub fn begin_cut(&mut self, at: Time) {
        self.counters.outbox.cut = Some(Box::new(Cut::new(at)));
    }

    /// Notes what a few more of a rule's counters stand at. Returns whether any are left.
    pub fn add_to_cut(&mut self, id: RuleId, cursor: &mut Cursor, now: Time) -> bool {
        self.advance(now);
        let counters = &mut self.counters;
        let Some(rule) = counters.handle_in_force(id) else { return false };
        let has_more = counters.walk(cursor, Some(rule), |mut counter| counter.add_to_cut());
        if !has_more && let Some(cut) = &mut counters.outbox.cut {
            cut.finish_rule(id);
        }
        has_more
    }

    /// The time of the cut, until that is ended.
    pub fn cut_at(&self) -> Option<Time> {
        self.counters.outbox.cut.as_ref().map(|cut| cut.at)
    }

    /// Takes in that a peer has told history of a call that is held here, after the cut of that time.
    pub fn note_told_by_peer(&mut self, hold: &Hold, after_cut: Option<Time>) {
        if let Some(cut) = self.counters.outbox.cut.as_mut().filter(|it| Some(it.at) != after_cut) {
            hold.counters.iter().for_each(|counter| cut.add_request(*counter));
        }
    }

    /// Forgets the cut. Dropping what is returned can take a while.
    pub fn end_cut(&mut self) -> Option<impl Send + use<>> {
        self.counters.outbox.cut.take()
    }
}
