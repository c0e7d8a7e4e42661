//! The rules with what they have counted, searched and sorted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokenweir::{Census, Rule, RuleId, RuleStats, Service, Source, Status};

use super::{bounded, mentions};
use crate::fronts::api::ApiState;
use crate::fronts::api::in_background;
use crate::fronts::json::{Answer, StatusObject, body, reply};

/// How many children one listing of rules looks at, in all, to find each template's heaviest.
const CHILDREN_A_LISTING: usize = 20_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ActivityQuery {
    /// Part of a subject, a caller or a name, in any letter case, or a whole id.
    #[serde(default)]
    search: String,
    only: Option<RuleKind>,
    #[serde(default)]
    sort: RuleOrder,
    /// How many rules to skip.
    #[serde(default)]
    offset: usize,
    /// The most rules to answer with: 50 by default, and up to 1,000.
    limit: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum RuleKind {
    Manual,
    Temporary,
    Shadow,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum RuleOrder {
    #[default]
    Subject,
    Fullest,
    Refused,
}

#[derive(Serialize, JsonSchema)]
pub struct ActivityList {
    rules: Vec<RuleActivity>,
    /// How many rules match, on all pages.
    total: usize,
}

#[derive(Serialize, JsonSchema)]
struct RuleActivity {
    /// The rule that is listed. That of `status` differs if the heaviest child has an override.
    rule: Arc<Rule>,
    /// The rule's counter. For a template it is the heaviest child's, unless there are very many.
    status: StatusObject,
    /// How many children or callers it has. It is null if the rule has one counter.
    children: Option<usize>,
    /// Requests that this instance admitted under the rule.
    admitted: u64,
    /// Requests that it refused for the rule or, in shadow, would have.
    refused: u64,
}

pub async fn rules(api: &ApiState, query: &str) -> Answer {
    let query: ActivityQuery = body::query(query)?;
    let service = api.service.clone();
    let limit = bounded(query.limit)?;
    let censuses = service.censuses().await;
    let (page, total) = in_background(move || Ok(page(&service, &query, limit, &censuses))).await?;

    let single = page.iter().filter(|look| !look.rule.is_keyed());
    let single: Vec<_> = single.map(|look| look.rule.id()).collect();
    // In an outage, what memory has is still worth showing.
    let fetched = api.service.fetch_statuses(&single).await.unwrap_or_default();
    let mut fetched: HashMap<_, _> = fetched.into_iter().collect();
    let describe = move |Look { rule, status, stats, children }| RuleActivity {
        status: fetched.remove(&rule.id()).unwrap_or(status).into(),
        children: rule.is_keyed().then_some(children),
        rule,
        admitted: stats.admitted,
        refused: stats.refused,
    };
    in_background(move || {
        reply::json(&ActivityList { rules: page.into_iter().map(describe).collect(), total })
    })
    .await
}

/// Returns the page that is asked for, and how many rules match.
fn page(
    service: &Service,
    query: &ActivityQuery,
    limit: usize,
    censuses: &HashMap<RuleId, Census>,
) -> (Vec<Look>, usize) {
    let end = query.offset.saturating_add(limit);
    let (rules, total) = match (query.search.as_str(), query.only, query.sort) {
        // An open dashboard asks for this again and again.
        ("", None, RuleOrder::Subject) => (service.rules_page(None, end), service.rule_count()),
        _ => {
            let found = search(service, query);
            let total = found.len();
            (found, total)
        }
    };
    let mut allowance = CHILDREN_A_LISTING;
    let look = |rule: &Arc<Rule>| look(service, rule, censuses.get(&rule.id()), &mut allowance);
    let page: Vec<_> = match query.sort {
        RuleOrder::Subject => {
            rules.iter().skip(query.offset).filter_map(look).take(limit).collect()
        }
        order => {
            let first = order.first(rules.iter().filter_map(look), end);
            first.into_iter().skip(query.offset).collect()
        }
    };
    (page, total)
}

fn search(service: &Service, query: &ActivityQuery) -> Vec<Arc<Rule>> {
    let search = query.search.trim().to_lowercase();
    let id = search.parse().ok();
    let mut rules = service.rules();
    rules.retain(|rule| {
        let spec = rule.spec();
        let texts = [Some(rule.subject()), spec.caller.as_deref(), spec.name.as_deref()];
        let mut texts = texts.into_iter().flatten();
        query.only.is_none_or(|kind| kind.covers(rule))
            && (Some(rule.id()) == id || texts.any(|text| mentions(text, &search)))
    });
    // A rule for just what was typed comes before those below it.
    rules.sort_by_key(|rule| !rule.subject().eq_ignore_ascii_case(&search));
    rules
}

struct Look {
    rule: Arc<Rule>,
    status: Status,
    stats: RuleStats,
    children: usize,
}

fn look(
    service: &Service,
    rule: &Arc<Rule>,
    census: Option<&Census>,
    allowance: &mut usize,
) -> Option<Look> {
    let stats = service.rule_stats(rule.id())?;
    let mut heaviest = None;
    if rule.is_keyed() && stats.tracked <= *allowance {
        *allowance -= stats.tracked;
        heaviest = service.heaviest_children(rule.id(), "", 1).pop();
    }
    let candidates = heaviest.into_iter().chain(census.and_then(|census| census.heaviest.clone()));
    let heaviest = candidates.max_by(|a, b| a.utilisation().total_cmp(&b.utilisation()));
    let status = heaviest.or_else(|| service.status(rule.id()))?;
    let children = census.map_or(stats.tracked, |census| census.total);
    Some(Look { rule: rule.clone(), status, stats, children })
}

impl RuleKind {
    fn covers(self, rule: &Rule) -> bool {
        match self {
            Self::Manual => rule.source() == Some(Source::Manual),
            Self::Temporary => rule.spec().expires_at.is_some(),
            Self::Shadow => rule.spec().shadow,
        }
    }
}

impl RuleOrder {
    /// The first `count` in this order. It keeps no others meanwhile, as there may be a million.
    fn first(self, looks: impl Iterator<Item = Look>, count: usize) -> Vec<Look> {
        let mut first = BTreeMap::new();
        for (place, look) in looks.enumerate() {
            // The bits of numbers that are not negative are in the same order as the numbers.
            first.insert((Reverse(self.weight(&look).to_bits()), place), look);
            if first.len() > count {
                first.pop_last();
            }
        }
        first.into_values().collect()
    }

    fn weight(self, Look { status, stats, .. }: &Look) -> f64 {
        match self {
            Self::Subject => 0.0,
            Self::Fullest => status.utilisation(),
            Self::Refused => stats.refused as f64,
        }
    }
}
