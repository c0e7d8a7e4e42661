//! What a call asks of the limiter, and what it is charged.

use std::sync::Arc;

use tokenweir::pricing::Bill;
use tokenweir::route::Target;
use tokenweir::{
    Cause, Dimension, Exceeded, Refusal, Request, Reservation, Service, Subjects, Usage,
};
use tokenweir_usage::{Operation, Report};

use super::caller::Caller;
use super::other_models::serving_fallback;
use crate::app::{App, Settings};
use crate::call;
use crate::config::ProxyConfig;

/// The output that is held for a call that declares no bound.
const DEFAULT_OUTPUT_HOLD: u64 = 4096;
/// A hold grows by at least this much, so that a long stream seldom takes the engine's lock.
const HOLD_STEP_MIN: u64 = 256;

/// A known caller, and the settings that were in force when it came.
#[derive(Debug, Clone)]
pub struct Visit {
    pub app: Arc<App>,
    pub settings: Arc<Settings>,
    pub caller: Arc<Caller>,
}

/// What a call is expected to use, wherever it is sent.
#[derive(Debug, Clone, Copy)]
pub struct Demand {
    pub operation: Operation,
    pub input_tokens: u64,
    output_tokens: u64,
}

impl Visit {
    pub fn config(&self) -> &ProxyConfig {
        &self.settings.config.proxy
    }

    pub fn service(&self) -> &Service {
        &self.app.sources.proxy
    }

    pub fn demand(&self, operation: Operation, request: &tokenweir_usage::Request) -> Demand {
        let bound = match operation {
            // A session is charged response by response, and may be silent for long.
            _ if operation.is_websocket() => 0,
            _ => request.output_bound.unwrap_or(DEFAULT_OUTPUT_HOLD),
        };
        let output_tokens = self.config().output_hold(bound);
        Demand { operation, input_tokens: request.input_estimate, output_tokens }
    }

    /// What to ask of the limiter for sending a call to a target.
    pub fn request<'a>(&'a self, target: &'a Target, demand: Demand) -> Request<'a> {
        let subjects = self.subjects(target);
        let config = self.config();
        let mut request = match demand.operation {
            Operation::ResponsesSocket | Operation::FetchResponse | Operation::CancelResponse => {
                call::free_request(subjects)
            }
            operation if !operation.costs_tokens() => call::free_request(subjects),
            _ => call::request(config, subjects, demand.input_tokens, demand.output_tokens),
        };
        if demand.operation == Operation::ResponsesSocket {
            // Each response of this socket is a call of its own.
            request.estimate.requests = 0;
        } else if subjects.model.is_empty() && !request.estimate.is_free {
            // The provider will pick the model, so even a call with no estimate needs a price.
            if self.service().estimate(&request.tokens(1, 1)).input_cost.is_none() {
                request.estimate.input_cost = None;
            }
        }
        Request {
            max_wait: config.max_wait,
            max_wait_for_holds: config.max_wait_for_holds,
            ..request
        }
    }

    pub fn subjects<'a>(&'a self, target: &'a Target) -> Subjects<'a> {
        // Gemini takes `models/NAME` for `NAME`.
        let model = target.model().strip_prefix("models/").unwrap_or(target.model());
        self.caller.subjects().provider(target.provider()).model(model)
    }
}

/// An admitted call. Dropped unsettled, it is charged its input, which the provider probably saw.
#[derive(Debug)]
pub struct Call {
    pub visit: Visit,
    pub target: Target,
    pub reservation: Reservation,
    pub demand: Demand,
    /// The models that the provider may use in place of the target's.
    fallbacks: Vec<String>,
}

impl Call {
    pub fn new(
        visit: &Visit,
        target: &Target,
        reservation: Reservation,
        demand: Demand,
        request: &tokenweir_usage::Request,
    ) -> Self {
        Self {
            visit: visit.clone(),
            target: target.clone(),
            reservation,
            demand,
            fallbacks: request.other_models.fallbacks.clone(),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.reservation.has_ended()
    }

    /// Holds more once a stream has passed what is held for it.
    pub fn keep_up_with(&mut self, so_far: tokenweir_usage::Usage) {
        let Demand { input_tokens, output_tokens, .. } = &mut self.demand;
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
        self.visit.caller.check_key(&self.visit.app)
    }

    fn record_late(&self, report: &Report) -> Result<(), Refusal> {
        let service = self.visit.service();
        let subjects = self.visit.subjects(&self.target);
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
