//! Requests that wait for a round trip to the store.
//!
//! An instance first writes what such requests ask for, and then reads what its peers ask for. Of
//! two that race, at least one sees the other, so the same room is never given twice.

use smallvec::SmallVec;

use super::waiter::{Pending, State};
use super::{Queue, Ticket, Turn, Waiter};
use crate::counters::{CapCheck, CounterIds, CounterRef, Counters, Flags, Need};
use crate::{Amounts, Exchange, Length};

/// How long a request tries to win room that other instances also want.
const PATIENCE: Length = Length::SECOND;

/// What the next sync does for a pending request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Prospect {
    /// It asks for the request's room.
    Published,
    /// It only looks whether those ahead of the request have been given theirs.
    StandsBack,
    /// Nothing, since the room is gone.
    Hopeless,
}

impl Queue {
    /// Whether a pending request waits for a sync to begin.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn is_pending(&self, ticket: Ticket) -> bool {
        self.waiters.get(&ticket).is_some_and(|waiter| matches!(waiter.state, State::Pending(_)))
    }

    /// The pending requests, in their order.
    pub fn pending(&self) -> impl Iterator<Item = Ticket> {
        self.pending.iter().map(|turn| turn.ticket)
    }

    /// The first pending request that no sync is for. One is taken to be from now on.
    pub fn next_unsent(&mut self) -> Option<Ticket> {
        self.unsent.pop_first().map(|turn| turn.ticket)
    }

    /// Has the next sync see to a request that stood back in the last.
    pub fn send_again(&mut self, ticket: Ticket) {
        if self.is_pending(ticket) {
            self.unsent.insert(self.waiters[&ticket].turn);
        }
    }

    /// Has a request wait for the next sync of its counters. Returns false if it has tried for long
    /// enough.
    pub fn wait_for_sync<'r, 'k: 'r>(
        &mut self,
        mut waiter: Box<Waiter>,
        matches: impl Iterator<Item = &'r CounterRef<'k>>,
        counters: &mut Counters,
    ) -> bool {
        let now = counters.now;
        let since = match &waiter.state {
            // One that may wait for room keeps trying, and keeps its rank among the peers.
            State::Pending(pending) => pending.since,
            _ => now,
        };
        let deadline = waiter.deadline.max(since + PATIENCE);
        if now >= deadline {
            return false;
        }
        let mut wanted = SmallVec::new();
        for found in matches {
            let Some(mut counter) = counters.get_or_insert(found) else {
                // The table is full, so the request will pass this rule untracked.
                wanted.push((counters.get_or_blank(found).id, Amounts::ZERO));
                continue;
            };
            if !counter.terms.rule.spec().shadow && !waiter.charged.contains(&counter.id) {
                let amounts = Need::on(&counter, &waiter.way().estimate).taken_from(&counter);
                counter.start_waiting(amounts);
                wanted.push((counter.id, amounts));
            }
        }
        waiter.state = State::Pending(Pending { since, wanted });
        self.pending.insert(waiter.turn);
        self.unsent.insert(waiter.turn);
        self.insert(waiter, deadline);
        true
    }

    pub(super) fn end_pending(&mut self, turn: Turn, pending: &Pending, counters: &mut Counters) {
        self.unsent.remove(&turn);
        let was_pending = self.pending.remove(&turn);
        debug_assert!(was_pending, "a request stops waiting for a sync twice");
        for (id, amounts) in &pending.wanted {
            let Some(mut counter) = counters.get_by_id(*id) else { continue };
            counter.stop_waiting(*amounts);
            self.mark_ready(&counter);
        }
    }

    /// Has a sync ask for a pending request's room if it may get that. Returns the counters that the
    /// sync must cover, or `None` if the room is gone.
    pub fn prepare_sync(
        &self,
        ticket: Ticket,
        counters: &mut Counters,
        exchange: &mut Exchange,
    ) -> Option<CounterIds> {
        let waiter = self.waiters.get(&ticket)?;
        let State::Pending(pending) = &waiter.state else { return None };
        let ids: CounterIds = pending.wanted.iter().map(|(id, _)| *id).collect();
        match prospect(waiter, pending, counters) {
            Prospect::Hopeless => return None,
            Prospect::StandsBack => exchange.standing_back.push(ticket),
            Prospect::Published => {
                for &(id, wanted) in &pending.wanted {
                    let Some(mut counter) = counters.get_by_id(id) else { continue };
                    counter.publish_pending(exchange.number, wanted, pending.since);
                }
                exchange.published.push((ticket, ids.clone()));
            }
        }
        Some(ids)
    }
}

fn prospect(waiter: &Waiter, pending: &Pending, counters: &mut Counters) -> Prospect {
    let plan = Some(waiter.way().subjects.get().plan.trim());
    let mut stands_back = false;
    for (id, _) in &pending.wanted {
        let Some(counter) = counters.get_by_id(*id) else { continue };
        let need = Need::on(&counter, &waiter.way().estimate);
        let view = counter.view();
        let check = CapCheck::new(&counter, &view, plan);
        if check.block(&need).is_some() {
            return Prospect::Hopeless;
        }
        // Giving way to older requests means that the oldest of all soon stands alone.
        let is_crowded = check.block_after(&need, &counter.pending_before(pending.since)).is_some();
        stands_back |= is_crowded || counter.has(Flags::UNREAD);
    }
    if stands_back { Prospect::StandsBack } else { Prospect::Published }
}
