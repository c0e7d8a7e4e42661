//! Every answer that is not a success, in one shape.

use std::fmt::Display;
use std::sync::Arc;

use http::StatusCode;
use http::header::{ALLOW, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use schemars::JsonSchema;
use serde::Serialize;
use tokenweir::history::ReportError;
use tokenweir::{
    Dimension, Exceeded, InputError, Refusal, Rule, dollars, limit_headers, retry_after_seconds,
};

use super::reply::{self, Reply};
use crate::identity::tokens::Role;

/// A message may quote what the caller sent, which can be long.
const MAX_MESSAGE_BYTES: usize = 2048;

#[derive(Debug)]
pub struct ApiError(Box<ErrorBody>);

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub struct ErrorBody {
    #[serde(skip)]
    status: StatusCode,
    #[serde(skip)]
    header: Option<(HeaderName, HeaderValue)>,
    /// Gives the headers on limits and retrying.
    #[serde(skip)]
    refusal: Option<Refusal>,
    error: ErrorObject,
}

/// What went wrong.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ErrorObject {
    r#type: &'static str,
    code: &'static str,
    message: String,
    /// The field at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    /// The rule that refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<Arc<Rule>>,
    #[serde(flatten)]
    limit: Option<LimitDetails>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct LimitDetails {
    /// The child's path or the caller's key, if the rule counts each by itself.
    child: Option<String>,
    dimension: Dimension,
    limit: Amount,
    observed: Amount,
    /// Null if the request can never fit.
    retry_after_seconds: Option<u64>,
    /// Under a strict rule, the `max_output_tokens` with which the call would fit now.
    #[serde(skip_serializing_if = "Option::is_none")]
    fitting_max_output_tokens: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
enum Amount {
    Count(u64),
    Dollars(f64),
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        let r#type = limit_headers::error_type(status);
        let message = clipped(message.to_string());
        let error = ErrorObject { r#type, code, message, field: None, rule: None, limit: None };
        Self(Box::new(ErrorBody { status, header: None, refusal: None, error }))
    }

    pub fn invalid(field: Option<&str>, problem: impl Display) -> Self {
        let message = field.map_or(problem.to_string(), |field| format!("{field}: {problem}"));
        let mut error = Self::new(StatusCode::BAD_REQUEST, "invalid_request", message);
        error.0.error.field = field.map(|field| clipped(field.to_owned()));
        error
    }

    pub fn unauthenticated() -> Self {
        let message = "send the admin token or the service token as Authorization: Bearer TOKEN";
        Self::new(StatusCode::UNAUTHORIZED, "invalid_token", message)
            .with(WWW_AUTHENTICATE, "Bearer")
    }

    pub fn needs(role: Role) -> Self {
        let code =
            if role == Role::Admin { "admin_token_required" } else { "service_token_required" };
        Self::new(StatusCode::FORBIDDEN, code, format!("this call needs the {role} token"))
    }

    pub fn expired(end: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "expired_token", format!("this token expired at {end}"))
            .with(WWW_AUTHENTICATE, "Bearer")
    }

    /// For a viewer or a manager who reaches too far.
    pub fn not_allowed(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "not_allowed", message)
    }

    /// Says where in a file or a list the cause is.
    pub fn at(mut self, place: impl Display) -> Self {
        self.0.error.message = format!("{place}: {}", self.0.error.message);
        self
    }

    pub fn not_found(code: &'static str, message: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, code, message)
    }

    pub fn stale(message: impl Display) -> Self {
        Self::new(StatusCode::PRECONDITION_FAILED, "stale_rule", message)
    }

    pub fn wrong_method<'a>(allowed: impl Iterator<Item = &'a str>) -> Self {
        let allowed = allowed.collect::<Vec<_>>().join(", ");
        let message = format!("this path takes only {allowed}");
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
            .with(ALLOW, &allowed)
    }

    pub fn unavailable(code: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message)
    }

    pub fn internal(cause: impl Display) -> Self {
        tracing::error!("an API call failed: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", "see the server's log")
    }

    fn with(mut self, name: HeaderName, value: &str) -> Self {
        self.0.header = HeaderValue::from_str(value).ok().map(|value| (name, value));
        self
    }

    pub fn message(&self) -> &str {
        &self.0.error.message
    }

    pub fn into_object(self) -> ErrorObject {
        self.0.error
    }

    pub fn into_reply(self) -> Reply {
        let mut reply = reply::json(&self.0).unwrap_or_default();
        *reply.status_mut() = self.0.status;
        if let Some(refusal) = &self.0.refusal {
            limit_headers::set_refusal(reply.headers_mut(), refusal);
        }
        reply.headers_mut().extend(self.0.header);
        reply
    }
}

fn clipped(mut text: String) -> String {
    if text.len() > MAX_MESSAGE_BYTES {
        text.replace_range(text.floor_char_boundary(MAX_MESSAGE_BYTES).., "…");
    }
    text
}

impl From<InputError> for ApiError {
    fn from(error: InputError) -> Self {
        Self::invalid(Some(error.field), error.problem)
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        if let Refusal::Invalid(error) = refusal {
            return error.into();
        }
        let (status, code) = limit_headers::status_of(&refusal);
        let mut error = Self::new(status, code, &refusal);
        error.0.error.rule = refusal.rule().cloned();
        error.0.error.limit = refusal.exceeded().map(LimitDetails::from);
        error.0.refusal = Some(refusal);
        error
    }
}

impl From<&Exceeded> for LimitDetails {
    fn from(exceeded: &Exceeded) -> Self {
        let amount = |amount| match exceeded.dimension {
            Dimension::Cost => Amount::Dollars(dollars(amount)),
            _ => Amount::Count(amount),
        };
        Self {
            child: exceeded.child.clone(),
            dimension: exceeded.dimension,
            limit: amount(exceeded.limit),
            observed: amount(exceeded.observed),
            retry_after_seconds: exceeded.retry_after.map(retry_after_seconds),
            fitting_max_output_tokens: exceeded.fitting_bound,
        }
    }
}

impl From<tokenweir::Error> for ApiError {
    fn from(error: tokenweir::Error) -> Self {
        use tokenweir::Error;
        match error {
            Error::Invalid { source, .. } | Error::Credit(source) => source.into(),
            Error::KeyReused => Self::new(StatusCode::CONFLICT, "idempotency_key_reused", error),
            Error::NotFound => Self::not_found("rule_not_found", "there is no rule with this id"),
            Error::OrderChanged => Self::new(StatusCode::CONFLICT, "order_changed", error),
            Error::Stale => Self::stale(error),
            Error::ConfigRule => Self::new(StatusCode::CONFLICT, "config_rule", error),
            Error::TemplatesDisabled => Self::invalid(Some("per_child"), error),
            Error::Store(_) => Self::unavailable("store_outage", error),
            _ => Self::unavailable("not_ready", error),
        }
    }
}

impl From<ReportError> for ApiError {
    fn from(error: ReportError) -> Self {
        match error {
            ReportError::Invalid(error) => error.into(),
            ReportError::Off => Self::not_found("history_off", &error.to_string()),
            ReportError::Busy => Self::unavailable("overloaded", error),
            _ => Self::unavailable("history_unavailable", error),
        }
    }
}
