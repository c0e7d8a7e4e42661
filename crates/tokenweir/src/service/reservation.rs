//! An admitted request.

use std::sync::Arc;

use tokenweir_core::{Grant, Headers, Refusal, Request, Usage};

use super::Inner;

/// An admitted request, which keeps its slots and its hold until it ends.
///
/// If it is dropped without being settled or released, it is charged its input estimate, since the
/// provider probably was called.
#[derive(Debug)]
#[must_use = "dropping a reservation ends it"]
pub struct Reservation {
    inner: Arc<Inner>,
    grant: Option<Grant>,
    headers: Headers,
}

impl Reservation {
    #[inline]
    pub(super) fn new(inner: &Arc<Inner>, grant: Grant) -> Self {
        Self { inner: Arc::clone(inner), headers: grant.headers(), grant: Some(grant) }
    }

    /// What the matching rules had left when it was admitted.
    pub fn headers(&self) -> Headers {
        self.headers
    }

    /// Whether it has not ended, and a matching rule caps tokens, cost or concurrency.
    pub fn needs_settling(&self) -> bool {
        self.grant.as_ref().is_some_and(Grant::needs_settling)
    }

    /// Frees the slots and the hold, and charges what was used. Only the first ending counts.
    #[inline]
    pub fn settle(&mut self, usage: Usage) {
        if let Some(grant) = self.end() {
            self.inner.with_ledger(|ledger, now| ledger.settle(grant, &usage, now));
        }
    }

    /// Frees the slots and the hold, and charges no tokens. Only the first ending counts.
    #[inline]
    pub fn release(&mut self) {
        self.settle(Usage::default());
    }

    /// Raises the hold to cover what a stream has used so far.
    pub fn grow_hold(&mut self, so_far: Usage) {
        if let Some(grant) = &mut self.grant {
            self.inner.with_ledger(|ledger, now| ledger.grow_hold(grant, &so_far, now));
        }
    }

    /// Charges part of a session's usage and keeps its slots. It refuses once a cap on tokens or
    /// cost is spent, and the session should then end.
    pub fn record(&mut self, usage: Usage) -> Result<(), Refusal> {
        let Some(grant) = &mut self.grant else { return Ok(()) };
        self.inner.with_ledger(|ledger, now| ledger.charge_part(grant, &usage, now))
    }

    /// Moves the request to another target.
    ///
    /// Rules that match both keep their one charge. Those of the old target alone are released, and
    /// still count its request. Those of the new one alone must admit it, or nothing changes.
    pub async fn switch_to(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let next = self.inner.acquire(self.grant.as_ref(), request).await?;
        // The old reservation must end second, or its room would be free for a moment.
        let next = Self::new(&self.inner, next);
        std::mem::replace(self, next).release();
        Ok(())
    }

    /// Takes the duty to settle from this reservation.
    #[inline]
    pub(super) fn end(&mut self) -> Option<Grant> {
        self.grant.take()
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        if let Some(grant) = &self.grant {
            self.settle(grant.abandoned());
        }
    }
}
