//! Makes a counter's row.

use super::{GRACE, RowData, RunData, SavedRow, longest_extension, run_life};
use crate::counters::{CounterMut, Flags};
use crate::replication::peers::Run;
use crate::windows::Tally;
use crate::{Amounts, Length};

impl CounterMut<'_> {
    /// Makes the counter's next row, if it has changed and may be saved.
    pub(in crate::replication) fn next_row(
        &mut self,
        first_seq: &mut Option<u64>,
    ) -> Option<SavedRow> {
        if !self.has(Flags::DIRTY) || self.has(Flags::UNREAD) {
            return None;
        }
        self.counter.flags -= Flags::DIRTY;
        self.counter.flags.set(Flags::HOLDS_SAVED, !self.counter.held.is_nothing());
        let seq = self.cluster.next_seq(first_seq);
        let now = self.terms.now;
        let epoch = self.terms.epoch();
        let mut data = RowData {
            epoch: epoch.rule,
            child_reset_at: epoch.child_reset_at,
            saved_at: now,
            counts_until: self.counter.tally.empty_at(self.moment()),
            counts: self.counter.tally,
            era: epoch.era,
            plan: self.counter.plan,
            billing: self.terms.billing,
            credit: self.counter.credit.clone(),
            held: self.counter.held,
            ..RowData::default()
        };
        self.add_refunds(&mut data);
        if self.terms.rule.is_budget() {
            self.keep_through_mishaps(&mut data);
        }
        if self.cluster.has_peers() || self.counter.peers.is_some() {
            self.add_pending(&mut data, seq);
            self.add_earlier_eras(&mut data);
            self.add_run(&mut data);
            self.add_debt(&mut data);
            data.inherited = self.peers().inherited.clone();
            data.cut = self.counts_at_cut().map(Box::new);
        }
        // A row that frees a hold must stay until even a peer that is only now joining has read it.
        if self.cluster.has_peers() || self.terms.rule.needs_settling() {
            data.counts_until = data.counts_until.max(now + GRACE);
        }
        if data.has_holds() || data.credit.is_some() {
            data.rule_created_at = self.terms.state.rule.created_at();
        }
        Some(self.saved_row(self.cluster.writer(), seq, data))
    }

    /// The rows of these writers, as they were read.
    pub(in crate::replication) fn rows_of(
        &self,
        is_wanted: impl Fn(u64) -> bool,
    ) -> impl Iterator<Item = SavedRow> {
        let rows = self.counter.peers.iter().flat_map(|peers| &peers.rows);
        let wanted = rows.filter(move |row| is_wanted(row.writer));
        wanted.map(|row| self.saved_row(row.writer, row.seq, row.data.clone()))
    }

    fn saved_row(&self, writer: u64, seq: u64, data: RowData) -> SavedRow {
        let rule = &self.terms.state.rule;
        let kept_until = data.expires_at() + longest_extension(rule);
        SavedRow { rule: rule.id(), key: self.terms.key.into(), writer, seq, kept_until, data }
    }

    /// Has a budget's row last for as long as it could still come to count.
    fn keep_through_mishaps(&self, data: &mut RowData) {
        let rule = self.terms.rule;
        if data.counts_until <= data.saved_at {
            return;
        }
        if matches!(data.counts, Tally::Bucket { .. }) {
            // An edit may yet move its counts into a window, which keeps them for longer.
            data.counts_until = data.counts_until + rule.period_length();
        }
        data.not_before = self.cluster.time_at_start.not_before(data.saved_at);
        data.counts_until = data.not_before.map_or(data.counts_until, |time| rule.forgets(time));
    }

    fn add_refunds(&self, data: &mut RowData) {
        let own = self.counter.peers.as_ref().and_then(|peers| peers.own_refunds());
        let Some(mut refunded) = own else { return };
        refunded.advance(self.moment());
        data.counts_until = data.counts_until.max(refunded.empty_at(self.moment()));
        data.refunded = Some(Box::new(refunded));
    }

    fn add_pending(&mut self, data: &mut RowData, seq: u64) {
        let peers = self.peers();
        peers.unsaved = Amounts::ZERO;
        peers.last_seq = Some(seq);
        data.line.clone_from(&peers.line);
        data.pending = peers.published();
        data.pending_since = peers.published.iter().map(|it| it.since).min().unwrap_or_default();
    }

    fn add_earlier_eras(&mut self, data: &mut RowData) {
        let moment = self.moment();
        let carried = self.peers().carried.as_ref();
        let Some(carried) = carried.filter(|carried| !carried.own.is_empty()) else { return };
        let until = carried.empty_at(moment);
        if until > moment.now {
            data.earlier.clone_from(&carried.own);
            data.counts_until = data.counts_until.max(until);
        }
    }

    fn add_debt(&self, data: &mut RowData) {
        let span = self.terms.span;
        if let Some(debt) = self.counter.debt().filter(|debt| debt.matters_in(span)) {
            data.debt = Some(Box::new(*debt));
            data.counts_until = data.counts_until.max(debt.paid_at(span.len()));
        }
    }

    fn add_run(&mut self, data: &mut RowData) {
        let now = self.terms.now;
        let run_life = run_life(self.terms, self.counter.plan);
        if run_life == Length::ZERO {
            return;
        }
        let peers = self.peers();
        let run = &mut peers.run;
        if now >= run.reported_at + run_life {
            run.began = now;
            run.total = Amounts::ZERO;
            run.refunded = Amounts::ZERO;
        }
        run.reported_at = now;
        run.total += std::mem::take(&mut run.unreported);
        run.refunded += std::mem::take(&mut run.unreported_refunds);
        let known = peers.known_total();
        let Run { began, total, refunded, .. } = peers.run;
        data.run = Some(Box::new(RunData { began, total, known, refunded }));
        data.counts_until = data.counts_until.max(now + run_life * 2);
    }
}
