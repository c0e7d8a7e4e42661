//! Tries waiting requests again when the queue says that it is their turn.

use super::Ledger;
use crate::admission::{Attempt, Evaluation, Sharing};
use crate::counters::{Block, CapCheck, CounterIds};
use crate::queue::{Prospect, Waiter};
use crate::rules::matching::Query;
use crate::{Cause, Hold, Refusal, Request, Ticket, Time};

impl Ledger {
    /// When [`handle_timeout`](Self::handle_timeout) is next needed.
    pub fn poll_timeout(&self) -> Option<Time> {
        // The end of a temporary rule may let a waiting request in.
        self.queue.next_timer().map(|(at, _)| at.min(self.rules.next_ending()))
    }

    /// Tries the requests whose time has come.
    pub fn handle_timeout(&mut self, now: Time) {
        self.advance(now);
        while let Some((at, ticket)) = self.queue.next_timer()
            && at <= self.counters.now
        {
            self.try_again(ticket, Sharing::Slack);
            self.serve_ready_lines();
        }
    }

    /// The next answer for a request that waited. Call it until it has none after anything that
    /// may have made room.
    #[inline]
    pub fn poll_decided(&mut self) -> Option<(Ticket, Result<Hold, Refusal>)> {
        if self.queue.is_idle() {
            return None;
        }
        self.serve_ready_lines();
        self.queue.pop_decided()
    }

    /// Gives up a waiting request's place. It is charged nothing.
    pub fn cancel(&mut self, ticket: Ticket) {
        self.queue.take(ticket, &mut self.counters);
    }

    /// Refuses every request that is waiting.
    pub fn dismiss_waiters(&mut self, refusal: &Refusal) {
        while let Some(ticket) = self.queue.oldest() {
            self.cancel(ticket);
            self.queue.decide(ticket, Err(refusal.clone()));
        }
    }

    /// Finds a new request that cannot be admitted at once a place to wait, or refuses it.
    #[inline(never)]
    pub(super) fn enqueue_or_refuse(
        &mut self,
        request: &Request<'_>,
        attempt: &Attempt<'_>,
        evaluation: &Evaluation<'_>,
    ) -> Result<Ticket, Refusal> {
        let has_patience = !(request.max_wait.is_zero() && request.max_wait_for_holds.is_zero());
        let may_wait_for_room = has_patience && !matches!(attempt.sharing, Sharing::Ignore);
        if let Some(block) = evaluation.block.filter(|_| !may_wait_for_room) {
            return Err(self.refuse(block, evaluation, attempt.query));
        }
        let Some(waiter) = self.queue.arrive(request, attempt.charged, self.counters.now) else {
            let refusal = Refusal::Overloaded("too many requests are waiting on this instance");
            return Err(self.count_refusal(refusal, attempt.query));
        };
        let ticket = waiter.turn.ticket;
        self.enqueue(waiter, attempt, evaluation).map(|()| ticket)
    }

    /// Picks, in order, the pending requests that the next sync asks room for.
    pub(crate) fn publish_pending(&mut self, limit: usize) -> Vec<(Ticket, CounterIds)> {
        let tickets: Vec<_> = self.queue.pending().take(limit).collect();
        let mut published = Vec::new();
        for ticket in tickets {
            match self.queue.prepare_sync(ticket, &mut self.counters) {
                Some(Prospect::Published(counters)) => published.push((ticket, counters)),
                Some(Prospect::Hopeless) => self.try_again(ticket, Sharing::Slack),
                Some(Prospect::StandsBack) | None => {}
            }
        }
        published
    }

    /// Tries the requests that a sync has spoken for, now that it has read the peers' answers.
    pub(crate) fn decide_published(&mut self, published: Vec<(Ticket, CounterIds)>) {
        for (ticket, counters) in published {
            if self.queue.is_pending(ticket) {
                self.try_again(ticket, Sharing::Published(&counters));
            }
        }
    }

    /// Falls back on the outage shares, and decides on every pending request by what is in memory.
    pub(crate) fn go_on_without_store(&mut self) {
        self.counters.cluster.degrade();
        while let Some(ticket) = { self.queue.pending().next() } {
            self.try_again(ticket, Sharing::Ignore);
        }
    }

    fn serve_ready_lines(&mut self) {
        while let Some(ticket) = self.queue.pop_ready(&mut self.counters) {
            self.try_again(ticket, Sharing::Slack);
        }
    }

    /// Tries a waiting request against the rules as they are now. It is answered, or waits on.
    fn try_again(&mut self, ticket: Ticket, sharing: Sharing<'_>) {
        let Some(waiter) = self.queue.take(ticket, &mut self.counters) else { return };
        if let Some(decision) = self.attempt(waiter, sharing).transpose() {
            self.queue.decide(ticket, decision);
        }
    }

    /// Returns no hold if the request has been put back to wait.
    fn attempt(&mut self, waiter: Waiter, sharing: Sharing<'_>) -> Result<Option<Hold>, Refusal> {
        let subjects = waiter.subjects.clone();
        let estimate = waiter.estimate;
        let charged = waiter.charged.clone();
        let query = Query::new(&subjects.get())?;
        let attempt =
            Attempt { charged: &charged, ..Attempt::new(&query, &estimate, waiter.turn, sharing) };
        let mut evaluation = Evaluation::default();
        if let Err(refusal) = self.evaluate(&attempt, &mut evaluation) {
            return Err(self.count_refusal(refusal, &query));
        }
        if !evaluation.admits() {
            return self.enqueue(waiter, &attempt, &evaluation).map(|()| None);
        }
        let mut hold = Hold::default();
        self.commit(&attempt, &evaluation, &mut hold);
        Ok(Some(hold))
    }

    /// Has a request wait for what stands in its way, or refuses it if it cannot.
    fn enqueue(
        &mut self,
        waiter: Waiter,
        attempt: &Attempt<'_>,
        evaluation: &Evaluation<'_>,
    ) -> Result<(), Refusal> {
        let Self { counters, queue, activity, .. } = self;
        let query = attempt.query;
        let is_waiting = match evaluation.block {
            Some((index, block)) => {
                queue.wait_for_room(waiter, &evaluation.matches[index], block, counters)
            }
            None => {
                if !waiter.is_pending() {
                    activity.count_wait_for_store();
                }
                queue.wait_for_sync(waiter, evaluation.to_charge(), counters)
            }
        };
        if !is_waiting {
            let block = evaluation.block.unwrap_or_else(|| self.block_by_peers(evaluation, query));
            return Err(self.refuse(block, evaluation, query));
        }
        evaluation.matches.iter().for_each(|found| counters.adopt_plan(found, query.plan));
        Ok(())
    }

    /// The block of a request that other instances kept getting ahead of.
    fn block_by_peers(&mut self, evaluation: &Evaluation<'_>, query: &Query<'_>) -> (usize, Block) {
        let index = evaluation.needs_sync.unwrap_or_default();
        let counter = self.counters.get_or_blank(&evaluation.matches[index]);
        let view = counter.view();
        let check = CapCheck::new(&counter, &view, query.plan);
        // Only a cap can call for a sync, so there is one.
        (index, check.block_for(check.caps[0], Cause::Queued))
    }
}
