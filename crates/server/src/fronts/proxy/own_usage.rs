//! `GET /v1/usage`: a caller's own limits and history.

use http::{Response, StatusCode};
use serde_json::json;
use tokenweir::history::{Field, Query, Report, ReportError};
use tokenweir::{Refusal, Scope, Service};

use super::caller::Caller;
use super::failure::Failure;
use super::{ProxyBody, ProxySettings};
use crate::fronts::json::usage::{OWN_FIELDS, UsageQuery, UsageReport};
use crate::fronts::json::{OwnUsage, StatusObject, body};

const DEFAULT_ROWS: usize = 10_000;

/// Provider and model rules tell of other callers' traffic, and shadow rules limit nobody.
pub async fn answer(
    service: &Service,
    settings: &ProxySettings,
    caller: &Caller,
    query: &str,
) -> Result<Response<ProxyBody>, Failure> {
    let history = match own_query(caller, query)? {
        Some(query) => {
            settings.free_calls.take(caller)?;
            Some((report(service, &query).await?, query))
        }
        None => None,
    };
    let _fetched = service.fetch(caller.subjects()).await?;
    let mut statuses = service.statuses_for(caller.subjects()).map_err(Refusal::from)?;
    statuses.retain(|status| {
        matches!(status.rule.scope(), Scope::UserPath | Scope::Category)
            && !status.rule.spec().shadow
    });
    Ok(ProxyBody::json(&json!(OwnUsage {
        user_path: &caller.user_path,
        plan: Some(caller.subjects().plan_name()).filter(|plan| !plan.is_empty()),
        statuses: statuses.into_iter().map(StatusObject::from).collect(),
        history: history.as_ref().map(|(report, query)| UsageReport::new(report, query)),
    })))
}

/// What was spent at the caller's very path. Those below it are other people.
fn own_query(caller: &Caller, query: &str) -> Result<Option<Query>, Failure> {
    let pairs = form_urlencoded::parse(query.as_bytes());
    // Clients add fields of their own, such as their key.
    let pairs = pairs.filter(|(name, _)| OWN_FIELDS.contains(&&**name));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() {
        return Ok(None);
    }
    if caller.is_anonymous() {
        return Err(Failure::invalid(
            "history counts all callers with no key as one, so it has none of yours",
        ));
    }
    let fields: UsageQuery =
        body::query(&query).map_err(|error| Failure::invalid(error.message()))?;
    let mut query = fields.to_query().map_err(Refusal::from)?;
    query.subtree = Some(caller.user_path.clone());
    query.filters.push((Field::UserPath, caller.user_path.clone()));
    query.limit = query.limit.or(DEFAULT_ROWS.try_into().ok());
    Ok(Some(query))
}

async fn report(service: &Service, query: &Query) -> Result<Report, Failure> {
    service.usage(query).await.map_err(|error| match error {
        ReportError::Invalid(error) => Refusal::from(error).into(),
        ReportError::Off => Failure::new(StatusCode::NOT_FOUND, "history_off", error.to_string()),
        // The cause is for the operator, and may name hosts.
        _ => Failure::overloaded("history cannot be read just now"),
    })
}
