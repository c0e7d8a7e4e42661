//! The children of one branch, in their order, and the clock that they share.

use std::collections::BTreeSet;

use super::{Branch, BranchId, Ticket, Work};
use crate::rules::matching::Map;

/// How many newcomers in a row may be served before a branch that has been, unless more wait.
const NEWCOMERS_IN_A_ROW: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Siblings {
    pub by_name: Map<u64, BranchId>,
    /// Those that wait, in the order in which they are served.
    pub by_level: BTreeSet<(Precedence, BranchId)>,
    /// Those that wait, by how many requests do, and then by the newest.
    pub by_length: BTreeSet<(usize, Ticket, BranchId)>,
    /// Those that wait on other instances, by level.
    pub on_peers: BTreeSet<(Work, BranchId)>,
    /// Those that neither wait nor run, and are kept only for their level.
    resting: BTreeSet<(Work, BranchId)>,
    pub clock: Work,
    /// How many have been served since the clock last moved.
    served_at_clock: usize,
}

/// Of two at one level, the one with fewer requests goes first, so a lone call passes a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Precedence {
    pub level: Work,
    pub waiting: usize,
    pub since: Ticket,
}

impl Branch {
    fn precedence(&self) -> Precedence {
        Precedence { level: self.level, waiting: self.waiting, since: self.since }
    }
}

impl Siblings {
    pub fn list(&mut self, id: BranchId, branch: &Branch) {
        if branch.waiting > 0 {
            self.by_level.insert((branch.precedence(), id));
            self.by_length.insert((branch.waiting, branch.newest, id));
        }
        if branch.on_peers > 0 {
            self.on_peers.insert((branch.level, id));
        }
        if branch.is_idle() && branch.in_flight == 0 {
            self.resting.insert((branch.level, id));
        }
    }

    pub fn unlist(&mut self, id: BranchId, branch: &Branch) {
        if branch.waiting > 0 {
            self.by_level.remove(&(branch.precedence(), id));
            self.by_length.remove(&(branch.waiting, branch.newest, id));
        }
        self.on_peers.remove(&(branch.level, id));
        if branch.is_idle() && branch.in_flight == 0 {
            self.resting.remove(&(branch.level, id));
        }
    }

    /// The lowest level of those that wait on any instance.
    pub fn lowest(&self) -> Option<Work> {
        let here = self.by_level.first().map(|(precedence, _)| precedence.level);
        here.into_iter().chain(self.on_peers.first().map(|(level, _)| *level)).min()
    }

    /// The level at which a branch is served next.
    pub fn start_of(&self, branch: &Branch) -> Work {
        if branch.is_idle() { branch.level.max(self.clock) } else { branch.level }
    }

    pub fn pop_rested(&mut self) -> Option<BranchId> {
        self.resting.first().filter(|(level, _)| *level <= self.clock)?;
        self.resting.pop_first().map(|(_, id)| id)
    }

    /// Takes in that one is served while the lowest of those that wait is at this level.
    ///
    /// Newcomers all start at the clock, so an endless stream of them would hold it still, and
    /// starve the others. Hence it also moves once enough of them have been served.
    pub fn move_clock(&mut self, lowest: Work, charge: Work) {
        let is_stalled = self.served_at_clock >= self.by_level.len().max(NEWCOMERS_IN_A_ROW);
        if lowest > self.clock {
            self.clock = lowest;
            self.served_at_clock = 0;
        } else if lowest == self.clock && is_stalled {
            self.clock = self.clock.saturating_add(charge);
            self.served_at_clock = 0;
        } else {
            self.served_at_clock += 1;
        }
    }
}
