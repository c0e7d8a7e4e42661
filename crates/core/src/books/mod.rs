//! Every rule's counters: finding, making and dropping them.

mod backlog;
mod basis;
mod carried;
mod counter;
mod overrides;
mod row;
mod shared;
mod slack;
mod sweep;
mod terms;
mod transfer;

use std::collections::{BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use compact_str::CompactString;
use slab::Slab;

use crate::counter::Schedule;
use crate::matching::{Link, Map};
use crate::{
    Cluster, Hasher, KeyHash, Nanos, Policy, Rule, RuleId, RuleStats, Sought, StoredRule, Table,
    Text, Worth,
};
use backlog::Backlog;
pub use backlog::Unsaved;
pub use basis::{Basis, Carryover};
pub(crate) use counter::{Counter, Flags, Open, View};
pub(crate) use overrides::Override;
pub use row::{RowData, SavedRow};
pub(crate) use slack::{Fit, SaveOutcome};
pub use sweep::Cursor;
pub(crate) use terms::Terms;
use terms::{Edit, Epoch, RuleState};

/// Names a counter for as long as it exists, without a copy of its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CounterId {
    slot: u32,
    serial: u32,
    hash: KeyHash,
}

impl Sought<CompactString, Counter> for CounterId {
    #[inline(always)]
    fn is(self, (_, counter): &(CompactString, Counter)) -> bool {
        counter.serial == self.serial
    }
}

/// Names a counter whether it exists or not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place<'a> {
    pub key: &'a str,
    /// It opens nothing until whoever has looked at the counter puts its id here.
    pub id: CounterId,
}

impl Place<'_> {
    #[inline]
    pub fn slot(&self) -> usize {
        self.id.slot as usize
    }
}

/// One rule and its counters.
#[derive(Debug)]
pub(crate) struct Slot {
    /// The rule without what it takes from a template.
    pub written: Arc<Rule>,
    pub is_in_force: bool,
    /// Since when that version applies.
    pub since: Nanos,
    /// An override's templates.
    pub links: Vec<Link>,
    pub state: RuleState,
    pub stats: RuleStats,
    table: Table<CompactString, Counter>,
    sweep_at: Option<Nanos>,
    /// Until then the store may hold counts of keys that the table lacks.
    forgetful_until: Nanos,
}

impl Slot {
    pub fn rewrite(&mut self, stored: &StoredRule) {
        // What a shadow rule would have refused was not refused.
        if self.written.spec().shadow != stored.rule.spec().shadow {
            self.stats.refused = 0;
        }
        self.written = Arc::clone(&stored.rule);
        self.is_in_force = stored.is_in_force;
        self.since = stored.since;
    }
}

/// The counters that the store has not been told about.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// False until there is a store to tell.
    pub is_open: bool,
    pub dirty: Backlog,
    /// Those that cannot wait for the next flush.
    pub urgent: VecDeque<CounterId>,
}

#[derive(Debug, Default)]
pub(crate) struct Books {
    pub now: Nanos,
    pub policy: Policy,
    pub cluster: Cluster,
    pub outbox: Outbox,
    pub slots: Slab<Slot>,
    slot_by_id: Map<RuleId, usize>,
    sweeps: BTreeSet<(Nanos, usize)>,
    /// The rules that have moved to other windows, whose rows must be saved to last as long.
    resaves: Vec<(usize, Cursor)>,
    hasher: Hasher,
    last_serial: u32,
    /// Stands in for a counter that does not exist, so that a refusal or a look adds none.
    blank: Counter,
}

impl Books {
    pub fn new(hasher: Hasher) -> Self {
        Self { hasher, ..Self::default() }
    }

    #[inline]
    pub fn slot_of(&self, id: RuleId) -> Option<usize> {
        self.slot_by_id.get(&id).copied()
    }

    /// The slot of a rule that is in force.
    pub fn slot_in_force(&self, id: RuleId) -> Option<usize> {
        self.slot_of(id).filter(|slot| self.slots[*slot].is_in_force)
    }

    #[inline]
    pub fn written(&self, slot: usize) -> &Arc<Rule> {
        &self.slots[slot].written
    }

    #[inline]
    pub fn terms<'a>(&'a self, place: &Place<'a>) -> Terms<'a> {
        self.slots[place.slot()].state.terms(place.key)
    }

    /// Makes a slot for a rule that is not in force yet.
    pub fn add_rule(&mut self, rule: Arc<Rule>) -> usize {
        let id = rule.id();
        let slot = self.slots.insert(Slot {
            written: Arc::clone(&rule),
            is_in_force: false,
            since: 0,
            links: Vec::new(),
            state: RuleState::new(rule, Basis::default()),
            stats: RuleStats::default(),
            table: Table::new(self.hasher.clone()),
            sweep_at: None,
            forgetful_until: 0,
        });
        self.slot_by_id.insert(id, slot);
        slot
    }

    pub fn edit_rule(&mut self, slot: usize, rule: Arc<Rule>, basis: Basis) {
        let old = &self.slots[slot].state.basis;
        let is_new = |(key, at): &(&String, &Nanos)| old.child_resets.get(*key) < Some(at);
        let reset: Vec<_> =
            basis.child_resets.iter().filter(is_new).map(|(key, _)| key.clone()).collect();
        let transfers = basis.carryover.transfers.iter();
        let changed = transfers.filter(|(key, new)| old.carryover.transfers.get(*key) != Some(new));
        let transferred: Vec<_> = changed.map(|(key, _)| key.clone()).collect();

        match self.slots[slot].state.edit(rule, basis, self.now) {
            Edit::Kept => {}
            Edit::MovedToOtherWindows => {
                self.resaves.push((slot, Cursor::default()));
                self.sweep_soon(slot);
            }
            Edit::Cleared => {
                self.slots[slot].forgetful_until = 0;
                self.sweep_soon(slot);
            }
        }
        for key in reset {
            let place = self.locate(slot, &key);
            self.look(&place).clear();
        }
        for key in transferred {
            let place = self.locate(slot, &key);
            if let Some(counter) = self.keep(&place) {
                counter.counter.carry(counter.terms);
            }
        }
    }

    pub fn remove_rule(&mut self, slot: usize) -> Slot {
        self.schedule_sweep(slot, None);
        self.resaves.retain(|(other, _)| *other != slot);
        let removed = self.slots.remove(slot);
        self.slot_by_id.remove(&removed.written.id());
        removed
    }

    /// Brings a bucket up to date, before an override changes the pace at which it refills.
    pub fn refill_at_old_pace(&mut self, slot: usize, key: &str) {
        if matches!(self.slots[slot].state.rule.schedule, Schedule::Bucket(_)) {
            let place = self.locate(slot, key);
            self.look(&place);
        }
    }

    /// Has a counter follow the plan of a request that it did not admit. The request's wait was
    /// reckoned at that plan's pace, so a bucket must refill at it.
    pub fn adopt_plan(&mut self, place: &Place<'_>, plan: Option<&str>) {
        if !self.terms(place).rule.has_plans() {
            return;
        }
        let mut open = self.look(place);
        let plan = open.terms.rule.plan_index(plan);
        if open.exists() && std::mem::replace(&mut open.counter.plan, plan) != plan {
            open.touch();
        }
    }

    pub fn stats(&self, slot: usize) -> RuleStats {
        RuleStats { tracked: self.slots[slot].table.len(), ..self.slots[slot].stats }
    }

    #[inline(always)]
    pub fn locate<'a>(&self, slot: usize, key: &'a str) -> Place<'a> {
        // The hash of no key at all is worked out when this is compiled, all but its seed.
        let hash =
            if key.is_empty() { self.hasher.hash_one("") } else { self.hasher.hash_one(key) };
        Place { key, id: CounterId { slot: slot as u32, serial: 0, hash: hash as KeyHash } }
    }

    /// The counter at a place, or a blank one whose changes are not kept.
    #[inline(always)]
    pub fn look<'a, 'k: 'a>(&'a mut self, place: &Place<'k>) -> Open<'a> {
        let Self { now, cluster, outbox, slots, blank, .. } = self;
        let Slot { state, stats, table, forgetful_until, .. } = &mut slots[place.slot()];
        state.advance(*now);
        let terms = state.terms(place.key);
        let counter = match table.get(place.id.hash, Text(place.key)) {
            Some((_, counter)) => counter,
            None => blank.renew(terms, *now < *forgetful_until),
        };
        let id = CounterId { serial: counter.serial, ..place.id };
        Open { id, counter, terms, stats, cluster, outbox }.advanced()
    }

    /// The counter at a place, made if need be. `None` if the table is full of ones that must stay.
    pub fn keep<'a>(&'a mut self, place: &Place<'a>) -> Option<Open<'a>> {
        (self.has(place) || self.add(place)).then(|| self.look(place))
    }

    /// Like [`keep`](Self::keep), for a charge that goes untracked if there is no room.
    #[inline(never)]
    pub fn keep_or_count<'a>(&'a mut self, place: &Place<'a>) -> Option<Open<'a>> {
        let is_kept = self.has(place) || self.add(place);
        self.slots[place.slot()].stats.untracked += u64::from(!is_kept);
        is_kept.then(|| self.look(place))
    }

    pub fn has(&mut self, place: &Place<'_>) -> bool {
        self.slots[place.slot()].table.get(place.id.hash, Text(place.key)).is_some()
    }

    #[inline(always)]
    pub fn open(&mut self, id: CounterId) -> Option<Open<'_>> {
        let Self { now, cluster, outbox, slots, .. } = self;
        let Slot { state, stats, table, .. } = slots.get_mut(id.slot as usize)?;
        let (key, counter) = table.get(id.hash, id)?;
        state.advance(*now);
        Some(Open { id, counter, terms: state.terms(key), stats, cluster, outbox }.advanced())
    }

    /// Notes that a saved row found no place in the table.
    pub fn forget(&mut self, slot: usize, until: Nanos) {
        let forgetful_until = &mut self.slots[slot].forgetful_until;
        *forgetful_until = until.max(*forgetful_until);
    }

    /// Makes a counter that does not exist, unless the table is full of ones that must stay.
    fn add(&mut self, place: &Place<'_>) -> bool {
        match self.slots[place.slot()].sweep_at {
            Some(at) if at <= self.now => self.sweep_slot(place.slot()),
            _ => {}
        }
        let is_full = self.slots[place.slot()].table.len() >= self.policy.max_keys.max(1);
        if is_full && self.evict(place.slot()) == Worth::Kept {
            return false;
        }
        // Zero is the blank counter's.
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(1);
        let slot = &mut self.slots[place.slot()];
        slot.state.advance(self.now);
        let terms = slot.state.terms(place.key);
        let counter = Counter::new(self.last_serial, terms, self.now < slot.forgetful_until);
        let is_unrecalled = counter.flags.contains(Flags::UNRECALLED);
        slot.table.insert(place.id.hash, place.key.into(), counter);
        if slot.sweep_at.is_none() {
            let at = slot.state.next_sweep();
            self.schedule_sweep(place.slot(), Some(at));
        }
        if is_unrecalled {
            self.look(place).hurry();
        }
        true
    }
}
