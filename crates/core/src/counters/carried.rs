//! Counts that were made in other windows, or on another rule's counter, and still count.

use super::basis::EraTally;
use super::{Counter, Terms};
use crate::Cluster;
use crate::windows::Tally;

/// The part of a counter that its present era did not count itself.
#[derive(Debug, Default)]
pub(crate) struct Carried {
    /// This writer's own counts of earlier eras, which go into its rows unchanged.
    pub own: Vec<EraTally>,
    /// Those, every peer's, and the transfers, in the present era's windows.
    pub total: Tally,
}

impl Counter {
    /// Moves the counter's own counts of an earlier era into the present one.
    pub(super) fn begin_era(&mut self, ended: u32, terms: Terms<'_>, cluster: &Cluster) {
        let counts = std::mem::replace(&mut self.tally, Tally::new(terms.moment(self.plan)));
        let mut own = EraTally::new(ended, counts, terms.rule.forgets(terms.now));
        // Alone, it need not keep the old counts for a peer that has yet to hear of the edit.
        if self.peers.is_none() && !cluster.has_peers() {
            self.tally = terms.sum_over_eras([own].into_iter(), self.plan);
            return;
        }
        let run = self.peers(terms).begin_era(ended, terms.era());
        own.run = Some(run).filter(|_| matches!(counts, Tally::Bucket { .. }));
        self.carry_own([own], terms);
    }

    /// Adds counts that this writer made in earlier eras.
    pub fn carry_own(&mut self, own: impl IntoIterator<Item = EraTally>, terms: Terms<'_>) {
        self.peers(terms).carried.get_or_insert_default().own.extend(own);
        self.carry(terms);
    }

    /// Like [`carry`](Self::carry), for a bucket that follows its peers step by step. What they
    /// report of earlier eras comes on top of what has been used since.
    pub fn carry_news(&mut self, terms: Terms<'_>) {
        let moment = terms.moment(self.plan);
        let carried_total = |counter: &mut Self| {
            let mut total = Tally::new(moment);
            if let Some(carried) = &counter.peers(terms).carried {
                total.add(carried.total, moment);
            }
            total
        };
        let mut bucket = self.tally;
        let before = carried_total(self);
        self.carry(terms);
        if let Tally::Bucket { .. } = bucket {
            bucket.add(carried_total(self).without(before), moment);
            self.tally.merge(bucket, moment);
        }
    }

    /// Works out what is carried again, after anything that it is made of has changed.
    pub(super) fn carry(&mut self, terms: Terms<'_>) {
        let plan = self.plan;
        let moment = terms.moment(plan);
        let peers = self.peers(terms);
        let own = peers.carried.take().map(|carried| carried.own).unwrap_or_default();
        let of_peers = peers.valid_rows().flat_map(|data| data.tallies_before(terms.era()));
        let parts = own.iter().chain(terms.transfers()).copied().chain(of_peers);
        let total = terms.sum_over_eras(parts, plan);
        if total.empty_at(moment) <= terms.now {
            return;
        }
        peers.carried = Some(Box::new(Carried { own, total }));
        // A window adds what is carried when it is read, and a bucket holds all of it itself.
        if let Tally::Bucket { .. } = total {
            self.tally.merge(total, moment);
        }
    }
}
