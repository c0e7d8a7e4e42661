//! Who a request is from, and what it asks of the service.

use std::sync::Arc;

use tokenweir::route::Target;
use tokenweir::{Request, Service, Subjects};
use tokenweir_usage::Operation;

use super::caller::Caller;
use super::{ProxySettings, ProxyState};
use crate::call;
use crate::config::ProxyConfig;

/// The output that is held for a call that declares no bound.
const DEFAULT_OUTPUT_HOLD: u64 = 4096;

/// A known caller, and the settings that were in force when it came.
#[derive(Debug, Clone)]
pub struct RequestContext {
    pub proxy: Arc<ProxyState>,
    pub settings: Arc<ProxySettings>,
    pub caller: Arc<Caller>,
}

/// What a call is expected to use, wherever it is sent.
#[derive(Debug, Clone, Copy)]
pub struct TokenEstimate {
    pub operation: Operation,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl RequestContext {
    pub fn config(&self) -> &ProxyConfig {
        &self.settings.config.proxy
    }

    pub fn service(&self) -> &Service {
        &self.proxy.service
    }

    pub fn estimate(
        &self,
        operation: Operation,
        request: &tokenweir_usage::Request,
    ) -> TokenEstimate {
        let bound = match operation {
            // A session is charged response by response, and may be silent for long.
            _ if operation.is_websocket() => 0,
            _ => request.output_bound.unwrap_or(DEFAULT_OUTPUT_HOLD),
        };
        let output_tokens = self.config().output_hold(bound);
        TokenEstimate { operation, input_tokens: request.input_estimate, output_tokens }
    }

    /// What to ask of the service for sending a call to a target.
    pub fn request<'a>(&'a self, target: &'a Target, estimate: TokenEstimate) -> Request<'a> {
        let subjects = self.subjects(target);
        let config = self.config();
        let mut request = match estimate.operation {
            Operation::ResponsesSocket | Operation::FetchResponse | Operation::CancelResponse => {
                call::free_request(subjects)
            }
            operation if !operation.costs_tokens() => call::free_request(subjects),
            _ => call::request(config, subjects, estimate.input_tokens, estimate.output_tokens),
        };
        if estimate.operation == Operation::ResponsesSocket {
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
