//! What a counter knows of other instances, and what they do not know of it yet.

use super::carried::Carried;
use super::{Epoch, RowData, Terms, View};
use crate::counter::{Moment, Schedule, Tally, scale};
use crate::rule::Cap;
use crate::{Amounts, Cluster, Nanos};

#[derive(Debug, Default)]
pub(super) struct Shared {
    pub epoch: Epoch,
    pub rows: Vec<PeerRow>,
    /// What was taken here since the last write that was followed by a read.
    pub unsynced: Amounts,
    /// What was taken since the row with `last_seq` was made.
    pub unsaved: Amounts,
    /// The last row, unless it failed or is already known to be synced.
    pub last_seq: Option<u64>,
    /// What the requests that wait for an early sync ask for.
    pub waiting: Amounts,
    /// The part of that which the sync under way tells the peers, and its oldest request's time.
    pub pending: Amounts,
    pub pending_since: Nanos,
    pub run: Run,
    pub carried: Option<Box<Carried>>,
}

/// This writer's running total for a bucket, by whose growth its peers drain theirs.
#[derive(Debug, Default)]
pub(super) struct Run {
    pub began: Nanos,
    pub reported_at: Nanos,
    pub total: Amounts,
    pub unreported: Amounts,
}

#[derive(Debug)]
pub(super) struct PeerRow {
    pub writer: u64,
    pub seq: u64,
    pub read_at: Nanos,
    pub data: RowData,
}

impl Shared {
    /// Whether [`advance`](Self::advance) has nothing to do.
    #[inline(always)]
    pub fn stands_still(&self, cluster: &Cluster) -> bool {
        !(self.is_newly_synced(cluster) || cluster.is_rationed())
    }

    #[inline(always)]
    fn is_newly_synced(&self, cluster: &Cluster) -> bool {
        self.last_seq.is_some_and(|seq| seq <= cluster.synced_seq)
    }

    /// Lets time pass. `tally` is the counter's own, which has not been advanced yet.
    pub fn advance(&mut self, tally: &Tally, moment: Moment<'_>, cluster: &Cluster) {
        if self.is_newly_synced(cluster) {
            self.synced();
        }
        if !cluster.is_rationed() {
            return;
        }
        // In an outage an instance has its share of each new window, or of a bucket's refill.
        match tally {
            Tally::Window(windows) if windows.start < moment.span.start => {
                (self.unsynced, self.unsaved) = Default::default();
            }
            Tally::Bucket { at, .. } => {
                let refilled = Amounts::from_fn(|dimension| {
                    let refill = moment.refill(dimension);
                    let by =
                        |time| scale(time, refill.units, refill.period) / cluster.roster.sharers;
                    by(moment.now).saturating_sub(by(*at))
                });
                self.unsynced -= refilled;
                self.unsaved -= refilled;
                // Peers need not hear of what this instance's own share has since paid back.
                self.run.unreported -= refilled;
            }
            _ => {}
        }
    }

    pub fn synced(&mut self) {
        (self.unsynced, self.last_seq) = (self.unsaved, None);
    }

    pub fn begin_epoch(&mut self, epoch: Epoch) {
        self.epoch = epoch;
        self.unsynced = Amounts::ZERO;
        self.unsaved = Amounts::ZERO;
        self.run = Run::default();
        self.carried = None;
    }

    /// The rows that no reset has cleared.
    fn valid_rows(&self) -> impl Iterator<Item = &RowData> {
        self.rows.iter().map(|row| &row.data).filter(|data| self.epoch.covers(data))
    }

    /// Those of them that were saved in the present era.
    fn current_rows(&self) -> impl Iterator<Item = &RowData> {
        self.valid_rows().filter(|data| data.era == self.epoch.era)
    }

    pub fn live_rows<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = &'a PeerRow> {
        let counts = |row: &&PeerRow| {
            row.data.has_holds() && cluster.roster.vouches_for(row.writer, row.read_at)
        };
        self.rows.iter().filter(counts)
    }

    pub fn add_peers(&self, view: &mut View, moment: Moment<'_>, cluster: &Cluster) {
        // A bucket has taken in its peers' use as it learned of it.
        if !matches!(moment.schedule, Schedule::Bucket(_)) {
            let peers = self.valid_rows().filter_map(|data| data.tally_in(self.epoch.era));
            let carried = self.carried.iter().map(|carried| &carried.total);
            peers.chain(carried).for_each(|counts| view.tally.add_saved(counts, moment));
        }
        for row in self.live_rows(cluster) {
            view.held += row.data.held;
            view.pending += row.data.pending;
        }
    }

    /// The sum of every running total, as far as this instance has taken it into its bucket.
    pub fn known_total(&self) -> Amounts {
        let totals = self.current_rows().filter_map(|data| Some(data.run.as_ref()?.total));
        totals.fold(self.run.total, |sum, total| sum + total)
    }

    /// Sets a bucket that has not followed its peers step by step: to the latest of their views,
    /// plus what that one had not heard of.
    pub fn estimate_bucket(&self, own: &mut Tally, terms: Terms<'_>, plan: u8) {
        let Some(latest) = self.current_rows().max_by_key(|data| data.saved_at) else { return };
        let (Tally::Bucket { lack: own, .. }, Tally::Bucket { lack, at }) = (own, latest.counts)
        else {
            return;
        };
        let known = latest.run.as_ref().map_or(Amounts::ZERO, |run| run.known);
        let (missed, moment) = (self.known_total() - known, terms.moment(plan));
        let limits = terms.rule.limits(plan);
        for &Cap { dimension, capacity } in limits.caps.iter().chain(&limits.lifted) {
            let (refill, index) = (moment.refill(dimension), dimension.index());
            // Much that was missed over a long time has been refilled since.
            let then =
                lack[index].plus(refill.ticks(missed[dimension])).min(refill.ticks(capacity));
            let now = then.max(lack[index]).minus(refill.during(moment.now.saturating_sub(at)));
            own[index] = own[index].max(now.plus(refill.ticks(self.run.unreported[dimension])));
        }
    }

    /// Drops the rows that no longer count, and says whether anything at all is left.
    pub fn prune(&mut self, now: Nanos, cluster: &Cluster, run_life: Nanos) -> bool {
        self.rows.retain(|PeerRow { writer, read_at, data, .. }| {
            // A row of another epoch may be of one that this instance is about to hear of.
            let may_count =
                self.epoch.covers(data) || now < read_at.saturating_add(super::row::GRACE);
            (may_count && now < data.counts_until)
                || (data.has_holds()
                    && now < data.expires_at()
                    && cluster.roster.vouches_for(*writer, *read_at))
        });
        !self.rows.is_empty() || now < self.run.reported_at.saturating_add(run_life)
    }
}
