//! The fair order: a tree of flows, with a branch for each segment of a path.
//!
//! Each branch has a *level*: the service that it has had, over its weight. Of siblings that wait,
//! the lowest goes next. Their parent keeps a *clock*, which is the level at which one of them was
//! last served. A branch that starts to wait is raised to the clock, so idleness earns no credit.
//! One that stops is forgotten once the clock has passed it. This is start-time fair queueing.

mod peers;
mod siblings;

use std::collections::BTreeMap;

use slab::Slab;
use smallvec::SmallVec;

use super::news::Journal;
use super::{Flow, Ticket};
use crate::Amounts;
use siblings::{Precedence, Siblings};

/// An amount of service, in a unit that is the same for all of a line's caps.
pub(super) type Work = i128;

type BranchId = usize;

const ROOT: BranchId = 0;

#[derive(Debug)]
pub(super) struct Flows {
    branches: Slab<Branch>,
    /// What this instance has served, if peers are to hear of it.
    pub journal: Option<Journal>,
}

#[derive(Debug, Default)]
struct Branch {
    parent: BranchId,
    name: u64,
    level: Work,
    /// By how much its last call on this instance raised its level.
    step: Work,
    /// The requests that wait in it and below it.
    waiting: usize,
    /// Those that wait on other instances.
    on_peers: u64,
    /// The request with which it began to wait.
    since: Ticket,
    /// The last request that has joined it.
    newest: Ticket,
    in_flight: usize,
    children: Siblings,
    /// The first and the last request of each of a flow's convoys.
    convoys: BTreeMap<Ticket, Ticket>,
    /// What a flow's waiting requests need at the least, in all.
    least: Amounts,
    /// What a flow's calls have lately used beyond what was certain. The root has that of all.
    usual_extra: Option<Work>,
}

/// A convoy's requests, as the order needs to know them. The default stands for none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent {
    pub first: Ticket,
    pub last: Ticket,
    pub len: usize,
    pub least: Amounts,
}

/// The weights of one request's branches.
#[derive(Debug)]
pub(super) struct Weights {
    /// What the rule gives each of the flow's [paths](Flow::paths).
    pub of_paths: SmallVec<[Option<u32>; 4]>,
    pub of_plan: u32,
}

/// The branches that a call in flight is charged to, from its flow up.
#[derive(Debug)]
pub(super) struct Account(SmallVec<[Share; 4]>);

#[derive(Clone, Copy, Debug)]
struct Share {
    branch: BranchId,
    weight: u32,
    /// Whether the branch had a sibling. If not, the call used idle room, and is not corrected.
    is_contested: bool,
}

impl Branch {
    /// Whether none of its requests waits on any instance.
    fn is_idle(&self) -> bool {
        self.waiting == 0 && self.on_peers == 0
    }
}

impl Default for Flows {
    fn default() -> Self {
        Self { branches: Slab::from_iter([(ROOT, Branch::default())]), journal: None }
    }
}

/// Who waits.
impl Flows {
    pub fn is_empty(&self) -> bool {
        self.branches[ROOT].children.by_level.is_empty()
    }

    /// The request whose turn it is.
    pub fn first(&self) -> Option<Ticket> {
        let flow = self.descend(|children| Some(children.by_level.first()?.1));
        flow.convoys.keys().next().copied()
    }

    /// The newest request of the longest flow, taking the longest branch at each level.
    pub fn last(&self) -> Option<Ticket> {
        let flow = self.descend(|children| Some(children.by_length.last()?.2));
        flow.convoys.values().max().copied()
    }

    /// Whether it is this request's turn, or would be if it waited.
    pub fn is_next(&self, flow: Flow<'_>, ticket: Ticket) -> bool {
        let mut branch = &self.branches[ROOT];
        for name in flow.names() {
            let Siblings { by_name, by_level, clock, .. } = &branch.children;
            let Some((ahead, first)) = by_level.first() else { return true };
            let own = by_name.get(&name);
            if own != Some(first) {
                let own = own.map(|own| &self.branches[*own]);
                let level = own.map_or(*clock, |own| own.level.max(*clock));
                let is_waiting = own.is_some_and(|own| own.waiting > 0);
                return !is_waiting && Precedence { level, waiting: 1, since: ticket } < *ahead;
            }
            branch = &self.branches[*first];
        }
        branch.convoys.keys().next().is_none_or(|first| ticket <= *first)
    }

    /// What a flow's waiting requests need at the least, if they all came before this one.
    pub fn needed_before(&self, flow: Flow<'_>, ticket: Ticket) -> Amounts {
        let earlier = self.find(flow).filter(|flow| flow.newest < ticket);
        earlier.map_or(Amounts::ZERO, |flow| flow.least)
    }

    /// Takes in that a convoy has come, changed or left.
    pub fn replace(&mut self, flow: Flow<'_>, old: Extent, new: Extent) {
        let chain = self.grow(flow.names());
        let leaf = &mut self.branches[chain[0]];
        leaf.convoys.remove(&old.first);
        if new.len > 0 {
            leaf.convoys.insert(new.first, new.last);
        }
        leaf.least = leaf.least - old.least + new.least;
        for id in chain {
            self.change(id, |branch, siblings| {
                branch.level = siblings.start_of(branch);
                if branch.waiting == 0 {
                    branch.since = new.first;
                }
                branch.waiting = branch.waiting + new.len - old.len;
                branch.newest = branch.newest.max(new.last);
            });
        }
    }
}

/// Who is served.
impl Flows {
    /// What a flow's call is likely to use beyond what is certain.
    pub fn usual_extra(&self, flow: Flow<'_>) -> Work {
        let own = self.find(flow).and_then(|flow| flow.usual_extra);
        own.or(self.branches[ROOT].usual_extra).unwrap_or(0)
    }

    /// Charges an admitted call its estimate. The account must be [closed](Self::close).
    pub fn charge(&mut self, flow: Flow<'_>, weights: &Weights, work: Work) -> Account {
        let chain = self.grow(flow.names());
        let account = self.account(&chain, flow, weights);
        for share in &account.0 {
            let step = (work / Work::from(share.weight)).max(1);
            self.change(share.branch, |branch, _| {
                branch.step = step;
                branch.in_flight += 1;
            });
            self.raise(share.branch, step);
        }
        self.note_served(&account, work);
        account
    }

    /// Charges a call more, or less if `work` is negative.
    pub fn correct(&mut self, account: &Account, work: Work) {
        for share in account.0.iter().filter(|share| share.is_contested) {
            self.adjust(share.branch, work / Work::from(share.weight));
        }
        if account.0.iter().any(|share| share.is_contested) {
            self.note_served(account, work);
        }
    }

    /// Takes in what a call used beyond what was certain, for the estimates of later calls.
    pub fn note_extra(&mut self, account: &Account, extra: Work) {
        for id in [account.0[0].branch, ROOT] {
            let usual = self.branches[id].usual_extra.get_or_insert(extra);
            *usual += (extra - *usual) / 4;
        }
    }

    pub fn close(&mut self, account: &Account) {
        for share in &account.0 {
            self.change(share.branch, |branch, _| branch.in_flight -= 1);
        }
    }

    /// Raises a branch that is served, and moves its siblings' clock along.
    fn raise(&mut self, id: BranchId, step: Work) {
        let lowest = self.siblings(id).lowest();
        self.change(id, |branch, siblings| {
            let start = siblings.start_of(branch);
            siblings.move_clock(lowest.map_or(start, |lowest| lowest.min(start)), step);
            branch.level = start.saturating_add(step);
        });
    }

    fn adjust(&mut self, id: BranchId, correction: Work) {
        self.change(id, |branch, siblings| {
            branch.level = branch.level.saturating_add(correction);
            // Estimates that were too high have moved the clock too far.
            if correction < 0 && !branch.is_idle() {
                let earlier = siblings.clock.saturating_add(correction);
                siblings.clock = siblings.clock.min(branch.level.max(earlier));
            }
        });
    }

    /// A plan's weight is that of its caller, and of the caller's path while that has no other.
    fn account(&self, chain: &[BranchId], flow: Flow<'_>, weights: &Weights) -> Account {
        let is_contested = |branch| self.siblings(branch).by_name.len() > 1;
        let shares_its_path = !flow.caller.is_empty() && is_contested(chain[0]);
        let own_path = weights.of_paths.len().saturating_sub(1);
        let shares = chain.iter().enumerate().map(|(height, &branch)| {
            let depth = chain.len() - 1 - height;
            let has_plan = height == 0 || (depth >= own_path && !shares_its_path);
            let of_path = weights.of_paths.get(depth).copied().flatten();
            let weight = of_path.unwrap_or(if has_plan { weights.of_plan } else { 1 });
            Share { branch, weight, is_contested: is_contested(branch) }
        });
        Account(shares.collect())
    }
}

/// The tree itself.
impl Flows {
    fn siblings(&self, id: BranchId) -> &Siblings {
        &self.branches[self.branches[id].parent].children
    }

    fn find(&self, flow: Flow<'_>) -> Option<&Branch> {
        flow.names().try_fold(&self.branches[ROOT], |branch, name| {
            Some(&self.branches[*branch.children.by_name.get(&name)?])
        })
    }

    fn descend(&self, pick: impl Fn(&Siblings) -> Option<BranchId>) -> &Branch {
        let mut branch = &self.branches[ROOT];
        while let Some(child) = pick(&branch.children) {
            branch = &self.branches[child];
        }
        branch
    }

    /// A flow's branches, made if need be, from the flow itself up to a child of the root.
    fn grow(&mut self, names: impl Iterator<Item = u64>) -> SmallVec<[BranchId; 4]> {
        let mut chain = SmallVec::<[BranchId; 4]>::new();
        for name in names.take(Flow::MAX_NAMES) {
            let parent = chain.last().copied().unwrap_or(ROOT);
            let siblings = &self.branches[parent].children;
            let level = siblings.clock;
            let known = siblings.by_name.get(&name).copied();
            chain.push(known.unwrap_or_else(|| {
                let branch = Branch { parent, name, level, ..Branch::default() };
                let id = self.branches.insert(branch);
                self.branches[parent].children.by_name.insert(name, id);
                id
            }));
        }
        chain.reverse();
        chain
    }

    /// Edits a branch, keeps its siblings in order, and forgets those that the clock has passed.
    fn change(&mut self, id: BranchId, edit: impl FnOnce(&mut Branch, &mut Siblings)) {
        let parent = self.branches[id].parent;
        let Some((branch, above)) = self.branches.get2_mut(id, parent) else { return };
        let siblings = &mut above.children;
        siblings.unlist(id, branch);
        edit(branch, siblings);
        siblings.list(id, branch);
        while let Some(rested) = self.branches[parent].children.pop_rested() {
            let name = self.forget(rested);
            self.branches[parent].children.by_name.remove(&name);
        }
    }

    /// Drops a branch with all that is below it, and returns its name.
    fn forget(&mut self, id: BranchId) -> u64 {
        let branch = self.branches.remove(id);
        debug_assert!(branch.is_idle() && branch.in_flight == 0, "a busy branch is forgotten");
        for child in branch.children.by_name.into_values() {
            self.forget(child);
        }
        branch.name
    }
}
