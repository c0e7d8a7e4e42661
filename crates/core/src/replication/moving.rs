//! How a process whose id was taken over carries on under a new one, with what it had not saved.
//!
//! | Step | Call |
//! |---|---|
//! | 1. Take a new id, and save nothing for now | [`Replica::begin_move`] |
//! | 2. Announce it, until the old id's holder has seen that | [`Cluster::may_move`](super::Cluster::may_move) |
//! | 3. Read the old id's rows, and keep only what they lack | [`Replica::poll_move`], [`Replica::handle_move`] |
//!
//! The process's last rows may have landed after the holder read them. So in step 2 the holder
//! [saves over](Replica::save_over) them, and each row then says what has really been passed on.

use std::collections::BTreeMap;

use compact_str::CompactString;

use super::tenure::Fence;
use super::{LostId, Replica, SavedRow, Sighting};
use crate::counters::{CounterMut, Flags};
use crate::windows::Tally;
use crate::{Cursor, RuleId};

/// How many counters one call reads.
const BATCH: usize = 500;

impl Replica<'_> {
    /// Takes in that another process has this instance's id, and goes on as `writer`.
    pub fn begin_move(&mut self, writer: u64) {
        let counters = &mut self.0.counters;
        if !counters.cluster.is_moving() {
            let mut ids = Vec::new();
            let mut cursor = Cursor::default();
            let mut note = |mut counter: CounterMut<'_>| {
                if counter.includes_own_row() {
                    // That keeps it in memory until its turn.
                    counter.mark_dirty();
                    ids.push(counter.id);
                }
            };
            while counters.walk(&mut cursor, None, &mut note) {}
            ids.sort_unstable();
            ids.dedup();
            counters.cluster.leave_id(ids);
        }
        counters.cluster.take_new_id(writer);
        self.handle_store_failure();
    }

    /// The counters whose rows the move needs next. `None` once it has ended.
    pub fn poll_move(&mut self) -> Option<Vec<(RuleId, CompactString)>> {
        let counters = &mut self.0.counters;
        counters.cluster.to_move.take_if(|ids| ids.is_empty());
        let ids: Vec<_> =
            counters.cluster.to_move.as_ref()?.iter().rev().take(BATCH).copied().collect();
        Some(ids.into_iter().filter_map(|id| Some(counters.get_by_id(id)?.name())).collect())
    }

    /// Takes in the rows of those counters, and the writers' records as they were after that.
    pub fn handle_move(&mut self, rows: Vec<SavedRow>, sightings: &[Sighting]) {
        let counters = &mut self.0.counters;
        let Some(lost) = counters.cluster.tenure.moved_from else { return };
        let Some(ids) = &mut counters.cluster.to_move else { return };
        let ids = ids.split_off(ids.len().saturating_sub(BATCH));

        let holder = sightings.iter().filter(|sighting| sighting.writer == lost.writer);
        let mut fences = holder.flat_map(|holder| &holder.said.tenure.fences);
        let fence = fences.find(|fence| fence.ended(&lost));
        let rows = rows.into_iter().filter(|row| row.writer == lost.writer);
        let mut rows: BTreeMap<_, _> = rows.map(|row| ((row.rule, row.key.clone()), row)).collect();
        for id in ids {
            let Some(mut counter) = counters.get_by_id(id) else { continue };
            if let Some(peers) = &mut counter.counter.peers {
                peers.inherited = Box::default();
            }
            if let Some(row) = rows.remove(&counter.name()) {
                counter.part_with(row, fence);
            }
            if counter.has_nothing_of_its_own() {
                counter.counter.flags -= Flags::DIRTY;
            }
        }
    }

    /// The processes that have lost this instance's id to it, or to a holder before it.
    pub fn earlier_holders(&self) -> Vec<LostId> {
        let cluster = &self.0.counters.cluster;
        cluster.roster.lost_ids().filter(|lost| lost.writer == cluster.writer()).collect()
    }

    /// Has a row of an earlier holder replaced by one that says what this instance has from it.
    pub fn save_over(&mut self, row: &SavedRow) {
        let counters = &mut self.0.counters;
        let Some(rule) = counters.handle_of(row.rule) else { return };
        if let Some(mut counter) = counters.get_or_insert(&counters.locate(rule, &row.key)) {
            counter.mark_dirty();
        }
    }
}

impl CounterMut<'_> {
    fn name(&self) -> (RuleId, CompactString) {
        (self.terms.state.rule.id(), self.terms.key.into())
    }

    /// Whether its own counts go on from what was saved under this instance's id.
    fn includes_own_row(&self) -> bool {
        let mut rows = self.counter.peers.iter().flat_map(|peers| &peers.rows);
        let has_read = !self.has(Flags::UNREAD) || self.has(Flags::HAS_OWN_ROW);
        has_read && !rows.any(|row| self.cluster.is_of_a_later_holder(row.writer, row.seq))
    }

    /// Has the row of the lost id count as a peer's, and no longer as this instance's own.
    fn part_with(&mut self, mut row: SavedRow, fence: Option<&Fence>) {
        row.data.follow_billing(self.terms);
        if row.data.is_of(&self.terms.epoch()) {
            let moment = self.moment();
            self.peers().disown_refunds(&row.data, moment);
            match fence {
                Some(fence) => self.disown(&row.data.inherited_at(row.seq, fence)),
                // The row no longer says what is from here. Of losing and doubling, a crash loses.
                None if row.data.era <= self.terms.era() => self.disown(&row.data.as_inherited(0)),
                None => self.counter.clear(self.terms),
            }
        }
        self.take_peers_row(row);
    }

    fn has_nothing_of_its_own(&self) -> bool {
        let is_empty = match self.counter.tally {
            Tally::Nothing => true,
            Tally::Window(windows) => windows.current.is_zero() && windows.previous.is_zero(),
            Tally::Bucket { .. } => false,
        };
        let carried = self.counter.peers.as_ref().and_then(|peers| peers.carried.as_ref());
        is_empty
            && self.counter.credit.is_none()
            && self.counter.held.is_nothing()
            && carried.is_none_or(|it| it.own.is_empty())
    }
}
