//! The ledger's side of talking to a store. The caller performs the calls.

use std::collections::BTreeSet;

use compact_str::CompactString;

use super::slack::SaveOutcome;
use crate::counters::{CounterId, CounterIds, Counters, Flags};
use crate::{Cursor, Ledger, RuleId, SavedRow, Ticket, Unsaved};

/// The most pending requests that one early sync speaks for.
const MAX_PENDING: usize = 2_000;
/// The most counters that one early sync covers, unless its pending requests need more.
const MAX_URGENT: usize = 500;
/// How many rows are made in one step of a flush. Admission waits meanwhile, so it is few.
const STEP: usize = 32;

/// Rows to write and, once they are written, counters to read.
#[derive(Debug, Default)]
#[must_use]
pub struct Exchange {
    /// The rows to write. The caller may take them.
    pub rows: Vec<SavedRow>,
    /// The counters for which to read every writer's rows.
    pub read: Vec<(RuleId, CompactString)>,
    first_seq: Option<u64>,
    saved: Vec<(CounterId, u64)>,
    read_ids: Vec<CounterId>,
    /// The pending requests that the rows speak for, each with its counters.
    published: Vec<(Ticket, CounterIds)>,
}

/// A ledger as one of several on a store. `poll_*` gives something to send, and `handle_*` takes in
/// what came back.
///
/// Call [`start_saving`](Self::start_saving) once. Then there are three kinds of talk, which may
/// overlap with each other:
///
/// | Talk | Steps |
/// |---|---|
/// | A flush | [`poll_unsaved`](Self::poll_unsaved) until the batch is large enough; write it; [`handle_exchange`](Self::handle_exchange) |
/// | An early sync, whenever [`Ledger::wants_early_sync`] | [`poll_early_sync`](Self::poll_early_sync); write, then read; [`handle_exchange`](Self::handle_exchange) |
/// | A load | Read the rows that the [`Cluster`](crate::Cluster)'s round plans; [`handle_row`](Self::handle_row) for each |
///
/// Any of these may decide on requests that wait, so follow each step with
/// [`Ledger::poll_decided`].
#[derive(Debug)]
pub struct Replica<'a>(pub(crate) &'a mut Ledger);

/// When this writer's own row is added to its counter. Between them, the load at the start and the
/// read after an eviction must add it exactly once.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AddOwnRow {
    IfNeedsLoad,
    UnlessNeedsLoad,
}

impl Replica<'_> {
    /// From here on keeps track of what must be saved.
    pub fn start_saving(&mut self) {
        self.0.counters.outbox.is_open = true;
    }

    /// Has a few more counters saved again, whether they changed or not. Returns whether any are left.
    pub fn mark_all_dirty(&mut self, cursor: &mut Cursor) -> bool {
        self.0.counters.walk(cursor, None, |mut counter| counter.mark_dirty())
    }

    /// How many counters have changed since they were saved, at the most.
    pub fn unsaved_count(&self) -> usize {
        self.0.counters.outbox.dirty.len()
    }

    /// Lends out the changed counters, to be sorted while admission goes on.
    pub fn lend_unsaved(&mut self) -> Unsaved {
        self.0.counters.outbox.dirty.lend()
    }

    /// Takes back what was lent, to be saved first.
    pub fn return_unsaved(&mut self, unsaved: Unsaved) {
        self.0.counters.outbox.dirty.take_back(unsaved);
    }

    /// A sequence number for a row of the caller's own that goes out with this exchange.
    pub fn reserve_seq(&mut self, exchange: &mut Exchange) -> u64 {
        self.0.counters.cluster.next_seq(&mut exchange.first_seq)
    }

    /// Moves a few changed counters into a flush, and returns how many it went through.
    pub fn poll_unsaved(&mut self, exchange: &mut Exchange) -> usize {
        let count = self.unsaved_count().min(STEP);
        for _ in 0..count {
            if let Some(id) = self.0.counters.outbox.dirty.pop() {
                exchange.add_row(&mut self.0.counters, id);
            }
        }
        count
    }

    /// Begins an early sync. It must end before the next one begins.
    pub fn poll_early_sync(&mut self) -> Exchange {
        let published = self.0.publish_pending(MAX_PENDING);
        let counters = &mut self.0.counters;
        // What is published must be in this very write, wherever it stands in line.
        let mut ids: Vec<_> = published.iter().flat_map(|(_, ids)| ids).copied().collect();
        let urgent_count = counters.outbox.urgent.len().min(MAX_URGENT);
        ids.extend(counters.outbox.urgent.drain(..urgent_count));

        let mut exchange = Exchange { published, ..Exchange::default() };
        for id in ids {
            let Some(counter) = counters.get_by_id(id).filter(|it| it.has(Flags::URGENT)) else {
                continue;
            };
            counter.counter.flags -= Flags::URGENT;
            exchange.read.push((counter.terms.state.rule.id(), counter.terms.key.into()));
            exchange.read_ids.push(id);
            exchange.add_row(counters, id);
        }
        exchange
    }

    /// Adds to `rows` those of these writers on a few more counters, as they were read, for a store
    /// that has lost them. Returns whether any counters are left.
    pub fn poll_rows_of(
        &mut self,
        writers: &BTreeSet<u64>,
        cursor: &mut Cursor,
        rows: &mut Vec<SavedRow>,
    ) -> bool {
        self.0.counters.walk(cursor, None, |counter| {
            rows.extend(counter.rows_of(|writer| writers.contains(&writer)));
        })
    }

    /// Ends a flush or an early sync with the rows that it read, or with `None` if it failed.
    pub fn handle_exchange(&mut self, exchange: Exchange, read: Option<Vec<SavedRow>>) {
        self.0.counters.cluster.end_write(exchange.first_seq);
        let outcome = match &read {
            None => SaveOutcome::Failed,
            Some(_) if exchange.read_ids.is_empty() => SaveOutcome::Written,
            Some(_) => SaveOutcome::ReadBack,
        };
        read.into_iter().flatten().for_each(|row| self.take_in(row, AddOwnRow::IfNeedsLoad));
        for (id, seq) in exchange.saved {
            if let Some(mut counter) = self.0.counters.get_by_id(id) {
                counter.end_save(seq, outcome);
            }
        }
        for id in exchange.read_ids {
            let Some(mut counter) = self.0.counters.get_by_id(id) else { continue };
            counter.retract_pending();
            if counter.has(Flags::NEEDS_LOAD) && outcome == SaveOutcome::Failed {
                counter.request_sync();
            } else if counter.has(Flags::NEEDS_LOAD) {
                counter.counter.flags -= Flags::NEEDS_LOAD;
                counter.mark_dirty();
            }
        }
        match outcome {
            SaveOutcome::Failed => self.handle_store_failure(),
            _ => self.0.decide_published(exchange.published),
        }
    }

    /// Takes in a row that a load has read. One of this writer's own must be read only once.
    pub fn handle_row(&mut self, row: SavedRow) {
        self.take_in(row, AddOwnRow::UnlessNeedsLoad);
    }

    /// Takes in that a call to the store failed, or is taking too long.
    pub fn handle_store_failure(&mut self) {
        self.0.go_on_without_store();
    }

    fn take_in(&mut self, row: SavedRow, add_own_row: AddOwnRow) {
        let Ledger { rules, counters, queue, .. } = self.0;
        let Some(rule) = counters.handle_of(row.rule) else { return };
        if counters.written(rule).spec().overrides {
            rules.note_override_row(rule);
        }
        let key = row.key.clone();
        let wanted = counters.locate(rule, &key);
        let expires_at = row.data.expires_at();
        // An expired row matters only where it replaces one that is in memory.
        if expires_at <= counters.now && !counters.contains(&wanted) {
            return;
        }
        let Some(mut counter) = counters.get_or_insert(&wanted) else {
            return counters.mark_incomplete(rule, expires_at);
        };
        if row.writer != counter.cluster.writer() {
            counter.take_peers_row(row);
        } else if counter.has(Flags::NEEDS_LOAD) == (add_own_row == AddOwnRow::IfNeedsLoad) {
            counter.take_own_row(row);
        }
        queue.mark_ready(&counter);
    }
}

impl Exchange {
    fn add_row(&mut self, counters: &mut Counters, id: CounterId) {
        let Some(mut counter) = counters.get_by_id(id) else { return };
        if let Some(row) = counter.next_row(&mut self.first_seq) {
            self.saved.push((id, row.seq));
            self.rows.push(row);
        }
    }
}
