//! `GET /v1/usage`: a caller's own limits.

use http::Response;
use serde_json::json;
use tokenweir::{Refusal, Scope, Service};

use super::ProxyBody;
use super::caller::Caller;
use super::failure::Failure;
use crate::fronts::json::{OwnUsage, StatusObject};

/// Provider and model rules tell of other callers' traffic, and shadow rules limit nobody.
pub async fn answer(service: &Service, caller: &Caller) -> Result<Response<ProxyBody>, Failure> {
    let _fetched = service.fetch(caller.subjects()).await?;
    let mut statuses = service.statuses_for(caller.subjects()).map_err(Refusal::from)?;
    statuses.retain(|status| {
        matches!(status.rule.scope(), Scope::UserPath | Scope::Category)
            && !status.rule.spec().shadow
    });
    let statuses: Vec<_> = statuses.into_iter().map(StatusObject::from).collect();
    let plan = Some(caller.subjects().plan).filter(|plan| !plan.is_empty());
    Ok(ProxyBody::json(&json!(OwnUsage { user_path: &caller.user_path, plan, statuses })))
}
