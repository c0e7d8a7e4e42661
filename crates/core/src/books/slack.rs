//! This instance's own part in sharing a counter: what it may take before its peers hear of it.

use super::shared::PeerRow;
use super::{Flags, Open, View};
use crate::rule::Cap;
use crate::{Amounts, Dimension, Health, Nanos};

impl Open<'_> {
    /// What the peers have not seen yet.
    #[inline(always)]
    pub fn unsynced(&self) -> &Amounts {
        self.counter.shared.as_ref().map_or(&Amounts::ZERO, |shared| &shared.unsynced)
    }

    /// What requests on this instance are waiting for a sync to be given.
    #[inline(always)]
    pub fn waiting(&self) -> &Amounts {
        self.counter.shared.as_ref().map_or(&Amounts::ZERO, |shared| &shared.waiting)
    }

    pub fn start_waiting(&mut self, claim: Amounts) {
        self.shared().waiting += claim;
        self.hurry();
    }

    pub fn stop_waiting(&mut self, claim: Amounts) {
        self.shared().waiting -= claim;
    }

    /// What is asked for by this sync so far, and by the peers that have waited since before `since`.
    pub fn pending_before(&self, since: Nanos) -> Amounts {
        let Some(shared) = &self.counter.shared else { return Amounts::ZERO };
        let is_older =
            |row: &&PeerRow| (row.data.pending_since, row.writer) < (since, self.cluster.writer);
        let older = shared.live_rows(self.cluster).filter(is_older);
        older.fold(shared.pending, |sum, row| sum + row.data.pending)
    }

    /// Tells the peers, with the next row, that a request here may be given this much.
    pub fn publish_pending(&mut self, claim: Amounts, since: Nanos) {
        let shared = self.shared();
        let oldest = if shared.pending.is_zero() { since } else { shared.pending_since.min(since) };
        (shared.pending, shared.pending_since) = (shared.pending + claim, oldest);
        self.touch();
    }

    /// Peers may be waiting on the outcome, so they hear of it at once.
    pub fn retract_pending(&mut self) {
        if let Some(shared) =
            self.counter.shared.as_mut().filter(|shared| !shared.pending.is_zero())
        {
            (shared.pending, shared.pending_since) = (Amounts::ZERO, 0);
            self.touch();
            self.hurry();
        }
    }

    /// By how much a cap may be passed. `None` if peers need not be asked about it.
    #[inline(always)]
    fn overshoot(&self, cap: Cap) -> Option<u64> {
        let rule = self.terms.rule;
        if rule.spec().shadow || !self.cluster.can_sync_early() {
            return None;
        }
        rule.tolerance.unwrap_or(self.cluster.tolerance).of(cap.capacity)
    }

    /// How well it fits a cap's slack to take `more` without a sync, on top of what has been.
    #[inline(always)]
    pub fn fit(&self, cap: Cap, view: &View, more: u64) -> Fit {
        let Some(overshoot) = self.overshoot(cap) else { return Fit::Ample };
        let wanted = u128::from(self.unsynced()[cap.dimension].saturating_add(more));
        let writers = u128::from(self.cluster.roster.live);
        let room = self.room_at_last_sync(cap, view).saturating_sub(self.waiting()[cap.dimension]);
        let room = if self.has(Flags::UNRECALLED) { 0 } else { room };
        // The slack is the lesser of overshoot / (writers - 1) and room / writers.
        let fits = |wanted: u128| {
            wanted * (writers - 1) <= overshoot.into() && wanted * writers <= room.into()
        };
        match wanted {
            _ if fits(2 * wanted) => Fit::Ample,
            _ if fits(wanted) => Fit::Tight,
            _ => Fit::Over,
        }
    }

    /// What was left of a cap before this instance took what its peers have not seen.
    #[inline(always)]
    pub fn room_at_last_sync(&self, cap: Cap, view: &View) -> u64 {
        let dimension = cap.dimension;
        let held = if dimension == Dimension::Requests { 0 } else { view.held[dimension] };
        let taken = view.tally.used(dimension, self.moment()).saturating_add(held);
        let taken = taken.saturating_add(view.pending[dimension]);
        cap.capacity.saturating_sub(taken.saturating_sub(self.unsynced()[dimension]))
    }

    #[inline(never)]
    pub(super) fn note_admitted(&mut self, requests: u64, hold: Amounts, fit: Option<Fit>) {
        let unreported = &mut self.shared().run.unreported[Dimension::Requests];
        *unreported = unreported.saturating_add(requests);
        match fit {
            None => {}
            Some(Fit::Ample) => self.add_unsynced(self.claim(requests, hold)),
            Some(_) => self.note_taken(self.claim(requests, hold)),
        }
    }

    #[inline(never)]
    pub(super) fn note_settled(&mut self, hold: Amounts, used: Amounts) {
        self.shared().run.unreported += used;
        let freed = self.claim(0, hold);
        self.note_taken(used - freed);
        self.note_freed(freed - used);
    }

    #[inline(always)]
    fn add_unsynced(&mut self, amounts: Amounts) {
        let shared = self.shared();
        shared.unsynced += amounts;
        shared.unsaved += amounts;
    }

    /// Starts an early sync if a cap that `amounts` concern calls for one.
    #[inline(always)]
    fn hurry_if(&mut self, amounts: Amounts, is_due: impl Fn(&Self, Cap, &View) -> bool) {
        let caps = self.limits().caps.iter().filter(|cap| amounts[cap.dimension] > 0);
        let mut caps = caps.peekable();
        if !self.has(Flags::URGENT) && caps.peek().is_some() {
            let view = self.view();
            if caps.any(|cap| is_due(self, *cap, &view)) {
                self.hurry();
            }
        }
    }

    /// Starts an early sync at half the slack, so that steady traffic never has to wait for one.
    pub(super) fn note_taken(&mut self, amounts: Amounts) {
        if !amounts.is_zero() {
            self.add_unsynced(amounts);
            self.hurry_if(amounts, |open, cap, view| open.fit(cap, view, 0) != Fit::Ample);
        }
    }

    /// Starts an early sync if peers may be refusing for want of what was freed.
    pub(super) fn note_freed(&mut self, amounts: Amounts) {
        self.hurry_if(amounts, |open, cap, view| {
            let freed = amounts[cap.dimension];
            let room_before = open.room_at_last_sync(cap, view).saturating_sub(freed);
            room_before < freed.saturating_mul(open.cluster.roster.live)
                && open.overshoot(cap).is_some()
        });
        let shared = self.shared();
        shared.unsynced -= amounts;
        shared.unsaved -= amounts;
    }

    /// Takes in the end of the write that carried this counter's row `seq`.
    pub fn saved(&mut self, seq: u64, outcome: SaveOutcome) {
        self.counter.flags.end_write();
        let is_healthy = self.cluster.health == Health::Healthy;
        match (outcome, self.counter.shared.as_deref_mut()) {
            (SaveOutcome::Failed, Some(shared)) => {
                (shared.unsaved, shared.last_seq) = (shared.unsynced, None);
            }
            (SaveOutcome::ReadBack, Some(shared)) if is_healthy && shared.last_seq == Some(seq) => {
                shared.synced();
            }
            _ => {}
        }
        if outcome == SaveOutcome::Failed {
            self.touch();
        }
    }
}

/// How an amount fits a counter's slack, which is what may be taken before the peers hear of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    /// Within half of it.
    #[default]
    Ample,
    Tight,
    Over,
}

/// How a write of rows ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SaveOutcome {
    /// It may or may not have been stored.
    Failed,
    Written,
    /// It was stored, and the peers' rows were read after that.
    ReadBack,
}
