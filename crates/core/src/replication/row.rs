//! Turns counters into rows, and takes in the rows of others.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::inherited::Inherited;
use super::peers::{PeerRow, Run};
use crate::counters::{
    Billing, CounterMut, CountsAtCut, Credit, Epoch, EraTally, Flags, Held, RuleState, RunTotals,
    Terms,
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

/// Writing rows.
impl CounterMut<'_> {
    /// Makes the counter's next row, if it has changed and may be saved.
    pub(super) fn next_row(&mut self, first_seq: &mut Option<u64>) -> Option<SavedRow> {
        if !self.has(Flags::DIRTY) || self.has(Flags::UNREAD) {
            return None;
        }
        self.counter.flags -= Flags::DIRTY;
        self.counter.flags.set(Flags::HOLDS_SAVED, !self.counter.held.is_nothing());
        let seq = self.cluster.next_seq(first_seq);
        let now = self.terms.now;
        let epoch = self.terms.epoch();
        let mut data = RowData {
            epoch: epoch.rule,
            child_reset_at: epoch.child_reset_at,
            saved_at: now,
            counts_until: self.counter.tally.empty_at(self.moment()),
            counts: self.counter.tally,
            era: epoch.era,
            plan: self.counter.plan,
            billing: self.terms.billing,
            credit: self.counter.credit.clone(),
            held: self.counter.held,
            ..RowData::default()
        };
        self.add_refunds(&mut data);
        if self.terms.rule.is_budget() {
            self.keep_through_mishaps(&mut data);
        }
        if self.cluster.has_peers() || self.counter.peers.is_some() {
            self.add_pending(&mut data, seq);
            self.add_earlier_eras(&mut data);
            self.add_run(&mut data);
            self.add_debt(&mut data);
            data.inherited = self.peers().inherited.clone();
            data.cut = self.counts_at_cut().map(Box::new);
        }
        // A row that frees a hold must stay until even a peer that is only now joining has read it.
        if self.cluster.has_peers() || self.terms.rule.needs_settling() {
            data.counts_until = data.counts_until.max(now + GRACE);
        }
        if data.has_holds() || data.credit.is_some() {
            data.rule_created_at = self.terms.state.rule.created_at();
        }
        Some(self.saved_row(self.cluster.writer(), seq, data))
    }

    /// The rows of these writers, as they were read.
    pub(super) fn rows_of(
        &self,
        is_wanted: impl Fn(u64) -> bool,
    ) -> impl Iterator<Item = SavedRow> {
        let rows = self.counter.peers.iter().flat_map(|peers| &peers.rows);
        let wanted = rows.filter(move |row| is_wanted(row.writer));
        wanted.map(|row| self.saved_row(row.writer, row.seq, row.data.clone()))
    }

    fn saved_row(&self, writer: u64, seq: u64, data: RowData) -> SavedRow {
        let rule = &self.terms.state.rule;
        let kept_until = data.expires_at() + longest_extension(rule);
        SavedRow { rule: rule.id(), key: self.terms.key.into(), writer, seq, kept_until, data }
    }

    /// Has a budget's row last for as long as it could still come to count.
    fn keep_through_mishaps(&self, data: &mut RowData) {
        let rule = self.terms.rule;
        if data.counts_until <= data.saved_at {
            return;
        }
        if matches!(data.counts, Tally::Bucket { .. }) {
            // An edit may yet move its counts into a window, which keeps them for longer.
            data.counts_until = data.counts_until + rule.period_length();
        }
        data.not_before = self.cluster.time_at_start.not_before(data.saved_at);
        data.counts_until = data.not_before.map_or(data.counts_until, |time| rule.forgets(time));
    }

    fn add_refunds(&self, data: &mut RowData) {
        let own = self.counter.peers.as_ref().and_then(|peers| peers.own_refunds());
        let Some(mut refunded) = own else { return };
        refunded.advance(self.moment());
        data.counts_until = data.counts_until.max(refunded.empty_at(self.moment()));
        data.refunded = Some(Box::new(refunded));
    }

    fn add_pending(&mut self, data: &mut RowData, seq: u64) {
        let peers = self.peers();
        peers.unsaved = Amounts::ZERO;
        peers.last_seq = Some(seq);
        data.line.clone_from(&peers.line);
        data.pending = peers.published();
        data.pending_since = peers.published.iter().map(|it| it.since).min().unwrap_or_default();
    }

    fn add_earlier_eras(&mut self, data: &mut RowData) {
        let moment = self.moment();
        let carried = self.peers().carried.as_ref();
        let Some(carried) = carried.filter(|carried| !carried.own.is_empty()) else { return };
        let until = carried.empty_at(moment);
        if until > moment.now {
            data.earlier.clone_from(&carried.own);
            data.counts_until = data.counts_until.max(until);
        }
    }

    fn add_debt(&self, data: &mut RowData) {
        let span = self.terms.span;
        if let Some(debt) = self.counter.debt().filter(|debt| debt.matters_in(span)) {
            data.debt = Some(Box::new(*debt));
            data.counts_until = data.counts_until.max(debt.paid_at(span.len()));
        }
    }

    fn add_run(&mut self, data: &mut RowData) {
        let now = self.terms.now;
        let run_life = run_life(self.terms, self.counter.plan);
        if run_life == Length::ZERO {
            return;
        }
        let peers = self.peers();
        let run = &mut peers.run;
        if now >= run.reported_at + run_life {
            run.began = now;
            run.total = Amounts::ZERO;
            run.refunded = Amounts::ZERO;
        }
        run.reported_at = now;
        run.total += std::mem::take(&mut run.unreported);
        run.refunded += std::mem::take(&mut run.unreported_refunds);
        let known = peers.known_total();
        let Run { began, total, refunded, .. } = peers.run;
        data.run = Some(Box::new(RunData { began, total, known, refunded }));
        data.counts_until = data.counts_until.max(now + run_life * 2);
    }
}

/// Reading rows.
impl CounterMut<'_> {
    /// Takes in any writer's row. This writer's own is added only to a counter that lacks it.
    pub(crate) fn take_row(&mut self, mut row: SavedRow) {
        self.watch_thresholds();
        self.follow_billing(row.data.billing);
        row.data.follow_billing(self.terms);
        let is_of_this_rule = row.data.rule_created_at == self.terms.state.rule.created_at();
        if let Some(credit) = row.data.credit.clone().filter(|_| is_of_this_rule) {
            self.take_in_credit(credit, row.data.era, row.data.is_of(&self.terms.epoch()));
        }
        self.take_counts(row);
        self.follow_credit();
    }

    /// Whether a peer counts from a recent reset of this key that the stored rule does not tell of.
    pub(crate) fn has_rows_of_a_lost_reset(&self) -> bool {
        let known = self.terms.epoch().child_reset_at;
        let is_lost = |at: Time| at > known && self.terms.now < self.terms.state.rule.forgets(at);
        let mut rows = self.counter.peers.iter().flat_map(|peers| peers.valid_rows());
        rows.any(|data| is_lost(data.child_reset_at))
    }

    fn take_counts(&mut self, row: SavedRow) {
        if row.writer != self.cluster.writer() {
            self.with_early_refunds(row.data.saved_at, |counter| counter.take_peers_row(row));
        } else if self.has(Flags::UNREAD) && !self.has(Flags::HAS_OWN_ROW) {
            if self.cluster.is_of_a_later_holder(row.writer, row.seq) {
                return self.take_peers_row(row);
            }
            self.counter.flags |= Flags::HAS_OWN_ROW;
            self.take_own_row(row);
        }
    }

    /// Takes in a peer's row, unless a later one has been read.
    pub(super) fn take_peers_row(&mut self, SavedRow { writer, seq, mut data, .. }: SavedRow) {
        let terms = self.terms;
        self.correct_time(writer, &mut data);
        if data.has_holds() && data.rule_created_at != terms.state.rule.created_at() {
            data.held = Held::NOTHING;
            data.pending = Amounts::ZERO;
        }
        let is_in_step = self.is_in_step();
        let peers = self.peers();
        let known = peers.rows.iter().position(|row| row.writer == writer);
        if known.is_some_and(|known| peers.rows[known].seq > seq) {
            return;
        }
        let before = known.map(|known| peers.rows.swap_remove(known));
        let is_news = data.is_of(&peers.epoch) && before.as_ref().is_none_or(|row| row.seq < seq);
        let before = before.as_ref().map(|row| &row.data);
        let growth = data.growth_since(before, |run| run.total);
        let refunded = data.growth_since(before, |run| run.refunded);
        let plan = data.plan;
        let debt = data.debt_in(terms);
        let is_of_this_era = data.era == terms.era();
        // The row that this one replaces may have been carried, though this one is not.
        let is_carried =
            peers.carried.is_some() || data.tallies_before(terms.era()).next().is_some();
        peers.rows.reserve_exact(1);
        peers.rows.push(PeerRow { writer, seq, read_at: terms.now, data });
        if !is_news {
            return;
        }

        self.counter.plan = plan;
        if is_carried {
            self.carry();
        }
        match &mut self.counter.tally {
            _ if !is_of_this_era => {}
            bucket @ Tally::Bucket { .. } if is_in_step => {
                bucket.charge(growth, terms.now, terms.moment(plan));
                self.hear_of_refund(refunded);
            }
            _ => {
                self.hear_of_refund(refunded);
                self.counter.estimate_bucket(terms);
            }
        }
        self.take_in_debt(debt);
    }

    /// Adds back what this writer's id saved before a restart or an eviction.
    fn take_own_row(&mut self, SavedRow { writer, seq, mut data, .. }: SavedRow) {
        let terms = self.terms;
        // The requests that held them ended with the process that saved them.
        if data.has_holds() {
            self.mark_dirty();
        }
        if !data.is_of(&terms.epoch()) {
            return;
        }
        if !self.has(Flags::DIRTY) {
            self.counter.plan = data.plan;
        }
        let has_moved = self.correct_time(writer, &mut data);
        self.inherit(seq, &data);
        let earlier: Vec<_> = data.tallies_before(terms.era()).collect();
        if !earlier.is_empty() {
            self.counter.carry_own(earlier, terms);
        }
        if has_moved || data.era != terms.era() {
            self.mark_dirty();
        }
        let Some(&counts) = data.tally_in(terms.era()) else { return };
        data.earlier.clear();
        let Some(old_run) = &mut data.run else {
            let moment = self.moment();
            if let Some(at) = self.cut_at() {
                let noted = data.used_at_cut_and_now(at, moment).map(|(then, _)| then);
                self.backdate(noted.unwrap_or_else(|| used_now(counts, moment)));
            }
            self.counter.tally.add(counts, moment);
            if let Some(refunded) = data.refunded.as_deref().filter(|_| data.era == terms.era()) {
                self.peers().add_own_refunds(*refunded, moment);
            }
            return self.take_in_debt(data.debt_in(terms));
        };
        // A shared bucket's running total goes on, and its old view is one among the peers'.
        let peers = self.peers();
        peers.run.began = old_run.began;
        peers.run.reported_at = data.saved_at;
        peers.run.total = std::mem::take(&mut old_run.total);
        let refunded = old_run.refunded;
        peers.run.refunded = refunded;
        peers.rows.push(PeerRow { writer, seq, read_at: terms.now, data });
        self.hear_of_refund(refunded);
        self.counter.estimate_bucket(terms);
    }

    /// Moves a row that was saved by another clock to this one's time. Returns whether it has
    /// turned out to be from later than it says.
    fn correct_time(&self, writer: u64, data: &mut RowData) -> bool {
        let present = self.terms.moment(data.plan);
        let time_at_start = &self.cluster.time_at_start;
        let jumped_to = data.not_before.filter(|not_before| {
            time_at_start.has_jumped(writer, data.saved_at, *not_before, present.now)
        });
        // The counts of another era are in other windows than these.
        let is_of_this_era = data.era == self.terms.era();
        let move_to = |data: &mut RowData, now: Time| {
            if is_of_this_era {
                let moment = Moment { now, span: &self.terms.span_at(now), ..present };
                data.counts.restamp(moment);
                data.refunded.iter_mut().for_each(|refunded| refunded.restamp(moment));
            }
            data.saved_at = now;
        };
        if let Some(now) = jumped_to {
            move_to(data, now);
            data.not_before = None;
        } else if data.saved_at > present.now + CLOCK_SLACK {
            // The clock has been set back since. Left in the future, the row would pin the counter.
            let now = time_at_start.set_back_from().unwrap_or_default().max(data.saved_at);
            if is_of_this_era {
                data.counts.advance(Moment { now, span: &self.terms.span_at(now), ..present });
            }
            // Every start moves it to the same time, so that it counts in one window only.
            move_to(data, time_at_start.set_back_at().unwrap_or(present.now).min(present.now));
        }
        jumped_to.is_some()
    }
}
