//! Drops counters that are idle, or that must make room.

use std::hash::BuildHasher;

use super::row::run_life;
use super::{Books, Counter, CounterId, Flags, Open, Slot, Terms};
use crate::table::Pass;
use crate::{Cluster, Hasher, KeyHash, Nanos, Worth};

/// How far a walk over counters has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    slot: usize,
    pass: Pass,
}

impl Books {
    /// Takes one step of the sweep that is due first. Returns whether more is due.
    pub fn sweep(&mut self) -> bool {
        if let Some((slot, mut cursor)) = self.resaves.pop() {
            if self.walk(&mut cursor, Some(slot), |mut counter| counter.touch()) {
                self.resaves.push((slot, cursor));
            }
            return true;
        }
        let due = |books: &Self| books.sweeps.first().copied().filter(|(at, _)| *at <= books.now);
        if let Some((_, slot)) = due(self) {
            self.sweep_slot(slot);
        }
        due(self).is_some()
    }

    pub(super) fn sweep_slot(&mut self, index: usize) {
        let Self { now, cluster, outbox, slots, hasher, .. } = self;
        let Slot { state, table, .. } = &mut slots[index];
        state.advance(*now);
        let is_done = table.sweep(|key, counter| {
            // Saving a long hold again keeps its row from being collected.
            if outbox.is_open && !counter.held.is_zero() && !counter.flags.contains(Flags::DIRTY) {
                counter.flags |= Flags::DIRTY;
                outbox.dirty.push(counter.id(index, key, hasher));
            }
            counter.worth(state.terms(key), cluster).0 == Worth::Idle
        });
        if is_done {
            let next = (!table.is_empty()).then(|| state.next_sweep());
            self.schedule_sweep(index, next);
        }
    }

    pub(super) fn sweep_soon(&mut self, slot: usize) {
        self.schedule_sweep(slot, self.slots[slot].sweep_at.map(|_| self.now));
    }

    pub(super) fn schedule_sweep(&mut self, slot: usize, at: Option<Nanos>) {
        if let Some(old) = std::mem::replace(&mut self.slots[slot].sweep_at, at) {
            self.sweeps.remove(&(old, slot));
        }
        self.sweeps.extend(at.map(|at| (at, slot)));
    }

    pub(super) fn evict(&mut self, slot: usize) -> Worth {
        let Slot { state, table, stats, .. } = &mut self.slots[slot];
        state.advance(self.now);
        let mut counts_until = 0;
        let evicted = table.evict(|key, counter| {
            let (worth, until) = counter.worth(state.terms(key), &self.cluster);
            counts_until = counts_until.max(until);
            worth
        });
        if let Worth::Spent(_) = evicted {
            stats.evicted += 1;
            self.forget(slot, if self.outbox.is_open { counts_until } else { 0 });
        }
        evicted
    }

    /// Visits a few more counters, of one slot or of all. Returns whether any are left.
    ///
    /// One that exists throughout is visited at least once, whatever happens between the steps.
    pub fn walk(
        &mut self,
        cursor: &mut Cursor,
        only: Option<usize>,
        mut visit: impl FnMut(Open<'_>),
    ) -> bool {
        let slot = only.unwrap_or(cursor.slot);
        let step = self.slots.get(slot).map(|slot| slot.table.step(&mut cursor.pass));
        if step.is_none() {
            cursor.pass = Pass::default();
        }
        for position in step.into_iter().flatten() {
            let (key, counter) = self.slots[slot].table.at(position);
            let id = counter.id(slot, key, &self.hasher);
            self.open(id).map(&mut visit);
        }
        let is_slot_done = cursor.pass == Pass::default();
        cursor.slot = slot + usize::from(is_slot_done);
        !is_slot_done || (only.is_none() && cursor.slot < self.slots.capacity())
    }
}

impl Counter {
    fn id(&self, slot: usize, key: &str, hasher: &Hasher) -> CounterId {
        CounterId { slot: slot as u32, serial: self.serial, hash: hasher.hash_one(key) as KeyHash }
    }

    /// What dropping the counter would cost, and until when its rows would count.
    fn worth(&mut self, terms: Terms<'_>, cluster: &Cluster) -> (Worth, Nanos) {
        let is_waited_for = self.shared.as_ref().is_some_and(|shared| !shared.waiting.is_zero());
        if !self.flags.is_empty() || !self.held.is_zero() || is_waited_for {
            return (Worth::Kept, 0);
        }
        self.advance(terms, cluster);
        let (moment, run_life) = (terms.moment(self.plan), run_life(terms, self.plan));
        let knows_of_peers =
            self.shared.as_mut().is_some_and(|shared| shared.prune(terms.now, cluster, run_life));
        let view = self.view(terms, cluster);
        let until = view.tally.empty_at(moment);
        if until <= terms.now && !knows_of_peers {
            return (Worth::Idle, 0);
        }
        if !view.held.is_zero() {
            return (Worth::Kept, 0);
        }
        let caps = terms.rule.limits(self.plan).caps.iter();
        let worths =
            caps.map(|cap| Worth::of_use(view.tally.used(cap.dimension, moment), cap.capacity));
        let worth =
            worths.fold(Worth::Spent(0.0), |most, worth| if worth > most { worth } else { most });
        (worth, until.max(terms.now.saturating_add(run_life.saturating_mul(2))))
    }
}
