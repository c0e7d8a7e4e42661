//! One counter as it lies in a table, and how it catches up with time and with edits.

use std::hint::cold_path;

use super::terms::Replaced;
use super::{BLANK, Credit, Held, Terms};
use crate::replication::Peers;
use crate::windows::{Moment, Tally};
use crate::{Amounts, BillingDay, Cluster};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default)]
    pub(crate) struct Flags: u16 {
        /// It has changed since it was last saved.
        const DIRTY = 1;
        /// It is waiting for an early sync.
        const URGENT = 1 << 1;
        /// Requests wait in its line.
        const QUEUED = 1 << 2;
        /// The store may hold rows that it lacks. It is not saved until they have been read.
        const UNREAD = 1 << 3;
        /// It is unread, but has this writer's own row.
        const HAS_OWN_ROW = 1 << 4;
        /// It is waiting for a fetch.
        const WANTS_FETCH = 1 << 5;
        /// It is waiting for the watch.
        const WATCHED = 1 << 6;
        /// Its last row told the peers of slots or holds.
        const HOLDS_SAVED = 1 << 7;
        /// It has yet to be compared with its rule's thresholds.
        const UNCHECKED = 1 << 8;
        /// Any of these keeps it in memory.
        const IN_USE = Self::DIRTY.bits()
            | Self::URGENT.bits()
            | Self::QUEUED.bits()
            | Self::WANTS_FETCH.bits()
            | Self::WATCHED.bits()
            | Self::UNCHECKED.bits();
    }
}

/// This instance's own counts, with what it knows of its peers' on the side.
#[derive(Debug, Default)]
pub(crate) struct Counter {
    pub tally: Tally,
    pub held: Held,
    /// Absent on an instance that is alone, which then pays nothing for sharing.
    pub peers: Option<Box<Peers>>,
    pub credit: Option<Box<Credit>>,
    /// The two parts of its [`billing`](Self::billing), which take less room apart.
    pub(super) billing_day: Option<BillingDay>,
    pub(super) billing_since: u32,
    /// The output that calls with a large bound have lately had here, if this is a rate's counter.
    pub(super) recent_output: u32,
    /// Tells this counter from an earlier one with its key.
    pub(super) serial: u32,
    /// The generation of its rule that it has caught up with.
    generation: u16,
    /// The plan of the latest request, at whose pace a bucket refills.
    pub plan: u8,
    pub flags: Flags,
    /// How many writes and reads of it are under way.
    pub calls: u8,
    /// The cluster's turnover when it was last read.
    pub turnover: u16,
}

/// A counter summed over all instances.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    pub tally: Tally,
    pub held: Held,
    /// What requests on other instances have asked for, and may be given.
    pub pending: Amounts,
}

impl Counter {
    pub(super) fn new(serial: u32, terms: Terms<'_>, is_unread: bool) -> Self {
        let mut counter = Self {
            tally: Tally::new(terms.moment(0)),
            serial,
            generation: terms.generation,
            flags: if is_unread { Flags::UNREAD } else { Flags::empty() },
            ..Self::default()
        };
        if !terms.transfers().is_empty() {
            counter.carry(terms);
        }
        counter
    }

    /// Makes the blank counter like a new one under these terms.
    #[inline(never)]
    pub(super) fn renew(&mut self, terms: Terms<'_>) -> &mut Self {
        *self = Self::new(BLANK, terms, !terms.is_whole());
        self
    }

    /// What it knows of other instances, which it begins to keep if it has not.
    #[inline]
    pub fn peers(&mut self, terms: Terms<'_>) -> &mut Peers {
        self.peers.get_or_insert_with(|| Box::new(Peers::new(terms.epoch())))
    }

    #[inline(always)]
    pub(super) fn view(&self, terms: Terms<'_>, cluster: &Cluster) -> View {
        let mut view = self.charges(terms, cluster);
        if let Some(debt) = self.debt() {
            debt.add_to(&mut view.tally, terms.span);
        }
        view
    }

    /// The view without what earlier windows owe.
    #[inline(always)]
    pub fn charges(&self, terms: Terms<'_>, cluster: &Cluster) -> View {
        let mut view = View { tally: self.tally, held: self.held, pending: Amounts::ZERO };
        if let Some(peers) = &self.peers {
            peers.add_to(&mut view, terms.moment(self.plan), cluster);
        }
        view
    }

    /// Brings the counter to the present. Most calls find nothing to do.
    #[inline(always)]
    pub(super) fn advance(&mut self, terms: Terms<'_>, cluster: &Cluster) {
        let is_current = self.generation == terms.generation && self.tally.stands_still(terms.span);
        if !is_current
            || self.peers.as_ref().is_some_and(|peers| !peers.stands_still(terms, cluster))
        {
            cold_path();
            self.let_time_pass(terms, cluster);
        }
    }

    #[inline(never)]
    fn let_time_pass(&mut self, terms: Terms<'_>, cluster: &Cluster) {
        if self.generation != terms.generation {
            self.catch_up_with_edits(terms, cluster);
        }
        let moment = terms.moment(self.plan);
        if let Some(peers) = &mut self.peers {
            peers.advance(&self.tally, terms, moment, cluster);
        }
        self.tally.keep_within(&terms.rule.limits(self.plan).lifted, moment);
        self.tally.advance(moment);
        if let Some(credit) = &mut self.credit {
            credit.advance(terms);
        }
    }

    /// One that has missed an edit does this as it catches up.
    pub(super) fn keep_within_lifted_caps(&mut self, terms: Terms<'_>) {
        if self.generation == terms.generation {
            self.tally.keep_within(&terms.rule.limits(self.plan).lifted, terms.moment(self.plan));
        }
    }

    /// A bucket refilled at the pace of each missed version in turn, and a plan's place among the
    /// others may have moved.
    #[cold]
    fn catch_up_with_edits(&mut self, terms: Terms<'_>, cluster: &Cluster) {
        let missed = terms.generation.wrapping_sub(self.generation);
        let era = terms.era_before(missed);
        let first_missed = terms.replaced.len().saturating_sub(missed.into());
        for index in first_missed..terms.replaced.len() {
            let replaced = &terms.replaced[index];
            if replaced.era == era {
                self.refill_under(replaced, terms);
            }
            let next = terms.replaced.get(index + 1).map_or(&terms.state.rule, |next| &next.rule);
            self.plan = next.plan_index(replaced.rule.plan_name(self.plan));
        }
        self.generation = terms.generation;
        if missed > terms.edits_in_epoch {
            self.clear(terms);
        } else if era != terms.era() {
            self.begin_era(era, terms, cluster);
        }
    }

    /// Refills a bucket up to the end of a version that was replaced.
    fn refill_under(&mut self, Replaced { rule, ended_at, .. }: &Replaced, terms: Terms<'_>) {
        if !matches!(self.tally, Tally::Bucket { at, .. } if at < *ended_at) {
            return;
        }
        let limits = rule.limits(self.plan);
        let moment = Moment {
            now: *ended_at,
            schedule: &rule.schedule,
            span: terms.span,
            per_period: &limits.per_period,
        };
        self.tally.keep_within(&limits.lifted, moment);
        self.tally.advance(moment);
    }

    /// Starts a new epoch. Slots and holds belong to requests in flight, and stay.
    #[cold]
    pub fn clear(&mut self, terms: Terms<'_>) {
        self.tally = Tally::new(terms.moment(self.plan));
        if let Some(credit) = &mut self.credit {
            credit.begin_epoch(terms);
        }
        if let Some(peers) = &mut self.peers {
            peers.begin_epoch(terms.epoch());
        }
        if self.peers.is_some() || !terms.transfers().is_empty() {
            self.carry(terms);
        }
    }
}
