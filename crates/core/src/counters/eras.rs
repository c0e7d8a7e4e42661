//! Adds up what was counted in a rule's eras, and what other counters handed over.

use std::collections::BTreeSet;

use super::Terms;
use super::basis::EraTally;
use crate::windows::{Moment, Tally};
use crate::{Amounts, BillingDay, Time};

/// What counts at one moment of an era.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct EraSum {
    pub tally: Tally,
    /// What a bucket was brought by the era before and by transfers, with no refill taken off. It is
    /// like the running total of one more writer.
    pub brought: Amounts,
}

impl Terms<'_> {
    /// What these writers' counts and the transfers come to now. At the end of each era, all that it
    /// then counted moves into the next one's present window.
    pub fn sum_over_eras(self, parts: impl Iterator<Item = EraTally> + Clone, plan: u8) -> EraSum {
        let present = self.moment(plan);
        let transfers = self.transfers().iter().copied();
        let mut sum = EraSum::new(present);

        // What was counted under another billing day moves on by that day, until the day changed.
        let earlier = parts.clone().chain(transfers.clone()).filter(|it| it.era != self.era());
        let days: BTreeSet<_> = earlier.map(|part| part.billing_day).collect();
        for day in days {
            let start = self.start_of_era(parts.clone(), day, plan);
            sum.bring(self.in_own_months(start, day, self.basis.carryover.era_began()), present);
        }
        for transfer in transfers.filter(|transfer| transfer.era == self.era()) {
            let counts = self.in_own_months(transfer.counts, transfer.billing_day, Time::EPOCH);
            sum.bring(counts, present);
        }
        sum.add_writers(parts.filter(|part| part.era == self.era()), present);
        sum
    }

    /// What the earlier eras' counts of one billing day came to when the present era began.
    fn start_of_era(
        self,
        parts: impl Iterator<Item = EraTally> + Clone,
        day: Option<BillingDay>,
        plan: u8,
    ) -> Tally {
        let present = self.moment(plan);
        // An earlier bucket may have capped what the rule no longer does. That use is kept, too.
        let pace = Amounts::from_fn(|dimension| present.per_period[dimension].max(1));
        let past = Moment { per_period: &pace, ..present };
        let mut start = Tally::Nothing;
        for (eras, schedules) in self.basis.carryover.eras.windows(2).zip(self.schedules.windows(2))
        {
            let now = eras[1].since.min(present.now);
            let last_span = schedules[0].span_for(day, now);
            let next_span = schedules[1].span_for(day, now);
            let ending = Moment { now, schedule: &schedules[0], span: &last_span, ..past };
            let beginning = Moment { now, schedule: &schedules[1], span: &next_span, ..past };

            let is_of_era = |part: &EraTally| part.era == eras[0].number && part.billing_day == day;
            let mut sum = EraSum::new(ending);
            sum.bring(start, ending);
            for transfer in self.transfers().iter().copied().filter(is_of_era) {
                sum.bring(transfer.counts, ending);
            }
            sum.add_writers(parts.clone().filter(is_of_era), ending);
            start = sum.tally.moved(ending, beginning);
        }
        start
    }
}

impl EraSum {
    fn new(moment: Moment<'_>) -> Self {
        Self { tally: Tally::new(moment), brought: Amounts::ZERO }
    }

    fn bring(&mut self, counts: Tally, moment: Moment<'_>) {
        if let Tally::Bucket { .. } = counts {
            self.brought += counts.all_used(moment);
        }
        self.tally.add(counts, moment);
    }

    fn add_writers(&mut self, parts: impl Iterator<Item = EraTally> + Clone, moment: Moment<'_>) {
        parts.clone().for_each(|part| self.tally.merge(part.counts, moment));
        for mut refunded in parts.clone().filter_map(|part| part.refunded) {
            refunded.advance(moment);
            self.tally = self.tally.without(refunded);
        }

        // The latest view of a bucket still lacks what its writer had not heard of.
        let views = parts.filter(|part| matches!(part.counts, Tally::Bucket { .. }));
        let runs = views.clone().filter_map(|view| view.run);
        if runs.clone().any(|run| run.has_refunds) {
            self.tally = Tally::new(moment);
        }
        let all_used = runs.fold(self.brought, |sum, run| sum + run.total);
        if let Some(mut latest) = views.max_by_key(|view| view.counts.stands_at()) {
            let known = latest.run.unwrap_or_default().known;
            latest.counts.charge(all_used - known, moment.now, moment);
            self.tally.merge(latest.counts, moment);
        }
    }
}
