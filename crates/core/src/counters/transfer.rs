//! Reads one counter's counts in the windows of another.

use super::CounterMut;
use super::basis::EraTally;
use crate::windows::{Moment, Schedule, Span, Tally};
use crate::{Amounts, Time};

/// A tally with all that it takes to read it, apart from its counter.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    tally: Tally,
    now: Time,
    schedule: Schedule,
    span: Span,
    per_period: Amounts,
}

impl Snapshot {
    /// What a bucket would still lack at a later moment, in the dimensions that have no cap by then.
    pub fn uncounted_at(&self, later: Moment<'_>) -> Self {
        let per_period =
            self.per_period.zip(*later.per_period, |pace, cap| if cap == 0 { pace } else { 0 });
        let mut uncounted = Self { now: later.now, per_period, ..self.clone() };
        let Self { tally, now, schedule, span, per_period } = &mut uncounted;
        tally.advance(Moment { now: *now, schedule, span, per_period });
        uncounted
    }

    /// The same counts in other windows.
    pub fn moved_to(&self, other: Moment<'_>) -> Tally {
        let Self { tally, now, schedule, span, per_period } = self;
        tally.moved(Moment { now: *now, schedule, span, per_period }, other)
    }

    /// What to charge in other windows, and at which times, for them to have the same counts.
    pub fn charges_in(&self, other: Moment<'_>) -> impl Iterator<Item = (Amounts, Time)> + use<> {
        let (current, previous) = match self.moved_to(other) {
            Tally::Window(windows) => (windows.current, windows.previous),
            bucket => (bucket.all_used(other), Amounts::ZERO),
        };
        let charges = [(current, other.now), (previous, other.span.previous_start)];
        charges.into_iter().filter(|(amounts, _)| !amounts.is_zero())
    }
}

impl CounterMut<'_> {
    pub fn snapshot(&self, tally: Tally) -> Snapshot {
        let Moment { now, schedule, span, per_period } = self.moment();
        Snapshot { tally, now, schedule: schedule.clone(), span: *span, per_period: *per_period }
    }

    pub fn has_counts(&self) -> bool {
        self.view().tally.empty_at(self.moment()) > self.terms.now
    }

    /// Whether it has lost hardly anything to time since a few seconds ago.
    pub fn has_stood_still_since(&self, time: Time) -> bool {
        match self.counter.tally {
            Tally::Bucket { .. } => self.terms.rule.is_budget(),
            _ => self.terms.span.start <= time,
        }
    }

    /// What was charged to this counter itself and has not been returned, unless it has no counts.
    pub fn own_spend(&self) -> Option<Snapshot> {
        self.has_counts().then(|| self.snapshot(self.unreturned()))
    }

    /// What it has returned in all, once it has returned its [spend](Self::own_spend).
    pub fn all_returned(&self) -> EraTally {
        self.returned_with(self.unreturned())
    }

    /// What it has returned in all, once the template has this much more of its counts.
    pub fn returned_with(&self, more: Tally) -> EraTally {
        let moment = self.moment();
        let mut counts = self.transfers_with(self.returned());
        counts.add(more, moment);
        let counts = counts.without(self.transfers_with(None));
        EraTally::new(self.terms.era(), counts, counts.empty_at(moment), self.terms.billing.day)
    }

    fn unreturned(&self) -> Tally {
        match self.returned() {
            Some(returned) => self.beyond(self.view().tally, self.transfers_with(Some(returned))),
            None => self.view().tally.without(self.transfers_with(None)),
        }
    }

    fn returned(&self) -> Option<EraTally> {
        self.terms.basis.carryover.returned.get(self.terms.key).copied()
    }

    fn transfers_with(&self, more: Option<EraTally>) -> Tally {
        self.terms.sum_over_eras(more.into_iter(), self.counter.plan).tally
    }

    /// What to transfer to this counter so that it counts `total` at the least, if it counts `had`.
    pub fn transfer_to_reach(&self, total: Tally, had: Tally) -> Option<EraTally> {
        let moment = self.moment();
        let missing = self.beyond(total, had);
        let until = missing.empty_at(moment);
        let transfer = EraTally::new(self.terms.era(), missing, until, self.terms.billing.day);
        (until > moment.now).then_some(transfer)
    }

    fn beyond(&self, total: Tally, had: Tally) -> Tally {
        let moment = self.moment();
        let mut missing = total.without(had);
        if let Tally::Bucket { .. } = total {
            // Whole units only, since two buckets' refills differ by fractions that nobody has used.
            missing = Tally::new(moment);
            missing.charge(total.all_used(moment) - had.all_used(moment), moment.now, moment);
        }
        missing
    }
}
