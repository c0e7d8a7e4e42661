//! What happens to counters after admission.

use super::Ledger;
use crate::counters::{CapCheck, CounterMut, CounterRefs, Counters, Held, Need};
use crate::rules::Cap;
use crate::rules::matching::{Purpose, Query};
use crate::{
    Cause, Dimension, Estimate, Hold, InputError, Refusal, Subjects, Time, Usage, admission,
};

/// What a change does with a counter that its table has no room for.
#[derive(Clone, Copy)]
pub(super) enum IfFull {
    /// It was a charge, which the rule's statistics count as untracked.
    CountUntracked,
    Skip,
}

impl Ledger {
    /// Frees the slots and holds, and charges the usage in full to the present window. The hold is
    /// left empty, so settling it again does nothing.
    pub fn settle(&mut self, hold: &mut Hold, usage: &Usage, now: Time) {
        self.advance(now);
        self.change_held_counters(
            hold,
            #[inline(always)]
            |counter| counter.settle(hold.held, usage, counter.terms.now),
        );
        hold.counters.clear();
    }

    /// Raises a hold to cover what its request has used so far.
    pub fn grow_hold(&mut self, hold: &mut Hold, so_far: &Usage, now: Time) {
        self.advance(now);
        let grown = hold.held.raised_to(so_far.amounts(true));
        if grown != hold.held {
            self.change_held_counters(hold, |counter| counter.replace_hold(hold.held, grown));
            hold.held = grown;
        }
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
        let mut outcome = Ok(());
        self.change_held_counters(hold, |counter| {
            counter.settle(Held::NOTHING, usage, counter.terms.now);
            if let Some(block) = spent_cap(counter) {
                outcome = Err(admission::refusal(block, counter.terms, hold.headers));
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
        self.change_matching(subjects, now, IfFull::Skip, |counter| counter.request_sync())
    }

    #[inline(always)]
    fn change_held_counters(&mut self, hold: &Hold, mut change: impl FnMut(&mut CounterMut<'_>)) {
        for id in &hold.counters {
            // The rule may have been deleted since.
            let Some(mut counter) = self.counters.get_by_id(*id) else { continue };
            change(&mut counter);
            self.queue.mark_ready(&counter);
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
        let get = match if_full {
            IfFull::CountUntracked => Counters::get_for_charge,
            IfFull::Skip => Counters::get_or_insert,
        };
        for found in &matches {
            let Some(mut counter) = get(&mut self.counters, found) else { continue };
            if query.plan.is_some() {
                counter.follow_plan(query.plan);
            }
            change(&mut counter);
            self.queue.mark_ready(&counter);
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
            moment: counter.moment(),
        };
        check.block(&need).filter(|block| block.cause == Cause::Spent)
    })
}
