//! An admitted call, and how its reservation ends.

use tokenweir::pricing::Bill;
use tokenweir::route::Target;
use tokenweir::{Cause, Dimension, Exceeded, Refusal, Reservation, Usage};
use tokenweir_usage::Report;

use super::context::{RequestContext, TokenEstimate};
use super::other_models::serving_fallback;
use crate::call;

/// A hold grows by at least this much, so that a long stream seldom takes the engine's lock.
const HOLD_STEP_MIN: u64 = 256;

/// An admitted call. Dropped unsettled, it is charged its input, which the provider probably saw.
#[derive(Debug)]
pub struct Call {
    pub context: RequestContext,
    pub target: Target,
    pub reservation: Reservation,
    pub estimate: TokenEstimate,
    /// The models that the provider may use in place of the target's.
    fallbacks: Vec<String>,
}

impl Call {
    pub fn new(
        context: &RequestContext,
        target: &Target,
        reservation: Reservation,
        estimate: TokenEstimate,
        request: &tokenweir_usage::Request,
    ) -> Self {
        Self {
            context: context.clone(),
            target: target.clone(),
            reservation,
            estimate,
            fallbacks: request.other_models.fallbacks.clone(),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.reservation.has_ended()
    }

    /// Holds more once a stream has passed what is held for it.
    pub fn keep_up_with(&mut self, so_far: tokenweir_usage::Usage) {
        let TokenEstimate { input_tokens, output_tokens, .. } = &mut self.estimate;
        if so_far.output_tokens <= *output_tokens && so_far.input_tokens <= *input_tokens {
            return;
        }
        *input_tokens = so_far.input_tokens.max(*input_tokens);
        if so_far.output_tokens > *output_tokens {
            let step = HOLD_STEP_MIN.max(so_far.output_tokens / 8);
            *output_tokens = so_far.output_tokens.saturating_add(step);
        }
        self.reservation.grow_hold(Usage::tokens(*input_tokens, *output_tokens));
    }

    /// Ends the call: frees its slot and hold, and charges the report. Only the first time counts.
    pub fn settle(&mut self, report: &Report) {
        self.reservation.settle(bill(&self.target, &self.fallbacks, report));
    }

    /// What settling with this report charges.
    pub fn price(&self, report: &Report) -> Usage {
        self.reservation.price(bill(&self.target, &self.fallbacks, report))
    }

    /// Ends a call that costs its request and no tokens.
    pub fn release(&mut self) {
        self.reservation.release();
    }

    /// Charges one response of a session. Fails once a cap on tokens or cost is spent.
    pub fn charge(&mut self, report: &Report) -> Result<(), Refusal> {
        match self.is_settled() {
            false => self.reservation.record(report)?,
            true => self.record_late(report)?,
        }
        self.context.caller.check_key(&self.context.proxy)
    }

    fn record_late(&self, report: &Report) -> Result<(), Refusal> {
        let service = self.context.service();
        let subjects = self.context.subjects(&self.target);
        service.record(subjects, report)?;
        let is_spent = |exceeded: &Exceeded| {
            exceeded.cause == Cause::Spent && exceeded.dimension != Dimension::Requests
        };
        let refusal = service.check(&call::free_request(subjects)).err();
        refusal.filter(|refusal| refusal.exceeded().is_some_and(is_spent)).map_or(Ok(()), Err)
    }
}

/// A fallback that has served the call is the model to price by.
fn bill<'a>(asked: &Target, fallbacks: &'a [String], report: &'a Report) -> Bill<'a> {
    Bill::from(report).model(serving_fallback(asked, fallbacks, report).unwrap_or_default())
}
