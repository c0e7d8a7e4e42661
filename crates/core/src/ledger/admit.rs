//! Admission: every matching rule is charged, or none.

use std::sync::Arc;

use super::weigh::{Attempt, Sharing, Verdict};
use super::{Grant, Ledger, Ticket};
use crate::matching::{Purpose, Query};
use crate::{Amounts, Estimate, Headers, Nanos, Refusal, Request, Subjects};

/// How a request is to be admitted.
#[derive(Clone, Copy, Debug)]
pub enum Manner<'a> {
    /// By what is in memory, without waiting for room or for the store.
    AtOnce,
    /// It waits for room if it allows that, and for a round trip to the store if other instances
    /// could be taking the same room.
    InTurn,
    /// In turn, for a request that moves on to another target. Counters that this grant was charged
    /// to are not asked again. If the request is admitted, settle the grant with no usage.
    Beside(&'a Grant),
}

impl Ledger {
    /// Admits or refuses [at once](Manner::AtOnce).
    #[inline]
    pub fn try_acquire(&mut self, request: &Request<'_>, now: Nanos) -> Result<Grant, Refusal> {
        let mut grant = Grant::default();
        self.admit(request, Manner::AtOnce, &mut grant, now)?;
        Ok(grant)
    }

    /// Admits a request into an empty grant, refuses it, or gives it a ticket to wait with.
    ///
    /// A grant is large, so it is filled where it will stay.
    pub fn admit(
        &mut self,
        request: &Request<'_>,
        manner: Manner<'_>,
        grant: &mut Grant,
        now: Nanos,
    ) -> Result<Option<Ticket>, Refusal> {
        self.advance(now);
        let query = Query::new(&request.subjects)?;
        let mut attempt = Attempt::new(&query, &request.estimate, Sharing::Slack);
        match manner {
            Manner::AtOnce => attempt.sharing = Sharing::Ignore,
            Manner::InTurn => {}
            Manner::Beside(earlier) => attempt.charged = &earlier.counters,
        }
        let mut verdict = Verdict::default();
        self.assess(&attempt, &mut verdict).map_err(|refusal| self.refused(refusal, &query))?;
        if !verdict.admits() {
            return self.hold_up(request, &attempt, &verdict).map(Some);
        }
        self.commit(&attempt, &verdict, grant);
        Ok(None)
    }

    /// What [`try_acquire`](Self::try_acquire) would answer. Nothing is charged or counted.
    pub fn check(&mut self, request: &Request<'_>, now: Nanos) -> Result<Headers, Refusal> {
        self.advance(now);
        let query = Query::new(&request.subjects)?;
        let mut verdict = Verdict::default();
        self.assess(&Attempt::new(&query, &request.estimate, Sharing::Ignore), &mut verdict)?;
        match verdict.block {
            None => Ok(self.headers_now(&verdict.places, query.plan)),
            Some((place, block)) => Err(self.exceeded(&verdict.places, place, block, query.plan)),
        }
    }

    /// Whether the provider's and the model's own rules have room for a request.
    pub fn route_available(&mut self, provider: &str, model: &str, now: Nanos) -> bool {
        self.advance(now);
        let Ok(query) = Query::new(&Subjects { provider, model, ..Subjects::default() }) else {
            return false;
        };
        let (estimate, mut verdict) = (Estimate::default(), Verdict::default());
        self.locate(&query, Purpose::Browsing, &mut verdict.places);
        let attempt = Attempt::new(&query, &estimate, Sharing::Ignore);
        self.weigh(&attempt, &mut verdict).is_ok() && verdict.block.is_none()
    }

    #[inline(never)]
    pub(super) fn commit(
        &mut self,
        attempt: &Attempt<'_>,
        verdict: &Verdict<'_>,
        grant: &mut Grant,
    ) {
        let Attempt { query, ask, .. } = attempt;
        self.stats.admitted += 1;
        self.stats.unmatched += u64::from(!verdict.is_matched);
        for (place, dimension) in &verdict.skipped {
            let place = &verdict.places[*place];
            self.books.adopt_plan(place, query.plan);
            self.remember_refusal(Arc::clone(self.books.terms(place).rule), query, *dimension);
        }
        // What is confirmed during a recovery still comes out of the outage share.
        let published = match attempt.sharing {
            Sharing::Published(counters) if !self.books.cluster.is_rationed() => counters,
            _ => &[],
        };
        let has_history = !(attempt.charged.is_empty() && published.is_empty());
        for place in verdict.charged_places() {
            let mut open = match self.books.open(place.id) {
                Some(open) => open,
                None => match self.books.keep_or_count(place) {
                    Some(made) => made,
                    None => continue,
                },
            };
            grant.counters.push(open.id);
            if has_history && attempt.charged.contains(&open.id) {
                open.aside().rehold(Amounts::ZERO, ask.hold);
            } else {
                open.counter.plan = open.terms.rule.plan_index(query.plan);
                let is_known = has_history && published.contains(&open.id);
                open.admit(ask.requests, ask.hold, (!is_known).then_some(verdict.fit));
                let applied = open.terms.overrides.find(open.terms.key);
                if let Some(slot) = applied.filter(|own| !own.is_beside).map(|own| own.slot) {
                    self.books.slots[slot].stats.admitted += 1;
                }
            }
        }
        (grant.hold, grant.abandoned) = (ask.hold, attempt.estimate.abandoned());
        (grant.headers, grant.needs_settling) = (verdict.headers, verdict.needs_settling);
    }
}
