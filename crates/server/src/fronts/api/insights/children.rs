//! A rule's children or callers, in pages.

use std::num::NonZeroUsize;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokenweir::{ChildOrder, Error, to_timestamp};

use super::bounded;
use crate::fronts::api::{Input, in_background};
use crate::fronts::json::{Answer, StatusObject, body, reply};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChildQuery {
    /// Part of a path or a caller's key.
    #[serde(default)]
    search: String,
    #[serde(default)]
    sort: ChildOrder,
    /// The most to answer with: 50 by default, and up to 1,000.
    limit: Option<NonZeroUsize>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ChildList {
    /// Their present statuses, in their order as of `ranked_at`.
    children: Vec<StatusObject>,
    /// How many children or callers the rule had then, whether they match or not.
    total: usize,
    /// When they were put in order.
    #[schemars(with = "String", extend("format" = "date-time"))]
    ranked_at: Timestamp,
    /// The `after` of the next page, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

pub async fn children(&Input { api, actor, id, query, .. }: &Input<'_>) -> Answer {
    let ChildQuery { search, sort, limit, after } = body::query(query)?;
    let limit = bounded(limit)?;
    let after = after.map(|cursor| cursor.parse()).transpose()?;
    let id = id.parse().map_err(|_| Error::NotFound)?;
    if actor.person().is_some() {
        actor.rule(&api.service, id)?;
    }
    let page =
        api.service.children_within(id, actor.top(), search.trim(), sort, after, limit).await?;
    in_background(move || {
        reply::json(&ChildList {
            children: page.children.into_iter().map(Into::into).collect(),
            total: page.total,
            ranked_at: to_timestamp(page.ranked_at),
            next: page.next.map(|cursor| cursor.to_string()),
        })
    })
    .await
}
