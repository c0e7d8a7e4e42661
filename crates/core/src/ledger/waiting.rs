//! Tries waiting requests again when the queue says that it is their turn.

use super::Ledger;
use crate::admission::Sharing;
use crate::counters::CounterId;
use crate::{Exchange, Hold, Refusal, Ticket, Time, WaitEnd};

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

    /// Takes in that a [`Gate`](crate::Gate) may have opened.
    pub fn wake_gate(&mut self, id: u64, now: Time) {
        self.advance(now);
        self.queue.mark_gate_ready(id);
    }

    /// Gives up a waiting request's place. It is charged nothing.
    pub fn cancel(&mut self, ticket: Ticket) {
        self.withdraw(ticket, WaitEnd::Left);
        self.serve_ready_lines();
    }

    /// Refuses every request that is waiting.
    pub fn dismiss_waiters(&mut self, refusal: &Refusal) {
        while let Some(ticket) = self.queue.oldest() {
            self.withdraw(ticket, WaitEnd::Refused);
            self.queue.decide(ticket, Err(refusal.clone()));
        }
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

    pub(crate) fn serve_ready_lines(&mut self) {
        while let Some(ticket) = self.queue.pop_ready(&mut self.counters) {
            self.try_again(ticket, Sharing::Slack);
        }
    }

    /// Tries a waiting request against the rules as they are now. It is answered, or waits on.
    fn try_again(&mut self, ticket: Ticket, sharing: Sharing<'_>) {
        let Some(waiter) = self.queue.take(ticket, &mut self.counters) else { return };
        let wait = waiter.wait;
        if let Some(decision) = self.try_ways(waiter, sharing).transpose() {
            let end = if decision.is_ok() { WaitEnd::Admitted } else { WaitEnd::Refused };
            self.activity.count_wait(wait, end, &mut self.counters);
            self.queue.decide(ticket, decision);
        }
    }

    pub(super) fn withdraw(&mut self, ticket: Ticket, end: WaitEnd) {
        let Some(mut waiter) = self.queue.take(ticket, &mut self.counters) else { return };
        self.queue.leave_convoy(&mut waiter);
        self.activity.count_wait(waiter.wait, end, &mut self.counters);
    }
}
