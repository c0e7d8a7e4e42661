//! One call to the store: rows to write and, once they are written, counters to read.

use std::collections::BTreeSet;

use compact_str::CompactString;

use super::slack::{SaveOutcome, SentRow};
use crate::counters::{CounterId, CounterIds, CounterMut, CounterRef, Counters, Flags};
use crate::rules::matching::RuleHandle;
use crate::{RuleId, SavedRow, Ticket, Time};

/// The kinds of call that are made between rounds. Each has its own turn, so none slows another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Writes and reads back the counters on which peers may be taking the same room.
    EarlySync,
    /// Reads the counters that memory lacks.
    Fetch,
    /// At a steady pace, saves the holds that have ended here, and reads those that are waited for.
    Watch,
}

impl Lane {
    /// Every lane.
    pub const ALL: [Self; 3] = [Self::EarlySync, Self::Fetch, Self::Watch];
}

/// Rows to write and, once they are written, counters to read.
///
/// None of its counters is evicted until it has been handed back.
#[derive(Debug, Default)]
#[must_use]
pub struct Exchange {
    /// The rows to write. The caller may take them.
    pub rows: Vec<SavedRow>,
    /// The counters for which to read every writer's rows.
    pub read: Vec<(RuleId, CompactString)>,
    pub(super) first_seq: Option<u64>,
    saved: Vec<(CounterId, SentRow)>,
    read_ids: BTreeSet<CounterId>,
    /// The time and the cluster's turnover when the first read was added.
    read_began: Option<(Time, u16)>,
    /// Tells an early sync from the others under way. It is zero for any other call.
    pub(crate) number: u64,
    /// The pending requests that the rows speak for, each with its counters.
    pub(crate) published: Vec<(Ticket, CounterIds)>,
    /// The pending requests that only look whether those ahead of them have been answered.
    pub(crate) standing_back: Vec<Ticket>,
    /// The requests that are tried again once the counters have been read.
    pub(crate) readers: Vec<Ticket>,
}

impl Exchange {
    /// Whether it has nothing to send, and nobody waits for it.
    pub fn is_empty(&self) -> bool {
        self.first_seq.is_none()
            && self.read_ids.is_empty()
            && self.published.is_empty()
            && self.standing_back.is_empty()
            && self.readers.is_empty()
    }

    /// Whether it only looks for a peer's answer, which takes that peer a round trip to give.
    pub fn is_only_looking(&self) -> bool {
        self.first_seq.is_none() && self.readers.is_empty() && !self.standing_back.is_empty()
    }

    /// Adds the counter's row, if it has changed.
    pub(crate) fn add_row(&mut self, id: CounterId, counters: &mut Counters) {
        if let Some((rule, key)) = counter_beside(id, counters) {
            self.add_row(counters.locate(rule, &key).id, counters);
        }
        let Some(mut counter) = counters.get_by_id(id) else { return };
        let Some(row) = counter.next_row(&mut self.first_seq) else { return };
        counter.counter.calls += 1;
        self.saved.push((id, counter.sent_row(row.seq)));
        self.rows.push(row);
        if counter.must_be_read_back() {
            self.add_read(id, counters);
        }
    }

    pub(crate) fn add_read(&mut self, id: CounterId, counters: &mut Counters) {
        let Some(counter) = counters.get_by_id(id) else { return };
        if !self.read_ids.insert(id) {
            return;
        }
        counter.counter.calls += 1;
        self.read_began.get_or_insert((counter.terms.now, counter.cluster.turnover));
        self.read.push((counter.terms.state.rule.id(), counter.terms.key.into()));
        if let Some((rule, key)) = counter_beside(id, counters) {
            self.add_read_of(&counters.locate(rule, &key), counters);
        }
    }

    /// Like [`add_read`](Self::add_read), and makes the counter. Returns false if there is no room.
    pub(crate) fn add_read_of(&mut self, wanted: &CounterRef<'_>, counters: &mut Counters) -> bool {
        let Some(id) = counters.get_or_insert(wanted).map(|made| made.id) else { return false };
        self.add_read(id, counters);
        true
    }

    /// Takes in that the rows of the counters to read have been handed to them.
    pub(super) fn mark_read(&self, counters: &mut Counters) {
        let Some((began, turnover)) = self.read_began else { return };
        for id in &self.read_ids {
            let Some(mut counter) = counters.get_by_id(*id) else { continue };
            counter.mark_read();
            counter.counter.turnover = turnover;
            if counter.cluster.has_peers() {
                let now = counter.terms.now;
                counter.peers().end_read(began, now);
            }
        }
    }

    /// Takes in how the write ended, and takes back what it asked of the peers.
    pub(super) fn end_write(&self, has_failed: bool, counters: &mut Counters) {
        counters.cluster.end_write(self.first_seq);
        for (id, sent) in &self.saved {
            let Some(mut counter) = counters.get_by_id(*id) else { continue };
            let outcome = match self.read_ids.contains(id) {
                _ if has_failed => SaveOutcome::Failed,
                true => SaveOutcome::ReadBack,
                false => SaveOutcome::Written,
            };
            counter.end_save(sent, outcome);
            // The store may have preferred a newcomer's row, so the counter must not be evicted yet.
            if !counter.terms.is_whole() && counter.cluster.may_seem_dead(counter.terms.now) {
                counter.mark_dirty();
            }
        }
        for id in &self.read_ids {
            if let Some(mut counter) = counters.get_by_id(*id) {
                counter.retract_pending(self.number);
            }
        }
    }

    /// Whether any counter that it was to read is still unread.
    pub(super) fn has_unread(&self, counters: &mut Counters) -> bool {
        let is_unread = |counter: CounterMut<'_>| counter.has(Flags::UNREAD);
        self.read_ids.iter().any(|id| counters.get_by_id(*id).is_some_and(is_unread))
    }

    /// Lets its counters be evicted again.
    pub(super) fn release(&self, counters: &mut Counters) {
        for id in self.saved.iter().map(|(id, _)| id).chain(&self.read_ids) {
            let Some(mut counter) = counters.get_by_id(*id) else { continue };
            counter.counter.calls -= 1;
            if counter.has(Flags::UNREAD) && counter.has(Flags::DIRTY) {
                counter.request_fetch();
            }
        }
    }
}

impl CounterMut<'_> {
    /// Whether saving it must be followed by a read, since no round is sure to load its rows.
    fn must_be_read_back(&self) -> bool {
        if self.terms.rule.alert_at.is_empty() {
            return !self.terms.is_whole() && self.cluster.has_peers();
        }
        // Only the last to save is sure to see that the sum has reached a threshold. Its rule may
        // outgrow memory before the next round, and a writer that seemed dead may have saved too.
        self.cluster.roster.knows_other_writers()
    }
}

/// The override's own counter that counts the same child as this counter of a template.
///
/// It is given what it lacks of the template's count. So it is saved and read along with that,
/// or a request that both have counted would seem to be missing, and count twice.
fn counter_beside(id: CounterId, counters: &mut Counters) -> Option<(RuleHandle, String)> {
    let terms = counters.get_by_id(id)?.terms;
    let own = terms.override_beside()?;
    let child = terms.child()?;
    let key = counters.written(own).key_if_child(&child)?;
    Some((own, key.to_owned()))
}
