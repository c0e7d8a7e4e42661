//! Moves counts between an override's own counter and its template's.
//!
//! An override usually has no counts of its own. It has some if it was a pool, had no template, or
//! was stored in format 1, and those join the template's once the two share a counter. In the other
//! direction, an override that gets a counter of its own starts from the template's count.
//!
//! Each move must happen once in the whole cluster. So the ledger only proposes new bases, and acts
//! on them when they come back from the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Ledger;
use crate::counter::Tally;
use crate::rule::Relation;
use crate::{Basis, Cursor, HEARTBEAT, Nanos, RuleId, StoredRule};

/// For this long after an override took its start, it is given what peers had yet to report.
const LATE_NEWS: Nanos = 5 * HEARTBEAT;

/// The overrides that may have something to hand over.
#[derive(Debug, Default)]
pub(super) struct Handovers {
    /// Each with the number of the news that made it due.
    due: BTreeMap<usize, u64>,
    last_news: u64,
    /// The overrides whose requests only their template has counted, or that were out of force.
    idle: BTreeSet<usize>,
    /// Those that have left that state for a counter of their own.
    opening: BTreeSet<usize>,
    /// Those that have followed their template into other windows.
    with_new_era: BTreeSet<usize>,
}

impl Handovers {
    /// Takes in how an override now stands to its template, if both are in force.
    pub fn note(&mut self, slot: usize, relation: Option<Relation>, has_new_era: bool) {
        self.look_at(slot);
        self.with_new_era.extend(has_new_era.then_some(slot));
        match relation {
            Some(Relation::Shared) => self.rest(slot),
            Some(_) => self.opening.extend(self.idle.take(&slot)),
            None => {}
        }
    }

    /// Takes in that an override's own counter counts nothing from now on.
    pub fn rest(&mut self, slot: usize) {
        self.opening.remove(&slot);
        self.idle.insert(slot);
    }

    /// Takes in that an override's own counter has news.
    pub fn look_at(&mut self, slot: usize) {
        self.last_news += 1;
        self.due.insert(slot, self.last_news);
    }

    pub fn forget(&mut self, slot: usize) {
        self.due.remove(&slot);
        for slots in [&mut self.idle, &mut self.opening, &mut self.with_new_era] {
            slots.remove(&slot);
        }
    }
}

/// The bases that rules should have from now on. They must be stored all together, or not at all.
#[derive(Debug, Default)]
pub struct Proposal {
    /// By rule.
    pub bases: BTreeMap<RuleId, Basis>,
    /// The overrides that were looked at, each with the news that this finishes, if it does.
    looked_at: Vec<(usize, Option<u64>)>,
}

/// One child's counters under an override and under its template.
struct Pair {
    own_key: String,
    template: usize,
    template_key: String,
}

impl Ledger {
    /// Whether [`propose_handovers`](Self::propose_handovers) has anything to look at.
    pub fn has_handovers_due(&self) -> bool {
        !self.handovers.due.is_empty()
    }

    /// Works out what the overrides have to hand over. Every writer's counts must have been loaded.
    pub fn propose_handovers(&mut self, now: Nanos) -> Proposal {
        self.advance(now);
        let mut proposal = Proposal::default();
        for (slot, news) in self.handovers.due.clone() {
            let is_finished = self.propose_for(slot, &mut proposal);
            proposal.looked_at.push((slot, is_finished.then_some(news)));
        }
        proposal
    }

    /// Takes in that a proposal was stored.
    pub fn finish_handovers(&mut self, proposal: Proposal) {
        let Handovers { due, opening, with_new_era, .. } = &mut self.handovers;
        for (slot, finished) in proposal.looked_at {
            opening.remove(&slot);
            with_new_era.remove(&slot);
            if due.get(&slot) == finished.as_ref() {
                due.remove(&slot);
            }
        }
    }

    /// Makes every handover at once, for a ledger that shares no store.
    pub fn hand_over_locally(&mut self, now: Nanos) {
        let mut proposal = self.propose_handovers(now);
        for (id, basis) in std::mem::take(&mut proposal.bases) {
            if let Some(slot) = self.books.slot_of(id) {
                self.replace(StoredRule { basis, ..self.stored(slot) });
            }
        }
        self.finish_handovers(proposal);
    }

    /// The other counters that a reset of this rule, or of one key of it, must clear too: a child's
    /// under an override and under its template go together. `None` stands for all of a rule's.
    pub fn reset_along_with(
        &mut self,
        id: RuleId,
        key: Option<&str>,
    ) -> Vec<(RuleId, Option<String>)> {
        let Some(slot) = self.books.slot_of(id) else { return Vec::new() };
        let rule = Arc::clone(self.books.written(slot));
        let mut others = Vec::new();
        for link in self.books.slots[slot].links.clone() {
            if link.relation == Relation::Pool || !link.lifts {
                continue;
            }
            let template_id = self.books.written(link.template).id();
            let pairs = self.pairs(slot, &[link.template], true).into_iter();
            let pairs = pairs.filter(|pair| key.is_none_or(|key| key == pair.own_key));
            others.extend(pairs.map(|pair| (template_id, Some(pair.template_key))));
        }
        for own in self.overrides_of(slot) {
            let own = self.books.written(own);
            if own.relation_to(&self.books.slots[slot].state.rule) != Relation::Beside {
                continue;
            }
            match key.and_then(|key| rule.child_of(key)) {
                None => others.push((own.id(), None)),
                Some(child) => {
                    let key = own.key_if_child(&child);
                    others.extend(key.map(|key| (own.id(), Some(key.to_owned()))));
                }
            }
        }
        others
    }

    /// Returns whether the override needs no further look.
    fn propose_for(&mut self, slot: usize, proposal: &mut Proposal) -> bool {
        let (now, own) = (self.books.now, Arc::clone(self.books.written(slot)));
        if self.handovers.with_new_era.contains(&slot) {
            self.proposed(slot, proposal);
        }
        let templates = self.index.templates_of(&own);
        let Some(first) = templates.first().filter(|_| own.spec().overrides) else { return true };
        let template = &self.books.slots[*first].state.rule;
        let (relation, lifts) = (own.relation_to(template), own.may_lift(template));
        let carryover = &self.books.slots[slot].state.basis.carryover;
        let (is_beside, opened_at) = (carryover.is_beside, carryover.opened_at);
        let is_in_force = self.books.slots[slot].is_in_force;
        let is_opening = is_in_force
            && (self.handovers.opening.contains(&slot)
                || (relation == Relation::Beside && !is_beside));
        let awaits_news = relation == Relation::Beside
            && opened_at.is_some_and(|at| now < at.saturating_add(LATE_NEWS));

        let returns_counts = !is_beside && relation != Relation::Pool && lifts;
        let takes_counts =
            relation != Relation::Shared && is_in_force && (is_opening || awaits_news);
        let pairs = self.pairs(slot, &templates, takes_counts);
        // An instance of release 0.1.0 still counts on the override's own counter.
        let has_own_counts = pairs.iter().any(|pair| self.books.has_counts(slot, &pair.own_key));
        if returns_counts && has_own_counts && self.books.cluster.has_older_peers() {
            return false;
        }
        for pair in &pairs {
            let returned =
                if returns_counts { self.return_counts(slot, pair, proposal) } else { None };
            if takes_counts {
                let news_since = opened_at.filter(|_| !is_opening);
                self.take_counts(slot, pair, returned, news_since, proposal);
            } else if (relation == Relation::Shared || returned.is_some())
                && self.books.has_counts(slot, &pair.own_key)
            {
                let basis = self.proposed(slot, proposal);
                let last = basis.child_resets.get(&pair.own_key).copied().unwrap_or(0);
                basis.reset_child(&pair.own_key, now.max(last + 1));
            }
        }

        let stays_beside = relation == Relation::Beside && (is_in_force || is_beside);
        if is_beside != stays_beside || takes_counts && is_opening {
            let carryover = &mut self.proposed(slot, proposal).carryover;
            carryover.is_beside = stays_beside;
            carryover.opened_at = (stays_beside && is_opening).then_some(now);
        }
        !(stays_beside && is_in_force && (is_opening || awaits_news))
    }

    /// Adds what only the override has counted to the template's counter, and returns that total.
    fn return_counts(
        &mut self,
        slot: usize,
        pair: &Pair,
        proposal: &mut Proposal,
    ) -> Option<Tally> {
        let spent = self.books.own_spend(slot, &pair.own_key, pair.template, &pair.template_key)?;
        let place = self.books.locate(pair.template, &pair.template_key);
        let counter = self.books.look(&place);
        let mut total = counter.view().tally;
        total.add(spent, counter.moment());
        let transfer = counter.transfer_to_reach(total)?;
        let transfers = &mut self.proposed(pair.template, proposal).carryover.transfers;
        transfers.entry(pair.template_key.clone()).or_default().push(transfer);
        Some(total)
    }

    /// Raises the override's own counter to the template's count.
    fn take_counts(
        &mut self,
        slot: usize,
        pair: &Pair,
        template_total: Option<Tally>,
        news_since: Option<Nanos>,
        proposal: &mut Proposal,
    ) {
        let place = self.books.locate(pair.template, &pair.template_key);
        let template = self.books.look(&place);
        let total = template_total.unwrap_or(template.view().tally);
        let source = template.snapshot(total);
        let place = self.books.locate(slot, &pair.own_key);
        let own = self.books.look(&place);
        // Once either has moved on, the two counts no longer stand for the same time.
        if news_since.is_some_and(|at| {
            !(source.is_in_window_since(at)
                && own.snapshot(own.view().tally).is_in_window_since(at))
        }) {
            return;
        }
        if let Some(transfer) = own.transfer_to_reach(source.moved_to(own.moment())) {
            let transfers = &mut self.proposed(slot, proposal).carryover.transfers;
            transfers.entry(pair.own_key.clone()).or_default().push(transfer);
        }
    }

    fn proposed<'p>(&self, slot: usize, proposal: &'p mut Proposal) -> &'p mut Basis {
        let state = &self.books.slots[slot].state;
        proposal.bases.entry(state.rule.id()).or_insert_with(|| state.basis.clone())
    }

    /// The children that an override names. Of one with a `*`, those are the ones that it has
    /// counters for, and with `or_template` those that a template has.
    fn pairs(&mut self, slot: usize, templates: &[usize], or_template: bool) -> Vec<Pair> {
        let own = Arc::clone(self.books.written(slot));
        let mut children: BTreeSet<_> = own.only_child().map(str::to_owned).into_iter().collect();
        if own.is_keyed() {
            for walked in templates.iter().filter(|_| or_template).chain([&slot]) {
                let mut cursor = Cursor::default();
                while self.books.walk(&mut cursor, Some(*walked), |counter| {
                    children.extend(counter.terms.child());
                }) {}
            }
        }
        let pair = |child: &String| {
            let own_key = own.key_if_child(child)?.to_owned();
            templates.iter().find_map(|&template| {
                let template_key = self.books.written(template).key_if_child(child)?.to_owned();
                Some(Pair { own_key: own_key.clone(), template, template_key })
            })
        };
        children.iter().filter_map(pair).collect()
    }
}
