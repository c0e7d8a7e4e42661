//! One request that waits.

use smallvec::SmallVec;

use super::Turn;
use crate::counters::{Block, CounterId, CounterIds};
use crate::{Amounts, Cause, Estimate, Lane, Length, OwnedSubjects, Request, Time};

/// The longest that later requests may pass one that waits for holds.
const LONGEST_PASSING: Length = Length::seconds(15);

#[derive(Debug)]
pub(crate) struct Waiter {
    pub turn: Turn,
    pub subjects: OwnedSubjects,
    pub estimate: Estimate,
    /// The counters that admitted it for an earlier target.
    pub charged: CounterIds,
    pub(super) arrived_at: Time,
    /// Until when it waits for room.
    pub(super) deadline: Time,
    /// Until when it waits for room that is only held.
    holds_deadline: Time,
    /// When it is next tried, unless room comes sooner.
    pub(super) wake_at: Time,
    /// The counters in whose lines it has stood.
    pub(super) visited: CounterIds,
    /// Whether it has been sent back to a line that it had left.
    pub(super) has_bounced: bool,
    /// How often it has had the holds in its way read again.
    pub(super) looks: u8,
    pub(super) state: State,
}

/// What a request waits for.
#[derive(Debug)]
pub(super) enum State {
    /// Nothing yet.
    Arriving,
    /// Room, in the lines of these counters. It needs so much at the least.
    InLine { counters: CounterIds, least: Amounts },
    /// A round trip to the store.
    Pending(Pending),
    /// A read of its counters, in this lane.
    Reading(Lane),
}

#[derive(Debug)]
pub(super) struct Pending {
    pub since: Time,
    /// What it asks for on each counter.
    pub wanted: SmallVec<[(CounterId, Amounts); 2]>,
}

impl Waiter {
    pub(super) fn new(turn: Turn, request: &Request<'_>, charged: &[CounterId], now: Time) -> Self {
        Self {
            turn,
            subjects: request.subjects.into(),
            estimate: request.estimate,
            charged: charged.into(),
            arrived_at: now,
            deadline: now + request.max_wait.into(),
            holds_deadline: now + request.max_wait.max(request.max_wait_for_holds).into(),
            wake_at: now,
            visited: CounterIds::new(),
            has_bounced: false,
            looks: 0,
            state: State::Arriving,
        }
    }

    /// Whether it has not waited for anything yet.
    pub fn is_new(&self) -> bool {
        matches!(self.state, State::Arriving)
    }

    /// Whether it has waited for the store since it last stood in a line.
    pub fn has_waited_for_store(&self) -> bool {
        matches!(self.state, State::Pending(_) | State::Reading(_))
    }

    /// Half of its wait is kept for the requests that have passed it to end, so it cannot starve.
    pub(super) fn lets_others_pass_until(&self) -> Time {
        self.arrived_at.midpoint(self.holds_deadline).min(self.arrived_at + LONGEST_PASSING)
    }

    /// When it gives up on this block, or `None` if it should do so now.
    pub(super) fn deadline_for(&self, block: &Block, now: Time) -> Option<Time> {
        let deadline = if block.cause == Cause::Held { self.holds_deadline } else { self.deadline };
        let is_in_time = match block.cause {
            Cause::TooLarge => false,
            Cause::Spent => now + block.wait <= deadline,
            // A longer wait than the usual guess is one that is known.
            _ if block.wait > Length::SECOND => now + block.wait <= deadline,
            _ => now < deadline,
        };
        is_in_time.then_some(deadline)
    }
}
