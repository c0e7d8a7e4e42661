//! A child's counter under its own rule, the one under its template, and the moves between them.

use std::collections::BTreeSet;

use super::Proposal;
use crate::counters::{CounterRef, Counters, Snapshot};
use crate::rules::matching::RuleHandle;
use crate::windows::Tally;
use crate::{Cursor, Length, Rule, Time};

/// One child's counters under an override and under its template.
pub(crate) struct Pair {
    own: RuleHandle,
    pub own_key: String,
    pub template: RuleHandle,
    pub template_key: String,
}

impl Pair {
    /// `None` unless both the rule and one of the templates count this child.
    pub fn of_child(
        own: RuleHandle,
        rule: &Rule,
        templates: &[RuleHandle],
        child: &str,
        counters: &Counters,
    ) -> Option<Self> {
        let own_key = rule.key_if_child(child)?;
        templates.iter().find_map(|&template| {
            let template_key = counters.written(template).key_if_child(child)?.to_owned();
            Some(Self { own, own_key: own_key.to_owned(), template, template_key })
        })
    }

    pub fn locate(&self, counters: &Counters) -> [CounterRef<'_>; 2] {
        [
            counters.locate(self.own, &self.own_key),
            counters.locate(self.template, &self.template_key),
        ]
    }

    pub fn has_own_counts(&self, counters: &mut Counters) -> bool {
        let [own, _] = self.locate(counters);
        counters.get_or_blank(&own).has_counts()
    }

    /// Whether memory has the present counts of both.
    pub fn is_known(&self, counters: &mut Counters) -> bool {
        self.locate(counters).iter().all(|wanted| is_known(wanted, counters))
    }

    pub fn is_own_known(&self, counters: &mut Counters) -> bool {
        let [own, _] = self.locate(counters);
        is_known(&own, counters)
    }

    /// When the child was last reset under the override, and under the template.
    fn reset_times(&self, counters: &Counters) -> [Time; 2] {
        self.locate(counters).map(|counter| counters.terms(&counter).epoch().child_reset_at)
    }

    pub fn has_missed_a_reset(&self, counters: &Counters) -> bool {
        let [own, template] = self.reset_times(counters);
        own < template
    }

    /// Whether the two counts still stand for the same time, since neither window has moved on.
    pub fn is_comparable(&self, since: Time, counters: &mut Counters) -> bool {
        let both = self.locate(counters);
        both.iter().all(|counter| counters.get_or_blank(counter).has_stood_still_since(since))
    }

    pub fn reset_own(&self, counters: &Counters, proposal: &mut Proposal) {
        let [own, template] = self.reset_times(counters);
        let at = counters.now.max(template).max(own + Length::NANOSECOND);
        proposal.basis_of(self.own, counters).reset_child(&self.own_key, at);
    }

    /// Adds what only the override has counted to the template's counter, and returns that total.
    pub fn return_counts(&self, counters: &mut Counters, proposal: &mut Proposal) -> Option<Tally> {
        let [own, template] = self.locate(counters);
        let counter = counters.get_or_blank(&own);
        // A counter is reset as it opens beside its template, which then has its counts too.
        let spent = counter.own_spend().filter(|_| !counter.has_rows_of_a_lost_reset())?;
        let counter = counters.get_or_blank(&template);
        let had = counter.view().tally;
        let mut total = had;
        total.add(spent.moved_to(counter.moment()), counter.moment());
        proposal.raise(&template, had, total, counters);
        Some(total)
    }

    /// Moves what only the override has counted to the template's counter, in this instance's rows.
    /// Only one instance may do this. Returns false if it found no room in memory.
    pub fn move_counts(&self, counters: &mut Counters) -> bool {
        let [own, template] = self.locate(counters);
        let counter = counters.get_or_blank(&own);
        let spent = counter.own_spend().filter(|_| !counter.has_rows_of_a_lost_reset());
        let Some(spent) = spent else { return true };
        let Some(mut counter) = counters.get_or_insert(&template) else { return false };
        for (amounts, at) in spent.charges_in(counter.moment()) {
            counter.add_earlier_use(amounts, at);
        }
        // Both rows go out in one early sync, so that a crash does not keep only one of them.
        counter.request_sync();
        let mut counter = counters.get_or_blank(&own);
        for (amounts, at) in spent.charges_in(counter.moment()) {
            counter.refund_anyones(amounts, at);
        }
        counter.request_sync();
        true
    }

    /// Returns the counts so far, of a counter that peers may still be charging and that cannot
    /// be reset yet.
    pub fn return_counts_so_far(&self, counters: &mut Counters, proposal: &mut Proposal) {
        let [own, template] = self.locate(counters);
        let had = counters.get_or_blank(&template).view().tally;
        let Some(total) = self.return_counts(counters, proposal) else { return };
        if counters.get_or_blank(&template).transfer_to_reach(total, had).is_some() {
            let returned = counters.get_or_blank(&own).all_returned();
            let carryover = &mut proposal.basis_of(self.own, counters).carryover;
            carryover.returned.insert(self.own_key.clone(), returned);
        }
    }

    /// Raises the template's counter to a count of the same requests, and returns its total.
    pub fn raise_template(&self, counters: &mut Counters, proposal: &mut Proposal) -> Tally {
        let [own, template] = self.locate(counters);
        let counter = counters.get_or_blank(&own);
        let count = counter.snapshot(counter.view().tally);
        let counter = counters.get_or_blank(&template);
        let had = counter.view().tally;
        let mut total = had;
        total.add(count.moved_to(counter.moment()).without(had), counter.moment());
        proposal.raise(&template, had, total, counters);
        total
    }

    /// Has the override's own counter count what the template's does, and nothing else.
    pub fn open_afresh(
        &self,
        template_total: Option<Tally>,
        shared: Option<&Snapshot>,
        counters: &mut Counters,
        proposal: &mut Proposal,
    ) {
        let [own, _] = self.locate(counters);
        let total = self.template_count(template_total, shared, counters);
        self.reset_own(counters, proposal);
        proposal.raise(&own, Tally::Nothing, total, counters);
    }

    pub fn raise_to_template(
        &self,
        shared: Option<&Snapshot>,
        counters: &mut Counters,
        proposal: &mut Proposal,
    ) {
        let [own, _] = self.locate(counters);
        let total = self.template_count(None, shared, counters);
        let had = counters.get_or_blank(&own).view().tally;
        proposal.raise(&own, had, total, counters);
    }

    /// Charges the override's own counter what it lacks of the template's count. Only one instance
    /// may do this. Returns false if it found no room in memory.
    pub fn charge_what_is_missing(&self, counters: &mut Counters) -> bool {
        let [own, _] = self.locate(counters);
        if counters.get_or_insert(&own).is_none() {
            return false;
        }
        counters.pass_on_billing_day(&own);
        let total = self.template_count(None, None, counters);
        let mut counter = counters.get_or_blank(&own);
        let used = total.all_used(counter.moment());
        counter.raise_to(used);
        true
    }

    /// The template's count in the override's windows. It is `total`, if that is about to be stored.
    /// What the template no longer counts is taken from the bucket that the two have `shared`.
    fn template_count(
        &self,
        total: Option<Tally>,
        shared: Option<&Snapshot>,
        counters: &mut Counters,
    ) -> Tally {
        let [own, template] = self.locate(counters);
        let counter = counters.get_or_blank(&template);
        let count = counter.snapshot(total.unwrap_or(counter.view().tally));
        let forgotten = shared.map(|bucket| bucket.uncounted_at(counter.moment()));
        let counter = counters.get_or_blank(&own);
        let moment = counter.moment();
        let mut count = count.moved_to(moment);
        if let Some(forgotten) = forgotten {
            count.add(forgotten.moved_to(moment), moment);
        }
        count
    }

    pub fn template_snapshot(&self, counters: &mut Counters) -> Snapshot {
        let [_, template] = self.locate(counters);
        let counter = counters.get_or_blank(&template);
        counter.snapshot(counter.view().tally)
    }
}

fn is_known(wanted: &CounterRef<'_>, counters: &mut Counters) -> bool {
    let counter = counters.get_or_blank(wanted);
    !(counter.is_unknown() || counter.is_stale())
}

/// The children that an override names. Of one with a `*`, those are the ones that it has counters
/// for, and with `or_template` those that a template has.
pub(super) fn pairs(
    own: RuleHandle,
    rule: &Rule,
    templates: &[RuleHandle],
    or_template: bool,
    counters: &mut Counters,
) -> Vec<Pair> {
    let mut children: BTreeSet<_> = rule.only_child().map(str::to_owned).into_iter().collect();
    if rule.is_keyed() {
        for walked in templates.iter().filter(|_| or_template).chain([&own]) {
            let mut cursor = Cursor::default();
            while counters.walk(&mut cursor, Some(*walked), |it| children.extend(it.terms.child()))
            {
            }
        }
    }
    let pair = |child: &String| Pair::of_child(own, rule, templates, child, counters);
    children.iter().filter_map(pair).collect()
}
