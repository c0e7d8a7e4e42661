//! Reads one counter's counts in the windows of another.

use super::basis::EraTally;
use super::{Books, Open};
use crate::counter::{Moment, Schedule, Span, Tally};
use crate::{Amounts, Nanos};

/// A tally with all that it takes to read it, apart from its counter.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    tally: Tally,
    now: Nanos,
    schedule: Schedule,
    span: Span,
    per_period: Amounts,
}

impl Snapshot {
    /// Whether it counts in windows, and its present one was already open at that time.
    pub fn is_in_window_since(&self, time: Nanos) -> bool {
        matches!(self.tally, Tally::Window(_)) && self.span.start <= time
    }

    /// The same counts in other windows.
    pub fn moved_to(&self, other: Moment<'_>) -> Tally {
        let Self { tally, now, schedule, span, per_period } = self;
        tally.moved(Moment { now: *now, schedule, span, per_period }, other)
    }
}

impl Open<'_> {
    pub fn snapshot(&self, tally: Tally) -> Snapshot {
        let Moment { now, schedule, span, per_period } = self.moment();
        Snapshot { tally, now, schedule: schedule.clone(), span: *span, per_period: *per_period }
    }

    /// What to transfer to this counter so that it counts `total` at the least.
    pub fn transfer_to_reach(&self, total: Tally) -> Option<EraTally> {
        let moment = self.moment();
        let missing = total.without(self.view().tally);
        if missing.empty_at(moment) <= moment.now {
            return None;
        }
        // Parts of a window add up, whereas each view of a bucket is the whole of it.
        let counts = if matches!(total, Tally::Bucket { .. }) { total } else { missing };
        Some(EraTally { era: self.terms.era(), counts, until: counts.empty_at(moment) })
    }
}

impl Books {
    pub fn has_counts(&mut self, slot: usize, key: &str) -> bool {
        let place = self.locate(slot, key);
        let counter = self.look(&place);
        counter.view().tally.empty_at(counter.moment()) > counter.terms.now
    }

    /// What was charged to a counter itself, in the windows of another, unless that is nothing.
    pub fn own_spend(
        &mut self,
        slot: usize,
        key: &str,
        other_slot: usize,
        other_key: &str,
    ) -> Option<Tally> {
        if !self.has_counts(slot, key) {
            return None;
        }
        let place = self.locate(slot, key);
        let counter = self.look(&place);
        let transfers = counter.terms.transfers().iter().copied();
        let transferred = counter.terms.sum_over_eras(transfers, counter.counter.plan);
        let spent = counter.snapshot(counter.view().tally.without(transferred));
        let other = self.locate(other_slot, other_key);
        Some(spent.moved_to(self.look(&other).moment()))
    }
}
