//! Moves counts between an override's own counter and its template's.
//!
//! An override usually has no counts of its own. It has some if it was a pool, had no template, or
//! was stored in format 1, and those are *returned* to the template once the two share a counter. In
//! the other direction, an override that gets a counter of its own *opens* it with the template's count.
//!
//! Each move must happen once in the whole cluster. So the ledger only proposes new bases, and acts
//! on them when they come back from the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::RuleSet;
use crate::counters::{CounterRef, Counters, RuleEntry};
use crate::rules::Relation;
use crate::rules::matching::RuleHandle;
use crate::windows::Tally;
use crate::{Basis, Cursor, Length, RuleId, Time};

/// For this long after an override has opened its counter, it is given what peers had yet to report.
const LATE_NEWS: Length = Length::seconds(5);

/// The overrides that may have something to hand over.
#[derive(Debug, Default)]
pub(super) struct Handovers {
    /// Each with the number of the news that made it due.
    due: BTreeMap<RuleHandle, u64>,
    last_news: u64,
    /// The overrides whose own counter has missed requests that the template counted.
    idle: BTreeSet<RuleHandle>,
    /// Those that were idle, and now count by themselves.
    opening: BTreeSet<RuleHandle>,
    /// Those that have followed their template into other windows.
    with_new_era: BTreeSet<RuleHandle>,
}

impl Handovers {
    /// Takes in how an override now stands to its template, if both are in force.
    pub fn note_link(&mut self, own: RuleHandle, relation: Option<Relation>, has_new_era: bool) {
        self.mark_due(own);
        self.with_new_era.extend(has_new_era.then_some(own));
        match relation {
            Some(Relation::Shared) => self.mark_idle(own),
            Some(_) => self.opening.extend(self.idle.take(&own)),
            None => {}
        }
    }

    pub fn mark_idle(&mut self, own: RuleHandle) {
        self.opening.remove(&own);
        self.idle.insert(own);
    }

    pub fn forget(&mut self, own: RuleHandle) {
        self.due.remove(&own);
        self.idle.remove(&own);
        self.opening.remove(&own);
        self.with_new_era.remove(&own);
    }

    fn mark_due(&mut self, own: RuleHandle) {
        self.last_news += 1;
        self.due.insert(own, self.last_news);
    }
}

/// The bases that rules should have from now on. They must be stored all together, or not at all.
#[derive(Debug, Default)]
pub struct Proposal {
    /// By rule.
    pub bases: BTreeMap<RuleId, Basis>,
    /// The overrides that were looked at, each with the news that this finishes, if it does.
    looked_at: Vec<(RuleHandle, Option<u64>)>,
}

/// One child's counters under an override and under its template.
struct Pair {
    own: RuleHandle,
    own_key: String,
    template: RuleHandle,
    template_key: String,
}

impl RuleSet {
    /// Takes in that a row of an override's own counter has been read.
    pub fn note_override_row(&mut self, own: RuleHandle) {
        self.handovers.mark_due(own);
    }

    pub fn has_handovers_due(&self) -> bool {
        !self.handovers.due.is_empty()
    }

    pub fn propose_handovers(&self, counters: &mut Counters) -> Proposal {
        let mut proposal = Proposal::default();
        for (&own, &news) in &self.handovers.due {
            let is_finished = self.propose_for(own, counters, &mut proposal);
            proposal.looked_at.push((own, is_finished.then_some(news)));
        }
        proposal
    }

    pub fn finish_handovers(&mut self, proposal: Proposal) {
        let Handovers { due, opening, with_new_era, .. } = &mut self.handovers;
        for (own, finished) in proposal.looked_at {
            opening.remove(&own);
            with_new_era.remove(&own);
            if due.get(&own) == finished.as_ref() {
                due.remove(&own);
            }
        }
    }

    pub fn reset_along_with(
        &self,
        handle: RuleHandle,
        key: Option<&str>,
        counters: &mut Counters,
    ) -> Vec<(RuleId, Option<String>)> {
        let mut others = Vec::new();
        let mut links = counters.entry(handle).links.clone();
        links.retain(|link| link.lifts && link.relation != Relation::Pool);
        for link in links {
            let template_id = counters.written(link.template).id();
            let pairs = pairs(handle, &[link.template], true, counters).into_iter();
            let pairs = pairs.filter(|pair| key.is_none_or(|key| key == pair.own_key));
            others.extend(pairs.map(|pair| (template_id, Some(pair.template_key))));
        }

        let template = &counters.entry(handle).state.rule;
        let child = key.and_then(|key| template.child_of(key));
        let overrides =
            self.overrides_of(handle, counters).into_iter().map(|own| counters.written(own));
        for own in overrides.filter(|own| own.relation_to(template) == Relation::Beside) {
            match child.as_deref().map(|child| own.key_if_child(child)) {
                None => others.push((own.id(), None)),
                Some(key) => others.extend(key.map(|key| (own.id(), Some(key.to_owned())))),
            }
        }
        others
    }

    /// Returns whether the override needs no further look.
    fn propose_for(
        &self,
        handle: RuleHandle,
        counters: &mut Counters,
        proposal: &mut Proposal,
    ) -> bool {
        let now = counters.now;
        if self.handovers.with_new_era.contains(&handle) {
            proposal.basis_of(handle, counters);
        }
        let entry = counters.entry(handle);
        let templates = self.index.templates_of(&entry.written);
        let Some(first) = templates.first() else { return true };
        let plan =
            Plan::new(entry, counters.entry(*first), self.handovers.opening.contains(&handle), now);
        let pairs = pairs(handle, &templates, plan.opens || plan.awaits_news.is_some(), counters);
        // An instance of release 0.1.0 still counts on the override's own counter.
        let must_wait = plan.is_from_format_1 && counters.cluster.has_older_peers();
        if must_wait && pairs.iter().any(|pair| pair.has_own_counts(counters)) {
            return false;
        }

        for pair in &pairs {
            let returned = if plan.returns { pair.return_counts(counters, proposal) } else { None };
            if plan.opens && (plan.is_outdated || pair.has_missed_a_reset(counters)) {
                pair.open_afresh(returned, counters, proposal);
            } else if plan.opens
                || plan.awaits_news.is_some_and(|since| pair.is_comparable(since, counters))
            {
                pair.raise_to_template(counters, proposal);
            } else if (plan.is_shared || returned.is_some()) && pair.has_own_counts(counters) {
                pair.reset_own(counters, proposal);
            }
        }
        let opens_beside = plan.opens && plan.beside_epoch.is_some();
        let carryover = &counters.entry(handle).state.basis.carryover;
        if opens_beside
            || plan.beside_epoch != carryover.beside_epoch
            || plan.was_beside != carryover.was_beside
            || (plan.is_from_format_1 && !must_wait)
        {
            let carryover = &mut proposal.basis_of(handle, counters).carryover;
            carryover.beside_epoch = plan.beside_epoch;
            carryover.was_beside = plan.was_beside;
            carryover.opened_at = (opens_beside && plan.lifts).then_some(now);
            carryover.is_from_format_1 &= must_wait;
        }
        !(opens_beside || must_wait || plan.awaits_news.is_some())
    }
}

/// What an override's present relation to its template calls for.
struct Plan {
    is_shared: bool,
    lifts: bool,
    is_from_format_1: bool,
    /// The template's epoch, if the override is to count beside it.
    beside_epoch: Option<u64>,
    was_beside: bool,
    /// Whether the override's own counts are ones that the template lacks and should have.
    returns: bool,
    /// Whether its own counter must take the template's count.
    opens: bool,
    /// Whether its own counts are to be dropped as it does so.
    is_outdated: bool,
    /// When it opened its counter, if peers may still report spending from before then.
    awaits_news: Option<Time>,
}

impl Plan {
    fn new(own: &RuleEntry, template: &RuleEntry, was_idle: bool, now: Time) -> Self {
        let carryover = &own.state.basis.carryover;
        let relation = own.written.relation_to(&template.state.rule);
        let lifts = own.written.may_lift(&template.state.rule);
        let beside_epoch = match relation {
            Relation::Beside if own.is_in_force => Some(template.state.basis.epoch),
            Relation::Beside => carryover.beside_epoch,
            _ => None,
        };
        let is_outdated = beside_epoch != carryover.beside_epoch;
        let has_been_beside = carryover.is_beside() || carryover.was_beside;
        let counts_by_itself = own.is_in_force && relation != Relation::Shared;
        let was_counted_by_both = has_been_beside
            || (carryover.is_from_format_1 && !template.written.gave_way_in_format_1());
        let is_recent = |at: &Time| counts_by_itself && now < *at + LATE_NEWS;
        Self {
            is_shared: relation == Relation::Shared,
            lifts,
            is_from_format_1: carryover.is_from_format_1,
            beside_epoch,
            was_beside: has_been_beside && beside_epoch.is_none() && relation != Relation::Pool,
            returns: lifts && relation != Relation::Pool && !was_counted_by_both,
            opens: counts_by_itself && (was_idle || is_outdated),
            is_outdated,
            awaits_news: carryover.opened_at.filter(is_recent).filter(|_| beside_epoch.is_some()),
        }
    }
}

impl Proposal {
    fn basis_of(&mut self, rule: RuleHandle, counters: &Counters) -> &mut Basis {
        let state = &counters.entry(rule).state;
        self.bases.entry(state.rule.id()).or_insert_with(|| state.basis.clone())
    }

    /// Adds what it takes for a counter that counts `had` to count `total`.
    fn raise(
        &mut self,
        counter: &CounterRef<'_>,
        had: Tally,
        total: Tally,
        counters: &mut Counters,
    ) {
        if let Some(transfer) = counters.get_or_blank(counter).transfer_to_reach(total, had) {
            let transfers = &mut self.basis_of(counter.rule(), counters).carryover.transfers;
            transfers.entry(counter.key.to_owned()).or_default().push(transfer);
        }
    }
}

impl Pair {
    fn locate(&self, counters: &Counters) -> [CounterRef<'_>; 2] {
        [
            counters.locate(self.own, &self.own_key),
            counters.locate(self.template, &self.template_key),
        ]
    }

    fn has_own_counts(&self, counters: &mut Counters) -> bool {
        let [own, _] = self.locate(counters);
        counters.get_or_blank(&own).has_counts()
    }

    /// When the child was last reset under the override, and under the template.
    fn reset_times(&self, counters: &Counters) -> [Time; 2] {
        self.locate(counters).map(|counter| counters.terms(&counter).epoch().child_reset_at)
    }

    fn has_missed_a_reset(&self, counters: &Counters) -> bool {
        let [own, template] = self.reset_times(counters);
        own < template
    }

    /// Whether the two counts still stand for the same time, since neither window has moved on.
    fn is_comparable(&self, since: Time, counters: &mut Counters) -> bool {
        let both = self.locate(counters);
        both.iter().all(|counter| counters.get_or_blank(counter).has_stood_still_since(since))
    }

    fn reset_own(&self, counters: &Counters, proposal: &mut Proposal) {
        let [own, template] = self.reset_times(counters);
        let at = counters.now.max(template).max(own + Length::NANOSECOND);
        proposal.basis_of(self.own, counters).reset_child(&self.own_key, at);
    }

    /// Adds what only the override has counted to the template's counter, and returns that total.
    fn return_counts(&self, counters: &mut Counters, proposal: &mut Proposal) -> Option<Tally> {
        let [own, template] = self.locate(counters);
        let spent = counters.get_or_blank(&own).own_spend()?;
        let counter = counters.get_or_blank(&template);
        let had = counter.view().tally;
        let mut total = had;
        total.add(spent.moved_to(counter.moment()), counter.moment());
        proposal.raise(&template, had, total, counters);
        Some(total)
    }

    /// Has the override's own counter count what the template's does, and nothing else.
    fn open_afresh(
        &self,
        template_total: Option<Tally>,
        counters: &mut Counters,
        proposal: &mut Proposal,
    ) {
        let [own, _] = self.locate(counters);
        let total = self.template_count(template_total, counters);
        self.reset_own(counters, proposal);
        proposal.raise(&own, Tally::Nothing, total, counters);
    }

    fn raise_to_template(&self, counters: &mut Counters, proposal: &mut Proposal) {
        let [own, _] = self.locate(counters);
        let total = self.template_count(None, counters);
        let had = counters.get_or_blank(&own).view().tally;
        proposal.raise(&own, had, total, counters);
    }

    /// The template's count in the override's windows. It is `total`, if that is about to be stored.
    fn template_count(&self, total: Option<Tally>, counters: &mut Counters) -> Tally {
        let [own, template] = self.locate(counters);
        let counter = counters.get_or_blank(&template);
        let count = counter.snapshot(total.unwrap_or(counter.view().tally));
        count.moved_to(counters.get_or_blank(&own).moment())
    }
}

/// The children that an override names. Of one with a `*`, those are the ones that it has counters
/// for, and with `or_template` those that a template has.
fn pairs(
    own: RuleHandle,
    templates: &[RuleHandle],
    or_template: bool,
    counters: &mut Counters,
) -> Vec<Pair> {
    let rule = Arc::clone(counters.written(own));
    let mut children: BTreeSet<_> = rule.only_child().map(str::to_owned).into_iter().collect();
    if rule.is_keyed() {
        for walked in templates.iter().filter(|_| or_template).chain([&own]) {
            let mut cursor = Cursor::default();
            while counters.walk(&mut cursor, Some(*walked), |it| children.extend(it.terms.child()))
            {
            }
        }
    }
    let pair = |child: &String| {
        let own_key = rule.key_if_child(child)?;
        templates.iter().find_map(|&template| {
            let template_key = counters.written(template).key_if_child(child)?.to_owned();
            Some(Pair { own, own_key: own_key.to_owned(), template, template_key })
        })
    };
    children.iter().filter_map(pair).collect()
}
