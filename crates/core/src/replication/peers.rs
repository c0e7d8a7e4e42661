//! What a counter knows of other instances, and what they do not know of it yet.
//!
//! A window's count is the sum of all writers' rows. A bucket's is not, since each part would refill
//! at the whole pace. So every instance keeps the whole bucket, and drains it by what its peers have
//! used since it last heard from them. For that, each writer reports a running total, its [`Run`].

use super::RowData;
use super::inherited::Inherited;
use super::refunds::Refunds;
use super::row::GRACE;
use super::slack::Publication;
use crate::counters::{Carried, Epoch, Held, RunTotals, Terms, View};
use crate::queue::LineNews;
use crate::rules::Cap;
use crate::windows::{Debt, Moment, Schedule, Tally, scale};
use crate::{Amounts, BillingDay, Cluster, Length, Time};

#[derive(Debug, Default)]
pub(crate) struct Peers {
    pub epoch: Epoch,
    pub(super) rows: Vec<PeerRow>,
    /// When every writer's row was last read in one call.
    pub read_at: Time,
    /// All that was ever taken here, wrapping.
    pub(super) taken: Amounts,
    /// What was taken here since the last write that was followed by a read.
    pub(super) unsynced: Amounts,
    /// What was taken here since the row with `last_seq` was made.
    pub(super) unsaved: Amounts,
    /// This writer's last row, unless it failed or is already known to be synced.
    pub(super) last_seq: Option<u64>,
    /// What the pending requests on this instance ask for.
    pub waiting: Amounts,
    /// The parts of `waiting` that the syncs under way tell the peers of.
    pub(super) published: Vec<Publication>,
    pub run: Run,
    pub carried: Option<Box<Carried>>,
    pub debt: Option<Box<Debt>>,
    pub refunds: Option<Box<Refunds>>,
    /// What this writer's own counts have from earlier holders of its id.
    pub(super) inherited: Box<[Inherited]>,
    /// What the peers are to hear of this instance's line.
    pub(super) line: Option<Box<LineNews>>,
}

/// This writer's running total for a bucket, by whose growth its peers drain theirs.
#[derive(Debug, Default)]
pub(crate) struct Run {
    pub began: Time,
    pub reported_at: Time,
    pub total: Amounts,
    pub unreported: Amounts,
    /// What it has taken back of the use that the peers know of.
    pub refunded: Amounts,
    pub unreported_refunds: Amounts,
}

#[derive(Debug)]
pub(super) struct PeerRow {
    pub writer: u64,
    pub seq: u64,
    pub read_at: Time,
    pub data: RowData,
}

impl Peers {
    pub fn new(epoch: Epoch) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// Whether [`advance`](Self::advance) has nothing to do.
    #[inline(always)]
    pub fn stands_still(&self, terms: Terms<'_>, cluster: &Cluster) -> bool {
        !(self.is_newly_synced(terms, cluster) || cluster.uses_outage_share())
    }

    /// Whether a round has saved the last row, and then loaded the peers' rows of this rule.
    #[inline(always)]
    fn is_newly_synced(&self, terms: Terms<'_>, cluster: &Cluster) -> bool {
        self.last_seq.is_some_and(|seq| seq <= cluster.synced_seq) && terms.is_whole()
    }

    /// Lets time pass. `tally` is the counter's own, which has not been advanced yet.
    pub fn advance(
        &mut self,
        tally: &Tally,
        terms: Terms<'_>,
        moment: Moment<'_>,
        cluster: &Cluster,
    ) {
        if self.is_newly_synced(terms, cluster) {
            self.mark_synced();
        }
        if !cluster.uses_outage_share() {
            return;
        }
        // In an outage an instance has its share of each new window, or of a bucket's refill.
        match tally {
            Tally::Window(windows) if windows.start < moment.span.start => {
                self.unsynced = Amounts::ZERO;
                self.unsaved = Amounts::ZERO;
            }
            Tally::Bucket { at, .. } => {
                let refilled = Amounts::from_fn(|dimension| {
                    let refill = moment.refill(dimension);
                    let share_up_to = |time: Time| {
                        let all = scale(time.as_nanos(), refill.units, refill.period.as_nanos());
                        all / cluster.roster.shares
                    };
                    share_up_to(moment.now).saturating_sub(share_up_to(*at))
                });
                self.unsynced -= refilled;
                self.unsaved -= refilled;
                // Peers need not hear of what this instance's own share has since paid back.
                self.run.unreported -= refilled;
            }
            _ => {}
        }
    }

    /// Takes in that the last row was saved, and the peers' rows were read after that.
    pub(super) fn mark_synced(&mut self) {
        self.unsynced = self.unsaved;
        self.last_seq = None;
    }

    /// Takes in that a call which began then has read every writer's row.
    pub(super) fn end_read(&mut self, began: Time, now: Time) {
        self.read_at = now;
        // A row that it did not find was collected, after its holds were freed unseen.
        for row in self.rows.iter_mut().filter(|row| row.read_at < began) {
            row.data.held = Held::NOTHING;
            row.data.pending = Amounts::ZERO;
        }
    }

    pub fn begin_epoch(&mut self, epoch: Epoch) {
        self.epoch = epoch;
        self.unsynced = Amounts::ZERO;
        self.unsaved = Amounts::ZERO;
        self.run = Run::default();
        self.carried = None;
        self.debt = None;
        self.refunds = None;
        self.inherited = Box::default();
    }

    /// Moves on to another era. Returns how much of a bucket's use it knew of in the one that ended.
    pub fn begin_era(&mut self, ended: u32, next: u32) -> RunTotals {
        self.epoch.era = ended;
        let known = self.known_total() + self.run.unreported;
        let run = std::mem::take(&mut self.run);
        self.epoch.era = next;
        self.debt = None;
        self.refunds = None;
        let has_refunds = !(run.refunded + run.unreported_refunds).is_zero();
        RunTotals { total: run.total + run.unreported, known, has_refunds }
    }

    /// Moves the rows' counts to the months of the counter's new billing day.
    pub fn follow_billing(&mut self, old_day: Option<BillingDay>, terms: Terms<'_>) {
        if let Some(refunds) = &mut self.refunds {
            refunds.of_others = terms.in_own_months(refunds.of_others, old_day, terms.now);
        }
        self.rows.iter_mut().for_each(|row| row.data.follow_billing(terms));
    }

    /// The rows that no reset has cleared.
    pub fn valid_rows(&self) -> impl Iterator<Item = &RowData> + Clone {
        self.rows.iter().map(|row| &row.data).filter(|data| data.is_of(&self.epoch))
    }

    /// The valid rows that were saved in the present era.
    pub(super) fn current_rows(&self) -> impl Iterator<Item = &RowData> {
        self.valid_rows().filter(|data| data.era == self.epoch.era)
    }

    /// The rows with slots, holds or pending requests of writers that are still alive.
    pub(super) fn live_rows<'a>(
        &'a self,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = &'a PeerRow> {
        let is_live = |row: &&PeerRow| {
            row.data.has_holds() && cluster.roster.vouches_for(row.writer, row.seq, row.read_at)
        };
        self.rows.iter().filter(is_live)
    }

    pub fn add_to(&self, view: &mut View, moment: Moment<'_>, cluster: &Cluster) {
        // A bucket has taken in its peers' use as it learned of it.
        if !matches!(moment.schedule, Schedule::Bucket(_)) {
            let mut has_refunds = self.refunds.is_some();
            for data in self.valid_rows() {
                has_refunds |= data.refunded.is_some();
                data.add_counts_to(&mut view.tally, self.epoch.era, moment);
            }
            if let Some(carried) = &self.carried {
                view.tally.add_saved(&carried.total, moment);
            }
            if has_refunds {
                view.tally = view.tally.without(self.refunded(moment));
            }
        }
        for row in self.live_rows(cluster) {
            view.held.take(row.data.held);
            view.pending += row.data.pending;
        }
    }

    /// The sum of every running total, as far as this instance has taken it into its bucket.
    pub(super) fn known_total(&self) -> Amounts {
        let totals = self.current_rows().filter_map(|data| Some(data.run.as_ref()?.total));
        totals.fold(self.run.total + self.brought(), |sum, total| sum + total)
    }

    /// What a bucket has from earlier eras and other counters.
    pub fn brought(&self) -> Amounts {
        self.carried.as_ref().map_or(Amounts::ZERO, |carried| carried.brought)
    }

    /// Sets a bucket that has not followed its peers step by step: to the latest of their views,
    /// plus what that view had not heard of.
    pub fn estimate_bucket(&self, own: &mut Tally, terms: Terms<'_>, plan: u8) {
        let Some(latest) = self.current_rows().max_by_key(|data| data.saved_at) else { return };
        let Tally::Bucket { lack: own_lack, .. } = own else { return };
        let Tally::Bucket { lack: seen_lack, at: seen_at } = latest.counts else { return };
        let known = latest.run.as_ref().map_or(Amounts::ZERO, |run| run.known);
        let missed = self.known_total() - known;
        let moment = terms.moment(plan);
        let limits = terms.rule.limits(plan);
        for &Cap { dimension, capacity } in limits.caps.iter().chain(&limits.lifted) {
            let refill = moment.refill(dimension);
            let index = dimension.index();
            // Much that was missed over a long time has been refilled since.
            let with_missed = seen_lack[index].plus(refill.ticks(missed[dimension]));
            let lack_then = with_missed.min(refill.ticks(capacity)).max(seen_lack[index]);
            let lack_now = lack_then.minus(refill.during(moment.now.since(seen_at)));
            let unreported = refill.ticks(self.run.unreported[dimension]);
            own_lack[index] = own_lack[index].max(lack_now.plus(unreported));
        }
    }

    /// Drops the rows that no longer count, and says whether anything at all is left.
    pub fn prune(&mut self, terms: Terms<'_>, cluster: &Cluster, run_life: Length) -> bool {
        let now = terms.now;
        self.rows.retain(|PeerRow { writer, seq, read_at, data }| {
            // A row of another epoch may be of one that this instance is about to hear of.
            let may_count = data.is_of(&self.epoch) || now < *read_at + GRACE;
            let has_counts = may_count && now < data.counts_until + data.extension(terms.state);
            let has_live_holds = data.has_holds()
                && now < data.expires_at()
                && cluster.roster.vouches_for(*writer, *seq, *read_at);
            has_counts || has_live_holds
        });
        self.refunds.take_if(|refunds| refunds.empty_at(terms.moment(0)) <= now);
        !self.rows.is_empty() || self.refunds.is_some() || now < self.run.reported_at + run_life
    }
}
