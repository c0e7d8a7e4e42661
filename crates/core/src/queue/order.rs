//! The order in which waiting requests are served.
//!
//! Every comparison of two requests goes by their [`Turn`]s, also when one has only just come.

use std::collections::BTreeSet;

use crate::counters::Block;
use crate::{Amounts, Request, Time};

/// Names a waiting request. Tickets are given out in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(super) u64);

/// A request's place in every line that it stands in. The lowest is served first.
///
/// It is worked out once, on arrival. Today it is first in, first out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    pub ticket: Ticket,
}

impl Turn {
    /// The one place that ranks a request.
    #[inline(always)]
    pub(super) fn new(ticket: Ticket, _request: &Request<'_>) -> Self {
        Self { ticket }
    }
}

/// The requests that wait for room on one counter.
#[derive(Debug, Default)]
pub(super) struct Line {
    pub turns: BTreeSet<Turn>,
    /// What they need at the least, in all.
    pub least: Amounts,
    /// What the first was last found to wait for here, and until when. `None` if it waits elsewhere.
    pub first_block: Option<(Block, Time)>,
    /// Until when requests that fit may pass the first, while that waits only for holds.
    pub open_until: Time,
}

impl Line {
    pub fn first(&self) -> Option<Turn> {
        self.turns.first().copied()
    }
}
