//! Who waits for room on this instance.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use tokenweir::{Priority, Rule, WaitingFlow};

use super::{SearchQuery, bounded, mentions};
use crate::fronts::api::{ApiState, in_background};
use crate::fronts::json::{Answer, body, reply};

#[derive(Serialize, JsonSchema)]
pub struct WaitingList {
    /// From the longest wait on.
    waiting: Vec<WaitingObject>,
    /// How many match, whether they are listed or not.
    total: usize,
}

/// The requests of one caller that wait for the same thing.
#[derive(Serialize, JsonSchema)]
struct WaitingObject {
    user_path: String,
    /// Null if the path tells who calls.
    caller: Option<String>,
    /// Of the first target, if there are several.
    provider: Option<String>,
    /// Of the first target, if there are several.
    model: Option<String>,
    priority: Priority,
    /// The rule that they wait for. It is null for a limit that was learned from the provider.
    rule: Option<Arc<Rule>>,
    requests: usize,
    /// How long the oldest has waited so far.
    longest_wait_seconds: f64,
}

impl From<WaitingFlow> for WaitingObject {
    fn from(flow: WaitingFlow) -> Self {
        let named = |name: String| Some(name).filter(|name| !name.is_empty());
        Self {
            user_path: flow.user_path,
            caller: flow.caller,
            provider: named(flow.provider),
            model: named(flow.model),
            priority: flow.priority,
            rule: flow.rule,
            requests: flow.waiting.requests,
            longest_wait_seconds: flow.waiting.longest_wait.as_secs_f64(),
        }
    }
}

pub async fn waiting(api: &ApiState, query: &str) -> Answer {
    let SearchQuery { search, limit } = body::query(query)?;
    let search = search.trim().to_lowercase();
    let limit = bounded(limit)?;
    let service = api.service.clone();
    in_background(move || {
        let mut flows = service.waiting_flows();
        flows.retain(|flow| {
            let mut names = flow.caller.iter().chain([&flow.user_path]);
            names.any(|name| mentions(name, &search))
        });
        let total = flows.len();
        let waiting = flows.into_iter().take(limit).map(Into::into).collect();
        reply::json(&WaitingList { waiting, total })
    })
    .await
}
