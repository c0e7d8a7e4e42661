//! Requests that wait for room.
//!
//! A request waits in the queue of the one counter that blocks it, so it delays nobody who does
//! not need that counter. Later requests for that counter go behind it, however small they are.
//! When another counter then blocks it, it moves on, but keeps its place at its own caller's counter,
//! and at all of them once it has been sent back to one: small requests would starve it otherwise.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::judge::{Block, Judge};
use super::pending::Pending;
use super::weigh::{Attempt, Sharing, Verdict};
use super::{CounterIds, Grant, Ledger, Ticket};
use crate::books::{CounterId, Flags, Place};
use crate::matching::Query;
use crate::rule::Cap;
use crate::{Amounts, Cause, Estimate, Nanos, OwnedSubjects, Refusal, Request, SECOND, nanos};

/// The most requests that may wait at once, for room or for the store.
const MAX_WAITERS: usize = 100_000;

#[derive(Debug, Default)]
pub(super) struct Waiters {
    last_ticket: u64,
    pub all: BTreeMap<Ticket, Waiter>,
    queues: BTreeMap<CounterId, Queue>,
    /// Those that wait for a sync.
    pub pending: BTreeSet<Ticket>,
    timers: BTreeSet<(Nanos, Ticket)>,
    /// The queues whose first request may fit now.
    stirred: BTreeSet<CounterId>,
    all_stirred: bool,
    decided: VecDeque<(Ticket, Result<Grant, Refusal>)>,
}

#[derive(Debug)]
pub(super) struct Waiter {
    pub subjects: OwnedSubjects,
    pub estimate: Estimate,
    pub charged: CounterIds,
    /// Until when it waits for room, and for room that is only held.
    pub deadline: Nanos,
    holds_deadline: Nanos,
    wake_at: Nanos,
    /// The queues that it has been in, and whether it has been sent back to one.
    visited: CounterIds,
    has_bounced: bool,
    pub state: State,
}

#[derive(Debug)]
pub(super) enum State {
    Arriving,
    Queued { counters: CounterIds, least: Amounts },
    Pending(Pending),
}

#[derive(Debug, Default)]
struct Queue {
    tickets: BTreeSet<Ticket>,
    /// What they need at the least, in all.
    least: Amounts,
    /// What the first was last found to wait for here, and until when. `None` if it waits elsewhere.
    first_block: Option<(Block, Nanos)>,
}

impl Waiters {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn stir(&mut self, counter: CounterId) {
        self.stirred.insert(counter);
    }

    pub fn stir_all(&mut self) {
        self.all_stirred |= !self.queues.is_empty();
    }

    /// Blocks a request that others are ahead of, for as long as they must take at the least.
    pub fn block_behind(
        &self,
        counter: CounterId,
        attempt: &Attempt<'_>,
        judge: &Judge<'_>,
    ) -> Option<Block> {
        let queue = self.queues.get(&counter)?;
        if attempt.ticket.is_some_and(|ticket| queue.tickets.first() >= Some(&ticket)) {
            return None;
        }
        let Some((ahead, fits_at)) = queue.first_block else {
            return Some(judge.soft_block(*judge.caps.first()?, Cause::Queued));
        };
        // An upgrade takes effect at once, whoever still waits under the smaller plan.
        let is_larger =
            |cap: &Cap| cap.dimension == ahead.cap.dimension && cap.capacity > ahead.cap.capacity;
        if judge.caps.iter().any(is_larger) && judge.block(&attempt.ask, &queue.least).is_none() {
            return None;
        }
        let mut block = judge.soft_block(ahead.cap, Cause::Queued);
        if ahead.cause == Cause::Held {
            block.cause = Cause::Held;
        } else if ahead.cause == Cause::Spent && attempt.ticket.is_none() {
            let waits = judge.caps.iter().map(|cap| {
                let wanted =
                    queue.least[cap.dimension].saturating_add(attempt.ask.least(cap.dimension));
                judge.tally.wait(wanted, *cap, judge.moment)
            });
            block.wait = waits.fold(fits_at.saturating_sub(judge.moment.now), Nanos::max);
        }
        Some(block)
    }
}

impl Waiter {
    /// When it gives up on this block, or `None` if it should do so now.
    fn patience(&self, block: &Block, now: Nanos) -> Option<Nanos> {
        let deadline = if block.cause == Cause::Held { self.holds_deadline } else { self.deadline };
        let is_wait_known = match block.cause {
            Cause::TooLarge | Cause::Spent => true,
            _ => block.wait > SECOND,
        };
        let is_in_time =
            if is_wait_known { now.saturating_add(block.wait) <= deadline } else { now < deadline };
        Some(deadline).filter(|_| is_in_time && block.cause != Cause::TooLarge)
    }
}

impl Ledger {
    /// When [`wake`](Self::wake) is next needed.
    pub fn next_wake(&self) -> Option<Nanos> {
        // The end of a temporary rule may let a waiting request in.
        self.waiters.timers.first().map(|(at, _)| self.endings.next.min(*at))
    }

    /// Looks again at the requests whose time has come.
    pub fn wake(&mut self, now: Nanos) {
        self.advance(now);
        while let Some(&(at, ticket)) = self.waiters.timers.first()
            && at <= self.books.now
        {
            self.retry(ticket, Sharing::Slack);
            self.serve_queues();
        }
    }

    /// The next answer for a request that waited. Call it until it has none after anything that
    /// may have made room.
    #[inline]
    pub fn poll_decided(&mut self) -> Option<(Ticket, Result<Grant, Refusal>)> {
        if self.waiters.all.is_empty() && self.waiters.decided.is_empty() {
            return None;
        }
        self.serve_queues();
        self.waiters.decided.pop_front()
    }

    /// Gives up a waiting request's place. It is charged nothing.
    pub fn cancel(&mut self, ticket: Ticket) {
        self.take_waiter(ticket);
    }

    /// Refuses every request that is waiting.
    pub fn dismiss_waiters(&mut self, refusal: &Refusal) {
        while let Some(&ticket) = self.waiters.all.keys().next() {
            self.take_waiter(ticket);
            self.waiters.decided.push_back((ticket, Err(refusal.clone())));
        }
    }

    /// Finds a new request that cannot be admitted at once a place to wait, or refuses it.
    #[inline(never)]
    pub(super) fn hold_up(
        &mut self,
        request: &Request<'_>,
        attempt: &Attempt<'_>,
        verdict: &Verdict<'_>,
    ) -> Result<Ticket, Refusal> {
        let longest_wait = request.max_wait.max(request.max_wait_for_holds);
        let may_wait = !longest_wait.is_zero() && !matches!(attempt.sharing, Sharing::Ignore);
        if let Some((place, block)) = verdict.block.filter(|_| !may_wait) {
            return Err(self.refuse(attempt, &verdict.places, place, block));
        }
        if self.waiters.len() >= MAX_WAITERS {
            let refusal = Refusal::Overloaded("too many requests are waiting on this instance");
            return Err(self.refused(refusal, attempt.query));
        }
        self.waiters.last_ticket += 1;
        let ticket = Ticket(self.waiters.last_ticket);
        let waiter = Waiter {
            subjects: request.subjects.into(),
            estimate: request.estimate,
            charged: attempt.charged.into(),
            deadline: self.books.now.saturating_add(nanos(request.max_wait)),
            holds_deadline: self.books.now.saturating_add(nanos(longest_wait)),
            wake_at: 0,
            visited: CounterIds::new(),
            has_bounced: false,
            state: State::Arriving,
        };
        self.make_wait(ticket, waiter, attempt, verdict).map(|()| ticket)
    }

    /// Tries a waiting request again, against the rules as they are now.
    pub(super) fn retry(&mut self, ticket: Ticket, sharing: Sharing<'_>) {
        let Some(waiter) = self.take_waiter(ticket) else { return };
        let (subjects, estimate, charged) =
            (waiter.subjects.clone(), waiter.estimate, waiter.charged.clone());
        let decision = match Query::new(&subjects.get()) {
            Err(error) => Some(Err(error.into())),
            Ok(query) => {
                let attempt = Attempt::new(&query, &estimate, sharing);
                let attempt = Attempt { ticket: Some(ticket), charged: &charged, ..attempt };
                let (mut verdict, mut grant) = (Verdict::default(), Grant::default());
                match self.assess(&attempt, &mut verdict) {
                    Ok(()) if verdict.admits() => {
                        self.commit(&attempt, &verdict, &mut grant);
                        Some(Ok(grant))
                    }
                    Ok(()) => self.make_wait(ticket, waiter, &attempt, &verdict).err().map(Err),
                    Err(refusal) => Some(Err(self.refused(refusal, &query))),
                }
            }
        };
        self.waiters.decided.extend(decision.map(|decision| (ticket, decision)));
    }

    /// Finds a request that cannot be admitted now a place to wait, or refuses it.
    fn make_wait(
        &mut self,
        ticket: Ticket,
        mut waiter: Waiter,
        attempt: &Attempt<'_>,
        verdict: &Verdict<'_>,
    ) -> Result<(), Refusal> {
        let (places, plan) = (&verdict.places, attempt.query.plan);
        let waiting = match verdict.block {
            Some((place, block)) => self
                .enqueue(ticket, &mut waiter, attempt, &places[place], block)
                .ok_or((place, block)),
            None => self.make_pending(ticket, &mut waiter, attempt, verdict).ok_or_else(|| {
                let place = verdict.unsure.unwrap_or_default();
                let open = self.books.look(&places[place]);
                let view = open.view();
                let judge = Judge::new(&open, &view, plan);
                (place, judge.soft_block(judge.caps[0], Cause::Queued))
            }),
        };
        waiter.wake_at =
            waiting.map_err(|(place, block)| self.refuse(attempt, places, place, block))?;
        places.iter().for_each(|place| self.books.adopt_plan(place, plan));
        self.waiters.timers.insert((waiter.wake_at, ticket));
        self.waiters.all.insert(ticket, waiter);
        Ok(())
    }

    /// Returns when to look at the request again, unless it cannot wait.
    fn enqueue(
        &mut self,
        ticket: Ticket,
        waiter: &mut Waiter,
        attempt: &Attempt<'_>,
        place: &Place<'_>,
        block: Block,
    ) -> Option<Nanos> {
        let (now, max_queue) = (self.books.now, self.books.policy.max_queue);
        let deadline = waiter.patience(&block, now)?;
        let open = self.books.keep(place)?;
        let len = self.waiters.queues.get(&open.id).map_or(0, |queue| queue.tickets.len());
        if len >= max_queue {
            return None;
        }
        let id = open.id;
        open.stats.queued += u64::from(waiter.visited.is_empty());
        let mut counters = match &mut waiter.state {
            State::Queued { counters, .. } => std::mem::take(counters),
            _ => CounterIds::new(),
        };
        if !waiter.visited.contains(&id) {
            waiter.visited.push(id);
        } else if !counters.is_empty() && !counters.contains(&id) {
            waiter.has_bounced = true;
        }
        counters.retain(|kept| {
            *kept != id
                && self
                    .books
                    .open(*kept)
                    .is_some_and(|open| waiter.has_bounced || !open.terms.key.is_empty())
        });

        let least = Amounts::from_fn(|dimension| attempt.ask.least(dimension));
        let fits_at = now.saturating_add(block.wait.max(1));
        for kept in &counters {
            self.join_queue(ticket, *kept, least, None);
        }
        let is_first = self.join_queue(ticket, id, least, Some((block, fits_at)));
        counters.push(id);
        waiter.state = State::Queued { counters, least };
        Some(if is_first { fits_at.min(deadline) } else { deadline })
    }

    /// Returns whether the request is at the front.
    fn join_queue(
        &mut self,
        ticket: Ticket,
        counter: CounterId,
        least: Amounts,
        block: Option<(Block, Nanos)>,
    ) -> bool {
        if let Some(open) = self.books.open(counter) {
            open.counter.flags |= Flags::QUEUED;
        }
        let queue = self.waiters.queues.entry(counter).or_default();
        queue.tickets.insert(ticket);
        queue.least += least;
        let is_first = queue.tickets.first() == Some(&ticket);
        if is_first {
            // Its leaving stirred the queue, but it is back at the front and cannot go.
            self.waiters.stirred.remove(&counter);
            queue.first_block = block;
        }
        is_first
    }

    /// Takes a request out of wherever it waits. Its `state` still says where that was.
    fn take_waiter(&mut self, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.waiters.all.remove(&ticket)?;
        self.waiters.timers.remove(&(waiter.wake_at, ticket));
        match &waiter.state {
            State::Arriving => {}
            State::Pending(pending) => self.end_pending(ticket, pending),
            State::Queued { counters, least } => {
                counters.iter().for_each(|counter| self.dequeue(ticket, *counter, *least));
            }
        }
        Some(waiter)
    }

    fn dequeue(&mut self, ticket: Ticket, counter: CounterId, least: Amounts) {
        let Some(queue) = self.waiters.queues.get_mut(&counter) else { return };
        if queue.tickets.first() == Some(&ticket) {
            self.waiters.stirred.insert(counter);
        }
        queue.tickets.remove(&ticket);
        queue.least -= least;
        if queue.tickets.is_empty() {
            self.waiters.queues.remove(&counter);
            if let Some(open) = self.books.open(counter) {
                open.counter.flags -= Flags::QUEUED;
            }
        }
    }

    fn serve_queues(&mut self) {
        if std::mem::take(&mut self.waiters.all_stirred) {
            self.waiters.stirred.extend(self.waiters.queues.keys());
        }
        while let Some(counter) = self.waiters.stirred.pop_first() {
            let first = self.waiters.queues.get(&counter).and_then(|queue| queue.tickets.first());
            if let Some(&first) = first
                && !self.has_pending_on(counter)
            {
                self.retry(first, Sharing::Slack);
            }
        }
    }
}
