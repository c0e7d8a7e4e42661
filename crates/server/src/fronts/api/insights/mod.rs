//! What the dashboard shows. Here is the search of refusals.

mod activity;
mod children;
mod overview;
mod prices;
mod waiting;

use std::num::NonZeroUsize;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokenweir::{Dimension, Rule, to_timestamp};

use super::ApiState;
use crate::fronts::json::{Answer, ApiError, body, reply};
pub use activity::{ActivityList, ActivityQuery, rules};
pub use children::{ChildList, ChildQuery, children};
pub use overview::{Overview, overview};
pub use waiting::{WaitingList, waiting};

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
