//! Picks the counters that must be read from the store, for a request or for a report.

use super::Ledger;
use crate::admission::Evaluation;
use crate::counters::{CounterRef, CounterRefs, Counters};
use crate::rules::matching::{Purpose, Query};
use crate::{Cause, Exchange, InputError, Lane, Refusal, RuleId, Subjects, WaitEnd};

pub(super) const TOO_MANY_NEW_KEYS: Refusal =
    Refusal::Overloaded("too many keys are waiting to be read from the store, or saved to it");

impl Ledger {
    /// Whether the holds or the requests that block a request may have ended on another instance.
    pub(super) fn doubts_block(&mut self, evaluation: &Evaluation<'_>) -> bool {
        let Some((index, block)) = evaluation.block else { return false };
        let blocking = &evaluation.matches[index];
        match block.cause {
            Cause::Slots | Cause::Held => {
                self.counters.get_or_blank(blocking).may_be_freed_elsewhere(block.cap)
            }
            Cause::Queued => {
                self.counters.cluster.can_sync_early()
                    && self.queue.is_claimed_by_peers(blocking.id, self.counters.now)
            }
            _ => false,
        }
    }

    /// Has an exchange read the counters of the first requests that wait for this lane.
    pub(crate) fn add_readers(&mut self, lane: Lane, limit: usize, exchange: &mut Exchange) {
        while exchange.readers.len() < limit
            && let Some((ticket, subjects)) = self.queue.next_reader(lane)
        {
            if self.add_reads(&subjects.get(), Purpose::Admission, exchange) == Ok(true) {
                exchange.readers.push(ticket);
            } else {
                self.withdraw(ticket, WaitEnd::Refused);
                self.queue.decide(ticket, Err(TOO_MANY_NEW_KEYS));
            }
        }
    }

    pub(crate) fn add_reads_about(
        &mut self,
        subjects: &Subjects<'_>,
        exchange: &mut Exchange,
    ) -> Result<(), InputError> {
        self.add_reads(subjects, Purpose::Admission, exchange)?;
        self.add_reads(subjects, Purpose::Browsing, exchange).map(drop)
    }

    pub(crate) fn add_read_of_rule(&mut self, id: RuleId, exchange: &mut Exchange) {
        let Some((rule, key)) = self.counter_of(id) else { return };
        // A template has no counter of its own.
        if !(key.is_empty() && self.counters.written(rule).is_keyed()) {
            add_read(&self.counters.locate(rule, &key), &mut self.counters, exchange);
        }
    }

    /// Returns whether the tables had room for all of the subjects' counters.
    fn add_reads(
        &mut self,
        subjects: &Subjects<'_>,
        purpose: Purpose,
        exchange: &mut Exchange,
    ) -> Result<bool, InputError> {
        let query = Query::new(subjects)?;
        let mut matches = CounterRefs::new();
        self.rules.find(&query, purpose, &self.counters, &mut matches);
        Ok(matches.iter().all(|wanted| add_read(wanted, &mut self.counters, exchange)))
    }
}

/// Has a counter read if memory may lack it, or if peers hold or await a part of it. Returns false if its
/// table has no room for it.
fn add_read(wanted: &CounterRef<'_>, counters: &mut Counters, exchange: &mut Exchange) -> bool {
    let known = counters.get_or_blank(wanted);
    let is_right =
        known.terms.is_whole() && !known.is_held_by_peers() && !known.has_line_on_peers();
    is_right || known.terms.rule.spec().deny || exchange.add_read_of(wanted, counters)
}
