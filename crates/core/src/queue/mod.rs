//! The requests that wait: for room here, and for a round trip to the store in [`pending`]
//! and [`reading`].
//!
//! A request waits in the *line* of the counter that blocks it, so it delays nobody who does not
//! need that counter. A line is served fairly among the *flows* in it, each a path or a caller.
//! Those whose turn comes later stay behind the first, however small they are.
//!
//! The queue only says whose turn it is. The ledger tries that request again, and either puts it back
//! or hands in the decision.
//!
//! | File | Says |
//! |---|---|
//! | `order`, `flows` | Whose turn it is in one line |
//! | `service` | What each flow has been served |
//! | `line`, `lines` | Who may pass those that wait |
//! | `convoy`, `obstacle`, `placing` | In which lines a request stands |
//! | `sharing`, `news` | How instances keep one order |
//! | `gate` | Limits that are no counters |
//! | `report` | Who waits |

mod convoy;
mod flows;
mod gate;
mod line;
mod lines;
mod news;
mod obstacle;
mod order;
mod pending;
mod placing;
mod reading;
mod report;
mod service;
mod sharing;
mod waiter;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::admission::Attempt;
use crate::counters::{Block, CapCheck, CounterId, CounterMut, Counters, Flags, Need};
use crate::{Hold, Refusal, Request, Time};
use convoy::Convoys;
pub use gate::{Gate, Way};
use line::Line;
pub(crate) use line::LineId;
use lines::Lines;
pub(crate) use news::LineNews;
pub(crate) use obstacle::{Obstacle, lines_on_way};
pub use order::{Comeback, Ticket};
pub(crate) use order::{Flow, Rank, Turn};
use reading::Readers;
pub(crate) use service::CallId;
use service::Calls;
use waiter::State;
pub(crate) use waiter::{Wait, Waiter};

/// The most requests that may wait at once, for room or for the store.
const MAX_WAITERS: usize = 100_000;

#[derive(Debug, Default)]
pub(crate) struct Queue {
    arrivals: u64,
    waiters: BTreeMap<Ticket, Box<Waiter>>,
    convoys: Convoys,
    lines: Lines,
    calls: Calls,
    /// The requests that wait for a sync.
    pending: BTreeSet<Turn>,
    /// Those of them that no sync under way is for.
    unsent: BTreeSet<Turn>,
    readers: Readers,
    timers: BTreeSet<(Time, Ticket)>,
    /// The requests that are to be tried now.
    due: VecDeque<Ticket>,
    are_all_ready: bool,
    /// The answers that have not been fetched yet.
    decided: VecDeque<(Ticket, Result<Hold, Refusal>)>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn is_full(&self) -> bool {
        self.waiters.len() >= MAX_WAITERS
    }

    /// Whether nobody waits, and no answer is left to fetch.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.waiters.is_empty() && self.decided.is_empty()
    }

    /// The turn that a request has if it arrives now.
    #[inline(always)]
    pub fn next_turn(&self, request: &Request<'_>) -> Turn {
        Turn::new(self.arrivals + 1, request)
    }

    /// Gives a new request the next turn. It has no place until it is put in one.
    pub fn arrive(
        &mut self,
        ways: &[Way<'_>],
        turn: Turn,
        charged: &[CounterId],
        now: Time,
    ) -> Box<Waiter> {
        self.arrivals += 1;
        Box::new(Waiter::new(turn, ways, charged, now))
    }

    /// Takes a request out to be tried. It keeps its place in its convoy.
    pub fn take(&mut self, ticket: Ticket, counters: &mut Counters) -> Option<Box<Waiter>> {
        let waiter = self.waiters.remove(&ticket)?;
        let had_timer = self.timers.remove(&(waiter.wake_at, ticket));
        debug_assert!(had_timer, "every waiting request has a time at which it is tried again");
        match &waiter.state {
            State::Arriving | State::InConvoy => {}
            State::Reading(lane) => self.readers.remove(ticket, *lane),
            State::Pending(pending) => self.end_pending(waiter.turn, pending, counters),
        }
        self.lines.ready.extend(&waiter.left_lines);
        Some(waiter)
    }

    pub fn decide(&mut self, ticket: Ticket, decision: Result<Hold, Refusal>) {
        debug_assert!(!self.waiters.contains_key(&ticket), "a request is answered while it waits");
        self.decided.push_back((ticket, decision));
    }

    pub fn pop_decided(&mut self) -> Option<(Ticket, Result<Hold, Refusal>)> {
        self.decided.pop_front()
    }

    /// The request that has waited longest.
    pub fn oldest(&self) -> Option<Ticket> {
        self.waiters.keys().next().copied()
    }

    /// The request that must be tried next for the time alone, and when.
    pub fn next_timer(&self) -> Option<(Time, Ticket)> {
        self.timers.first().copied()
    }

    /// Blocks a request that others are ahead of at this counter.
    pub fn block_behind(
        &self,
        counter: &CounterMut<'_>,
        attempt: &Attempt<'_>,
        need: &Need,
        check: &CapCheck<'_>,
    ) -> Option<Block> {
        let plan = counter.terms.rule.plan_index(attempt.query.plan);
        let line = self.lines.get(LineId::Counter(counter.id))?;
        line.block_behind(counter.id, attempt, plan, need, check)
    }

    /// Takes in that a counter has changed, so that the first in its line may fit now.
    #[inline(always)]
    pub fn mark_ready(&mut self, counter: &CounterMut<'_>) {
        if counter.has(Flags::QUEUED) {
            self.lines.mark_ready(LineId::Counter(counter.id));
        }
    }

    pub fn mark_gate_ready(&mut self, id: u64) {
        self.lines.mark_ready(LineId::Gate(id));
    }

    /// Takes in that the rules have changed, so that anybody may fit now.
    pub fn mark_all_ready(&mut self) {
        self.are_all_ready |= !self.lines.by_id.is_empty();
    }

    /// The next request that may fit now. On the way it drops the lines that are empty.
    pub fn pop_ready(&mut self, counters: &mut Counters) -> Option<Ticket> {
        if std::mem::take(&mut self.are_all_ready) {
            self.lines.ready.extend(self.lines.by_id.keys());
        }
        self.forget_lapsed_news(counters.now);
        if !self.lines.ready.is_empty() {
            self.charge_overruns(counters.now);
        }
        loop {
            while let Some(ticket) = self.due.pop_front() {
                if self.waiters.get(&ticket).is_some_and(|waiter| waiter.is_in_convoy()) {
                    return Some(ticket);
                }
            }
            let Some(id) = self.lines.ready.pop_first() else {
                self.tell_peers(counters);
                return None;
            };
            let line = self.lines.get(id).filter(|line| !self.stands_still(id, line));
            let Some(line) = line else { continue };
            if line.len == 0 && line.kept.is_none() && !line.has_waiters_on_peers() {
                self.lines.close(id, counters);
            } else {
                self.due.extend(line.leaders());
                self.lines.mark_untold(id, counters);
            }
        }
    }

    /// Whether a sync has yet to decide on the request that last left a line.
    fn stands_still(&self, id: LineId, line: &Line) -> bool {
        let waiter = line.syncing.and_then(|ticket| self.waiters.get(&ticket));
        waiter.is_some_and(|waiter| waiter.left_lines.contains(&id))
    }

    fn insert(&mut self, mut waiter: Box<Waiter>, wake_at: Time) {
        waiter.wake_at = wake_at;
        self.timers.insert((wake_at, waiter.turn.ticket));
        self.waiters.insert(waiter.turn.ticket, waiter);
    }
}
