//! The part of a tree of flows that waits and is served on other instances.

use super::{Account, BranchId, Flows, ROOT, Ticket, Work};
use crate::queue::news::Backlog;

/// A flow that waits on this instance.
#[derive(Debug)]
pub(in crate::queue) struct Leader {
    pub names: Vec<u64>,
    pub requests: usize,
    pub first: Ticket,
}

impl Flows {
    /// So many of the flows that wait here, from the one whose turn it is on.
    pub fn leading(&self, count: usize) -> Vec<Leader> {
        let mut leaders = Vec::new();
        self.add_leaders(ROOT, &mut Vec::new(), count, &mut leaders);
        leaders
    }

    /// About how many requests of other flows on other instances go before this flow's next: for
    /// each lower branch, as many as would bring it to this one's level.
    pub fn ahead_on_peers(&self, names: &[u64]) -> u64 {
        let mut ahead = 0;
        let mut siblings = &self.branches[ROOT].children;
        for name in names {
            let own = siblings.by_name.get(name).map(|own| &self.branches[*own]);
            let level = own.map_or(siblings.clock, |own| siblings.start_of(own));
            let step = own.map(|own| own.step.unsigned_abs()).filter(|step| *step > 0);
            for (lower, id) in siblings.on_peers.range(..(level, ROOT)) {
                let calls = step.map_or(1, |step| level.abs_diff(*lower).div_ceil(step));
                ahead += u64::try_from(calls).unwrap_or(u64::MAX).min(self.branches[*id].on_peers);
            }
            let Some(own) = own else { break };
            siblings = &own.children;
        }
        ahead
    }

    pub fn add_on_peers(&mut self, backlog: &Backlog) {
        for id in self.grow(backlog.names.iter().copied()) {
            self.change(id, |branch, siblings| {
                branch.level = siblings.start_of(branch);
                branch.on_peers += u64::from(backlog.requests);
            });
        }
    }

    pub fn remove_on_peers(&mut self, backlog: &Backlog) {
        for id in self.grow(backlog.names.iter().copied()) {
            self.change(id, |branch, _| branch.on_peers -= u64::from(backlog.requests));
        }
    }

    /// Charges a flow what a peer has served it. Each branch comes with its weight.
    pub fn charge_from_peer(&mut self, branches: &[(u64, u32)], work: Work) {
        if work == 0 {
            return;
        }
        let chain = self.grow(branches.iter().map(|(name, _)| *name));
        let weights = branches[..chain.len()].iter().rev().map(|(_, weight)| *weight);
        for (id, weight) in chain.into_iter().zip(weights) {
            match work / Work::from(weight.max(1)) {
                step @ 1.. => self.raise(id, step),
                correction => self.adjust(id, correction),
            }
        }
    }

    pub(super) fn note_served(&mut self, account: &Account, work: Work) {
        if let Some(journal) = &mut self.journal {
            let shares = account.0.iter().rev();
            let branches = shares.map(|share| (self.branches[share.branch].name, share.weight));
            journal.add(branches.collect(), work);
        }
    }

    fn add_leaders(&self, id: BranchId, names: &mut Vec<u64>, count: usize, all: &mut Vec<Leader>) {
        let branch = &self.branches[id];
        if let Some(&first) = branch.convoys.keys().next() {
            all.push(Leader { names: names.clone(), requests: branch.waiting, first });
        }
        for &(_, child) in &branch.children.by_level {
            if all.len() == count {
                return;
            }
            names.push(self.branches[child].name);
            self.add_leaders(child, names, count, all);
            names.pop();
        }
    }
}
