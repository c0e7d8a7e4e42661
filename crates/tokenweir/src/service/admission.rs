//! Asking for room.

use tokenweir_core::{
    Estimate, Grant, Headers, Manner, Nanos, Refusal, Request, Subjects, Ticket, Usage,
};
use tokio::sync::oneshot;

use super::state::State;
use super::{Inner, Reservation, Service};
use crate::events::{Event, RefusedCall};
use crate::pricing::Quote;

impl Service {
    /// Admits or refuses at once, by this instance's counts and its peers' as of the last load.
    ///
    /// It ignores the request's waits. With several instances a burst can pass a limit by what they
    /// admit between two syncs; [`acquire`](Self::acquire) bounds that.
    #[inline]
    pub fn try_acquire(&self, request: &Request<'_>) -> Result<Reservation, Refusal> {
        let mut reservation = Reservation::new(&self.inner);
        match self.inner.ask(request, Manner::AtOnce, &mut reservation) {
            Ok(_) => reservation.begin(self.source, request.subjects),
            Err(refusal) => return Err(self.refused(request.subjects, refusal)),
        }
        Ok(reservation)
    }

    /// Admits or refuses, within the tolerance however many instances there are.
    ///
    /// It waits for a round trip to the store when peers could be taking the same room, and for
    /// room if the request allows that. Dropping the future gives up its place.
    pub async fn acquire(&self, request: &Request<'_>) -> Result<Reservation, Refusal> {
        let refused = |refusal| self.refused(request.subjects, refusal);
        // A reservation that lived across the wait would be copied in and out of the future.
        let (waiting, quote) = {
            let mut reservation = Reservation::new(&self.inner);
            match self.inner.ask(request, Manner::InTurn, &mut reservation).map_err(refused)? {
                Some(waiting) => (waiting, std::mem::take(&mut reservation.quote)),
                None => {
                    reservation.begin(self.source, request.subjects);
                    return Ok(reservation);
                }
            }
        };
        let grant = waiting.decision().await.map_err(refused)?;
        let mut reservation = Reservation::new(&self.inner);
        reservation.grant = grant;
        reservation.quote = quote;
        reservation.begin(self.source, request.subjects);
        Ok(reservation)
    }

    /// What [`try_acquire`](Self::try_acquire) would answer. Nothing is charged.
    pub fn check(&self, request: &Request<'_>) -> Result<Headers, Refusal> {
        let request = Request { estimate: self.estimate(request), ..*request };
        self.inner.with_ledger(|ledger, now| ledger.check(&request, now))
    }

    /// The request's estimate with the costs that admission would hold.
    pub fn estimate(&self, request: &Request<'_>) -> Estimate {
        Quote::new(&self.inner.pricer, request, self.now()).estimate
    }

    /// The one place that tells of a refusal.
    #[cold]
    pub(super) fn refused(&self, subjects: Subjects<'_>, refusal: Refusal) -> Refusal {
        if !matches!(refusal, Refusal::Invalid(_)) {
            self.inner.subscribers.publish(|| {
                Event::Refused(RefusedCall {
                    source: self.source,
                    subjects: subjects.into(),
                    refusal: refusal.clone(),
                    at: self.now(),
                })
            });
        }
        refusal
    }

    /// Whether a target has room for a request. Only provider and model rules are asked, since no
    /// choice of target relieves a user's own limit.
    pub fn route_available(&self, provider: &str, model: &str) -> bool {
        self.inner.with_ledger(|ledger, now| ledger.route_available(provider, model, now))
    }

    /// Whether any rule caps tokens.
    pub fn has_token_rules(&self) -> bool {
        self.inner.state.lock().ledger.has_token_rules()
    }

    /// Whether any rule caps cost, so that requests need a price.
    pub fn has_cost_rules(&self) -> bool {
        self.inner.state.lock().ledger.has_cost_rules()
    }

    /// Whether any rule is for this category.
    pub fn has_category(&self, name: &str) -> bool {
        self.inner.state.lock().ledger.has_category(name)
    }

    /// Whether any rule names this plan.
    pub fn has_plan(&self, name: &str) -> bool {
        self.inner.state.lock().ledger.has_plan(name)
    }
}

impl Inner {
    /// Prices a request, and admits it into an empty reservation. If it must wait, this returns its
    /// place in line instead.
    #[inline]
    pub(super) fn ask(
        &self,
        request: &Request<'_>,
        manner: Manner<'_>,
        reservation: &mut Reservation,
    ) -> Result<Option<Waiting<'_>>, Refusal> {
        let now = self.now();
        reservation.quote = Quote::new(&self.pricer, request, now);
        let request = Request { estimate: reservation.quote.estimate, ..*request };
        let grant = &mut reservation.grant;
        self.with_state_at(now, |state, now| self.ask_locked(&request, manner, grant, state, now))
    }

    /// Like [`ask`](Self::ask), for a request that has been priced.
    #[inline]
    pub(super) fn ask_locked(
        &self,
        request: &Request<'_>,
        manner: Manner<'_>,
        grant: &mut Grant,
        state: &mut State,
        now: Nanos,
    ) -> Result<Option<Waiting<'_>>, Refusal> {
        Ok(state.ledger.admit(request, manner, grant, now)?.map(|ticket| {
            let (listener, answer) = oneshot::channel();
            state.listeners.insert(ticket, listener);
            Waiting { inner: self, ticket: Some(ticket), answer }
        }))
    }
}

/// A request's place in line, which it gives up when this is dropped.
pub(super) struct Waiting<'a> {
    inner: &'a Inner,
    ticket: Option<Ticket>,
    answer: oneshot::Receiver<Result<Grant, Refusal>>,
}

impl Waiting<'_> {
    pub(super) async fn decision(mut self) -> Result<Grant, Refusal> {
        let decision = (&mut self.answer).await.unwrap_or(Err(Refusal::STOPPING));
        self.ticket = None;
        decision
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        self.inner.with_state(|state, now| {
            state.ledger.cancel(ticket);
            state.listeners.remove(&ticket);
            if let Ok(Ok(grant)) = self.answer.try_recv() {
                state.ledger.settle(grant, &Usage::default(), now);
            }
        });
    }
}
