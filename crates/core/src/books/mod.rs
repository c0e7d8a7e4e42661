//! Every rule's counters: finding, making and dropping them.

mod counter;
mod row;
mod shared;
mod sweep;
mod terms;

use std::collections::{BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use compact_str::CompactString;
use slab::Slab;

use crate::matching::Map;
use crate::{Cluster, Hasher, Nanos, Policy, Rule, RuleId, RuleStats, Table, Worth};
pub(crate) use counter::{Counter, Flags, Open, View};
pub use row::{RowData, SavedRow};
pub(crate) use shared::SaveOutcome;
pub use sweep::Cursor;
use terms::{Epoch, Terms};

/// Names a counter for as long as it exists, without a copy of its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CounterId {
    slot: u32,
    serial: u32,
    hash: u64,
}

/// Where a key's counter is, or would be. It is good until its table next changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place<'a> {
    pub slot: usize,
    pub key: &'a str,
    hash: u64,
    position: Option<usize>,
}

impl Place<'_> {
    pub fn exists(&self) -> bool {
        self.position.is_some()
    }
}

/// One rule and its counters.
#[derive(Debug)]
pub(crate) struct Slot {
    pub terms: Terms,
    pub stats: RuleStats,
    table: Table<CompactString, Counter>,
    sweep_at: Option<Nanos>,
    /// Until then the store may hold counts of keys that the table lacks.
    forgetful_until: Nanos,
}

/// The counters that the store has not been told about.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// False until there is a store to tell.
    pub is_open: bool,
    pub dirty: VecDeque<CounterId>,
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
    hasher: Hasher,
    last_serial: u32,
    /// Stands in for a counter that does not exist, so that a refusal or a look adds none.
    blank: Counter,
}

impl Books {
    #[inline]
    pub fn slot_of(&self, id: RuleId) -> Option<usize> {
        self.slot_by_id.get(&id).copied()
    }

    #[inline]
    pub fn rule(&self, slot: usize) -> &Arc<Rule> {
        &self.slots[slot].terms.rule
    }

    pub fn add_rule(&mut self, rule: Arc<Rule>, epoch: u64) -> usize {
        let id = rule.id();
        let slot = self.slots.insert(Slot {
            terms: Terms::new(rule, epoch),
            stats: RuleStats::default(),
            table: Table::new(self.hasher.clone()),
            sweep_at: None,
            forgetful_until: 0,
        });
        self.slot_by_id.insert(id, slot);
        slot
    }

    pub fn edit_rule(&mut self, slot: usize, rule: Arc<Rule>, epoch: u64) {
        if self.slots[slot].terms.edit(rule, epoch, self.now) {
            self.slots[slot].forgetful_until = 0;
            self.sweep_soon(slot);
        }
    }

    pub fn remove_rule(&mut self, slot: usize) -> Slot {
        self.schedule_sweep(slot, None);
        let removed = self.slots.remove(slot);
        self.slot_by_id.remove(&removed.terms.rule.id());
        removed
    }

    pub fn reset_child(&mut self, slot: usize, key: &str, at: Nanos) {
        if self.slots[slot].terms.reset_child(key, at) {
            let place = self.locate(slot, key);
            self.look(&place).clear();
        }
    }

    /// Has a counter follow the plan of a request that it did not admit. The request's wait was
    /// reckoned at that plan's pace, so a bucket must refill at it.
    pub fn adopt_plan(&mut self, place: &Place<'_>, plan: Option<&str>) {
        if self.rule(place.slot).spec().plans.is_empty() {
            return;
        }
        // Queueing may have added to the table since the place was found.
        let place = self.locate(place.slot, place.key);
        let mut open = self.look(&place);
        let plan = open.terms.rule.plan_index(plan);
        if place.exists() && std::mem::replace(&mut open.counter.plan, plan) != plan {
            open.touch();
        }
    }

    pub fn stats(&self, slot: usize) -> RuleStats {
        RuleStats { tracked: self.slots[slot].table.len(), ..self.slots[slot].stats }
    }

    #[inline(always)]
    pub fn locate<'a>(&self, slot: usize, key: &'a str) -> Place<'a> {
        let hash = self.hasher.hash_one(key);
        let table = &self.slots[slot].table;
        let position = match key {
            // An empty text points to no memory, on which a vectorised `memcmp` is very slow.
            "" => table.find_by(hash, |other, _| other.is_empty()),
            _ => table.find(hash, key),
        };
        Place { slot, key, hash, position }
    }

    /// The counter at a place, or a blank one whose changes are not kept.
    #[inline(always)]
    pub fn look<'a>(&'a mut self, place: &Place<'a>) -> Open<'a> {
        let Self { now, cluster, outbox, slots, blank, .. } = self;
        let Slot { terms, stats, table, forgetful_until, .. } = &mut slots[place.slot];
        terms.advance(*now);
        let counter = match place.position {
            Some(position) => table.at(position).1,
            None => {
                *blank = Counter::new(0, terms, *now < *forgetful_until);
                blank
            }
        };
        let id = CounterId { slot: place.slot as u32, serial: counter.serial, hash: place.hash };
        Open { id, key: place.key, counter, terms, stats, cluster, outbox }.advanced()
    }

    /// The counter at a place, made if need be. `None` if the table is full of ones that must stay.
    #[inline(always)]
    pub fn keep<'a>(&'a mut self, place: &Place<'a>) -> Option<Open<'a>> {
        if place.position.is_some() { Some(self.look(place)) } else { self.make(place) }
    }

    #[inline(never)]
    fn make<'a>(&'a mut self, place: &Place<'a>) -> Option<Open<'a>> {
        let position = Some(self.insert(place)?);
        let mut open = self.look(&Place { position, ..*place });
        if open.has(Flags::UNRECALLED) {
            open.hurry();
        }
        Some(open)
    }

    #[inline(always)]
    pub fn open(&mut self, id: CounterId) -> Option<Open<'_>> {
        let table = &self.slots.get(id.slot as usize)?.table;
        let position = table.find_by(id.hash, |_, counter| counter.serial == id.serial)?;
        Some(self.open_at(id.slot as usize, position, id.hash))
    }

    #[inline(always)]
    fn open_at(&mut self, slot: usize, position: usize, hash: u64) -> Open<'_> {
        let Self { now, cluster, outbox, slots, .. } = self;
        let Slot { terms, stats, table, .. } = &mut slots[slot];
        terms.advance(*now);
        let (key, counter) = table.at(position);
        let id = CounterId { slot: slot as u32, serial: counter.serial, hash };
        Open { id, key, counter, terms, stats, cluster, outbox }.advanced()
    }

    /// Notes that a saved row found no place in the table.
    pub fn forget(&mut self, slot: usize, until: Nanos) {
        let forgetful_until = &mut self.slots[slot].forgetful_until;
        *forgetful_until = until.max(*forgetful_until);
    }

    fn insert(&mut self, place: &Place<'_>) -> Option<usize> {
        match self.slots[place.slot].sweep_at {
            Some(at) if at <= self.now => self.sweep_slot(place.slot, 4),
            _ => {}
        }
        let max_keys = self.policy.max_keys.clamp(1, Table::<CompactString, Counter>::MAX_LEN);
        let is_full = self.slots[place.slot].table.len() >= max_keys;
        if is_full && self.evict(place.slot) == Worth::Kept {
            return None;
        }
        // Zero is the blank counter's.
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(1);
        let slot = &mut self.slots[place.slot];
        slot.terms.advance(self.now);
        let counter = Counter::new(self.last_serial, &slot.terms, self.now < slot.forgetful_until);
        let position = slot.table.insert(place.hash, place.key.into(), counter);
        if slot.sweep_at.is_none() {
            let at = slot.terms.next_sweep();
            self.schedule_sweep(place.slot, Some(at));
        }
        Some(position)
    }
}
