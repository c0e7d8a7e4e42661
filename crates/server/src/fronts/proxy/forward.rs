//! Admits a call, and sends it along its route until a target answers.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, Response, StatusCode};
use tokenweir::route::{Route, Target};
use tokenweir::{Nanos, from_timestamp};
use tokenweir_usage::{Operation, Request};

use super::call::Call;
use super::context::RequestContext;
use super::failure::Failure;
use super::upstream::{Outgoing, Reply, UpstreamError};
use super::{headers, opening, other_models, pacing};

const DEFAULT_REST: Duration = Duration::from_secs(1);
/// Daily quotas are the longest that providers ask a client to wait for.
const REST_MAX: Duration = Duration::from_secs(24 * 3600);

/// Sends a call over HTTP. The answer is the first good one, or else the last target's.
pub async fn forward(
    context: &RequestContext,
    route: &Route,
    outgoing: &Outgoing,
) -> Result<(Call, Response<Reply>), Failure> {
    let estimate = context.estimate(outgoing.endpoint.operation, &outgoing.request);
    if estimate.operation.costs_tokens() {
        other_models::check(context, route, &outgoing.request.other_models)?;
    }
    let mut choice = route.choose(context.service(), |target| context.request(target, estimate));
    let (target, reservation) = choice.acquire().await?;
    let mut call = Call::new(context, target, reservation, estimate, &outgoing.request);
    if let Some(lag) = pacing::delay(&call) {
        tokio::time::sleep(lag).await;
    }
    loop {
        call.start();
        let mut outcome = send(context, &call.target, outgoing).await;
        let is_good = match &mut outcome {
            // Looking into an answer holds it up, so that is done only if the call can move on.
            Ok(answer) if answer.status().is_success() && choice.has_untried() => {
                !opening::is_error(answer, &estimate).await
            }
            Ok(answer) => !is_worth_failing_over(answer.status()),
            Err(_) => false,
        };
        if !is_good && let Some(next) = choice.fail_over(&mut call.reservation).await {
            call.target = next.clone();
            continue;
        }
        return match outcome {
            Ok(answer) => Ok((call, answer)),
            Err(error) => Err(unanswered(call, &error)),
        };
    }
}

/// Admits a response of a socket, which is not sent at once.
pub async fn admit(
    context: &RequestContext,
    route: &Route,
    request: &Request,
) -> Result<Call, Failure> {
    context.caller.check_key(&context.proxy)?;
    other_models::check(context, route, &request.other_models)?;
    let estimate = context.estimate(Operation::Responses, request);
    let mut choice = route.choose(context.service(), |target| context.request(target, estimate));
    let (target, reservation) = choice.acquire().await?;
    Ok(Call::new(context, target, reservation, estimate, request))
}

/// Sends a call to one target, which rests if it answers 429.
pub async fn send(
    context: &RequestContext,
    target: &Target,
    outgoing: &Outgoing,
) -> Result<Response<Reply>, UpstreamError> {
    let provider = context.settings.directory.provider(target.provider());
    let outcome = provider.ok_or(UpstreamError::Unknown)?.send(outgoing, target.model()).await;
    match &outcome {
        Ok(answer) if answer.status() == StatusCode::TOO_MANY_REQUESTS => {
            let service = context.service();
            let rest = retry_after(answer.headers(), service.now()).unwrap_or(DEFAULT_REST);
            target.rest(service, rest.min(REST_MAX));
        }
        Ok(_) => {}
        Err(error) => error.log(target.provider()),
    }
    outcome
}

/// Ends a call that got no answer.
pub fn unanswered(mut call: Call, error: &UpstreamError) -> Failure {
    match error {
        // The provider may still be at work, so dropping the call charges it as cut off.
        UpstreamError::Stalled(_) => {}
        _ if error.may_have_been_served() => call.settle_input(),
        _ => call.release_unserved(),
    }
    let (status, code) = match error {
        UpstreamError::Stalled(_) => (StatusCode::GATEWAY_TIMEOUT, "provider_timeout"),
        _ => (StatusCode::BAD_GATEWAY, "provider_unreachable"),
    };
    Failure::new(status, code, format!("the provider {} {error}", call.target.provider()))
}

pub fn is_worth_failing_over(status: StatusCode) -> bool {
    // OpenRouter answers 402 once the credit is spent, and 408 when its own upstream is slow.
    matches!(status.as_u16(), 402 | 408 | 429) || status.is_server_error()
}

fn retry_after(map: &HeaderMap, now: Nanos) -> Option<Duration> {
    let seconds = |text: &str, unit: f64| {
        Duration::try_from_secs_f64(text.trim().parse::<f64>().ok()? * unit).ok()
    };
    let hint = headers::text(map, &RETRY_AFTER);
    seconds(headers::text(map, &HeaderName::from_static("retry-after-ms")), 0.001)
        .or_else(|| seconds(hint, 1.0))
        .or_else(|| {
            let date = jiff::fmt::rfc2822::parse(hint).ok()?.timestamp();
            Some(Duration::from_nanos(from_timestamp(date).saturating_sub(now)))
        })
}
