//! The ledger's side of talking to a store. The caller performs the calls.

use std::collections::BTreeSet;

use compact_str::CompactString;

use super::weigh::Sharing;
use super::{CounterIds, Ledger, Ticket};
use crate::books::{CounterId, Flags, SaveOutcome};
use crate::{Cluster, Cursor, Nanos, RuleId, SavedRow, Unsaved};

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
    published: Vec<(Ticket, CounterIds)>,
}

impl Ledger {
    /// The state machine of membership, with time brought up to `now`.
    pub fn cluster(&mut self, now: Nanos) -> &mut Cluster {
        self.advance(now);
        &mut self.books.cluster
    }

    /// Sets the time, even back.
    pub fn set_time(&mut self, now: Nanos) {
        self.books.now = now;
    }

    /// From here on keeps track of what must be saved.
    pub fn open_outbox(&mut self) {
        self.books.outbox.is_open = true;
    }

    /// Has a few more counters saved again, whether they changed or not. Returns whether any are left.
    pub fn touch_all(&mut self, cursor: &mut Cursor) -> bool {
        self.books.walk(cursor, None, |mut open| open.touch())
    }

    /// Adds to `rows` those of these writers on a few more counters, as they were read. Returns
    /// whether any counters are left.
    pub fn rows_of(
        &mut self,
        writers: &BTreeSet<u64>,
        cursor: &mut Cursor,
        rows: &mut Vec<SavedRow>,
    ) -> bool {
        self.books.walk(cursor, None, |open| {
            rows.extend(open.rows_of(|writer| writers.contains(&writer)));
        })
    }

    /// Takes in that a call to the store failed, or is taking too long.
    pub fn store_failed(&mut self) {
        self.books.cluster.degrade();
        self.give_up_on_syncs();
    }

    /// How many counters have changed since they were saved, at the most.
    pub fn unsaved(&self) -> usize {
        self.books.outbox.dirty.len()
    }

    /// Lends out the changed counters, to be sorted while admission goes on.
    pub fn lend_unsaved(&mut self) -> Unsaved {
        self.books.outbox.dirty.lend()
    }

    /// Takes back what was lent, to be saved first.
    pub fn return_unsaved(&mut self, unsaved: Unsaved) {
        self.books.outbox.dirty.take_back(unsaved);
    }

    /// Moves a few changed counters into a flush, and returns how many it went through.
    pub fn take_unsaved(&mut self, exchange: &mut Exchange, now: Nanos) -> usize {
        self.advance(now);
        let count = self.unsaved().min(STEP);
        for _ in 0..count {
            if let Some(id) = self.books.outbox.dirty.pop() {
                self.take_row(id, exchange);
            }
        }

        count
    }

    /// Whether anything waits for an early sync.
    #[inline]
    pub fn wants_early_sync(&self) -> bool {
        !(self.books.outbox.urgent.is_empty() && self.waiters.pending.is_empty())
    }

    /// Begins an early sync. It must end before the next one begins.
    pub fn begin_early_sync(&mut self, now: Nanos) -> Exchange {
        self.advance(now);
        let mut exchange =
            Exchange { published: self.publish_pending(MAX_PENDING), ..Exchange::default() };
        // What is published must be in this very write, wherever it stands in line.
        let published: Vec<_> =
            exchange.published.iter().flat_map(|(_, ids)| ids).copied().collect();
        let count = self.books.outbox.urgent.len().min(MAX_URGENT);
        let urgent: Vec<_> = self.books.outbox.urgent.drain(..count).collect();
        for id in published.into_iter().chain(urgent) {
            let Some(open) = self.books.open(id).filter(|open| open.has(Flags::URGENT)) else {
                continue;
            };
            open.counter.flags -= Flags::URGENT;
            exchange.read.push((open.terms.state.rule.id(), open.terms.key.into()));
            exchange.read_ids.push(id);
            self.take_row(id, &mut exchange);
        }
        exchange
    }

    /// A sequence number for a row of the caller's own that goes out with this exchange.
    pub fn reserve_seq(&mut self, exchange: &mut Exchange) -> u64 {
        self.books.cluster.next_seq(&mut exchange.first_seq)
    }

    /// Ends a flush or an early sync with the rows that it read, or with `None` if it failed.
    pub fn finish_exchange(&mut self, exchange: Exchange, read: Option<Vec<SavedRow>>, now: Nanos) {
        self.advance(now);
        self.books.cluster.end_write(exchange.first_seq);
        let outcome = match &read {
            None => SaveOutcome::Failed,
            Some(_) if exchange.read_ids.is_empty() => SaveOutcome::Written,
            Some(_) => SaveOutcome::ReadBack,
        };
        read.into_iter().flatten().for_each(|row| self.take_in(row, Own::IfUnrecalled));
        for (id, seq) in exchange.saved {
            if let Some(mut open) = self.books.open(id) {
                open.saved(seq, outcome);
            }
        }
        for id in exchange.read_ids {
            let Some(mut open) = self.books.open(id) else { continue };
            open.retract_pending();
            if open.has(Flags::UNRECALLED) && outcome == SaveOutcome::Failed {
                open.hurry();
            } else if open.has(Flags::UNRECALLED) {
                open.counter.flags -= Flags::UNRECALLED;
                open.touch();
            }
        }
        if outcome == SaveOutcome::Failed {
            return self.store_failed();
        }
        for (ticket, counters) in exchange.published {
            if self.waiters.pending.contains(&ticket) {
                self.retry(ticket, Sharing::Published(&counters));
            }
        }
    }

    /// Takes in a row that a load has read. One of this writer's own must be read only once.
    pub fn load(&mut self, row: SavedRow, now: Nanos) {
        self.advance(now);
        self.take_in(row, Own::UnlessUnrecalled);
    }

    fn take_row(&mut self, id: CounterId, exchange: &mut Exchange) {
        if let Some(row) =
            self.books.open(id).and_then(|mut open| open.take_row(&mut exchange.first_seq))
        {
            exchange.saved.push((id, row.seq));
            exchange.rows.push(row);
        }
    }

    fn take_in(&mut self, row: SavedRow, own: Own) {
        let Some(slot) = self.books.slot_of(row.rule) else { return };
        let (key, expires_at) = (row.key.clone(), row.data.expires_at());
        let is_own = row.writer == self.books.cluster.writer;
        if self.books.written(slot).spec().overrides {
            self.handovers.look_at(slot);
        }
        let place = self.books.locate(slot, &key);
        // An expired row matters only where it replaces one that is in memory.
        if expires_at <= self.books.now && !self.books.has(&place) {
            return;
        }
        let Some(mut open) = self.books.keep(&place) else {
            return self.books.forget(slot, expires_at);
        };
        if !is_own {
            open.take_peers_row(row);
        } else if open.has(Flags::UNRECALLED) == (own == Own::IfUnrecalled) {
            open.take_own_row(row);
        }
        if open.has(Flags::QUEUED) {
            self.waiters.stir(open.id);
        }
    }
}

/// When this writer's own row is added to its counter. Between them, a load at the start and a
/// recall after an eviction must add it exactly once.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Own {
    IfUnrecalled,
    UnlessUnrecalled,
}
