//! Counts that were made in other windows, or on another rule's counter, and still count.

use super::basis::EraTally;
use super::eras::EraSum;
use super::{Counter, Terms};
use crate::windows::{Moment, Tally};
use crate::{Amounts, Cluster, Time};

/// The part of a counter that its present era did not count itself.
#[derive(Debug, Default)]
pub(crate) struct Carried {
    /// This writer's own counts of earlier eras, which go into its rows unchanged.
    pub own: Vec<EraTally>,
    /// Those, every peer's, and the transfers, in the present era's windows.
    pub total: Tally,
    /// The same for a bucket, with no refill taken off.
    pub brought: Amounts,
    /// Until when a refund is among the parts. They must be kept even if it leaves nothing of them.
    refunds_until: Time,
}

impl Carried {
    /// When nothing of it matters any more.
    pub fn empty_at(&self, moment: Moment<'_>) -> Time {
        let mut total = self.total;
        total.advance(moment);
        total.empty_at(moment).max(self.refunds_until)
    }
}

impl Counter {
    /// Moves the counter's own counts of an earlier era into the present one.
    pub(super) fn begin_era(&mut self, ended: u32, terms: Terms<'_>, cluster: &Cluster) {
        let counts = std::mem::replace(&mut self.tally, Tally::new(terms.moment(self.plan)));
        let mut own =
            EraTally::new(ended, counts, terms.rule.forgets(terms.now), terms.billing.day);
        // Alone, it need not keep the old counts for a peer that has yet to hear of the edit.
        if self.peers.is_none() && !cluster.has_peers() {
            self.tally = terms.sum_over_eras([own].into_iter(), self.plan).tally;
            return;
        }
        own.refunded = self.peers(terms).own_refunds();
        let run = self.peers(terms).begin_era(ended, terms.era());
        own.run = Some(run).filter(|_| matches!(counts, Tally::Bucket { .. }));
        self.carry_own([own], terms);
    }

    pub fn has_carried(&self) -> bool {
        self.peers.as_ref().is_some_and(|peers| peers.carried.is_some())
    }

    /// Adds counts that this writer made in earlier eras.
    pub fn carry_own(&mut self, own: impl IntoIterator<Item = EraTally>, terms: Terms<'_>) {
        self.peers(terms).carried.get_or_insert_default().own.extend(own);
        self.carry(terms);
    }

    /// Works out what is carried again, for a counter that has not followed its peers step by step.
    pub fn carry(&mut self, terms: Terms<'_>) {
        let total = self.sum_carried(terms).tally;
        // A window adds what is carried when it is read, and a bucket holds all of it itself.
        if let Tally::Bucket { .. } = total {
            self.tally.merge(total, terms.moment(self.plan));
            self.estimate_bucket(terms);
        }
    }

    /// Works out what is carried again, for a counter that has. What a bucket is newly brought comes
    /// on top of what it holds.
    pub fn carry_news(&mut self, terms: Terms<'_>) {
        let moment = terms.moment(self.plan);
        let before = self.peers(terms).brought();
        let sum = self.sum_carried(terms);
        // What was brought long ago has been refilled since.
        let news = (sum.brought - before).zip(sum.tally.all_used(moment), u64::min);
        self.tally.charge(news, moment.now, moment);
    }

    /// Sets a bucket by its peers' rows.
    pub fn estimate_bucket(&mut self, terms: Terms<'_>) {
        if let Some(peers) = &self.peers {
            peers.estimate_bucket(&mut self.tally, terms, self.plan);
        }
    }

    fn sum_carried(&mut self, terms: Terms<'_>) -> EraSum {
        let plan = self.plan;
        let peers = self.peers(terms);
        let brought_before = peers.brought();
        let own = peers.carried.take().map(|carried| carried.own).unwrap_or_default();
        let of_peers = peers.valid_rows().flat_map(|data| data.tallies_before(terms.era()));
        let parts = own.iter().copied().chain(of_peers);
        let refunds = parts.clone().filter(|part| part.refunded.is_some());
        let refunds_until = refunds.map(|part| part.until).max().unwrap_or_default();
        let sum = terms.sum_over_eras(parts, plan);
        let carried = Carried { own, total: sum.tally, brought: sum.brought, refunds_until };
        if carried.empty_at(terms.moment(plan)) > terms.now {
            peers.carried = Some(Box::new(carried));
        }
        // A bucket holds what it was brought, so it must give up what a later row has taken back.
        if refunds_until > terms.now && matches!(self.tally, Tally::Bucket { .. }) {
            self.tally.refund(brought_before - sum.brought, terms.now, terms.moment(plan));
        }
        sum
    }
}
