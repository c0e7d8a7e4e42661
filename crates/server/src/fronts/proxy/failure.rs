//! The answers that the proxy gives itself, in each API's own error shape.

use std::time::Duration;

use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};
use tokenweir::route::RouteRefusal;
use tokenweir::{
    Dimension, Exceeded, Nanos, Refusal, SECOND, limit_headers, nanos, retry_after_seconds,
};
use tokenweir_usage::{Api, DecodeError, OddPath, RequestError};

use super::agent::{Agent, PAUSE_MAX};
use super::{ProxyBody, headers};
use crate::config::ProxyConfig;

const CODEX_NOTICE: HeaderName = HeaderName::from_static("x-codex-promo-message");

/// Why a call gets no answer from a provider.
#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    code: &'static str,
    message: String,
    param: Option<&'static str>,
    retry_after: Option<Duration>,
    exceeded: Option<Box<Exceeded>>,
    /// The coding agent that this refusal is put for.
    agent: Option<Agent>,
}

/// Refusals come in floods, and a `Value` would take an allocation for each field.
#[derive(Serialize)]
struct OpenAiBody<'a> {
    error: OpenAiError<'a>,
}

#[derive(Serialize)]
struct OpenAiError<'a> {
    code: &'static str,
    message: &'a str,
    param: Option<&'static str>,
    r#type: &'static str,
    /// When Codex's usage limit lifts, in seconds since the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    resets_at: Option<u64>,
}

impl Failure {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { status, code, message, param: None, retry_after: None, exceeded: None, agent: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn too_large(max_body: usize) -> Self {
        let message = format!("the request body is larger than max_body, {max_body} bytes");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    }

    pub fn overloaded(message: &'static str) -> Self {
        Refusal::Overloaded(message).into()
    }

    pub fn rate_limited(message: String, retry_after: Option<Duration>) -> Self {
        let failure = Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message);
        Self { retry_after, ..failure }
    }

    pub fn of_param(self, param: &'static str) -> Self {
        Self { param: Some(param), ..self }
    }

    /// Puts the circumstance that the message needs before it.
    pub fn because(self, circumstance: &str) -> Self {
        Self { message: format!("{circumstance}: {}", self.message), ..self }
    }

    /// Adds whom to ask to a refusal, and puts it so that a coding agent pauses or stops.
    pub fn addressed_to(mut self, agent: Option<Agent>, config: &ProxyConfig) -> Self {
        if !matches!(self.status.as_u16(), 401 | 403 | 429) {
            return self;
        }
        if let Some(contact) = &config.contact {
            self.message = format!("{}; ask {}", self.message, contact.as_str());
        }
        let Some(agent) = agent else { return self };
        self.agent = Some(agent);
        match self.retry_after {
            Some(wait) if self.is_pause() => self.retry_after = Some(agent.bearable(wait)),
            Some(_) => {}
            None => self.status = agent.final_status(self.status),
        }
        self
    }

    /// How long an agent should wait, if a limit is in its way that it should wait for.
    pub fn pause(&self) -> Option<Duration> {
        self.retry_after.filter(|_| self.status == StatusCode::TOO_MANY_REQUESTS && self.is_pause())
    }

    /// Whether an agent should wait for the limit to lift.
    fn is_pause(&self) -> bool {
        let period = self.exceeded.as_ref().and_then(|exceeded| exceeded.rule.period());
        let is_by_the_minute = period.is_some_and(|period| period.seconds() <= 60);
        self.retry_after.is_some_and(|wait| is_by_the_minute || wait <= PAUSE_MAX)
    }

    pub fn into_response(self, api: Api, now: Nanos) -> Response<ProxyBody> {
        let mut response = match api {
            Api::OpenAi => ProxyBody::json(&OpenAiBody { error: self.openai_error(now) }),
            Api::Anthropic => ProxyBody::json(&self.anthropic_body()),
            Api::Gemini => ProxyBody::json(&self.gemini_body()),
        };
        *response.status_mut() = self.status;
        let map = response.headers_mut();
        if let Some(exceeded) = &self.exceeded {
            headers::set_limits(map, api, &exceeded.headers, || now);
        }
        self.set_advice(map);
        response
    }

    /// As an event of OpenAI's WebSockets.
    pub fn into_event(self, now: Nanos) -> Value {
        let mut advice = HeaderMap::new();
        self.set_advice(&mut advice);
        let advice: Value =
            advice.keys().map(|name| (name.as_str(), headers::text(&advice, name))).collect();
        let mut error = json!(self.openai_error(now));
        // Codex looks for the time to wait in the error, and for other headers in the event.
        error["headers"] = advice.clone();
        json!({
            "type": "error",
            "event_id": "event_tokenweir",
            "status": self.status.as_u16(),
            "error": error,
            "headers": advice,
        })
    }

    /// Sets the headers that tell a client what to do next.
    fn set_advice(&self, map: &mut HeaderMap) {
        let is_limit = self.status == StatusCode::TOO_MANY_REQUESTS;
        if is_limit || self.retry_after.is_some() || self.agent.is_some() {
            limit_headers::set_retry(map, self.retry_after);
        }
        if self.status == StatusCode::UNAUTHORIZED {
            map.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if self.codex_usage_limit().is_some() {
            // Codex shows this header in place of the message, and only if it is ASCII.
            let plain = self.message.replace(|letter| !matches!(letter, ' '..='~'), "?");
            map.extend(HeaderValue::try_from(plain).map(|value| (CODEX_NOTICE, value)));
        }
    }

    /// The wait that Codex is not to sit out. It would, for hours, unless it hears of a usage limit.
    fn codex_usage_limit(&self) -> Option<Duration> {
        self.retry_after.filter(|_| self.agent == Some(Agent::Codex) && !self.is_pause())
    }

    fn openai_error(&self, now: Nanos) -> OpenAiError<'_> {
        let usage_limit = self.codex_usage_limit();
        let dimension = self.exceeded.as_ref().map(|exceeded| exceeded.dimension);
        let kind = match (self.status.as_u16(), dimension) {
            _ if usage_limit.is_some() => "usage_limit_reached",
            // Codex stops at `insufficient_quota`, even if the limit lifts in a second.
            (429, Some(Dimension::Cost)) if self.agent != Some(Agent::Codex) => {
                "insufficient_quota"
            }
            (429, Some(dimension)) if dimension.is_tokens() => "tokens",
            (429, _) => "requests",
            (500.., _) => "server_error",
            _ => "invalid_request_error",
        };
        OpenAiError {
            message: &self.message,
            r#type: kind,
            param: self.param,
            code: self.code,
            resets_at: usage_limit.map(|wait| now.saturating_add(nanos(wait)) / SECOND),
        }
    }

    fn anthropic_body(&self) -> Value {
        let kind = match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            503 => "overloaded_error",
            408 | 504 => "timeout_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        let error = json!({ "type": kind, "message": self.message });
        json!({ "type": "error", "error": error, "request_id": null })
    }

    fn gemini_body(&self) -> Value {
        let code = self.status.as_u16();
        let status = match code {
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            408 | 504 => "DEADLINE_EXCEEDED",
            429 => "RESOURCE_EXHAUSTED",
            500.. => "UNAVAILABLE",
            _ => "INVALID_ARGUMENT",
        };
        let mut error = json!({ "code": code, "message": self.message, "status": status });
        if let Some(wait) = self.retry_after {
            error["details"] = json!([{
                "@type": "type.googleapis.com/google.rpc.RetryInfo",
                "retryDelay": format!("{}s", retry_after_seconds(wait)),
            }]);
        }
        json!({ "error": error })
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let (status, code) = limit_headers::status_of(&refusal);
        let mut failure = Self::new(status, code, refusal.to_string());
        failure.retry_after = refusal.retry_after();
        match refusal {
            Refusal::Exceeded(exceeded) => failure.exceeded = Some(exceeded),
            Refusal::Unpriced(_) => failure.param = Some("model"),
            _ => {}
        }
        failure
    }
}

impl From<RouteRefusal> for Failure {
    fn from(refusal: RouteRefusal) -> Self {
        let message = refusal.to_string();
        let retry_after = match refusal {
            RouteRefusal::Refused(refusal) => return refusal.into(),
            RouteRefusal::Resting(rest) => Some(rest),
            RouteRefusal::Empty => None,
        };
        Self::rate_limited(message, retry_after)
    }
}

impl From<OddPath> for Failure {
    fn from(error: OddPath) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Self {
        Self { param: error.field(), ..Self::invalid(error.to_string()) }
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::TooLarge { bytes_max } => Self::too_large(bytes_max),
            DecodeError::Unsupported => {
                let status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
                Self::new(status, "unsupported_encoding", error.to_string())
            }
            _ => Self::invalid(error.to_string()),
        }
    }
}
