//! What happens to counters after admission.

use super::Ledger;
use crate::counters::{CapCheck, CounterMut, CounterRefs, Flags, Held, Need, Room};
use crate::rules::Cap;
use crate::rules::matching::{Purpose, Query};
use crate::{
    Cause, Dimension, Estimate, Hold, InputError, Period, Refusal, Request, Subjects, Time, Usage,
    admission,
};

/// What a change does with a counter that its table has no room for.
#[derive(Clone, Copy)]
pub(super) enum IfFull {
    /// It was a charge, which the rule's statistics count as untracked.
    CountUntracked,
    Skip,
}

/// Which rules give a request back.
#[derive(Clone, Copy, Debug)]
pub enum RefundTo {
    /// All, for a request that was not admitted after all.
    EveryRule,
    /// The budgets of its path and its caller, for one that no provider served. Rates keep it, so
    /// that retries stay limited.
    CallersBudgets,
}

impl Ledger {
    /// Frees the slots and holds, and charges the usage in full to the present window. The hold is
    /// left empty, so settling it again does nothing.
    pub fn settle(&mut self, hold: &mut Hold, usage: &Usage, now: Time) {
        self.advance(now);
        self.change_held_counters(
            hold,
            #[inline(always)]
            |counter| {
                let by_rate = hold.by_rate(counter.id);
                counter.settle(by_rate.unwrap_or(hold.held), usage, counter.terms.now);
            },
        );
        if !hold.by_rates.is_empty() {
            self.note_output(hold, usage.output_tokens, now);
        }
        hold.counters.clear();
        hold.by_rates.clear();
        if let Some(call) = hold.call.take() {
            self.queue.end_service(call, usage, self.counters.now);
        }
    }

    /// Tells the rates that hold a part of a large bound how much output the call had. Settling does
    /// so too, so this is for a call whose usage another instance has charged.
    #[inline(never)]
    pub fn note_output(&mut self, hold: &Hold, output_tokens: u64, now: Time) {
        self.advance(now);
        for rate in hold.by_rates.iter().filter(|_| output_tokens > 0) {
            if let Some(mut counter) = self.counters.get_by_id(rate.counter) {
                counter.note_answer(output_tokens, rate.pace);
            }
        }
    }

    /// Frees a hold's slots under caps on concurrency. It must still be settled.
    pub fn free_slots(&mut self, hold: &mut Hold, now: Time) {
        self.advance(now);
        hold.counters.retain(|id| {
            let Some(mut counter) = self.counters.get_by_id(*id) else { return false };
            let caps_concurrency = counter.terms.rule.period() == Some(Period::Concurrent);
            if caps_concurrency {
                counter.settle(hold.held, &Usage::default(), counter.terms.now);
                self.queue.mark_ready(&counter);
            }
            !caps_concurrency
        });
        match hold.call {
            // Nobody needs to settle an empty hold.
            Some(_) if hold.is_empty() => self.settle(hold, &Usage::default(), now),
            Some(call) => self.queue.end_slots(call, self.counters.now),
            None => {}
        }
    }

    /// Takes back the requests that admission has counted for a hold. It must still be settled.
    pub fn refund_requests(&mut self, hold: &Hold, requests: u64, to: RefundTo, now: Time) {
        self.advance(now);
        let usage = Usage { requests, ..Usage::default() };
        self.change_held_counters(hold, |counter| {
            if matches!(to, RefundTo::EveryRule) || counter.terms.rule.is_callers_budget() {
                counter.refund(&usage, hold.admitted_at);
            }
        });
    }

    /// Gives the [caller's budgets](RefundTo::CallersBudgets) back a request that any instance
    /// admitted at `at`.
    pub fn refund_unserved(
        &mut self,
        subjects: &Subjects<'_>,
        at: Time,
        now: Time,
    ) -> Result<(), InputError> {
        let request = Usage { requests: 1, ..Usage::default() }.amounts(true);
        self.change_matching(subjects, now, IfFull::Skip, |counter| {
            if counter.terms.rule.is_callers_budget() {
                counter.refund_anyones(request, at);
            }
        })
    }

    /// Gives a request that another instance has admitted its slots and holds here, even past a
    /// limit. It is not counted again.
    pub fn take_over(&mut self, request: &Request<'_>, now: Time) -> Result<Hold, InputError> {
        let Request { subjects, estimate, .. } = request;
        let mut hold = Hold { held: Need::new(estimate).held, admitted_at: now, ..Hold::default() };
        self.change_matching(subjects, now, IfFull::Skip, |counter| {
            let plan = Some(subjects.plan).filter(|plan| !plan.is_empty());
            let held = admission::large_hold(counter, estimate, plan, &mut hold);
            counter.replace_hold(Held::NOTHING, held);
            hold.counters.push(counter.id);
        })?;
        Ok(hold)
    }

    /// Raises a hold to cover what its request has used so far.
    pub fn grow_hold(&mut self, hold: &mut Hold, so_far: &Usage, now: Time) {
        self.advance(now);
        let grown = |held: Held| held.raised_to(so_far.amounts(true));
        self.change_held_counters(hold, |counter| {
            let held = hold.by_rate(counter.id).unwrap_or(hold.held);
            if grown(held) != held {
                counter.replace_hold(held, grown(held));
            }
        });
        hold.held = grown(hold.held);
        hold.by_rates.iter_mut().for_each(|rate| rate.held = grown(rate.held));
    }

    /// Charges part of a session's usage while it goes on. Refuses once a token or cost cap is spent.
    pub fn charge_part(
        &mut self,
        hold: &mut Hold,
        usage: &Usage,
        now: Time,
    ) -> Result<(), Refusal> {
        self.advance(now);
        hold.abandoned = hold.abandoned.beyond(*usage);
        if let Some(call) = hold.call {
            self.queue.serve_more(call, usage);
        }
        let mut outcome = Ok(());
        self.change_held_counters(hold, |counter| {
            counter.settle(Held::NOTHING, usage, counter.terms.now);
            if let Some(block) = spent_cap(counter) {
                outcome = Err(admission::refusal(block, counter.terms, hold.headers, None));
            }
        });
        outcome
    }

    /// Charges usage that had no reservation, even past a limit, to the window of `at`.
    pub fn record(
        &mut self,
        subjects: &Subjects<'_>,
        usage: &Usage,
        at: Time,
        now: Time,
    ) -> Result<(), InputError> {
        let if_full =
            if *usage == Usage::default() { IfFull::Skip } else { IfFull::CountUntracked };
        self.change_matching(subjects, now, if_full, |counter| {
            counter.settle(Held::NOTHING, usage, at)
        })
    }

    /// Takes back usage that this instance charged at `at`, as far as it still counts.
    pub fn refund(
        &mut self,
        subjects: &Subjects<'_>,
        usage: &Usage,
        at: Time,
        now: Time,
    ) -> Result<(), InputError> {
        self.change_matching(subjects, now, IfFull::Skip, |counter| counter.refund(usage, at))
    }

    /// Has the counters that match saved without waiting for a flush.
    pub fn request_sync(&mut self, subjects: &Subjects<'_>, now: Time) -> Result<(), InputError> {
        self.change_matching(subjects, now, IfFull::Skip, |counter| {
            // A write that is under way may end after this one.
            if counter.counter.calls > 0 {
                counter.mark_dirty();
            }
            counter.request_sync();
        })
    }

    #[inline(always)]
    fn change_held_counters(&mut self, hold: &Hold, mut change: impl FnMut(&mut CounterMut<'_>)) {
        for id in &hold.counters {
            // The rule may have been deleted since.
            let Some(mut counter) = self.counters.get_by_id(*id) else { continue };
            change(&mut counter);
            if counter.has(Flags::QUEUED) {
                self.queue.mark_ready(&counter.reborrow());
            }
        }
    }

    pub(super) fn change_matching(
        &mut self,
        subjects: &Subjects<'_>,
        now: Time,
        if_full: IfFull,
        mut change: impl FnMut(&mut CounterMut<'_>),
    ) -> Result<(), InputError> {
        self.advance(now);
        let query = Query::new(subjects)?;
        let mut matches = CounterRefs::new();
        self.rules.find(&query, Purpose::Admission, &self.counters, &mut matches);
        matches.retain(|found| !self.counters.written(found.rule()).spec().deny);
        for found in &matches {
            let counter = match if_full {
                IfFull::CountUntracked => self.counters.get_for_charge(found, Room::Any),
                IfFull::Skip => self.counters.get_or_insert(found),
            };
            let Some(mut counter) = counter else { continue };
            if query.plan.is_some() {
                counter.follow_plan(query.plan);
            }
            change(&mut counter);
            self.queue.mark_ready(&counter);
        }
        if query.billing_day.is_some() {
            self.counters.adopt_billing_day(&matches, &query);
        }
        Ok(())
    }
}

/// The last of a counter's enforced caps on tokens or cost that has nothing left.
fn spent_cap(counter: &CounterMut<'_>) -> Option<crate::counters::Block> {
    if counter.terms.rule.spec().shadow {
        return None;
    }
    let view = counter.view();
    let need = Need::new(&Estimate::default());
    let is_spendable = |cap: &&Cap| cap.dimension.is_tokens() || cap.dimension == Dimension::Cost;
    counter.limits().caps.iter().rev().filter(is_spendable).find_map(|cap| {
        let check = CapCheck {
            caps: &[*cap],
            tally: &view.tally,
            held: &view.held,
            debt: counter.counter.debt(),
            credit: counter.counter.credit.as_deref(),
            moment: counter.moment(),
        };
        check.block(&need).filter(|block| block.cause == Cause::Spent)
    })
}
