//! Counts that were made in other windows, or on another rule's counter, and still count.

use super::basis::EraTally;
use super::shared::Shared;
use super::{Counter, Terms};
use crate::counter::Tally;

/// The part of a counter that its present era did not count itself.
#[derive(Debug, Default)]
pub(super) struct Carried {
    /// This writer's own counts of earlier eras, which go into its rows unchanged.
    pub own: Vec<EraTally>,
    /// Those, every peer's, and the transfers, in the present era's windows.
    pub total: Tally,
}

impl Shared {
    /// Works out what is carried again, after anything that it is made of has changed.
    pub fn carry(&mut self, terms: Terms<'_>, plan: u8) {
        let own = self.carried.take().map(|carried| carried.own).unwrap_or_default();
        let rows = self.rows.iter().map(|row| &row.data).filter(|data| self.epoch.covers(data));
        let peers = rows.flat_map(|data| data.tallies_before(terms.era()));
        let parts = own.iter().chain(terms.transfers()).copied().chain(peers);
        let total = terms.sum_over_eras(parts, plan);
        if total.empty_at(terms.moment(plan)) > terms.now {
            self.carried = Some(Box::new(Carried { own, total }));
        }
    }
}

impl Counter {
    /// Moves the counter's own counts of an earlier era into the present one.
    pub(super) fn begin_era(&mut self, ended: u32, terms: Terms<'_>) {
        let counts = std::mem::replace(&mut self.tally, Tally::new(terms.moment(self.plan)));
        let own = EraTally { era: ended, counts, until: terms.rule.forgets(terms.now) };
        match &mut self.shared {
            None => self.tally = terms.sum_over_eras([own].into_iter(), self.plan),
            Some(shared) => {
                shared.epoch.era = terms.era();
                shared.run = Default::default();
                self.carry_own([own], terms);
            }
        }
    }

    /// Adds counts that this writer made in earlier eras.
    pub(super) fn carry_own(&mut self, own: impl IntoIterator<Item = EraTally>, terms: Terms<'_>) {
        self.shared(terms).carried.get_or_insert_default().own.extend(own);
        self.carry(terms);
    }

    pub(super) fn carry(&mut self, terms: Terms<'_>) {
        let plan = self.plan;
        let shared = self.shared(terms);
        shared.carry(terms, plan);
        // A window adds what is carried when it is read, and a bucket holds all of it itself.
        if let Some(total @ Tally::Bucket { .. }) = shared.carried.as_ref().map(|it| it.total) {
            self.tally.merge(total, terms.moment(plan));
        }
    }
}
