//! Puts a block into the words of a refusal.

use std::sync::Arc;

use crate::counters::{Block, CapCheck, CounterRefs, Counters, Need, Terms};
use crate::{Exceeded, Headers, Length, Refusal};

/// The refusal for a block on the counter with these terms.
pub(crate) fn refusal(
    block: Block,
    terms: Terms<'_>,
    headers: Headers,
    fitting_bound: Option<u64>,
) -> Refusal {
    Refusal::Exceeded(Box::new(Exceeded {
        rule: Arc::clone(terms.rule),
        child: terms.child(),
        dimension: block.cap.dimension,
        limit: block.cap.capacity,
        observed: block.observed,
        retry_after: (block.wait != Length::FOREVER).then(|| block.wait.into()),
        cause: block.cause,
        fitting_bound,
        headers,
        refused_at: terms.now,
    }))
}

/// What these counters have left, with no request taken from them.
pub(crate) fn headers_now(
    counters: &mut Counters,
    matches: &CounterRefs<'_>,
    plan: Option<&str>,
) -> Headers {
    let mut headers = Headers::default();
    for found in matches {
        let counter = counters.get_or_blank(found);
        if !counter.terms.rule.spec().shadow {
            CapCheck::new(&counter, &counter.view(), plan).fits(&Need::NOTHING, &mut headers);
        }
    }
    headers
}
