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
        let service = api.service.clone();
        let StatusQuery { after, limit, .. } = query;
        return in_background(move || of_every_rule(&service, after.as_deref(), limit)).await;
    }
    if query.limit.is_some() || query.after.is_some() {
        let field = if query.limit.is_some() { "limit" } else { "after" };
        return Err(ApiError::invalid(Some(field), "applies only when no subject is given"));
    }
    answer(api.service.statuses_for(query.subjects())?, None)
}

fn of_every_rule(service: &Service, after: Option<&str>, limit: Option<NonZeroUsize>) -> Answer {
    let page = paging::page(service, after, limit)?;
    answer(page.rules.iter().filter_map(|rule| service.status(rule.id())), page.next)
}

fn answer(statuses: impl IntoIterator<Item = Status>, next: Option<String>) -> Answer {
    reply::json(&StatusList { statuses: statuses.into_iter().map(Into::into).collect(), next })
}
