//! What each rule has used and has left.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Serialize;
use tokenweir::{Service, Status, Subjects};

use super::ApiState;
use super::{in_background, paging};
use crate::fronts::json::StatusObject;
use crate::fronts::json::fields::with_subjects;
use crate::fronts::json::{Answer, ApiError, body, reply};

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

pub async fn list(api: &ApiState, query: &str) -> Answer {
    let query: StatusQuery = body::query(query)?;
    if query.subjects() == Subjects::default() {
        return of_every_rule(&api.service, query.after, query.limit).await;
    }
    if query.limit.is_some() || query.after.is_some() {
        let field = if query.limit.is_some() { "limit" } else { "after" };
        return Err(ApiError::invalid(Some(field), "applies only when no subject is given"));
    }
    let _fetched = api.service.fetch(query.subjects()).await?;
    answer(api.service.statuses_for(query.subjects())?, None)
}

async fn of_every_rule(
    service: &Service,
    after: Option<String>,
    limit: Option<NonZeroUsize>,
) -> Answer {
    let paged = service.clone();
    let page = in_background(move || paging::page(&paged, after.as_deref(), limit)).await?;
    let ids: Vec<_> = page.rules.iter().map(|rule| rule.id()).collect();
    let statuses = service.fetch_statuses(&ids).await?.into_iter().map(|(_, status)| status);
    in_background(move || answer(statuses, page.next)).await
}

fn answer(statuses: impl IntoIterator<Item = Status>, next: Option<String>) -> Answer {
    reply::json(&StatusList { statuses: statuses.into_iter().map(Into::into).collect(), next })
}
