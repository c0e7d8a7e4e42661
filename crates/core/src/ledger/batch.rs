//! One request that goes by several sets of subjects, and is charged to each counter once.

use std::cmp::Reverse;

use super::settle::IfFull;
use super::{Ledger, Manner};
use crate::admission::Sharing;
use crate::counters::{CounterId, CounterIds, CounterMut, Held};
use crate::rules::matching::Query;
use crate::{Headers, Hold, InputError, Refusal, Request, Subjects, Time, Usage};

/// What the parts of one request have been charged so far.
#[derive(Debug, Default)]
pub struct BatchCharges {
    /// Names every counter that has been charged, and holds nothing.
    charged: Hold,
    /// How many requests each counter was charged, and when.
    charges: Vec<(CounterId, u64, Time)>,
}

impl BatchCharges {
    /// How to admit the next part, so that it skips these counters.
    pub fn manner(&self) -> Manner<'_> {
        Manner::AfterHold(&self.charged)
    }
}

impl Ledger {
    /// Checks every part, and counts the refusal that lasts longest. Nothing is charged. A part
    /// passes if only the store can tell.
    pub fn check_all(&mut self, parts: &[Request<'_>], now: Time) -> Vec<Result<Headers, Refusal>> {
        let answers: Vec<_> =
            parts.iter().map(|part| self.check_as(part, Sharing::Slack, now)).collect();
        let refusals = answers.iter().zip(parts);
        let refusals = refusals.filter_map(|(answer, part)| Some((answer.as_ref().err()?, part)));
        if let Some((refusal, part)) = refusals.max_by_key(|(refusal, _)| refusal.lasts())
            && let Ok(query) = Query::new(&part.subjects)
        {
            self.activity.count_refusal(refusal, &query, &mut self.counters);
        }
        answers
    }

    /// Releases the hold of a part that counted as `requests`, and notes what it was charged.
    pub fn add_to_batch(
        &mut self,
        batch: &mut BatchCharges,
        mut hold: Hold,
        requests: u64,
        now: Time,
    ) {
        for id in &hold.counters {
            if !batch.charged.counters.contains(id) {
                batch.charged.counters.push(*id);
                batch.charges.push((*id, requests, now));
            }
        }
        self.settle(&mut hold, &Usage::default(), now);
    }

    /// Takes back all that the parts of a batch were charged.
    pub fn cancel_batch(&mut self, batch: BatchCharges, now: Time) {
        self.advance(now);
        for (id, requests, at) in batch.charges {
            let Some(mut counter) = self.counters.get_by_id(id) else { continue };
            counter.refund(&Usage { requests, ..Usage::default() }, at);
            self.queue.mark_ready(&counter);
        }
    }

    /// Like [`record`](Self::record). A counter that several parts match gets the largest usage.
    pub fn record_all(
        &mut self,
        parts: &[(Subjects<'_>, Usage)],
        now: Time,
    ) -> Result<(), InputError> {
        self.change_each_once(parts, now, IfFull::CountUntracked, |counter, usage| {
            counter.settle(Held::NOTHING, usage, now)
        })
    }

    /// Takes back usage that any instance has charged in the present window. A counter that several
    /// parts match gets the largest back.
    pub fn refund_all(
        &mut self,
        parts: &[(Subjects<'_>, Usage)],
        now: Time,
    ) -> Result<(), InputError> {
        self.change_each_once(parts, now, IfFull::Skip, |counter, usage| {
            counter.refund_anyones(usage.amounts(counter.terms.rule.counts_cached), now)
        })
    }

    fn change_each_once(
        &mut self,
        parts: &[(Subjects<'_>, Usage)],
        now: Time,
        if_full: IfFull,
        change: impl Fn(&mut CounterMut<'_>, &Usage),
    ) -> Result<(), InputError> {
        for (subjects, _) in parts {
            Query::new(subjects)?;
        }
        let mut largest_first: Vec<_> = parts.iter().collect();
        largest_first.sort_by_key(|(_, usage)| Reverse(usage.amounts(true).0));
        let mut changed = CounterIds::new();
        largest_first.into_iter().try_for_each(|(subjects, usage)| {
            self.change_matching(subjects, now, if_full, |counter| {
                if !changed.contains(&counter.id) {
                    changed.push(counter.id);
                    change(counter, usage);
                }
            })
        })
    }
}
