//! Moves counts between an override's own counter and its template's.
//!
//! An override usually has no counts of its own. It has some if it was a pool, had no template, or
//! was stored in format 1, and those are *returned* to the template once the two share a counter. In
//! the other direction, an override that gets a counter of its own *opens* it with the template's count.
//!
//! A plain rule on a child counts requests that the template counts too. So when it gains or loses
//! `override`, nothing is added: the counter that goes on is raised to the other's count.
//!
//! Each move must happen once in the whole cluster. So the ledger only proposes new bases, and acts
//! on them when they come back from the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::RuleSet;
use super::orphans::Orphans;
use super::pairs::{Pair, pairs};
use super::return_scan;
use crate::counters::{CounterRef, Counters, RuleEntry, Snapshot};
use crate::rules::Relation;
use crate::rules::matching::RuleHandle;
use crate::windows::{Schedule, Tally};
use crate::{Basis, Length, RuleId, Time};

/// For this long after an override has opened its counter, it is given what peers had yet to report.
const LATE_NEWS: Length = Length::seconds(5);
/// An instance that was cut off at the time gives it what it lacks for this long.
const LATEST_NEWS: Length = Length::HOUR;
/// The calls to the store that an instance began before it heard of an override are over by then.
/// They read the template's counter alone, and so may put it ahead of the override's.
const OLD_CALLS: Length = Length::millis(500);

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
    /// Those whose basis has more than is stored, such as their template's new windows.
    unsaved: BTreeSet<RuleHandle>,
    /// Since when this instance has known that an override counts beside its template. An entry
    /// goes once the override has had the late news from here.
    beside_since: BTreeMap<RuleHandle, Time>,
    /// The overrides that count beside their template.
    beside: BTreeSet<RuleHandle>,
    /// By override and key, the template's buckets as they were before an edit. A bucket forgets
    /// what only the override capped as soon as that leaves it.
    shared_buckets: BTreeMap<RuleHandle, BTreeMap<String, Snapshot>>,
    pub orphans: Orphans,
    /// Whether overrides count as release 0.1.0 has them. Once its last instance has gone, they do
    /// until their templates have been given their counts.
    pub counts_apart: bool,
    /// By then the peers have seen the last such instance go, and saved what they counted beside it.
    upgrade_ends_at: Time,
}

impl Handovers {
    /// Takes in how an override now stands to its template, if both are in force.
    pub fn note_link(
        &mut self,
        own: RuleHandle,
        relation: Option<Relation>,
        is_unsaved: bool,
        now: Time,
    ) {
        self.mark_due(own);
        if relation.is_some() {
            self.orphans.forget(own);
        }
        if relation != Some(Relation::Beside) {
            self.beside.remove(&own);
            self.beside_since.remove(&own);
        } else if self.beside.insert(own) {
            self.beside_since.insert(own, now);
        }
        self.unsaved.extend(is_unsaved.then_some(own));
        match relation {
            Some(Relation::Shared) => self.mark_idle(own),
            Some(_) => self.opening.extend(self.idle.take(&own)),
            None => {}
        }
    }

    pub fn mark_unsaved(&mut self, own: RuleHandle) {
        self.mark_due(own);
        self.unsaved.insert(own);
    }

    pub fn mark_idle(&mut self, own: RuleHandle) {
        self.opening.remove(&own);
        self.idle.insert(own);
    }

    /// Notes the buckets that an override shares with its templates, in case an edit parts them.
    pub fn keep_shared_buckets(&mut self, own: RuleHandle, counters: &mut Counters) {
        let is_bucket = |rule: &RuleHandle| {
            matches!(counters.entry(*rule).state.rule.schedule, Schedule::Bucket(_))
        };
        let links = counters.entry(own).links.iter();
        let shared = links.filter(|link| link.lifts && link.relation == Relation::Shared);
        let templates: Vec<_> = shared.map(|link| link.template).filter(is_bucket).collect();
        if templates.is_empty() {
            return;
        }
        let rule = Arc::clone(counters.written(own));
        let pairs = pairs(own, &rule, &templates, true, counters).into_iter();
        let buckets = pairs.map(|pair| (pair.own_key.clone(), pair.template_snapshot(counters)));
        self.shared_buckets.insert(own, buckets.collect());
    }

    pub fn forget(&mut self, own: RuleHandle) {
        self.shared_buckets.remove(&own);
        self.orphans.forget(own);
        self.due.remove(&own);
        self.idle.remove(&own);
        self.opening.remove(&own);
        self.unsaved.remove(&own);
        self.beside.remove(&own);
        self.beside_since.remove(&own);
    }

    pub fn mark_due(&mut self, own: RuleHandle) {
        self.last_news += 1;
        self.due.insert(own, self.last_news);
    }
}

/// The bases that rules should have from now on. They must be stored all together, or not at all.
#[derive(Debug, Default)]
pub struct Proposal {
    /// By rule.
    pub bases: BTreeMap<RuleId, Basis>,
    /// The overrides with a `*` that begin or cease to count by themselves while memory lacks some of
    /// their children. One instance must [start](crate::Ledger::start_children) those, or
    /// [return](crate::Ledger::return_children) their counts.
    pub with_stored_children: Vec<RuleId>,
    /// The overrides that were looked at, each with the news that this finishes, if it does.
    looked_at: Vec<(RuleHandle, Option<u64>)>,
    /// Those of them that had no template.
    orphans: Vec<RuleHandle>,
    has_older_peers: bool,
}

impl RuleSet {
    /// Takes in that a row of an override's own counter has been read.
    pub fn note_override_row(&mut self, own: RuleHandle) {
        self.handovers.mark_due(own);
    }

    pub fn has_handovers_due(&self) -> bool {
        !self.handovers.due.is_empty()
    }

    /// Release 0.1.0 counts an override on its own counter. While that runs, so does this release.
    pub fn follow_older_peers(&mut self, counters: &mut Counters) {
        if counters.cluster.has_older_peers() {
            self.handovers.upgrade_ends_at = counters.now + LATE_NEWS;
            self.set_counts_apart(true, counters);
        }
    }

    fn set_counts_apart(&mut self, counts_apart: bool, counters: &mut Counters) {
        if std::mem::replace(&mut self.handovers.counts_apart, counts_apart) != counts_apart {
            let waiting: Vec<_> = self.handovers.due.keys().copied().collect();
            waiting.into_iter().for_each(|own| self.relink(own, counters));
        }
    }

    pub fn propose_handovers(&self, counters: &mut Counters) -> Proposal {
        let has_older_peers = counters.cluster.has_older_peers();
        let mut proposal = Proposal { has_older_peers, ..Proposal::default() };
        for (&own, &news) in &self.handovers.due {
            let wanted = self.counters_to_compare(own, counters);
            let is_missing = |(rule, key): &(RuleHandle, String)| {
                let counter = counters.get_or_blank(&counters.locate(*rule, key));
                counter.is_unknown() || counter.is_stale()
            };
            if wanted.iter().any(is_missing) {
                continue;
            }
            let is_finished = self.propose_for(own, counters, &mut proposal);
            proposal.looked_at.push((own, is_finished.then_some(news)));
        }
        proposal
    }

    /// The first of the counters that must be read before the handovers that are due can be made.
    pub fn counters_for_handovers(
        &self,
        limit: usize,
        counters: &mut Counters,
    ) -> Vec<(RuleHandle, String)> {
        let due = self.handovers.due.keys();
        due.flat_map(|own| self.counters_to_compare(*own, counters)).take(limit).collect()
    }

    /// A child's counters under its own rule and under its template, if memory may lack one, or may
    /// have later news of one than of the other. They must be read together.
    fn counters_to_compare(
        &self,
        own: RuleHandle,
        counters: &mut Counters,
    ) -> Vec<(RuleHandle, String)> {
        let has_peers = counters.cluster.has_peers();
        if !(has_peers || counters.has_partial_rules()) || counters.written(own).is_keyed() {
            return Vec::new();
        }
        let rule = counters.written(own).as_override();
        let mut templates = self.index.templates_of(&rule);
        templates.extend(self.handovers.orphans.former_templates(own, counters));
        templates.retain(|template| {
            let is_beside = rule.relation_to(counters.written(*template)) == Relation::Beside;
            !counters.is_whole(*template) || (has_peers && is_beside)
        });
        let pairs = pairs(own, &rule, &templates, true, counters);
        let both = |pair: Pair| [(own, pair.own_key), (pair.template, pair.template_key)];
        pairs.into_iter().flat_map(both).collect()
    }

    pub fn finish_handovers(&mut self, proposal: Proposal, counters: &mut Counters) {
        if !proposal.has_older_peers {
            self.set_counts_apart(false, counters);
        }
        let Handovers { due, opening, unsaved, beside_since, shared_buckets, orphans, .. } =
            &mut self.handovers;
        proposal.orphans.into_iter().for_each(|own| orphans.forget(own));
        for (own, finished) in proposal.looked_at {
            opening.remove(&own);
            shared_buckets.remove(&own);
            unsaved.remove(&own);
            if due.get(&own) == finished.as_ref() {
                due.remove(&own);
                beside_since.remove(&own);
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
        let rule = Arc::clone(counters.written(handle));
        let mut links = counters.entry(handle).links.clone();
        links.retain(|link| link.lifts && link.relation != Relation::Pool);
        for link in links {
            let template_id = counters.written(link.template).id();
            let pairs = pairs(handle, &rule, &[link.template], true, counters).into_iter();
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
        if self.handovers.unsaved.contains(&handle) {
            proposal.basis_of(handle, counters);
        }
        let entry = counters.entry(handle);
        let rule = Arc::clone(&entry.written);
        if !rule.spec().overrides {
            return self.propose_for_plain_rule(handle, counters, proposal);
        }
        let templates = self.index.templates_of(&rule);
        let Some(first) = templates.first() else {
            let buckets = self.handovers.shared_buckets.get(&handle);
            self.handovers.orphans.propose_for(handle, buckets, counters, proposal);
            proposal.orphans.push(handle);
            return true;
        };
        if proposal.has_older_peers {
            return false;
        }
        let was_idle = self.handovers.opening.contains(&handle);
        let heard_at = self.handovers.beside_since.get(&handle).copied();
        let in_force_since = entry.since;
        let plan = Plan::new(entry, counters.entry(*first), was_idle, heard_at, now);
        let pairs =
            pairs(handle, &rule, &templates, plan.opens || plan.awaits_news.is_some(), counters);

        // Here or on a peer, requests may still be charged to the counter that release 0.1.0 used.
        let awaits_peers = counters.cluster.has_peers() && now < self.handovers.upgrade_ends_at;
        if self.handovers.counts_apart || awaits_peers {
            if plan.returns && !plan.was_plain {
                pairs.iter().for_each(|pair| pair.return_counts_so_far(counters, proposal));
            }
            return false;
        }

        let adds_own_counts = plan.returns && !plan.was_plain;
        if return_scan::propose(handle, adds_own_counts, &pairs, counters, proposal) {
            return true;
        }

        // A counter that a peer has opened can wait for its late news. One that was opened before
        // its override last left has missed all requests since.
        let is_open = |opened_at: Time| !plan.opens || opened_at >= in_force_since;
        let may_lag = plan.awaits_news.is_some_and(is_open)
            && counters.cluster.has_peers()
            && heard_at.is_some_and(|at| now < at + OLD_CALLS);
        let shared_buckets = self.handovers.shared_buckets.get(&handle).filter(|_| plan.opens);
        let is_past_memory = rule.is_keyed()
            && plan.beside_epoch.is_some()
            && !templates.iter().chain([&handle]).all(|rule| counters.is_whole(*rule));
        let is_scanned = counters.entry(handle).state.basis.carryover.return_scan.is_some();
        for pair in &pairs {
            // What was read before the scan may be counts that have been returned since.
            if is_scanned && adds_own_counts && !pair.is_own_known(counters) {
                continue;
            }
            let shared = shared_buckets.and_then(|buckets| buckets.get(&pair.own_key));
            let returned = if !plan.returns {
                None
            } else if plan.was_plain {
                Some(pair.raise_template(counters, proposal))
            } else {
                pair.return_counts(counters, proposal)
            };
            if is_past_memory && returned.is_none() && !pair.is_known(counters) {
                continue;
            }
            if plan.opens && (plan.is_outdated || pair.has_missed_a_reset(counters)) {
                pair.open_afresh(returned, shared, counters, proposal);
            } else if plan.opens
                || plan.awaits_news.is_some_and(|since| pair.is_comparable(since, counters))
            {
                if !may_lag {
                    pair.raise_to_template(shared, counters, proposal);
                }
            } else if (plan.is_shared || returned.is_some()) && pair.has_own_counts(counters) {
                pair.reset_own(counters, proposal);
            }
        }
        let opens_beside = plan.opens && plan.beside_epoch.is_some();
        if opens_beside && is_past_memory {
            proposal.with_stored_children.push(rule.id());
        }
        let carryover = &counters.entry(handle).state.basis.carryover;
        if opens_beside
            || plan.was_plain
            || plan.beside_epoch != carryover.beside_epoch
            || plan.was_counted_by_both != carryover.was_counted_by_both
            || plan.is_from_format_1
        {
            let carryover = &mut proposal.basis_of(handle, counters).carryover;
            carryover.beside_epoch = plan.beside_epoch;
            carryover.is_override = true;
            carryover.was_counted_by_both = plan.was_counted_by_both;
            // Whoever starts the stored children finds the late news too.
            carryover.opened_at = (opens_beside && plan.lifts && !is_past_memory).then_some(now);
            carryover.is_from_format_1 = false;
        }
        let is_recent =
            |opened_at: Time| now < opened_at.max(heard_at.unwrap_or_default()) + LATE_NEWS;
        !(opens_beside || plan.awaits_news.is_some_and(is_recent))
    }

    /// Gives a rule that has lost `override` its child's count. Returns whether it needs no further look.
    fn propose_for_plain_rule(
        &self,
        handle: RuleHandle,
        counters: &mut Counters,
        proposal: &mut Proposal,
    ) -> bool {
        let now = counters.now;
        let entry = counters.entry(handle);
        let carryover = &entry.state.basis.carryover;
        let was_override = carryover.is_override;
        let opened_at = carryover.opened_at.filter(|at| now < *at + LATE_NEWS);
        if !entry.is_in_force || !(was_override || opened_at.is_some()) {
            return true;
        }
        let rule = entry.written.as_override();
        let mut templates = self.index.templates_of(&rule);
        templates.retain(|template| {
            *template != handle && rule.relation_to(counters.written(*template)) != Relation::Pool
        });
        // One that was beside its template has its count already.
        let opens = was_override && !carryover.is_beside();
        for pair in pairs(handle, &rule, &templates, true, counters) {
            if opens || opened_at.is_some_and(|since| pair.is_comparable(since, counters)) {
                pair.raise_to_template(None, counters, proposal);
            }
        }
        if was_override {
            let carryover = &mut proposal.basis_of(handle, counters).carryover;
            carryover.is_override = false;
            carryover.is_from_format_1 = false;
            carryover.was_counted_by_both = false;
            carryover.beside_epoch = None;
            carryover.opened_at = if opens { Some(now) } else { opened_at };
        }
        false
    }
}

/// What an override's present relation to its template calls for.
struct Plan {
    is_shared: bool,
    lifts: bool,
    is_from_format_1: bool,
    /// The template's epoch, if the override is to count beside it.
    beside_epoch: Option<u64>,
    /// Whether its own counts were made by a plain rule.
    was_plain: bool,
    /// Whether the template has all that may yet be charged to the counter that it leaves.
    was_counted_by_both: bool,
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
    fn new(
        own: &RuleEntry,
        template: &RuleEntry,
        was_idle: bool,
        heard_at: Option<Time>,
        now: Time,
    ) -> Self {
        let carryover = &own.state.basis.carryover;
        let relation = own.written.relation_to(&template.state.rule);
        let lifts = own.written.may_lift(&template.state.rule);
        let beside_epoch = match relation {
            Relation::Beside if own.is_in_force => Some(template.state.basis.epoch),
            Relation::Beside => carryover.beside_epoch,
            _ => None,
        };
        let is_outdated = beside_epoch != carryover.beside_epoch;
        let was_plain = !carryover.is_override;
        let has_been_beside = carryover.is_counted_by_template();
        let counts_by_itself = own.is_in_force && relation != Relation::Shared;
        let has_left_its_counter = relation != Relation::Pool && beside_epoch.is_none();
        let template_has_all = has_been_beside
            || (carryover.is_from_format_1 && !template.written.gave_way_in_format_1());
        let count_alike = own.state.rule.counts_cached == template.state.rule.counts_cached;
        let patience = if heard_at.is_some() && count_alike { LATEST_NEWS } else { LATE_NEWS };
        let is_recent = |at: &Time| counts_by_itself && now < *at + patience;
        Self {
            is_shared: relation == Relation::Shared,
            lifts,
            is_from_format_1: carryover.is_from_format_1,
            beside_epoch,
            was_plain,
            was_counted_by_both: (has_been_beside || was_plain) && has_left_its_counter,
            returns: lifts && relation != Relation::Pool && !template_has_all,
            opens: counts_by_itself && (was_idle || is_outdated),
            is_outdated,
            awaits_news: carryover.opened_at.filter(is_recent).filter(|_| beside_epoch.is_some()),
        }
    }
}

impl Proposal {
    pub(super) fn basis_of(&mut self, rule: RuleHandle, counters: &Counters) -> &mut Basis {
        let state = &counters.entry(rule).state;
        self.bases.entry(state.rule.id()).or_insert_with(|| state.basis.clone())
    }

    /// Adds what it takes for a counter that counts `had` to count `total`.
    pub(super) fn raise(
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
