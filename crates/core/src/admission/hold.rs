//! What an admitted request keeps until it settles.

use crate::counters::{CounterId, CounterIds, Held};
use crate::queue::CallId;
use crate::{Amounts, Headers, Time, Usage};

/// The slots, tokens and cost that an admitted request holds, until it is given to
/// [`Ledger::settle`](crate::Ledger::settle).
#[derive(Debug, Default)]
#[must_use]
pub struct Hold {
    pub(crate) counters: CounterIds,
    /// What it holds on each of those counters, but for those of `by_rates`.
    pub(crate) held: Held,
    /// What it holds on the counters of rates, if its bound on the output is large.
    pub(crate) by_rates: Vec<RateHold>,
    pub(crate) admitted_at: Time,
    pub(crate) abandoned: Usage,
    pub(crate) headers: Headers,
    pub(crate) needs_settling: bool,
    /// Its account in the fair order, if others waited when it was admitted.
    pub(crate) call: Option<CallId>,
    pub(crate) way: u16,
}

/// The part of a large bound that one rate holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RateHold {
    pub counter: CounterId,
    pub held: Held,
    /// The caps that the request was admitted under, at whose pace an excess is paid back.
    pub pace: Amounts,
}

impl Hold {
    /// What the matching rules had left once the request was admitted.
    pub fn headers(&self) -> Headers {
        self.headers
    }

    /// Which of its [ways](crate::Ledger::admit_any) the request was admitted by.
    pub fn way(&self) -> usize {
        self.way.into()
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
        Self {
            counters: std::mem::take(&mut self.counters),
            by_rates: std::mem::take(&mut self.by_rates),
            call: self.call.take(),
            ..*self
        }
    }

    /// What it holds on a counter, if that is a rate's and holds only a part of its bound.
    #[inline(always)]
    pub(crate) fn by_rate(&self, id: CounterId) -> Option<Held> {
        self.by_rates.iter().find(|rate| rate.counter == id).map(|rate| rate.held)
    }

    /// What to settle it with if nobody says what the request used.
    pub fn abandoned(&self) -> Usage {
        self.abandoned
    }
}
