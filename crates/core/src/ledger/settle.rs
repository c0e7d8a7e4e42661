//! What happens to counters after admission.

use super::judge::{Ask, Judge};
use super::{Grant, Ledger, Places};
use crate::books::{Books, Flags, Open, Place, View};
use crate::matching::{Purpose, Query};
use crate::rule::Cap;
use crate::{Amounts, Cause, Dimension, Estimate, InputError, Nanos, Refusal, Subjects, Usage};

/// Gets a place's counter. Only a charge counts as untracked where there can be none.
pub(super) type Keep = for<'a> fn(&'a mut Books, &Place<'a>) -> Option<Open<'a>>;

impl Ledger {
    /// Frees the grant's slots and holds, and charges the usage in full to the present window.
    #[inline]
    pub fn settle(&mut self, mut grant: Grant, usage: &Usage, now: Nanos) {
        self.settle_in_place(&mut grant, usage, now);
    }

    /// Like [`settle`](Self::settle), without moving the grant. It is left with nothing to settle.
    pub fn settle_in_place(&mut self, grant: &mut Grant, usage: &Usage, now: Nanos) {
        self.advance(now);
        self.for_each_counter(
            grant,
            #[inline(always)]
            |open| open.settle(grant.hold, usage, open.terms.now),
        );
        grant.counters.clear();
    }

    /// Raises the grant's hold to cover what it has used so far.
    pub fn grow_hold(&mut self, grant: &mut Grant, so_far: &Usage, now: Nanos) {
        self.advance(now);
        let so_far = Usage { requests: 0, ..*so_far }.amounts(true);
        let (old, new) = (grant.hold, grant.hold.zip(so_far, u64::max));
        if new != old {
            self.for_each_counter(grant, |open| open.rehold(old, new));
            grant.hold = new;
        }
    }

    /// Charges part of a session's usage while it goes on. Refuses once a token or cost cap is spent.
    pub fn charge_part(
        &mut self,
        grant: &mut Grant,
        usage: &Usage,
        now: Nanos,
    ) -> Result<(), Refusal> {
        self.advance(now);
        grant.abandoned = grant.abandoned.beyond(*usage);
        let (ask, mut outcome) = (Ask::new(&Estimate::default()), Ok(()));
        self.for_each_counter(grant, |open| {
            open.settle(Amounts::ZERO, usage, open.terms.now);
            let is_spendable =
                |cap: &&Cap| cap.dimension.is_tokens() || cap.dimension == Dimension::Cost;
            for cap in open.limits().caps.iter().filter(is_spendable) {
                let View { tally, held, .. } = &open.view();
                let judge = Judge { caps: &[*cap], tally, held, moment: open.moment() };
                if let Some(block) = judge.block(&ask, &Amounts::ZERO)
                    && block.cause == Cause::Spent
                    && !open.terms.rule.spec().shadow
                {
                    outcome = Err(block.into_refusal(open.terms, grant.headers));
                }
            }
        });
        outcome
    }

    /// Charges usage that had no reservation, even past a limit, to the window of `at`.
    pub fn record(
        &mut self,
        subjects: &Subjects<'_>,
        usage: &Usage,
        at: Nanos,
        now: Nanos,
    ) -> Result<(), InputError> {
        let keep = if *usage == Usage::default() { Books::keep } else { Books::keep_or_count };
        self.for_each_match(subjects, now, keep, |open| open.settle(Amounts::ZERO, usage, at))
    }

    /// Takes back usage that this instance charged at `at`, as far as it still counts.
    pub fn refund(
        &mut self,
        subjects: &Subjects<'_>,
        usage: &Usage,
        at: Nanos,
        now: Nanos,
    ) -> Result<(), InputError> {
        self.for_each_match(subjects, now, Books::keep, |open| open.refund(usage, at))
    }

    /// Has the counters that match saved without waiting for a flush.
    pub fn hurry(&mut self, subjects: &Subjects<'_>, now: Nanos) -> Result<(), InputError> {
        self.for_each_match(subjects, now, Books::keep, |open| open.hurry())
    }

    #[inline(always)]
    fn for_each_counter(&mut self, grant: &Grant, mut change: impl FnMut(&mut Open<'_>)) {
        for id in &grant.counters {
            // The rule may have been deleted since.
            let Some(mut open) = self.books.open(*id) else { continue };
            change(&mut open);
            if open.has(Flags::QUEUED) {
                self.waiters.stir(*id);
            }
        }
    }

    pub(super) fn for_each_match(
        &mut self,
        subjects: &Subjects<'_>,
        now: Nanos,
        keep: Keep,
        mut change: impl FnMut(&mut Open<'_>),
    ) -> Result<(), InputError> {
        self.advance(now);
        let query = Query::new(subjects)?;
        let mut places = Places::new();
        self.locate(&query, Purpose::Admission, &mut places);
        places.retain(|place| !self.books.written(place.slot()).spec().deny);
        for place in &places {
            let Some(mut open) = keep(&mut self.books, place) else { continue };
            if query.plan.is_some() {
                open.counter.plan = open.terms.rule.plan_index(query.plan);
            }
            change(&mut open);
            if open.has(Flags::QUEUED) {
                self.waiters.stir(open.id);
            }
        }
        Ok(())
    }
}
