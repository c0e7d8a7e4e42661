//! An admitted request, and the one place where it ends.

use std::sync::Arc;

use tokenweir_core::{
    Comeback, Estimate, Headers, Hold, Ledger, Manner, OwnedSubjects, RefundTo, Refusal, Request,
    Subjects, Time, Usage, Way,
};

use super::Engine;
use crate::events::{Charge, Ending, Event, Origin};
use crate::pricing::{Bill, Quote};

/// An admitted request, which keeps its slots and its hold until it ends.
///
/// If it is dropped without being settled or released, it is charged its input estimate, since the
/// provider probably was called.
#[derive(Debug)]
#[must_use = "dropping a reservation ends it"]
pub struct Reservation {
    engine: Arc<Engine>,
    /// It is empty once the reservation has ended.
    pub(super) hold: Hold,
    pub(super) quote: Quote,
    /// What its events will tell. It is kept only while somebody listens, and until the end.
    event_context: Option<Box<EventContext>>,
    has_ended: bool,
}

#[derive(Debug)]
struct EventContext {
    origin: Origin,
    subjects: OwnedSubjects,
}

impl Reservation {
    /// An empty reservation, for admission to fill.
    #[inline]
    pub(super) fn new(engine: &Arc<Engine>) -> Self {
        Self {
            engine: Arc::clone(engine),
            hold: Hold::default(),
            quote: Quote::default(),
            event_context: None,
            has_ended: false,
        }
    }

    /// Notes that the request has been admitted just now.
    #[inline]
    pub(super) fn begin(&mut self, source: &'static str, subjects: Subjects<'_>) {
        if self.engine.subscribers.has_any() {
            let origin = self.origin(source, self.engine.now());
            self.event_context = Some(Box::new(EventContext { origin, subjects: subjects.into() }));
        }
    }

    pub(super) fn origin(&self, source: &'static str, began_at: Time) -> Origin {
        let estimate = &self.quote.estimate;
        Origin {
            source,
            began_at,
            requests: estimate.requests,
            max_output_tokens: estimate.max_output_tokens,
            is_price_guessed: self.quote.is_guess,
        }
    }

    /// What the matching rules had left when it was admitted.
    pub fn headers(&self) -> Headers {
        self.hold.headers()
    }

    /// What it was admitted with.
    pub fn estimate(&self) -> &Estimate {
        &self.quote.estimate
    }

    /// Whether it has not ended, and a matching rule caps tokens, cost or concurrency.
    pub fn needs_settling(&self) -> bool {
        !self.has_ended && self.hold.needs_settling()
    }

    /// Whether it has been settled or released.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Frees the slots and the hold, and charges what was used. Only the first ending counts.
    ///
    /// Usage that states no cost is priced by the request's model; see [`pricing`](crate::pricing).
    #[inline]
    pub fn settle<'a>(&mut self, used: impl Into<Bill<'a>>) {
        self.finish(&mut used.into(), Ending::Settled);
    }

    /// Frees the slots and the hold, and charges no tokens. Only the first ending counts.
    #[inline]
    pub fn release(&mut self) {
        self.settle(Usage::default());
    }

    /// Releases a call that no provider has served. Rates still count its request, and the budgets
    /// of its path and its caller get that back. Its event counts none, and so neither does history.
    pub fn release_unserved(&mut self) {
        self.refund_requests(RefundTo::CallersBudgets);
        if let Some(event_context) = &mut self.event_context {
            event_context.origin.requests = 0;
        }
        self.release();
    }

    /// Frees the slots of a call that has ended but whose usage is still to come. It keeps its hold.
    pub fn free_slots(&mut self) {
        self.engine.with_ledger(|ledger, now| ledger.free_slots(&mut self.hold, now));
    }

    pub(super) fn refund_requests(&mut self, to: RefundTo) {
        let requests = self.quote.estimate.requests;
        self.engine
            .with_ledger(|ledger, now| ledger.refund_requests(&self.hold, requests, to, now));
    }

    /// Releases a call whose usage nobody will tell. Its event has the input estimate.
    pub fn release_unmetered(&mut self) {
        let event_context = self.event_context.take();
        self.release();
        if let Some(event_context) = event_context {
            let bill = self.hold.abandoned().into();
            let began_at = event_context.origin.began_at;
            self.announce(*event_context, &bill, Ending::Unmetered, began_at);
        }
    }

    /// Ends the call as dropping it would, and returns the input estimate that it is charged.
    pub(crate) fn abandon(&mut self) -> Usage {
        let usage = self.hold.abandoned();
        self.finish(&mut usage.into(), Ending::Dropped);
        usage
    }

    /// Raises the hold to cover what a stream has used so far.
    pub fn grow_hold(&mut self, so_far: Usage) {
        self.with_priced(&mut so_far.into(), self.engine.now(), Ledger::grow_hold);
    }

    /// Charges part of a session's usage and keeps its slots. It refuses once a cap on tokens or
    /// cost is spent, and the session should then end.
    pub fn record<'a>(&mut self, used: impl Into<Bill<'a>>) -> Result<(), Refusal> {
        let mut bill = used.into();
        let now = self.engine.now();
        let verdict = self.with_priced(&mut bill, now, Ledger::charge_part);
        if let Some(event_context) = &self.event_context
            && bill.usage != Usage::default()
        {
            let origin = Origin::unreserved(event_context.origin.source, now);
            let part = EventContext { origin, subjects: event_context.subjects.clone() };
            self.announce(part, &bill, Ending::Partial, now);
        }
        verdict
    }

    /// The usage with its cost by this call's prices. It is unchanged if it has no price.
    pub fn price<'a>(&self, used: impl Into<Bill<'a>>) -> Usage {
        let mut bill = used.into();
        self.quote.price(&self.engine.pricer, &mut bill, self.engine.now());
        bill.usage
    }

    /// Moves the request to another target.
    ///
    /// Rules that match both keep their one charge. Those of the old target alone are released, and
    /// still count its request. Those of the new one alone must admit it, or nothing changes.
    pub async fn switch_to(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let mut next = Self::new(&self.engine);
        let manner = Manner::AfterHold(&self.hold);
        if let Some(waiting) = self.engine.admit(request, manner, &mut next)? {
            next.hold = waiting.decision().await?;
        }
        self.go_on_as(next, request.subjects);
        Ok(())
    }

    /// Like [`switch_to`](Self::switch_to), for a call that a provider has sent back. It waits,
    /// without its slots, for the earliest way that has room, and tells which that is.
    #[doc(hidden)]
    pub async fn switch_to_any(
        &mut self,
        ways: &[Way<'_>],
        comeback: Comeback,
    ) -> Result<usize, Refusal> {
        let mut next = Self::new(&self.engine);
        let admit = |ledger: &mut Ledger, ways: &[Way<'_>], hold: &mut Hold, now| {
            ledger.admit_again(ways, comeback, &mut self.hold, hold, now)
        };
        let way = self.engine.admit_any(ways, 0, admit, &mut next).await?;
        self.go_on_as(next, ways[way].request.subjects);
        Ok(way)
    }

    fn go_on_as(&mut self, mut next: Self, subjects: Subjects<'_>) {
        // It is still one call, which its listeners hear of once, at its last target.
        next.event_context = self.event_context.take();
        if let Some(event_context) = &mut next.event_context {
            event_context.subjects = subjects.into();
        }
        // The old reservation must end second, or its room would be free for a moment.
        std::mem::replace(self, next).release();
    }

    /// Passes the duty to settle, and to tell of it, on to a lease.
    pub(super) fn hand_over(&mut self) -> Hold {
        self.has_ended = true;
        self.event_context = None;
        self.hold.take()
    }

    /// Ends the call, however that came about.
    #[inline]
    fn finish(&mut self, bill: &mut Bill<'_>, ending: Ending) {
        self.has_ended = true;
        if !self.needs_finish() {
            return;
        }
        let now = self.engine.now();
        self.with_priced(bill, now, Ledger::settle);
        if let Some(event_context) = self.event_context.take() {
            self.announce(*event_context, bill, ending, now);
        }
    }

    /// Whether a counter or a listener has yet to hear of the end.
    #[inline]
    fn needs_finish(&self) -> bool {
        !self.hold.is_empty() || self.event_context.is_some()
    }

    /// Prices a bill before it takes the lock, and then has `act` apply that usage to the hold.
    #[inline(always)]
    fn with_priced<R>(
        &mut self,
        bill: &mut Bill<'_>,
        now: Time,
        act: impl FnOnce(&mut Ledger, &mut Hold, &Usage, Time) -> R,
    ) -> R {
        let Self { engine, hold, quote, .. } = self;
        let has_price = quote.price(&engine.pricer, bill, now);
        engine.with_state_at(now, |state, now| {
            if !has_price && state.ledger.caps_cost_of_hold(hold) {
                bill.usage = engine.pricer.at_last_resort(bill.usage);
            }
            act(&mut state.ledger, hold, &bill.usage, now)
        })
    }

    #[inline(never)]
    fn announce(&self, context: EventContext, bill: &Bill<'_>, ending: Ending, now: Time) {
        let charge = || Charge::new(context.origin, context.subjects, bill, ending, now);
        self.engine.subscribers.publish(|| Event::Charged(charge()));
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        if self.needs_finish() {
            self.abandon();
        }
    }
}
