//! Requests that differ only in size, and so need the same counters.
//!
//! They wait one behind the other in a *convoy*. Only the first is tried, and the whole convoy stands
//! wherever that one is blocked. So a batch moves from line to line in one step.

use std::collections::BTreeMap;

use compact_str::CompactString;
use slab::Slab;
use smallvec::SmallVec;

use super::flows::Extent;
use super::line::{LineId, LineIds, Standing};
use super::lines::Lines;
use super::{Flow, Rank, Ticket, Waiter};
use crate::counters::CounterIds;
use crate::rules::matching::{Map, Query};
use crate::{Amounts, OwnedSubjects};

pub(super) type ConvoyId = usize;

#[derive(Debug, Default)]
pub(super) struct Convoys {
    pub by_id: Slab<Convoy>,
    by_kind: Map<Kind, ConvoyId>,
}

/// What the requests of a convoy have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Kind {
    rank: Rank,
    /// The subjects and the gate of each way.
    ways: Vec<(OwnedSubjects, Option<u64>)>,
    charged: CounterIds,
}

#[derive(Debug)]
pub(super) struct Convoy {
    id: ConvoyId,
    kind: Kind,
    path: CompactString,
    caller: CompactString,
    /// What each request needs at the least.
    requests: BTreeMap<Ticket, Amounts>,
    least: Amounts,
    /// First those of what blocks it, in the order of its ways.
    pub places: SmallVec<[Place; 2]>,
    /// The lines that keep room for its first request.
    pub keeps: LineIds,
}

/// A line that a convoy stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub line: LineId,
    /// Its plan's place in the line's rule, if that has plans.
    pub plan: Option<u8>,
}

impl Convoys {
    /// The convoy for a request, made if need be.
    pub fn of(&mut self, waiter: &Waiter) -> ConvoyId {
        let ways = waiter.ways.iter();
        let ways = ways.map(|way| (way.subjects.clone(), way.gate.as_ref().map(|gate| gate.id())));
        let kind =
            Kind { rank: waiter.turn.rank, ways: ways.collect(), charged: waiter.charged.clone() };
        *self.by_kind.entry(kind).or_insert_with_key(|kind| {
            let entry = self.by_id.vacant_entry();
            let convoy = Convoy::new(entry.key(), kind.clone());
            entry.insert(convoy).id
        })
    }

    /// Takes a request out of its convoy. Returns the convoy's new first request, if it was the first.
    pub fn leave(&mut self, id: ConvoyId, ticket: Ticket, lines: &mut Lines) -> Option<Ticket> {
        let convoy = &mut self.by_id[id];
        let was_first = convoy.first() == Some(ticket);
        convoy.edit(lines, |convoy| {
            let least = convoy.requests.remove(&ticket);
            debug_assert!(least.is_some(), "a request leaves a convoy that it was not in");
            convoy.least -= least.unwrap_or_default();
        });
        let next = convoy.first();
        if next.is_none() {
            self.by_kind.remove(&self.by_id.remove(id).kind);
        }
        next.filter(|_| was_first)
    }
}

impl Convoy {
    fn new(id: ConvoyId, kind: Kind) -> Self {
        // A way can be invalid only for its provider or its model, which no flow goes by.
        let query = kind.ways.iter().find_map(|(subjects, _)| Query::new(&subjects.get()).ok());
        let flow = query.as_ref().map_or(Flow { path: "/", caller: "" }, Flow::of);
        Self {
            id,
            path: flow.path.into(),
            caller: flow.caller.into(),
            kind: kind.clone(),
            requests: BTreeMap::new(),
            least: Amounts::ZERO,
            places: SmallVec::new(),
            keeps: LineIds::new(),
        }
    }

    pub fn first(&self) -> Option<Ticket> {
        self.requests.keys().next().copied()
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn flow(&self) -> Flow<'_> {
        Flow { path: &self.path, caller: &self.caller }
    }

    pub fn rank(&self) -> Rank {
        self.kind.rank
    }

    pub fn push(&mut self, ticket: Ticket, least: Amounts, lines: &mut Lines) {
        self.edit(lines, |convoy| {
            convoy.requests.insert(ticket, least);
            convoy.least += least;
        });
    }

    /// Has the convoy stand in these lines, and in no other.
    pub fn move_to(&mut self, places: SmallVec<[Place; 2]>, lines: &mut Lines) {
        let extent = self.extent();
        for left in self.places.iter().filter(|place| !places.contains(place)) {
            self.tell(*left, extent, Extent::default(), lines);
        }
        for joined in places.iter().filter(|place| !self.places.contains(place)) {
            self.tell(*joined, Extent::default(), extent, lines);
        }
        self.places = places;
    }

    /// Gives up the room that is kept for its first request, but for that in these lines.
    pub fn keep_only(&mut self, keeps: LineIds, lines: &mut Lines) {
        for id in self.keeps.iter().filter(|id| !keeps.contains(id)) {
            if let Some(line) = lines.change(*id) {
                line.kept = None;
            }
        }
        self.keeps = keeps;
    }

    /// Changes its requests, and tells its lines.
    fn edit(&mut self, lines: &mut Lines, edit: impl FnOnce(&mut Self)) {
        let old = self.extent();
        edit(self);
        let new = self.extent();
        for place in &self.places {
            self.tell(*place, old, new, lines);
        }
        if new.first != old.first {
            self.keep_only(LineIds::new(), lines);
        }
    }

    fn tell(&self, place: Place, old: Extent, new: Extent, lines: &mut Lines) {
        let standing =
            Standing { id: self.id, flow: self.flow(), rank: self.kind.rank, plan: place.plan };
        if let Some(line) = lines.change(place.line) {
            line.replace(standing, old, new);
        }
    }

    fn extent(&self) -> Extent {
        Extent {
            first: self.first().unwrap_or_default(),
            last: self.requests.keys().next_back().copied().unwrap_or_default(),
            len: self.len(),
            least: self.least,
        }
    }
}
