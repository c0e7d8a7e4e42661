//! Tries waiting requests again when the queue says that it is their turn.

use super::Ledger;
use super::reading::TOO_MANY_NEW_KEYS;
use crate::admission::{Attempt, Evaluation, Sharing};
use crate::counters::{Block, CapCheck, CounterId};
use crate::queue::Waiter;
use crate::rules::matching::Query;
use crate::{Cause, Exchange, Hold, Refusal, Request, Ticket, Time};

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
        let may_wait = !matches!(attempt.sharing, Sharing::Ignore)
            && (has_patience || self.doubts_block(evaluation));
        if let Some(block) = evaluation.block.filter(|_| !may_wait) {
            return Err(self.refuse(block, evaluation, attempt.query));
        }
        let Some(waiter) = self.queue.arrive(request, attempt.charged, self.counters.now) else {
            let refusal = Refusal::Overloaded("too many requests are waiting on this instance");
            return Err(self.count_refusal(refusal, attempt.query));
        };
        let ticket = waiter.turn.ticket;
        self.enqueue(waiter, attempt, evaluation).map(|()| ticket)
    }

    /// Has a sync see to the first pending requests, and returns the counters that it must cover.
    pub(crate) fn publish_pending(
        &mut self,
        limit: usize,
        exchange: &mut Exchange,
    ) -> Vec<CounterId> {
        let mut covered = Vec::new();
        for _ in 0..limit {
            let Some(ticket) = self.queue.next_unsent() else { break };
            match self.queue.prepare_sync(ticket, &mut self.counters, exchange) {
                Some(ids) => covered.extend(ids),
                None => self.try_again(ticket, Sharing::Slack),
            }
        }
        covered
    }

    /// Tries the requests that have waited for an exchange, now that it has been answered.
    pub(crate) fn decide_after(&mut self, exchange: &mut Exchange) {
        for (ticket, counters) in exchange.published.drain(..) {
            if self.queue.is_pending(ticket) {
                self.try_again(ticket, Sharing::Published(&counters));
            }
        }
        exchange.standing_back.drain(..).for_each(|ticket| self.queue.send_again(ticket));
        for ticket in exchange.readers.drain(..) {
            if self.queue.is_reader(ticket) {
                self.try_again(ticket, Sharing::Slack);
            }
        }
    }

    /// Falls back on the outage shares, and decides by what is in memory on every request that
    /// waits for the store.
    pub(crate) fn go_on_without_store(&mut self) {
        self.counters.cluster.degrade();
        while let Some(ticket) = { self.queue.pending().next() }.or(self.queue.first_reader()) {
            self.try_again(ticket, Sharing::Slack);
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
        let is_in_doubt = self.doubts_block(evaluation);
        let Self { counters, queue, activity, .. } = self;
        let query = attempt.query;
        let looks_again = |(_, block)| is_in_doubt && waiter.may_look_again(&block, counters.now);
        let looks_again = evaluation.block.is_some_and(looks_again);
        // A new request learns whether its own budget is spent before it stands in any line.
        let fetches = evaluation.needs_fetch && (evaluation.block.is_none() || waiter.is_new());
        if (fetches || looks_again || evaluation.block.is_none()) && !waiter.has_waited_for_store()
        {
            activity.count_wait_for_store();
        }
        if fetches {
            return queue.wait_for_fetch(waiter).then_some(()).ok_or(TOO_MANY_NEW_KEYS);
        }
        if looks_again {
            queue.look_again(waiter);
            return Ok(());
        }
        let is_waiting = match evaluation.block {
            Some((index, block)) => {
                if is_in_doubt {
                    let mut counter = counters.get_or_blank(&evaluation.matches[index]);
                    counter.watch();
                    if waiter.is_new() {
                        counter.request_sync();
                    }
                }
                queue.wait_for_room(waiter, &evaluation.matches[index], block, counters)
            }
            None => queue.wait_for_sync(waiter, evaluation.to_charge(), counters),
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
