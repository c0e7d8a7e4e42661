//! The price of one call, from its estimate to its usage.

use std::sync::Arc;

use tokenweir_core::{Estimate, Money, Request, Time, Usage};

use super::tariff::{Tariff, TariffKey};
use super::{Bill, Cost, Pricer};

/// A request's estimate with its costs, and what it takes to price that request's usage later.
#[derive(Clone, Debug, Default)]
pub struct Quote {
    /// Its `input_cost` is `None` if a cost rule must refuse the request.
    pub estimate: Estimate,
    tariff: Option<Arc<Tariff>>,
    /// Whether the estimate's cost rests on a guessed price.
    pub(crate) is_guess: bool,
}

impl Quote {
    /// Prices a request's estimate, unless that states its cost or says that it has none.
    #[inline(always)]
    pub fn new(pricer: &Pricer, request: &Request<'_>, now: Time) -> Self {
        let Request { subjects, mut estimate, .. } = *request;
        let key = TariffKey {
            provider: subjects.provider,
            model: subjects.model,
            ..TariffKey::default()
        };
        let tariff = pricer.tariff(key, now);
        let mut is_guess = false;
        if estimate.input_cost.is_some() && !estimate.states_cost() {
            is_guess = tariff.as_ref().is_some_and(|tariff| tariff.is_guess);
            // A request that tells neither a model nor tokens may still state a cost as it settles.
            let is_blank = key.model.is_empty()
                && estimate.input_tokens == 0
                && estimate.max_output_tokens == 0;
            match tariff.as_ref().and_then(|tariff| costs(tariff, &estimate, now)) {
                Some([input, output]) => {
                    estimate = estimate.costing(input.as_nanos(), output.as_nanos());
                    if estimate.is_free {
                        estimate.is_priced_at_zero = tariff.as_ref().is_some_and(|it| it.is_free);
                    }
                }
                None if is_blank => {}
                None => estimate.input_cost = None,
            }
        }
        Self { estimate, tariff, is_guess }
    }

    /// Writes the call's cost into its bill. Returns false if it has no price.
    #[inline(always)]
    pub(crate) fn price(&self, pricer: &Pricer, bill: &mut Bill<'_>, now: Time) -> bool {
        if !bill.needs_price() {
            return true;
        }
        let cost = if bill.report.is_none() && bill.model.is_empty() {
            self.tariff.as_ref().and_then(|tariff| pricer.cost_by(tariff, bill, now))
        } else {
            let asked = self.tariff.as_ref().map(|tariff| tariff.key()).unwrap_or_default();
            pricer.cost_as_served(asked.provider, asked.model, bill, now)
        };
        bill.set_cost(cost.or_else(|| self.cost_in_proportion(&bill.usage).map(Cost::from)))
    }

    /// Prices tokens at the rates that the estimate's cost implies.
    fn cost_in_proportion(&self, usage: &Usage) -> Option<Money> {
        if !self.estimate.states_cost() {
            return None;
        }
        let Estimate { input_tokens, max_output_tokens, max_output_cost, .. } = self.estimate;
        let input_cost = self.estimate.input_cost?;
        let whole_cost = input_cost.saturating_add(max_output_cost);
        if input_tokens == 0 || max_output_tokens == 0 || input_cost == 0 || max_output_cost == 0 {
            // One side has no rate of its own, so all tokens take the average.
            return Some(Money::from_nanos(match input_tokens.saturating_add(max_output_tokens) {
                0 => whole_cost,
                estimated => share(whole_cost, usage.total_tokens(), estimated),
            }));
        }
        let input = share(input_cost, usage.input_tokens, input_tokens);
        let output = share(max_output_cost, usage.output_tokens, max_output_tokens);
        Some(Money::from_nanos(input.saturating_add(output)))
    }
}

/// What an estimate's input costs, and the most that its output can add to that.
#[inline(always)]
fn costs(tariff: &Tariff, estimate: &Estimate, now: Time) -> Option<[Money; 2]> {
    let input = tariff.cost_of_tokens(&Usage::tokens(estimate.input_tokens, 0), now)?;
    let most = tariff
        .cost_of_tokens(&Usage::tokens(estimate.input_tokens, estimate.max_output_tokens), now)?;
    Some([input, Money::from_nanos(most.as_nanos().saturating_sub(input.as_nanos()))])
}

/// What `used` tokens cost if `estimated` ones cost `cost`, rounded up.
fn share(cost: u64, used: u64, estimated: u64) -> u64 {
    let share = (u128::from(cost) * u128::from(used)).div_ceil(u128::from(estimated));
    share.try_into().unwrap_or(u64::MAX)
}
