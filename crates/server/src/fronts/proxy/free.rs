//! Calls that cost nothing. They pass every cap, and have an allowance of their own instead.

use std::num::NonZeroU64;

use http::Response;
use tokenweir::route::{Rest, RestCause, Route, RouteRefusal};
use tokenweir::{Limiter, Quota, retry_after_seconds};
use tokenweir_usage::Operation;

use super::call::Call;
use super::caller::Caller;
use super::context::RequestContext;
use super::failure::Failure;
use super::forward;
use super::upstream::{Outgoing, Reply};

/// Opening a Responses socket is free, since each of its responses is a call of its own.
pub fn is_free(operation: Operation) -> bool {
    matches!(
        operation,
        Operation::ListModels
            | Operation::CountTokens
            | Operation::FetchResponse
            | Operation::CancelResponse
            | Operation::ResponsesSocket
    )
}

/// The free calls that each user path has left on this instance.
#[derive(Debug)]
pub struct Allowance {
    per_minute: NonZeroU64,
    limiter: Limiter<String>,
}

impl Allowance {
    pub fn new(per_minute: NonZeroU64) -> Self {
        Self { per_minute, limiter: Limiter::new(Quota::per_minute(per_minute.get())) }
    }

    pub fn take(&self, caller: &Caller) -> Result<(), Failure> {
        self.limiter.allow(&caller.user_path).map_err(|throttled| {
            let wait = throttled.retry_after().unwrap_or_default();
            let message = format!(
                "rate limit exceeded for user path {}: free_calls_per_minute allows {} calls \
                 that cost nothing; retry in {}s",
                caller.user_path,
                self.per_minute,
                retry_after_seconds(wait)
            );
            Failure::rate_limited(message, Some(wait))
        })
    }
}

/// Sends a free call to each target that the caller may use, until one answers it.
///
/// Providers limit these calls apart from the others, so a 429 here rests no target.
pub async fn forward(
    context: &RequestContext,
    route: &Route,
    outgoing: &Outgoing,
) -> Result<(Call, Response<Reply>), Failure> {
    let estimate = context.estimate(outgoing.endpoint.operation, &outgoing.request);
    let mut refusal = RouteRefusal::Empty;
    let mut last_try = None;
    let mut targets: Vec<_> = route.targets().collect();
    targets.sort_by_key(|target| target.status(context.service()).rest.is_some_and(is_outage));
    for target in targets {
        let reservation = match context.service().acquire_free(context.subjects(target)) {
            Ok(reservation) => reservation,
            Err(banned) => {
                refusal = banned.into();
                continue;
            }
        };
        let call = Call::new(context, target, reservation, estimate, &outgoing.request);
        match context.settings.directory.send(target, outgoing).await {
            Ok(answer) if !forward::is_worth_failing_over(answer.status()) => {
                return Ok((call, answer));
            }
            Ok(answer) => last_try = Some(Ok((call, answer))),
            Err(error) => last_try = Some(Err(forward::unanswered(call, &error))),
        }
    }
    last_try.unwrap_or_else(|| Err(refusal.into()))
}

fn is_outage(rest: Rest) -> bool {
    rest.cause != RestCause::Throttled
}
