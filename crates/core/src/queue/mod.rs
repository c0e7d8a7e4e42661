//! The requests that wait: for room here, and for a round trip to the store in [`pending`].
//!
//! A request waits in the *line* of the one counter that blocks it, so it delays nobody who does not
//! need that counter. Later requests for that counter go behind it, however small they are. Only if it
//! waits for holds, which may take long, do those that fit pass it for a while.
//!
//! When its turn comes, another counter may block it, and it moves to that one's line. It keeps its
//! place at its own child's or caller's counter meanwhile. If it is ever sent back to a line that it
//! had left, it keeps its place in all of them, since small requests would starve it otherwise.
//!
//! The queue only says whose turn it is. The ledger tries that request again, and either puts it back
//! or hands in the decision.

mod order;
mod pending;
mod reading;
mod waiter;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::counters::{
    Block, CapCheck, CounterId, CounterIds, CounterMut, CounterRef, Counters, Flags, Need,
};
use crate::rules::Cap;
use crate::{Amounts, Cause, Hold, Length, Refusal, Request, Time};
use order::Line;
pub use order::Ticket;
pub(crate) use order::Turn;
use reading::Readers;
use waiter::State;
pub(crate) use waiter::Waiter;

/// The most requests that may wait at once, for room or for the store.
const MAX_WAITERS: usize = 100_000;

#[derive(Debug, Default)]
pub(crate) struct Queue {
    last_ticket: u64,
    waiters: BTreeMap<Ticket, Waiter>,
    lines: BTreeMap<CounterId, Line>,
    /// The requests that wait for a sync.
    pending: BTreeSet<Turn>,
    /// Those of them that no sync under way is for.
    unsent: BTreeSet<Turn>,
    readers: Readers,
    timers: BTreeSet<(Time, Ticket)>,
    /// The lines whose first request may fit now.
    ready: BTreeSet<CounterId>,
    are_all_ready: bool,
    /// The answers that have not been fetched yet.
    decided: VecDeque<(Ticket, Result<Hold, Refusal>)>,
}

/// What the ledger asks and tells.
impl Queue {
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    /// Whether nobody waits, and no answer is left to fetch.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.waiters.is_empty() && self.decided.is_empty()
    }

    /// The turn that a request has if it arrives now.
    #[inline(always)]
    pub fn next_turn(&self, request: &Request<'_>) -> Turn {
        Turn::new(Ticket(self.last_ticket + 1), request)
    }

    /// Gives a new request its turn, unless too many wait. It has no place until it is put in one.
    pub fn arrive(
        &mut self,
        request: &Request<'_>,
        charged: &[CounterId],
        now: Time,
    ) -> Option<Waiter> {
        if self.waiters.len() >= MAX_WAITERS {
            return None;
        }
        let turn = self.next_turn(request);
        self.last_ticket += 1;
        Some(Waiter::new(turn, request, charged, now))
    }

    /// Takes a request out of wherever it waits. It still knows where that was.
    pub fn take(&mut self, ticket: Ticket, counters: &mut Counters) -> Option<Waiter> {
        let waiter = self.waiters.remove(&ticket)?;
        let had_timer = self.timers.remove(&(waiter.wake_at, ticket));
        debug_assert!(had_timer, "every waiting request has a time at which it is tried again");
        match &waiter.state {
            State::Arriving => {}
            State::Reading(lane) => self.readers.remove(ticket, *lane),
            State::Pending(pending) => self.end_pending(waiter.turn, pending, counters),
            State::InLine { counters: lines, least } => {
                lines.iter().for_each(|id| self.leave_line(waiter.turn, *id, *least, counters));
            }
        }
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

    /// Takes in that a counter has changed, so that the first in its line may fit now.
    #[inline(always)]
    pub fn mark_ready(&mut self, counter: &CounterMut<'_>) {
        if counter.has(Flags::QUEUED) {
            self.ready.insert(counter.id);
        }
    }

    /// Takes in that the rules have changed, so that anybody may fit now.
    pub fn mark_all_ready(&mut self) {
        self.are_all_ready |= !self.lines.is_empty();
    }

    /// The first request of a line that has been marked as ready.
    pub fn pop_ready(&mut self, counters: &mut Counters) -> Option<Ticket> {
        if std::mem::take(&mut self.are_all_ready) {
            self.ready.extend(self.lines.keys());
        }
        while let Some(id) = self.ready.pop_first() {
            let Some(first) = self.lines.get(&id).and_then(Line::first) else { continue };
            // A line stands still until a sync has decided on the requests that have left it.
            if counters.get_by_id(id).is_none_or(|counter| counter.waiting().is_zero()) {
                return Some(first.ticket);
            }
        }
        None
    }

    fn insert(&mut self, mut waiter: Waiter, wake_at: Time) {
        waiter.wake_at = wake_at;
        self.timers.insert((wake_at, waiter.turn.ticket));
        self.waiters.insert(waiter.turn.ticket, waiter);
    }
}

/// Waiting for room.
impl Queue {
    /// Blocks a request that others are ahead of, for as long as they must take at the least.
    pub fn block_behind(
        &self,
        id: CounterId,
        turn: Turn,
        need: &Need,
        check: &CapCheck<'_>,
    ) -> Option<Block> {
        let line = self.lines.get(&id)?;
        if Some(turn) <= line.first() {
            return None;
        }
        let Some((ahead, fits_at)) = line.first_block else {
            return Some(check.block_for(*check.caps.first()?, Cause::Queued));
        };
        // An upgrade takes effect at once, whoever still waits under the smaller plan.
        let is_larger =
            |cap: &Cap| cap.dimension == ahead.cap.dimension && cap.capacity > ahead.cap.capacity;
        if check.caps.iter().any(is_larger) && check.block_after(need, &line.least).is_none() {
            return None;
        }
        if ahead.cause == Cause::Held && check.moment.now < line.open_until {
            return None;
        }
        let mut block = check.block_for(ahead.cap, Cause::Queued);
        if ahead.cause == Cause::Held {
            block.cause = Cause::Held;
        } else if ahead.cause == Cause::Spent && line.turns.last() < Some(&turn) {
            let waits = check.caps.iter().map(|cap| {
                let wanted = line.least[cap.dimension].saturating_add(need.least(cap.dimension));
                check.tally.wait(wanted, *cap, check.moment)
            });
            block.wait = waits.fold(fits_at.since(check.moment.now), Length::max);
        }
        Some(block)
    }

    /// Puts a request in the line of the counter that blocks it. Returns false if it cannot wait
    /// that long, or the line is full.
    pub fn wait_for_room(
        &mut self,
        mut waiter: Waiter,
        blocking: &CounterRef<'_>,
        block: Block,
        counters: &mut Counters,
    ) -> bool {
        let now = counters.now;
        let max_queue = counters.policy.max_queue;
        let Some(deadline) = waiter.deadline_for(&block, now) else { return false };
        let Some(counter) = counters.get_or_insert(blocking) else { return false };
        let id = counter.id;
        let need = Need::on(&counter, &waiter.estimate);
        if self.lines.get(&id).map_or(0, |line| line.turns.len()) >= max_queue {
            return false;
        }
        counter.stats.queued += u64::from(waiter.visited.is_empty());

        let mut lines = lines_to_keep(&mut waiter, id, counters);
        let least = Amounts::from_fn(|dimension| need.least(dimension));
        for kept in &lines {
            self.join_line(waiter.turn, *kept, least, None, counters);
        }
        let fits_at = now + block.wait.max(Length::NANOSECOND);
        let is_first = self.join_line(waiter.turn, id, least, Some((block, fits_at)), counters);
        if is_first && let Some(line) = self.lines.get_mut(&id) {
            line.open_until = waiter.lets_others_pass_until();
        }
        lines.push(id);
        waiter.state = State::InLine { counters: lines, least };
        self.insert(waiter, if is_first { fits_at.min(deadline) } else { deadline });
        true
    }

    /// Returns whether the request is at the front.
    fn join_line(
        &mut self,
        turn: Turn,
        id: CounterId,
        least: Amounts,
        block: Option<(Block, Time)>,
        counters: &mut Counters,
    ) -> bool {
        if let Some(counter) = counters.get_by_id(id) {
            counter.counter.flags |= Flags::QUEUED;
        }
        let line = self.lines.entry(id).or_default();
        let is_new = line.turns.insert(turn);
        debug_assert!(is_new, "a request stands in one line twice");
        line.least += least;
        let is_first = line.first() == Some(turn);
        if is_first {
            // Its leaving marked the line as ready, but it is back at the front and cannot go.
            self.ready.remove(&id);
            line.first_block = block;
        }
        is_first
    }

    fn leave_line(&mut self, turn: Turn, id: CounterId, least: Amounts, counters: &mut Counters) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        if line.first() == Some(turn) {
            self.ready.insert(id);
        }
        let was_there = line.turns.remove(&turn);
        debug_assert!(was_there, "a request leaves a line that it was not in");
        line.least -= least;
        if line.turns.is_empty() {
            self.lines.remove(&id);
            if let Some(counter) = counters.get_by_id(id) {
                counter.counter.flags -= Flags::QUEUED;
            }
        }
    }
}

/// The other lines in which a request keeps its place while `blocking` holds it up.
fn lines_to_keep(waiter: &mut Waiter, blocking: CounterId, counters: &mut Counters) -> CounterIds {
    let mut lines = match &mut waiter.state {
        State::InLine { counters, .. } => std::mem::take(counters),
        _ => CounterIds::new(),
    };
    if !waiter.visited.contains(&blocking) {
        waiter.visited.push(blocking);
    } else if !lines.is_empty() && !lines.contains(&blocking) {
        waiter.has_bounced = true;
    }
    let is_kept = |counter: CounterMut<'_>| waiter.has_bounced || !counter.terms.key.is_empty();
    lines.retain(|id| *id != blocking && counters.get_by_id(*id).is_some_and(is_kept));
    lines
}
