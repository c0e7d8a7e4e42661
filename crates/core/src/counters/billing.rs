//! A customer's own billing day, and how its counts move when that changes.
//!
//! The day comes with requests, and stays on the counter and in its rows. The latest change wins. What
//! counted at that moment goes on counting, in the window that the new day has around it.

use serde::{Deserialize, Serialize};

use super::{Counter, CounterMut, CounterRef, CounterRefs, Counters, Flags, Terms};
use crate::rules::matching::Query;
use crate::windows::{Moment, Span, Tally};
use crate::{BillingDay, SECOND, Scope, Time};

/// This is a stored format. Later changes sort last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Billing {
    /// When the day was set, in Unix seconds.
    pub since: u32,
    pub day: Option<BillingDay>,
}

impl Billing {
    pub fn changed_at(self) -> Time {
        Time::from_nanos(u64::from(self.since) * SECOND)
    }

    fn changed_to(self, day: Option<BillingDay>, now: Time) -> Self {
        let now = u32::try_from(now.as_nanos() / SECOND).unwrap_or(u32::MAX);
        Self { since: now.max(self.since.saturating_add(1)), day }
    }
}

impl Terms<'_> {
    /// Counts that were made under another billing day until `at`, as they stand under this one.
    pub fn in_own_months(self, mut counts: Tally, day: Option<BillingDay>, at: Time) -> Tally {
        let present = self.moment(0);
        if day != self.billing.day && present.schedule.is_monthly() {
            let at = at.max(self.billing.changed_at()).min(present.now);
            counts.advance(Moment { span: &present.schedule.span_for(day, at), ..present });
            counts.restamp(Moment { span: &self.span_at(at), ..present });
        }
        counts
    }
}

impl Counter {
    #[inline(always)]
    pub fn billing(&self) -> Billing {
        Billing { since: self.billing_since, day: self.billing_day }
    }
}

impl CounterMut<'_> {
    /// Whether the request names another day than the counter has, and that may be meant for it.
    #[inline(always)]
    pub fn has_other_billing_day(&self, query: &Query<'_>) -> bool {
        query.billing_day.is_some()
            && query.billing_day != self.counter.billing_day
            && self.terms.state.rule.takes_billing_day_from(&query.path)
    }

    fn set_billing_day(&mut self, day: Option<BillingDay>) {
        // An unread counter may have a day already, which only its rows can tell.
        if self.exists() && !self.has(Flags::UNREAD) {
            self.follow_billing(self.terms.billing.changed_to(day, self.terms.now));
            self.mark_dirty();
        }
    }

    /// Takes in a change of the day, unless it knows of a later one.
    pub fn follow_billing(&mut self, billing: Billing) {
        let old = self.terms.billing;
        if billing <= old {
            return;
        }
        self.outbox.has_seen_a_billing_day = true;
        if self.terms.state.rule.is_keyed() {
            self.outbox.billed_rules.insert(self.terms.state.rule.id());
        }
        self.follow_credit();
        self.counter.billing_since = billing.since;
        self.counter.billing_day = billing.day;
        self.terms = self.terms.billed(billing);
        self.counter.tally = self.terms.in_own_months(self.counter.tally, old.day, self.terms.now);
        if let Some(peers) = &mut self.counter.peers {
            peers.follow_billing(old.day, self.terms);
        }
        if !self.terms.transfers().is_empty() || self.counter.has_carried() {
            self.carry();
        }
        self.follow_credit();
    }
}

impl Counters {
    /// Gives the request's billing day to those of its counters that are the customer's own.
    #[inline(never)]
    pub fn adopt_billing_day(&mut self, matches: &CounterRefs<'_>, query: &Query<'_>) {
        for index in 0..matches.len() {
            if !self.is_customers_own(matches, index, query) {
                continue;
            }
            let mut counter = self.get_or_blank(&matches[index]);
            if counter.has_other_billing_day(query) {
                counter.set_billing_day(query.billing_day);
            }
        }
    }

    /// Gives an override's own counter the day that its child has under the template.
    pub fn pass_on_billing_day(&mut self, wanted: &CounterRef<'_>) {
        let day = self.billing_of_child(wanted).day;
        let mut counter = self.get_or_blank(wanted);
        let spec = counter.terms.state.rule.spec();
        let has_day = spec.billing_day.or(counter.terms.billing.day).is_some();
        if spec.overrides && !has_day && day.is_some() {
            counter.set_billing_day(day);
        }
    }

    /// Whether any customer has been seen to have a billing day.
    pub fn has_billing_days(&self) -> bool {
        !self.outbox.billed_rules.is_empty()
    }

    /// The latest billing that any monthly rule has for this counter's child, one that has ended too.
    pub fn billing_of_child(&mut self, wanted: &CounterRef<'_>) -> Billing {
        let terms = self.terms(wanted);
        let child = terms.child().filter(|_| terms.state.rule.schedule.is_monthly());
        let Some(child) = child else { return Billing::default() };
        let rules: Vec<_> = self.outbox.billed_rules.iter().copied().collect();
        let billings = rules.into_iter().filter_map(|id| {
            let rule = self.handle_of(id)?;
            let key = self.written(rule).key_if_child(&child)?;
            Some(self.get_or_blank(&self.locate(rule, key)).terms.billing)
        });
        billings.max().unwrap_or_default()
    }

    /// Of the monthly counters along a path, only the deepest are the customer's. One above those is
    /// shared with others, who would each pull it to their own day.
    fn is_customers_own(&self, matches: &CounterRefs<'_>, index: usize, query: &Query<'_>) -> bool {
        let rule_at = |index: usize| &self.entry(matches[index].rule()).state.rule;
        let takes_day = |index: &usize| rule_at(*index).takes_billing_day_from(&query.path);
        let is_on_path = |index: &usize| rule_at(*index).scope() == Scope::UserPath;
        let depth = |index: usize| rule_at(index).child_pattern().segments().count();
        let deepest = || (0..matches.len()).filter(takes_day).filter(is_on_path).map(depth).max();
        takes_day(&index) && (!is_on_path(&index) || deepest() == Some(depth(index)))
    }

    /// A counter to look at, with the window that it has once it has taken in the request's day.
    pub fn get_as_billed<'a, 'k: 'a>(
        &'a mut self,
        matches: &CounterRefs<'k>,
        index: usize,
        query: &Query<'_>,
    ) -> (CounterMut<'a>, &'a Span) {
        let day = query.billing_day.filter(|_| self.is_customers_own(matches, index, query));
        let counter = self.get_or_blank(&matches[index]);
        let span = day.map_or(counter.terms.span, |day| counter.terms.state.span_of_day(day));
        (counter, span)
    }
}
