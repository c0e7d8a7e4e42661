//! What the dashboard shows. Here are the searches of children and of refusals.

mod activity;
mod overview;
mod prices;

use std::num::NonZeroUsize;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokenweir::{Dimension, Error, Rule, to_timestamp};

use super::ApiState;
use super::in_background;
use crate::fronts::json::{Answer, ApiError, StatusObject, body, reply};
pub use activity::{ActivityList, ActivityQuery, rules};
pub use overview::{Overview, overview};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SearchQuery {
    /// Part of a path or a caller's key.
    #[serde(default)]
    search: String,
    /// The most to answer with: 50 by default, and up to 1,000.
    limit: Option<NonZeroUsize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ChildList {
    /// From the heaviest on.
    children: Vec<StatusObject>,
    /// The children or callers in this instance's memory, whether they match or not.
    total: usize,
}

pub async fn children(api: &ApiState, id: &str, query: &str) -> Answer {
    let SearchQuery { search, limit } = body::query(query)?;
    let service = api.service.clone();
    let limit = bounded(limit)?;
    let rule = id.parse().ok().and_then(|id| service.rule(id)).ok_or(Error::NotFound)?;
    in_background(move || {
        let heaviest = service.heaviest_children(rule.id(), search.trim(), limit);
        let stats = service.rule_stats(rule.id()).filter(|_| rule.is_keyed());
        reply::json(&ChildList {
            children: heaviest.into_iter().map(Into::into).collect(),
            total: stats.map_or(0, |stats| stats.tracked),
        })
    })
    .await
}

#[derive(Serialize, JsonSchema)]
pub(super) struct RefusalList {
    /// Of this instance's last 200, from the newest on.
    refusals: Vec<RefusalObject>,
}

#[derive(Serialize, JsonSchema)]
struct RefusalObject {
    #[schemars(with = "String", extend("format" = "date-time"))]
    at: Timestamp,
    /// The request's user path, or its caller if the rule is for a category.
    who: String,
    /// The rule as it was then. If it is a shadow rule, the request went through.
    rule: Arc<Rule>,
    /// What ran out. It is null for a `deny` rule and for a model with no price.
    dimension: Option<Dimension>,
}

pub fn refusals(api: &ApiState, query: &str) -> Answer {
    let SearchQuery { search, limit } = body::query(query)?;
    let search = search.trim().to_lowercase();
    let recent = api.service.recent_refusals().into_iter();
    let found = recent.filter(|refusal| mentions(&refusal.who, &search)).take(bounded(limit)?);
    let refusals = found.map(|refusal| RefusalObject {
        at: to_timestamp(refusal.at),
        who: refusal.who.into(),
        rule: refusal.rule,
        dimension: refusal.dimension,
    });
    reply::json(&RefusalList { refusals: refusals.collect() })
}

fn mentions(text: &str, lower_case_search: &str) -> bool {
    lower_case_search.is_empty() || text.to_lowercase().contains(lower_case_search)
}

fn bounded(limit: Option<NonZeroUsize>) -> Result<usize, ApiError> {
    match limit.map_or(DEFAULT_LIMIT, NonZeroUsize::get) {
        limit @ ..=MAX_LIMIT => Ok(limit),
        _ => Err(ApiError::invalid(Some("limit"), format!("must be at most {MAX_LIMIT}"))),
    }
}
