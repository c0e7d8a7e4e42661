//! Which call a request is, and who may make it.

use http::Method;

use super::ApiError;
use crate::auth::Role;

/// Whether a path is the API's, rather than the proxy's.
pub fn owns(path: &str) -> bool {
    path.starts_with("/api/") || matches!(path, "/" | "/api" | "/healthz" | "/readyz" | "/metrics")
}

/// A call, with the id in its path if it has one.
#[derive(Clone, Copy, Debug)]
pub enum Route<'a> {
    Alive,
    Ready,
    Acquire,
    Check,
    Settle,
    Renew,
    Record,
    ForwardAuth,
    Status,
    Overview,
    RuleActivity,
    Children(&'a str),
    Refusals,
    ListRules,
    PutRules,
    GetRule(&'a str),
    DeleteRule(&'a str),
    ResetRule(&'a str),
    ResetAll,
    ListKeys,
    CreateKey,
    RevokeKey(&'a str),
    OpenApi,
    Metrics,
}

impl<'a> Route<'a> {
    pub fn find(method: &Method, path: &'a str) -> Result<Self, ApiError> {
        let offered: &[(&str, Self)] = match path.strip_suffix('/').unwrap_or(path) {
            "/api/v1/acquire" => &[("POST", Self::Acquire)],
            "/api/v1/settle" => &[("POST", Self::Settle)],
            "/api/v1/renew" => &[("POST", Self::Renew)],
            "/api/v1/record" => &[("POST", Self::Record)],
            "/api/v1/check" => &[("POST", Self::Check)],
            "/api/v1/forward-auth" => &[("GET", Self::ForwardAuth)],
            "/api/v1/status" => &[("GET", Self::Status)],
            "/api/v1/overview" => &[("GET", Self::Overview)],
            "/api/v1/overview/rules" => &[("GET", Self::RuleActivity)],
            "/api/v1/refusals" => &[("GET", Self::Refusals)],
            "/api/v1/rules" => &[("GET", Self::ListRules), ("PUT", Self::PutRules)],
            "/api/v1/reset" => &[("POST", Self::ResetAll)],
            "/api/v1/keys" => &[("GET", Self::ListKeys), ("POST", Self::CreateKey)],
            "/api/v1/openapi.json" => &[("GET", Self::OpenApi)],
            "/metrics" => &[("GET", Self::Metrics)],
            "/healthz" => &[("GET", Self::Alive)],
            "/readyz" => &[("GET", Self::Ready)],
            other if let Some(id) = other.strip_prefix("/api/v1/keys/") => {
                &[("DELETE", Self::RevokeKey(id))]
            }
            other => {
                let rest = other.strip_prefix("/api/v1/rules/").ok_or_else(no_such_call)?;
                match rest.split_once('/') {
                    None => &[("GET", Self::GetRule(rest)), ("DELETE", Self::DeleteRule(rest))],
                    Some((id, "reset")) => &[("POST", Self::ResetRule(id))],
                    Some((id, "children")) => &[("GET", Self::Children(id))],
                    Some(_) => return Err(no_such_call()),
                }
            }
        };
        let asked = if method == Method::HEAD { "GET" } else { method.as_str() };
        match offered.iter().find(|(method, _)| *method == asked) {
            Some((_, route)) => Ok(*route),
            None => Err(ApiError::wrong_method(offered.iter().map(|(method, _)| *method))),
        }
    }

    /// The least role that may make the call.
    pub fn role(self) -> Role {
        match self {
            Self::Alive | Self::Ready => Role::Anyone,
            Self::Metrics => Role::Metrics,
            Self::OpenApi | Self::ForwardAuth => Role::Service,
            Self::Acquire | Self::Check | Self::Settle | Self::Renew | Self::Record => {
                Role::Service
            }
            Self::Overview | Self::RuleActivity | Self::Children(_) | Self::Refusals => Role::Admin,
            Self::Status | Self::ListRules | Self::GetRule(_) => Role::Service,
            Self::ListKeys | Self::CreateKey | Self::RevokeKey(_) => Role::Admin,
            Self::PutRules | Self::DeleteRule(_) | Self::ResetRule(_) | Self::ResetAll => {
                Role::Admin
            }
        }
    }

    pub fn takes_query(self) -> bool {
        matches!(self, Self::Status | Self::ListRules | Self::ListKeys | Self::Alive | Self::Ready)
            || matches!(
                self,
                Self::ForwardAuth | Self::RuleActivity | Self::Children(_) | Self::Refusals
            )
    }

    pub fn max_body_bytes(self) -> usize {
        match self {
            Self::PutRules => 64 << 20,
            _ => 64 << 10,
        }
    }
}

fn no_such_call() -> ApiError {
    ApiError::not_found("unknown_route", "there is no such call; the API is under /api/v1/")
}
