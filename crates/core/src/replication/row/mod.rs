//! A row: what one writer saves of one counter.

mod reading;
mod writing;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::inherited::Inherited;
use crate::counters::{
    Billing, CountsAtCut, Credit, Epoch, EraTally, Held, RuleState, RunTotals, Terms,
};
use crate::queue::LineNews;
use crate::windows::{Debt, Moment, Schedule, Tally};
use crate::{Amounts, Length, Rule, RuleId, Time};

/// Long enough for every peer that is in touch to read a row, or to hear of an epoch.
pub(super) const GRACE: Length = Length::seconds(30);
/// How far ahead a peer's clock may be, and still be the same clock.
const CLOCK_SLACK: Length = Length::seconds(3);
/// How long a row with slots or holds is kept if its writer never comes back to it.
const HOLD_LIFE: Length = Length::DAY;

/// One writer's counts on one counter, on their way to or from a store.
#[derive(Clone, Debug)]
pub struct SavedRow {
    /// The counter's rule.
    pub rule: RuleId,
    /// The counter's key, which is empty if the rule has only one.
    pub key: CompactString,
    /// Who counted.
    pub writer: u64,
    /// Orders the writer's rows.
    pub seq: u64,
    /// When the store may delete it.
    pub kept_until: Time,
    /// The counts.
    pub data: RowData,
}

/// The contents of a row. They are absolute, so saving them twice does no harm.
///
/// This is a stored format: a field may be added with a default, but none may change its meaning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RowData {
    epoch: u64,
    #[serde(skip_serializing_if = "is_default")]
    child_reset_at: Time,
    /// Given with slots, holds and credit, which outlast an epoch but not their rule.
    #[serde(skip_serializing_if = "is_default")]
    rule_created_at: Time,
    pub(super) saved_at: Time,
    pub(super) counts_until: Time,
    pub(super) counts: Tally,
    /// What the writer has taken off the others' counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) refunded: Option<Box<Tally>>,
    /// The era in whose windows `counts` are.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) era: u32,
    /// What the writer counted in earlier eras.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<EraTally>,
    /// The time that it was at the least, if the writer's clock was behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    not_before: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    plan: u8,
    #[serde(skip_serializing_if = "is_default")]
    billing: Billing,
    /// The whole account, as far as the writer knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    credit: Option<Box<Credit>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) held: Held,
    /// What the writer's pending requests ask for.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) pending: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) pending_since: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<Box<RunData>>,
    /// What a sliding window owes, over all writers.
    #[serde(skip_serializing_if = "Option::is_none")]
    debt: Option<Box<Debt>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub(super) inherited: Box<[Inherited]>,
    /// Who waits for this counter on the writer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) line: Option<Box<LineNews>>,
    /// What `counts` were when history was last cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    cut: Option<Box<CountsAtCut>>,
}

/// What a bucket's row adds while there are peers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct RunData {
    pub began: Time,
    /// What this writer has used since `began`.
    pub total: Amounts,
    /// The sum of all writers' totals that the row's `counts` include.
    pub known: Amounts,
    /// What this writer has taken back since `began`, of anybody's total.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refunded: Amounts,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn used_now(saved: Tally, moment: Moment<'_>) -> Amounts {
    let mut counts = Tally::new(moment);
    counts.add(saved, moment);
    counts.all_used(moment)
}

impl RowData {
    /// When it no longer counts, unless an edit has moved its counts to another window.
    pub(super) fn expires_at(&self) -> Time {
        if self.credit.is_some() {
            return Time::NEVER;
        }
        let holds_until = if self.has_holds() { self.saved_at + HOLD_LIFE } else { Time::EPOCH };
        self.counts_until.max(holds_until)
    }

    /// How much longer than it says the row may count, since an edit has moved its counts.
    pub(super) fn extension(&self, state: &RuleState) -> Length {
        if self.era < state.era() { longest_extension(&state.rule) } else { Length::ZERO }
    }

    /// Whether its counts are from after the counter's last reset.
    #[inline]
    pub(super) fn is_of(&self, epoch: &Epoch) -> bool {
        let knows_of_reset = self.child_reset_at >= epoch.child_reset_at;
        self.epoch == epoch.rule && (knows_of_reset || self.saved_at >= epoch.reset_forgotten_at)
    }

    /// The writer's counts of one era. It may have heard of a later one first.
    #[inline]
    pub(super) fn tally_in(&self, era: u32) -> Option<&Tally> {
        if self.era == era {
            return Some(&self.counts);
        }
        self.earlier.iter().find(|tally| tally.era == era).map(|tally| &tally.counts)
    }

    /// Adds the writer's counts to a window of this era.
    #[inline]
    pub(super) fn add_counts_to(&self, total: &mut Tally, era: u32, moment: Moment<'_>) {
        if let Some(counts) = self.tally_in(era) {
            total.add_saved(counts, moment);
        }
        // The windows of a later era are not known here yet, but all that they hold is recent.
        if self.era > era
            && let Tally::Window(windows) = self.counts
        {
            total.charge(windows.current, moment.now, moment);
        }
    }

    /// What the writer had used at the cut of that time, and what it has used by now, if it says.
    pub(crate) fn used_at_cut_and_now(
        &self,
        at: Time,
        moment: Moment<'_>,
    ) -> Option<(Amounts, Amounts)> {
        let cut = self.cut.as_ref().filter(|cut| cut.at == at)?;
        Some((cut.used, used_now(self.counts, moment)))
    }

    /// The writer's counts of the eras before this one.
    pub(crate) fn tallies_before(&self, era: u32) -> impl Iterator<Item = EraTally> + Clone {
        let run = self.run.as_ref().map(|run| RunTotals {
            total: run.total,
            known: run.known,
            has_refunds: !run.refunded.is_zero(),
        });
        let latest = EraTally {
            run,
            refunded: self.refunded.as_deref().copied(),
            ..EraTally::new(self.era, self.counts, self.counts_until, self.billing.day)
        };
        self.earlier.iter().copied().chain([latest]).filter(move |tally| tally.era < era)
    }

    #[inline]
    pub(super) fn has_holds(&self) -> bool {
        !(self.held.is_nothing() && self.pending.is_zero())
    }

    /// Moves its counts to the months of the counter's billing day.
    pub(super) fn follow_billing(&mut self, terms: Terms<'_>) {
        if self.era == terms.era() {
            self.counts = terms.in_own_months(self.counts, self.billing.day, self.saved_at);
            if let Some(refunded) = self.refunded.as_deref_mut() {
                *refunded = terms.in_own_months(*refunded, self.billing.day, self.saved_at);
            }
            self.billing = terms.billing;
        }
    }

    /// Its account of the debt, unless a reset or another kind of window has ended that.
    fn debt_in(&self, terms: Terms<'_>) -> Option<Debt> {
        let debt = self.debt.as_deref()?;
        (self.era == terms.era() && self.is_of(&terms.epoch())).then_some(*debt)
    }

    /// By how much one of a bucket's running totals has grown since the writer's row before.
    fn growth_since(&self, before: Option<&Self>, total: fn(&RunData) -> Amounts) -> Amounts {
        let Some(run) = &self.run else { return Amounts::ZERO };
        let same_run = before.and_then(|row| row.run.as_ref()).filter(|old| old.began == run.began);
        total(run) - same_run.map_or(Amounts::ZERO, |old| total(old))
    }
}

/// An edit of a budget's window or zone can make a count last this much longer. Nobody saves the row
/// again if its counter is evicted or its writer is gone, so the store keeps each row for that long.
fn longest_extension(rule: &Rule) -> Length {
    if rule.is_budget() { rule.period_length() } else { Length::ZERO }
}

/// How long a bucket's running total goes on after its last report. Peers keep it twice as long,
/// so a total that they do not know is one that began at zero.
pub(crate) fn run_life(terms: Terms<'_>, plan: u8) -> Length {
    let Schedule::Bucket(_) = terms.rule.schedule else { return Length::ZERO };
    let limits = terms.rule.limits(plan);
    let to_fill = limits.caps.iter().chain(&limits.lifted).map(|cap| {
        let refill = terms.moment(plan).refill(cap.dimension);
        refill.time_for(refill.ticks(cap.capacity))
    });
    to_fill.fold(GRACE / 2, Length::max)
}
