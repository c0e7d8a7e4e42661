//! Wording and counting refusals.

use std::sync::Arc;
use std::time::Duration;

use super::judge::{Ask, Block, Judge, NEVER};
use super::weigh::Attempt;
use super::{Ledger, Places};

use crate::books::Terms;
use crate::matching::Query;
use crate::{Dimension, Exceeded, Headers, RecentRefusal, Refusal, Rule, Scope};

const RECENT_REFUSALS: usize = 200;

impl Ledger {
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

    pub(super) fn remember_refusal(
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

    pub(super) fn exceeded(
        &mut self,
        places: &Places<'_>,
        place: usize,
        block: Block,
        plan: Option<&str>,
    ) -> Refusal {
        let headers = self.headers_now(places, plan);
        block.into_refusal(self.books.terms(&places[place]), headers)
    }

    pub(super) fn headers_now(&mut self, places: &Places<'_>, plan: Option<&str>) -> Headers {
        let mut headers = Headers::default();
        for place in places {
            let open = self.books.look(place);
            if !open.terms.rule.spec().shadow {
                Judge::new(&open, &open.view(), plan).report(&Ask::NOTHING, &mut headers);
            }
        }
        headers
    }
}

impl Block {
    pub(super) fn into_refusal(self, terms: Terms<'_>, headers: Headers) -> Refusal {
        let Self { cap, observed, wait, cause } = self;
        Refusal::Exceeded(Box::new(Exceeded {
            rule: Arc::clone(terms.rule),
            child: terms.child(),
            dimension: cap.dimension,
            limit: cap.capacity,
            observed,
            retry_after: (wait != NEVER).then(|| Duration::from_nanos(wait)),
            cause,
            headers,
        }))
    }
}
