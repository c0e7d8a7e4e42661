//! What an admitted request keeps until it settles.

use crate::counters::{CounterIds, Held};
use crate::{Headers, Usage};

/// The slots, tokens and cost that an admitted request holds, until it is given to
/// [`Ledger::settle`](crate::Ledger::settle).
#[derive(Debug, Default)]
#[must_use]
pub struct Hold {
    pub(crate) counters: CounterIds,
    /// What it holds on each of those counters.
    pub(crate) held: Held,
    pub(crate) abandoned: Usage,
    pub(crate) headers: Headers,
    pub(crate) needs_settling: bool,
}

impl Hold {
    /// What the matching rules had left once the request was admitted.
    pub fn headers(&self) -> Headers {
        self.headers
    }

    /// Whether settling it would change nothing: no rule matched, or it has been settled.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.counters.is_empty()
    }

    /// Whether any matching rule caps tokens, cost or concurrency.
    pub fn needs_settling(&self) -> bool {
        self.needs_settling
    }

    /// Moves the duty to settle into a new hold, and leaves this one empty.
    #[inline]
    pub fn take(&mut self) -> Self {
        Self { counters: std::mem::take(&mut self.counters), ..*self }
    }

    /// What to settle it with if nobody says what the request used.
    pub fn abandoned(&self) -> Usage {
        self.abandoned
    }
}
