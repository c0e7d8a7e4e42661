//! What each rule has used and has left.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Serialize;
use tokenweir::{Status, Subjects};
use tokenweir_core::ModelName;

use super::ApiState;
use super::{in_background, paging};
use crate::fronts::json::StatusObject;
use crate::fronts::json::fields::with_subjects;
use crate::fronts::json::{Answer, ApiError, body, reply};
use crate::providers::ProviderReport;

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
    /// What this instance knows of the provider that is asked for. With no subjects, the first page
    /// has all providers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    providers: Vec<ProviderReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

pub async fn list(api: &ApiState, query: &str) -> Answer {
    let query: StatusQuery = body::query(query)?;
    if query.subjects() == Subjects::default() {
        return of_every_rule(api, query.after, query.limit).await;
    }
    if query.limit.is_some() || query.after.is_some() {
        let field = if query.limit.is_some() { "limit" } else { "after" };
        return Err(ApiError::invalid(Some(field), "applies only when no subject is given"));
    }
    let _fetched = api.service.fetch(query.subjects()).await?;
    answer(api.service.statuses_for(query.subjects())?, provider_of(api, query.subjects()), None)
}

async fn of_every_rule(
    api: &ApiState,
    after: Option<String>,
    limit: Option<NonZeroUsize>,
) -> Answer {
    let service = &api.service;
    let providers =
        if after.is_none() { api.instance.providers().report(service) } else { Vec::new() };
    let paged = service.clone();
    let page = in_background(move || paging::page(&paged, after.as_deref(), limit)).await?;
    let ids: Vec<_> = page.rules.iter().map(|rule| rule.id()).collect();
    let statuses = service.fetch_statuses(&ids).await?.into_iter().map(|(_, status)| status);
    in_background(move || answer(statuses, providers, page.next)).await
}

/// The provider that the subjects name, if they name one of the config's.
fn provider_of(api: &ApiState, subjects: Subjects<'_>) -> Vec<ProviderReport> {
    let name = ModelName::new(subjects.provider, subjects.model).provider.trim().to_lowercase();
    if name.is_empty() {
        return Vec::new();
    }
    let mut providers = api.instance.providers().report(&api.service);
    providers.retain(|provider| provider.name.to_lowercase() == name);
    providers
}

fn answer(
    statuses: impl IntoIterator<Item = Status>,
    providers: Vec<ProviderReport>,
    next: Option<String>,
) -> Answer {
    let statuses = statuses.into_iter().map(Into::into).collect();
    reply::json(&StatusList { statuses, providers, next })
}
