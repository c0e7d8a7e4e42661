//! What a request's place among others goes by: its rank, its flow, and when it came.

use crate::rules::matching::Query;
use crate::rules::weights::FAIR_DEPTH;
use crate::{Priority, Request};

/// The name under which a path's own requests stand beside its sub-paths. No segment has it.
const OWN_REQUESTS: &str = "";
/// The name under which a path's callers stand together beside its sub-paths. No segment has it.
const CALLERS: &str = "/";

/// Is set in the ticket of every request that has not been sent back, which so comes after those that have.
const FIRST_TIME: u64 = 1 << 63;

/// Where a call waits that a provider has sent back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comeback {
    /// Before all new calls, since it waits for the target at which it has had its turn.
    First,
    /// At the head of its own flow, since it has had no turn at another target.
    FirstOfFlow,
}

/// Names a waiting request. Tickets rise in the order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(super) u64);

/// A request is served only while none of a lower rank waits in its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Rank {
    pub priority: Priority,
    /// False for a request that has had its turn, and that a provider has sent back.
    pub is_new: bool,
}

/// A request's rank, and its place among those of its flow. The lowest is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    pub rank: Rank,
    pub ticket: Ticket,
}

impl Turn {
    #[inline(always)]
    pub(super) fn new(number: u64, request: &Request<'_>) -> Self {
        let rank = Rank { priority: request.priority, is_new: true };
        Self { rank, ticket: Ticket(number | FIRST_TIME) }
    }

    pub fn after(self, comeback: Comeback) -> Self {
        let rank = Rank { is_new: comeback != Comeback::First, ..self.rank };
        Self { rank, ticket: Ticket(self.ticket.0 & !FIRST_TIME) }
    }
}

/// The requests of one path and caller, which are served first in, first out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flow<'a> {
    pub path: &'a str,
    /// Empty if the path tells who calls.
    pub caller: &'a str,
}

impl<'a> Flow<'a> {
    /// The most names that a flow has.
    pub const MAX_NAMES: usize = FAIR_DEPTH + 2;

    pub fn of(query: &'a Query<'_>) -> Self {
        let is_the_path = query.caller.strip_prefix("u:") == Some(&query.path);
        Self { path: &query.path, caller: if is_the_path { "" } else { &query.caller } }
    }

    /// The names of the branches that lead to it, from the root on.
    pub fn names(self) -> impl Iterator<Item = u64> {
        let segments = self.path.split('/').filter(|segment| !segment.is_empty());
        let has_caller = !self.caller.is_empty();
        let group = if has_caller { CALLERS } else { OWN_REQUESTS };
        segments
            .take(FAIR_DEPTH)
            .chain([group])
            .chain(has_caller.then_some(self.caller))
            .map(name_of)
    }

    /// The path of each branch that a segment names.
    pub fn paths(self) -> impl Iterator<Item = &'a str> {
        let ends = self.path.match_indices('/').skip(1).map(|(at, _)| at);
        let whole = (self.path != "/").then_some(self.path);
        ends.map(move |end| &self.path[..end]).chain(whole).take(FAIR_DEPTH)
    }
}

/// FNV-1a, since every instance and release must give a branch the same name.
fn name_of(text: &str) -> u64 {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
}
