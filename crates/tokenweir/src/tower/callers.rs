//! The layer over a [`CallerLimiter`].

use std::future::ready;
use std::sync::Arc;

use http::request::Parts;
use tokenweir_core::Usage;

use super::{Account, Admitted, Decision, LimitLayer, Rejection};
use crate::{CallerLimiter, Category};

impl LimitLayer {
    /// Limits each request by the category and the [caller key](crate::caller_key) that `identify`
    /// gives it. `None` exempts it. This needs no particular runtime.
    ///
    /// Requests of [`Category::Ai`] also need tokens left of the daily budget, and are charged what
    /// their handler reports.
    pub fn for_callers(
        limiter: Arc<CallerLimiter>,
        identify: impl Fn(&Parts) -> Option<(Category, String)> + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |head| {
            Box::pin(ready(match identify(head) {
                Some((category, caller)) => admit(&limiter, category, caller),
                None => Ok(Admitted::default()),
            }))
        })
    }
}

fn admit(limiter: &Arc<CallerLimiter>, category: Category, caller: String) -> Decision {
    let is_metered = category == Category::Ai;
    let budget = if is_metered { limiter.check_tokens(&caller) } else { Ok(()) };
    let outcome = budget.and_then(|()| limiter.allow(category, &caller));
    let limits = limiter.headers(category, &caller);
    outcome.map_err(|throttled| Rejection::throttled(throttled, &limits))?;
    let budget = || Box::new(Budget { limiter: Arc::clone(limiter), caller, charged: 0 }) as _;
    Ok(Admitted { limits, account: is_metered.then(budget) })
}

#[derive(Debug)]
struct Budget {
    limiter: Arc<CallerLimiter>,
    caller: String,
    charged: u64,
}

impl Account for Budget {
    fn report(&mut self, total: Usage) {
        let total = total.input_tokens.saturating_add(total.output_tokens);
        self.limiter.add_tokens(&self.caller, total.saturating_sub(self.charged));
        self.charged = self.charged.max(total);
    }
}
