//! Takes the store's rows into a counter.

use super::{CLOCK_SLACK, RowData, SavedRow, used_now};
use crate::counters::{CounterMut, Flags, Held};
use crate::replication::peers::PeerRow;
use crate::windows::{Moment, Tally};
use crate::{Amounts, Time};

impl CounterMut<'_> {
    /// Takes in any writer's row. This writer's own is added only to a counter that lacks it.
    pub(crate) fn take_row(&mut self, mut row: SavedRow) {
        self.watch_thresholds();
        self.follow_billing(row.data.billing);
        row.data.follow_billing(self.terms);
        let is_of_this_rule = row.data.rule_created_at == self.terms.state.rule.created_at();
        if let Some(credit) = row.data.credit.clone().filter(|_| is_of_this_rule) {
            self.take_in_credit(credit, row.data.era, row.data.is_of(&self.terms.epoch()));
        }
        self.take_counts(row);
        self.follow_credit();
    }

    /// Whether a peer counts from a recent reset of this key that the stored rule does not tell of.
    pub(crate) fn has_rows_of_a_lost_reset(&self) -> bool {
        let known = self.terms.epoch().child_reset_at;
        let is_lost = |at: Time| at > known && self.terms.now < self.terms.state.rule.forgets(at);
        let mut rows = self.counter.peers.iter().flat_map(|peers| peers.valid_rows());
        rows.any(|data| is_lost(data.child_reset_at))
    }

    fn take_counts(&mut self, row: SavedRow) {
        if row.writer != self.cluster.writer() {
            self.with_early_refunds(row.data.saved_at, |counter| counter.take_peers_row(row));
        } else if self.has(Flags::UNREAD) && !self.has(Flags::HAS_OWN_ROW) {
            if self.cluster.is_of_a_later_holder(row.writer, row.seq) {
                return self.take_peers_row(row);
            }
            self.counter.flags |= Flags::HAS_OWN_ROW;
            self.take_own_row(row);
        }
    }

    /// Takes in a peer's row, unless a later one has been read.
    pub(in crate::replication) fn take_peers_row(
        &mut self,
        SavedRow { writer, seq, mut data, .. }: SavedRow,
    ) {
        let terms = self.terms;
        self.correct_time(writer, &mut data);
        if data.has_holds() && data.rule_created_at != terms.state.rule.created_at() {
            data.held = Held::NOTHING;
            data.pending = Amounts::ZERO;
        }
        let is_in_step = self.is_in_step();
        let peers = self.peers();
        let known = peers.rows.iter().position(|row| row.writer == writer);
        if known.is_some_and(|known| peers.rows[known].seq > seq) {
            return;
        }
        let before = known.map(|known| peers.rows.swap_remove(known));
        let is_news = data.is_of(&peers.epoch) && before.as_ref().is_none_or(|row| row.seq < seq);
        let before = before.as_ref().map(|row| &row.data);
        let growth = data.growth_since(before, |run| run.total);
        let refunded = data.growth_since(before, |run| run.refunded);
        let plan = data.plan;
        let debt = data.debt_in(terms);
        let is_of_this_era = data.era == terms.era();
        // The row that this one replaces may have been carried, though this one is not.
        let is_carried =
            peers.carried.is_some() || data.tallies_before(terms.era()).next().is_some();
        peers.rows.reserve_exact(1);
        peers.rows.push(PeerRow { writer, seq, read_at: terms.now, data });
        if !is_news {
            return;
        }

        self.counter.plan = plan;
        if is_carried {
            self.carry();
        }
        match &mut self.counter.tally {
            _ if !is_of_this_era => {}
            bucket @ Tally::Bucket { .. } if is_in_step => {
                bucket.charge(growth, terms.now, terms.moment(plan));
                self.hear_of_refund(refunded);
            }
            _ => {
                self.hear_of_refund(refunded);
                self.counter.estimate_bucket(terms);
            }
        }
        self.take_in_debt(debt);
    }

    /// Adds back what this writer's id saved before a restart or an eviction.
    fn take_own_row(&mut self, SavedRow { writer, seq, mut data, .. }: SavedRow) {
        let terms = self.terms;
        // The requests that held them ended with the process that saved them.
        if data.has_holds() {
            self.mark_dirty();
        }
        if !data.is_of(&terms.epoch()) {
            return;
        }
        if !self.has(Flags::DIRTY) {
            self.counter.plan = data.plan;
        }
        let has_moved = self.correct_time(writer, &mut data);
        self.inherit(seq, &data);
        let earlier: Vec<_> = data.tallies_before(terms.era()).collect();
        if !earlier.is_empty() {
            self.counter.carry_own(earlier, terms);
        }
        if has_moved || data.era != terms.era() {
            self.mark_dirty();
        }
        let Some(&counts) = data.tally_in(terms.era()) else { return };
        data.earlier.clear();
        let Some(old_run) = &mut data.run else {
            let moment = self.moment();
            if let Some(at) = self.cut_at() {
                let noted = data.used_at_cut_and_now(at, moment).map(|(then, _)| then);
                self.backdate(noted.unwrap_or_else(|| used_now(counts, moment)), moment.now);
            }
            self.counter.tally.add(counts, moment);
            if let Some(refunded) = data.refunded.as_deref().filter(|_| data.era == terms.era()) {
                self.peers().add_own_refunds(*refunded, moment);
            }
            return self.take_in_debt(data.debt_in(terms));
        };
        // A shared bucket's running total goes on, and its old view is one among the peers'.
        let peers = self.peers();
        peers.run.began = old_run.began;
        peers.run.reported_at = data.saved_at;
        peers.run.total = std::mem::take(&mut old_run.total);
        let refunded = old_run.refunded;
        peers.run.refunded = refunded;
        peers.rows.push(PeerRow { writer, seq, read_at: terms.now, data });
        self.hear_of_refund(refunded);
        self.counter.estimate_bucket(terms);
    }

    /// Moves a row that was saved by another clock to this one's time. Returns whether it has
    /// turned out to be from later than it says.
    fn correct_time(&self, writer: u64, data: &mut RowData) -> bool {
        let present = self.terms.moment(data.plan);
        let time_at_start = &self.cluster.time_at_start;
        let jumped_to = data.not_before.filter(|not_before| {
            time_at_start.has_jumped(writer, data.saved_at, *not_before, present.now)
        });
        // The counts of another era are in other windows than these.
        let is_of_this_era = data.era == self.terms.era();
        let move_to = |data: &mut RowData, now: Time| {
            if is_of_this_era {
                let moment = Moment { now, span: &self.terms.span_at(now), ..present };
                data.counts.restamp(moment);
                data.refunded.iter_mut().for_each(|refunded| refunded.restamp(moment));
            }
            data.saved_at = now;
        };
        if let Some(now) = jumped_to {
            move_to(data, now);
            data.not_before = None;
        } else if data.saved_at > present.now + CLOCK_SLACK {
            // The clock has been set back since. Left in the future, the row would pin the counter.
            let now = time_at_start.set_back_from().unwrap_or_default().max(data.saved_at);
            if is_of_this_era {
                data.counts.advance(Moment { now, span: &self.terms.span_at(now), ..present });
            }
            // Every start moves it to the same time, so that it counts in one window only.
            move_to(data, time_at_start.set_back_at().unwrap_or(present.now).min(present.now));
        }
        jumped_to.is_some()
    }
}
