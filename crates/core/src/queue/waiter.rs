//! One request that waits.

use std::sync::Arc;

use smallvec::SmallVec;

use super::convoy::ConvoyId;
use super::line::{LineId, LineIds};
use super::{Gate, Turn, Way};
use crate::counters::{Block, CounterId, CounterIds, Counters};
use crate::{Amounts, Cause, Estimate, Lane, Length, OwnedSubjects, Priority, RuleStats, Time};

/// The longest that later requests may pass one that waits for holds.
const LONGEST_PASSING: Length = Length::seconds(15);

/// How often a request may change lines in one instant. Each move has others tried again, so
/// without a bound some could push each other to and fro for ever.
const MOVES_AT_ONCE: u8 = 16;

#[derive(Debug)]
pub(crate) struct Waiter {
    pub turn: Turn,
    /// There is one at the least.
    pub ways: Arc<[OwnedWay]>,
    /// The way that it is being tried by, or waits for the store for.
    pub way: usize,
    /// The counters that admitted it for an earlier target.
    pub charged: CounterIds,
    pub wait: Wait,
    /// Until when it waits for room.
    pub(super) deadline: Time,
    /// Until when it waits for room that is only held.
    holds_deadline: Time,
    /// When it is next tried, unless room comes sooner.
    pub(super) wake_at: Time,
    /// Whether it waits for room no longer.
    pub has_given_up: bool,
    pub(super) convoy: Option<ConvoyId>,
    /// The lines in which its turn has come, so that it is behind nobody there.
    pub had_turns: LineIds,
    /// Whether it has been sent back to one of those.
    pub(super) has_bounced: bool,
    /// When it last changed lines, and how often it did in that instant.
    moves: (Time, u8),
    /// How often it has had the holds in its way read again.
    pub(super) looks: u8,
    /// The lines that stand still while it waits for the store.
    pub(super) left_lines: LineIds,
    pub(super) state: State,
}

#[derive(Debug)]
pub(crate) struct OwnedWay {
    pub subjects: OwnedSubjects,
    pub estimate: Estimate,
    pub gate: Option<Arc<dyn Gate>>,
}

/// What the statistics want to know of a request's wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub since: Time,
    pub priority: Priority,
    /// Where it first waited for room, if it has.
    pub line: Option<LineId>,
}

impl Wait {
    /// The statistics of the rule that it first waited for.
    pub fn stats_of_rule<'a>(&self, counters: &'a mut Counters) -> Option<&'a mut RuleStats> {
        counters.stats_mut(self.line?.counter()?)
    }
}

/// What a request waits for.
#[derive(Debug)]
pub(super) enum State {
    /// Nothing yet.
    Arriving,
    /// Room.
    InConvoy,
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
    pub(super) fn new(turn: Turn, ways: &[Way<'_>], charged: &[CounterId], now: Time) -> Self {
        let request = &ways[0].request;
        let own = |way: &Way<'_>| OwnedWay {
            subjects: way.request.subjects.into(),
            estimate: way.request.estimate,
            gate: way.gate.cloned(),
        };
        Self {
            turn,
            ways: ways.iter().take(u16::MAX.into()).map(own).collect(),
            way: 0,
            charged: charged.into(),
            wait: Wait { since: now, priority: request.priority, line: None },
            deadline: now + request.max_wait.into(),
            holds_deadline: now + request.max_wait.max(request.max_wait_for_holds).into(),
            wake_at: now,
            has_given_up: false,
            convoy: None,
            had_turns: LineIds::new(),
            has_bounced: false,
            moves: (now, 0),
            looks: 0,
            left_lines: LineIds::new(),
            state: State::Arriving,
        }
    }

    pub fn way(&self) -> &OwnedWay {
        &self.ways[self.way]
    }

    /// Whether it has not waited for anything yet.
    pub fn is_new(&self) -> bool {
        matches!(self.state, State::Arriving)
    }

    pub fn is_in_convoy(&self) -> bool {
        matches!(self.state, State::InConvoy)
    }

    /// Whether it has waited for the store since it last stood in a line.
    pub fn has_waited_for_store(&self) -> bool {
        matches!(self.state, State::Pending(_) | State::Reading(_))
    }

    /// Counts a change of lines, and returns whether it is allowed.
    pub(super) fn count_move(&mut self, now: Time) -> bool {
        let (last, count) = self.moves;
        let count = if last == now { count.saturating_add(1) } else { 1 };
        self.moves = (now, count);
        count <= MOVES_AT_ONCE
    }

    /// Half of its wait is kept for the requests that have passed it to end, so it cannot starve.
    pub(super) fn lets_others_pass_until(&self) -> Time {
        self.wait.since.midpoint(self.holds_deadline).min(self.wait.since + LONGEST_PASSING)
    }

    /// When it gives up on this block, or `None` if it should do so now.
    pub fn deadline_for(&self, block: &Block, now: Time) -> Option<Time> {
        let deadline = if block.cause == Cause::Held { self.holds_deadline } else { self.deadline };
        let is_in_time = match block.cause {
            Cause::TooLarge => false,
            Cause::Spent => now + block.wait <= deadline,
            // A longer wait than the usual guess is one that is known.
            _ if block.wait > Length::SECOND => now + block.wait <= deadline,
            _ => now < deadline,
        };
        (is_in_time && !self.has_given_up).then_some(deadline)
    }
}
