//! Admission: every matching rule is charged, or none.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::judge::{Ask, Block, Judge};
use super::{Admission, CounterIds, Grant, Ledger, Places, Ticket};
use crate::books::{CounterId, Flags, Place};
use crate::matching::{Purpose, Query};
use crate::{
    Amounts, Cause, Dimension, Estimate, Exceeded, Headers, Health, Nanos, OnStoreOutage,
    RecentRefusal, Refusal, Request, Rule, Scope, Subjects, Unmatched,
};

const RECENT_REFUSALS: usize = 200;

/// One try at admitting a request.
#[derive(Debug)]
pub(super) struct Attempt<'a> {
    pub query: &'a Query<'a>,
    pub estimate: &'a Estimate,
    pub ask: Ask,
    /// Its place in line, if it has waited.
    pub ticket: Option<Ticket>,
    /// The counters that admitted it for an earlier target.
    pub charged: &'a [CounterId],
    pub sharing: Sharing<'a>,
}

/// What a request does about its peers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sharing<'a> {
    /// It goes by what is in memory.
    Ignore,
    /// It needs a sync unless it fits the slack.
    Slack,
    /// A sync has told the peers that it wants room on these counters.
    Published(&'a [CounterId]),
}

/// What the counters say of an attempt.
#[derive(Debug, Default)]
pub(super) struct Verdict {
    /// The place that blocks longest.
    pub block: Option<(usize, Block)>,
    /// A place that cannot admit before a sync, or before another.
    pub unsure: Option<usize>,
    pub headers: Headers,
    /// The places that are not to be charged, with the reason if it is a shadow rule's refusal.
    skipped: SmallVec<[(usize, Option<Dimension>); 2]>,
    is_matched: bool,
    needs_settling: bool,
}

impl Verdict {
    fn note(&mut self, place: usize, block: Option<Block>) {
        if let Some(block) = block
            && self.block.is_none_or(|(_, longest)| block.wait > longest.wait)
        {
            self.block = Some((place, block));
        }
    }

    pub fn skips(&self, place: usize) -> bool {
        self.skipped.iter().any(|(skipped, _)| *skipped == place)
    }
}

impl<'a> Attempt<'a> {
    #[inline]
    pub fn new(query: &'a Query<'a>, estimate: &'a Estimate, sharing: Sharing<'a>) -> Self {
        Self { query, estimate, ask: Ask::new(estimate), ticket: None, charged: &[], sharing }
    }
}

impl Ledger {
    /// Admits or refuses by what is in memory, without waiting for room or for the store.
    #[inline]
    pub fn try_acquire(&mut self, request: &Request<'_>, now: Nanos) -> Result<Grant, Refusal> {
        self.advance(now);
        let query = Query::new(&request.subjects)?;
        let attempt = Attempt::new(&query, &request.estimate, Sharing::Ignore);
        let mut places = Places::new();
        let verdict =
            self.assess(&attempt, &mut places).map_err(|why| self.refused(why, &query))?;
        match verdict.block {
            None => Ok(self.commit(&attempt, &places, &verdict)),
            Some((place, block)) => Err(self.refuse(&attempt, &places, place, block)),
        }
    }

    /// Admits or refuses, or has the request wait: for room if it allows that, and for a round
    /// trip to the store if other instances could be taking the same room.
    #[inline]
    pub fn acquire(&mut self, request: &Request<'_>, now: Nanos) -> Admission {
        self.acquire_beside(&Grant::default(), request, now)
    }

    /// Like [`acquire`](Self::acquire), for a request that moves on to another target. Counters
    /// that `earlier` was charged to are not asked again. If it is admitted, settle `earlier` with
    /// no usage.
    #[inline]
    pub fn acquire_beside(
        &mut self,
        earlier: &Grant,
        request: &Request<'_>,
        now: Nanos,
    ) -> Admission {
        self.advance(now);
        let query = match Query::new(&request.subjects) {
            Ok(query) => query,
            Err(error) => return Admission::Decided(Err(error.into())),
        };
        let attempt = Attempt::new(&query, &request.estimate, Sharing::Slack);
        let attempt = Attempt { charged: &earlier.counters, ..attempt };
        let mut places = Places::new();
        match self.assess(&attempt, &mut places) {
            Err(refusal) => Admission::Decided(Err(self.refused(refusal, &query))),
            Ok(verdict @ Verdict { block: None, unsure: None, .. }) => {
                Admission::Decided(Ok(self.commit(&attempt, &places, &verdict)))
            }
            Ok(verdict) => self.hold_up(request, &attempt, &places, &verdict),
        }
    }

    /// What [`try_acquire`](Self::try_acquire) would answer. Nothing is charged or counted.
    pub fn check(&mut self, request: &Request<'_>, now: Nanos) -> Result<Headers, Refusal> {
        self.advance(now);
        let query = Query::new(&request.subjects)?;
        let attempt = Attempt::new(&query, &request.estimate, Sharing::Ignore);
        let mut places = Places::new();
        match self.assess(&attempt, &mut places)?.block {
            None => Ok(self.headers_now(&places, query.plan)),
            Some((place, block)) => Err(self.exceeded(&places, place, block, query.plan)),
        }
    }

    /// Whether the provider's and the model's own rules have room for a request.
    pub fn route_available(&mut self, provider: &str, model: &str, now: Nanos) -> bool {
        self.advance(now);
        let Ok(query) = Query::new(&Subjects { provider, model, ..Subjects::default() }) else {
            return false;
        };
        let estimate = Estimate::default();
        let mut places = Places::new();
        self.locate(&query, Purpose::Browsing, &mut places);
        let verdict = self.weigh(&Attempt::new(&query, &estimate, Sharing::Ignore), &places);
        verdict.is_ok_and(|verdict| verdict.block.is_none())
    }

    #[inline(always)]
    pub(super) fn assess<'a>(
        &mut self,
        attempt: &Attempt<'a>,
        places: &mut Places<'a>,
    ) -> Result<Verdict, Refusal> {
        self.check_plan(attempt.query)?;
        self.locate(attempt.query, Purpose::Admission, places);
        let verdict = self.weigh(attempt, places)?;
        let policy = &self.books.policy;
        if !verdict.is_matched && policy.unmatched == Unmatched::Refuse {
            return Err(Refusal::Unmatched);
        }
        let refuses_outages = policy.on_store_outage == OnStoreOutage::Refuse;
        match self.books.cluster.health {
            Health::Degraded if refuses_outages && verdict.is_matched => Err(Refusal::StoreOutage),
            Health::Closed => Err(Refusal::STOPPING),
            _ => Ok(verdict),
        }
    }

    #[inline(always)]
    fn weigh(&mut self, attempt: &Attempt<'_>, places: &Places<'_>) -> Result<Verdict, Refusal> {
        let Attempt { query, ask, estimate, .. } = attempt;
        let mut verdict = Verdict::default();
        for (index, place) in places.iter().enumerate() {
            let open = self.books.look(place);
            let (rule, judge) = (&open.terms.rule, Judge::new(&open, query.plan));
            let block = judge.block(ask, &Amounts::ZERO);
            verdict.needs_settling |= rule.needs_settling();
            if rule.spec().shadow {
                // Left uncharged, it sees what it would see if it were enforced.
                if (block.is_some() || rule.spec().deny) && !attempt.charged.contains(&open.id) {
                    verdict.skipped.push((index, block.map(|block| block.cap.dimension)));
                }
                continue;
            }
            verdict.is_matched = true;
            if rule.spec().deny {
                return Err(Refusal::Denied(Arc::clone(rule)));
            }
            if estimate.input_cost.is_none() && judge.moment.per_period[Dimension::Cost] > 0 {
                return Err(Refusal::Unpriced(Arc::clone(rule)));
            }
            if attempt.charged.contains(&open.id) {
                judge.report(0, &Amounts::ZERO, &mut verdict.headers);
                continue;
            }
            judge.report(ask.requests, &ask.hold, &mut verdict.headers);
            verdict.note(index, block);
            if open.has(Flags::QUEUED) {
                verdict.note(index, self.waiters.block_behind(open.id, attempt, &judge));
            }
            if !open.cluster.has_company() {
                continue;
            }
            if open.cluster.is_rationed() && block.is_none() {
                verdict.note(index, judge.rationed(&open, ask));
            }
            let is_sure = match attempt.sharing {
                Sharing::Ignore => true,
                Sharing::Published(counters) if counters.contains(&open.id) => {
                    judge.block(ask, &judge.view.pending).is_none()
                }
                _ => judge.fits_slack(&open, ask),
            };
            if !is_sure {
                verdict.unsure = Some(index);
            }
        }
        Ok(verdict)
    }

    #[inline(always)]
    pub(super) fn commit(
        &mut self,
        attempt: &Attempt<'_>,
        places: &Places<'_>,
        verdict: &Verdict,
    ) -> Grant {
        let Attempt { query, ask, .. } = attempt;
        self.stats.admitted += 1;
        self.stats.unmatched += u64::from(!verdict.is_matched);
        for (place, dimension) in &verdict.skipped {
            self.books.adopt_plan(&places[*place], query.plan);
            let rule = Arc::clone(self.books.rule(places[*place].slot));
            self.remember_refusal(rule, query, *dimension);
        }
        // What is confirmed during a recovery still comes out of the outage share.
        let published = match attempt.sharing {
            Sharing::Published(counters) if !self.books.cluster.is_rationed() => counters,
            _ => &[],
        };
        let mut counters = CounterIds::new();
        for (_, place) in places.iter().enumerate().filter(|(index, _)| !verdict.skips(*index)) {
            let Some(mut open) = self.books.keep(place) else {
                self.books.slots[place.slot].stats.untracked += 1;
                continue;
            };
            counters.push(open.id);
            if attempt.charged.contains(&open.id) {
                open.rehold(Amounts::ZERO, ask.hold);
            } else {
                open.counter.plan = open.terms.rule.plan_index(query.plan);
                open.admit(ask.requests, ask.hold, published.contains(&open.id));
            }
        }
        let (abandoned, headers) = (attempt.estimate.abandoned(), verdict.headers);
        Grant {
            counters,
            hold: ask.hold,
            abandoned,
            headers,
            needs_settling: verdict.needs_settling,
        }
    }

    #[inline(never)]
    pub(super) fn refuse(
        &mut self,
        attempt: &Attempt<'_>,
        places: &Places<'_>,
        place: usize,
        block: Block,
    ) -> Refusal {
        places.iter().for_each(|place| self.books.adopt_plan(place, attempt.query.plan));
        let refusal = self.exceeded(places, place, block, attempt.query.plan);
        self.refused(refusal, attempt.query)
    }

    /// Counts a refusal.
    pub(super) fn refused(&mut self, refusal: Refusal, query: &Query<'_>) -> Refusal {
        self.stats.refused += u64::from(!matches!(refusal, Refusal::Invalid(_)));
        match &refusal {
            Refusal::Exceeded(exceeded) => {
                self.remember_refusal(Arc::clone(&exceeded.rule), query, Some(exceeded.dimension));
            }
            Refusal::Denied(rule) | Refusal::Unpriced(rule) => {
                self.remember_refusal(Arc::clone(rule), query, None);
            }
            Refusal::Unmatched => self.stats.unmatched += 1,
            _ => {}
        }
        refusal
    }

    fn remember_refusal(
        &mut self,
        rule: Arc<Rule>,
        query: &Query<'_>,
        dimension: Option<Dimension>,
    ) {
        if let Some(slot) = self.books.slot_of(rule.id()) {
            self.books.slots[slot].stats.refused += 1;
        }
        if self.recent_refusals.len() == RECENT_REFUSALS {
            self.recent_refusals.pop_back();
        }
        let who = if rule.scope() == Scope::Category { &query.caller } else { &query.path };
        let refusal =
            RecentRefusal { at: self.books.now, rule, who: who.as_ref().into(), dimension };
        self.recent_refusals.push_front(refusal);
    }

    fn exceeded(
        &mut self,
        places: &Places<'_>,
        place: usize,
        block: Block,
        plan: Option<&str>,
    ) -> Refusal {
        let Place { slot, key, .. } = places[place];
        let headers = self.headers_now(places, plan);
        block.into_refusal(self.books.rule(slot), key, headers)
    }

    fn headers_now(&mut self, places: &Places<'_>, plan: Option<&str>) -> Headers {
        let mut headers = Headers::default();
        for place in places {
            let open = self.books.look(place);
            if !open.terms.rule.spec().shadow {
                Judge::new(&open, plan).report(0, &Amounts::ZERO, &mut headers);
            }
        }
        headers
    }
}

impl Block {
    pub(super) fn into_refusal(self, rule: &Arc<Rule>, key: &str, headers: Headers) -> Refusal {
        let Self { cap, observed, wait, cause } = self;
        Refusal::Exceeded(Box::new(Exceeded {
            rule: Arc::clone(rule),
            child: rule.child_of(key),
            dimension: cap.dimension,
            limit: cap.capacity,
            observed,
            retry_after: (cause != Cause::TooLarge).then(|| Duration::from_nanos(wait)),
            cause,
            headers,
        }))
    }
}
