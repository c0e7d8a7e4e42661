//! Turns counters into rows, and takes in the rows of others.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::basis::EraTally;
use super::shared::PeerRow;
use super::{Counter, Flags, Open, Terms};
use crate::counter::{Moment, Schedule, Tally};
use crate::time::DAY;
use crate::{Amounts, Health, Nanos, RuleId, SECOND};

/// Long enough for every peer that is in touch to read a row, or to hear of an epoch.
pub(super) const GRACE: Nanos = 30 * SECOND;
/// How long a row with slots or holds is kept if its writer never comes back to it.
const HOLD_LIFE: Nanos = DAY;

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
    /// The counts.
    pub data: RowData,
}

/// The contents of a row. They are absolute, so saving them twice does no harm.
///
/// This is a stored format: a field may be added with a default, but none may change its meaning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RowData {
    pub(super) epoch: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) child_reset_at: Nanos,
    /// Given with slots and holds, which outlast an epoch but not their rule.
    #[serde(skip_serializing_if = "is_default")]
    rule_created_at: Nanos,
    pub(super) saved_at: Nanos,
    pub(super) counts_until: Nanos,
    pub(super) counts: Tally,
    /// The era in whose windows `counts` are.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) era: u32,
    /// What the writer counted in earlier eras.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<EraTally>,
    /// The time that it was at the least, if the writer's clock was behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    not_before: Option<Nanos>,
    #[serde(skip_serializing_if = "is_default")]
    plan: u8,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) held: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) pending: Amounts,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) pending_since: Nanos,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<Box<RunData>>,
}

/// What a bucket's row adds while there are peers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct RunData {
    began: Nanos,
    /// What this writer has used since then.
    pub total: Amounts,
    /// The sum of all writers' totals that `counts` includes.
    pub known: Amounts,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl RowData {
    /// When the row can be deleted.
    pub fn expires_at(&self) -> Nanos {
        let holds_until =
            if self.has_holds() { self.saved_at.saturating_add(HOLD_LIFE) } else { 0 };
        self.counts_until.max(holds_until)
    }

    /// The writer's counts of one era. It may have heard of a later one first.
    #[inline]
    pub(super) fn tally_in(&self, era: u32) -> Option<&Tally> {
        if self.era == era {
            return Some(&self.counts);
        }
        self.earlier.iter().find(|tally| tally.era == era).map(|tally| &tally.counts)
    }

    /// The writer's counts of the eras before this one.
    pub(super) fn tallies_before(&self, era: u32) -> impl Iterator<Item = EraTally> + Clone {
        let latest = EraTally { era: self.era, counts: self.counts, until: self.counts_until };
        self.earlier.iter().copied().chain([latest]).filter(move |tally| tally.era < era)
    }

    #[inline]
    pub(super) fn has_holds(&self) -> bool {
        !(self.held.is_zero() && self.pending.is_zero())
    }
}

/// How long a bucket's running total goes on after its last report. Peers keep it twice as long,
/// so a total that they do not know is one that began at zero.
pub(super) fn run_life(terms: Terms<'_>, plan: u8) -> Nanos {
    let Schedule::Bucket(_) = terms.rule.schedule else { return 0 };
    let to_fill = terms.rule.limits(plan).caps.iter().map(|cap| {
        let refill = terms.moment(plan).refill(cap.dimension);
        refill.time_for(refill.ticks(cap.capacity))
    });
    to_fill.fold(GRACE / 2, Nanos::max)
}

impl Open<'_> {
    /// Makes the counter's next row, if it has changed and may be saved.
    pub fn take_row(&mut self, first_seq: &mut Option<u64>) -> Option<SavedRow> {
        let was_dirty = self.has(Flags::DIRTY);
        self.counter.flags -= Flags::DIRTY;
        if !was_dirty || self.has(Flags::UNRECALLED) {
            return None;
        }
        self.counter.flags.begin_write();
        let (seq, now) = (self.cluster.next_seq(first_seq), self.terms.now);
        let epoch = self.terms.epoch();
        let mut data = RowData {
            epoch: epoch.rule,
            child_reset_at: epoch.child_reset_at,
            saved_at: now,
            counts_until: self.counter.tally.empty_at(self.moment()),
            counts: self.counter.tally,
            era: epoch.era,
            plan: self.counter.plan,
            held: self.counter.held,
            ..RowData::default()
        };
        if self.terms.rule.is_budget() {
            self.keep_through_mishaps(&mut data);
        }
        if self.cluster.has_company() || self.counter.shared.is_some() {
            self.add_shared_part(&mut data, seq);
        }
        // A row that frees a hold must stay until even a peer that is only now joining has read it.
        if self.cluster.has_company() || self.terms.rule.needs_settling() {
            data.counts_until = data.counts_until.max(now.saturating_add(GRACE));
        }
        if data.has_holds() {
            data.rule_created_at = self.terms.state.rule.created_at();
        }
        let (rule, writer) = (self.terms.state.rule.id(), self.cluster.writer);
        Some(SavedRow { rule, key: self.terms.key.into(), writer, seq, data })
    }

    /// Has a budget's row last for as long as it could still come to count.
    fn keep_through_mishaps(&self, data: &mut RowData) {
        let rule = self.terms.rule;
        if data.counts_until <= data.saved_at {
            return;
        }
        if matches!(data.counts, Tally::Bucket { .. }) {
            // An edit may yet move its counts into a window, which keeps them for longer.
            data.counts_until = data.counts_until.saturating_add(rule.period_length());
        }
        data.not_before = self.cluster.time_at_start.not_before(data.saved_at);
        data.counts_until = data.not_before.map_or(data.counts_until, |time| rule.forgets(time));
    }

    /// The rows of these writers, as they were read.
    pub fn rows_of(&self, is_wanted: impl Fn(u64) -> bool) -> impl Iterator<Item = SavedRow> {
        let rows = self.counter.shared.iter().flat_map(|shared| &shared.rows);
        rows.filter(move |row| is_wanted(row.writer)).map(|row| SavedRow {
            rule: self.terms.state.rule.id(),
            key: self.terms.key.into(),
            writer: row.writer,
            seq: row.seq,
            data: row.data.clone(),
        })
    }

    /// Moves a row that was saved by another clock to this one's time. Returns whether it has
    /// turned out to be from later than it says.
    fn correct_time(&self, writer: u64, data: &mut RowData) -> bool {
        let (present, time_at_start) = (self.terms.moment(data.plan), &self.cluster.time_at_start);
        let at = |now: Nanos, change: &mut dyn FnMut(Moment<'_>)| {
            change(Moment { now, span: &present.schedule.span_at(now), ..present });
        };
        let jumped_to = data.not_before.filter(|not_before| {
            time_at_start.has_jumped(writer, data.saved_at, *not_before, present.now)
        });
        if let Some(time) = jumped_to {
            at(time, &mut |moment| data.counts.restamp(moment));
            data.saved_at = time;
            data.not_before = None;
        } else if data.saved_at > present.now.saturating_add(GRACE / 10) {
            // The clock has been set back since. Left in the future, the row would pin the counter.
            let last_time = time_at_start.not_before(present.now).unwrap_or(0).max(data.saved_at);
            if data.era == self.terms.era() {
                at(last_time, &mut |moment| data.counts.advance(moment));
            }
            data.counts.restamp(present);
            data.saved_at = present.now;
        }
        jumped_to.is_some()
    }

    fn add_shared_part(&mut self, data: &mut RowData, seq: u64) {
        let (now, run_life) = (self.terms.now, run_life(self.terms, self.counter.plan));

        let moment = self.moment();
        let shared = self.shared();
        if let Some(carried) = shared.carried.as_ref().filter(|carried| !carried.own.is_empty()) {
            let mut total = carried.total;
            total.advance(moment);
            if total.empty_at(moment) > now {
                data.earlier.clone_from(&carried.own);
                data.counts_until = data.counts_until.max(total.empty_at(moment));
            }
        }
        (shared.unsaved, shared.last_seq) = (Amounts::ZERO, Some(seq));
        (data.pending, data.pending_since) = (shared.pending, shared.pending_since);
        if run_life == 0 {
            return;
        }
        let run = &mut shared.run;
        if now >= run.reported_at.saturating_add(run_life) {
            (run.began, run.total) = (now, Amounts::ZERO);
        }
        (run.reported_at, run.total) = (now, run.total + std::mem::take(&mut run.unreported));
        let (began, total) = (run.began, run.total);
        data.run = Some(Box::new(RunData { began, total, known: shared.known_total() }));
        data.counts_until = data.counts_until.max(now.saturating_add(run_life.saturating_mul(2)));
    }

    /// Takes in a peer's row, unless a later one has been read.
    pub fn take_peers_row(&mut self, SavedRow { writer, seq, mut data, .. }: SavedRow) {
        let (terms, now) = (self.terms, self.terms.now);
        self.correct_time(writer, &mut data);
        if data.has_holds() && data.rule_created_at != terms.state.rule.created_at() {
            (data.held, data.pending) = Default::default();
        }
        let is_following = self.cluster.health == Health::Healthy && !self.has(Flags::UNRECALLED);
        let shared = self.shared();
        let known = shared.rows.iter().position(|row| row.writer == writer);
        if known.is_some_and(|known| shared.rows[known].seq > seq) {
            return;
        }
        let before = known.map(|known| shared.rows.swap_remove(known));
        let is_news = shared.epoch.covers(&data) && before.as_ref().is_none_or(|row| row.seq < seq);
        let (growth, plan) = (growth(before.as_ref().map(|row| &row.data), &data), data.plan);
        let is_of_this_era = data.era == terms.era();
        let is_carried = data.tallies_before(terms.era()).next().is_some();
        shared.rows.reserve_exact(1);
        shared.rows.push(PeerRow { writer, seq, read_at: now, data });
        if !is_news {
            return;
        }
        self.counter.plan = plan;
        if is_carried {
            self.counter.carry(terms);
        }
        match &mut self.counter.tally {
            _ if !is_of_this_era => {}
            bucket @ Tally::Bucket { .. } if is_following => {
                bucket.charge(growth, now, terms.moment(plan));
            }
            _ => self.estimate_bucket(),
        }
    }

    /// Adds back what this writer's id saved before a restart or an eviction.
    pub fn take_own_row(&mut self, SavedRow { writer, seq, mut data, .. }: SavedRow) {
        // The requests that held them ended with the process that saved them.
        if data.has_holds() {
            self.touch();
        }
        if !self.terms.epoch().covers(&data) {
            return;
        }
        if !self.has(Flags::DIRTY) {
            self.counter.plan = data.plan;
        }
        let (terms, plan) = (self.terms, self.counter.plan);
        let has_moved = self.correct_time(writer, &mut data);
        let carried: Vec<_> = data.tallies_before(terms.era()).collect();
        if !carried.is_empty() {
            self.counter.carry_own(carried, terms);
        }
        if has_moved || data.era != terms.era() {
            self.touch();
        }
        let Some(&counts) = data.tally_in(terms.era()) else { return };
        data.earlier.clear();
        let Some(old) = &mut data.run else {
            return self.counter.tally.add(counts, terms.moment(plan));
        };
        // A shared bucket's running total goes on, and its old view is one among the peers'.
        let shared = self.shared();
        (shared.run.began, shared.run.reported_at) = (old.began, data.saved_at);
        shared.run.total = std::mem::take(&mut old.total);
        shared.rows.push(PeerRow { writer, seq, read_at: terms.now, data });
        self.estimate_bucket();
    }

    fn estimate_bucket(&mut self) {
        if let Counter { shared: Some(shared), tally, plan, .. } = self.counter {
            shared.estimate_bucket(tally, self.terms, *plan);
        }
    }
}

fn growth(before: Option<&RowData>, after: &RowData) -> Amounts {
    let Some(run) = &after.run else { return Amounts::ZERO };
    let before = before.and_then(|row| row.run.as_ref());
    run.total - before.filter(|old| old.began == run.began).map_or(Amounts::ZERO, |old| old.total)
}
