//! What each rule has used and has left.

use std::num::NonZeroUsize;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use tokenweir::Dimension::{Cost, InputTokens, OutputTokens, Requests, Tokens};
use tokenweir::{Rule, RuleId, Service, Status, Subjects, dollars, to_timestamp};

use super::fields::with_subjects;
use super::{Answer, ApiError, body, in_background, paging, reply};
use crate::app::App;

with_subjects! {
    /// With no subjects it lists every rule, and can be paged.
    struct StatusQuery<'a> {
        /// The most statuses to answer with.
        limit: Option<NonZeroUsize>,
        /// The `next` of the page before.
        after: Option<String>,
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct StatusList {
    statuses: Vec<StatusObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

/// One counter, summed over all instances. What remains is null where there is no cap.
#[derive(Serialize, JsonSchema)]
pub struct StatusObject {
    rule: Arc<Rule>,
    /// The child's path or the caller's key, if the rule counts each by itself.
    child: Option<String>,
    /// If `rule` is an override, the id of the template whose child this is.
    #[schemars(with = "Option<String>")]
    template: Option<RuleId>,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    window_start: Option<Timestamp>,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    window_end: Option<Timestamp>,
    requests_used: u64,
    requests_remaining: Option<u64>,
    tokens_used: u64,
    tokens_held: u64,
    tokens_remaining: Option<u64>,
    input_tokens_used: u64,
    input_tokens_remaining: Option<u64>,
    output_tokens_used: u64,
    output_tokens_remaining: Option<u64>,
    cost_used: f64,
    cost_held: f64,
    cost_remaining: Option<f64>,
    in_flight: u64,
    /// The caps in effect, under the counter's plan and any override. A bucket's is its capacity.
    limits: Limits,
    /// What the window before this one used in all.
    previous: Totals,
}

#[derive(Serialize, JsonSchema)]
struct Totals {
    requests: u64,
    tokens: u64,
    input_tokens: u64,
    output_tokens: u64,
    cost: f64,
}

/// Null where there is no cap.
#[derive(Serialize, JsonSchema)]
struct Limits {
    requests: Option<u64>,
    tokens: Option<u64>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cost: Option<f64>,
}

impl From<Status> for StatusObject {
    fn from(status: Status) -> Self {
        let Status { used, held, previous, window, .. } = status;
        Self {
            window_start: window.map(|(start, _)| to_timestamp(start)),
            window_end: window.map(|(_, end)| to_timestamp(end)),
            requests_used: used[Requests],
            requests_remaining: status.remaining(Requests),
            tokens_used: used[Tokens],
            tokens_held: held[Tokens],
            tokens_remaining: status.remaining(Tokens),
            input_tokens_used: used[InputTokens],
            input_tokens_remaining: status.remaining(InputTokens),
            output_tokens_used: used[OutputTokens],
            output_tokens_remaining: status.remaining(OutputTokens),
            cost_used: dollars(used[Cost]),
            cost_held: dollars(held[Cost]),
            cost_remaining: status.remaining(Cost).map(dollars),
            in_flight: status.in_flight(),
            limits: Limits {
                requests: status.limit(Requests),
                tokens: status.limit(Tokens),
                input_tokens: status.limit(InputTokens),
                output_tokens: status.limit(OutputTokens),
                cost: status.limit(Cost).map(dollars),
            },
            previous: Totals {
                requests: previous[Requests],
                tokens: previous[Tokens],
                input_tokens: previous[InputTokens],
                output_tokens: previous[OutputTokens],
                cost: dollars(previous[Cost]),
            },
            child: status.child,
            template: status.template,
            rule: status.rule,
        }
    }
}

pub async fn list(app: &App, query: &str) -> Answer {
    let query: StatusQuery = body::query(query)?;
    if query.subjects() == Subjects::default() {
        let service = app.service.clone();
        let StatusQuery { after, limit, .. } = query;
        return in_background(move || of_every_rule(&service, after.as_deref(), limit)).await;
    }
    if query.limit.is_some() || query.after.is_some() {
        let field = if query.limit.is_some() { "limit" } else { "after" };
        return Err(ApiError::invalid(Some(field), "applies only when no subject is given"));
    }
    answer(app.service.statuses_for(query.subjects())?, None)
}

fn of_every_rule(service: &Service, after: Option<&str>, limit: Option<NonZeroUsize>) -> Answer {
    let page = paging::page(service, after, limit)?;
    answer(page.rules.iter().filter_map(|rule| service.status(rule.id())), page.next)
}

fn answer(statuses: impl IntoIterator<Item = Status>, next: Option<String>) -> Answer {
    reply::json(&StatusList { statuses: statuses.into_iter().map(Into::into).collect(), next })
}
