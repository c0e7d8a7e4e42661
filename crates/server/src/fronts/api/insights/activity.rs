//! The rules with what they have counted, searched and sorted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokenweir::{Census, ChildOrder, Rule, RuleId, RuleStats, Service, Source, Status};

use super::{bounded, mentions};
use crate::fronts::api::{Actor, Input, in_background};
use crate::fronts::json::{Answer, ApiError, StatusObject, body, reply};

/// How many children one listing of rules looks at, in all, to find each template's heaviest.
/// It leaves the other templates to the service's censuses.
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
    /// The rule's counter. For a template it is the heaviest child's.
    status: StatusObject,
    /// How many children or callers it has. It is null if the rule has one counter, or if
    /// they were not counted.
    children: Option<usize>,
    /// Requests that this instance admitted under the rule.
    admitted: u64,
    /// Requests that it refused for the rule or, in shadow, would have.
    refused: u64,
    /// Whether this token may change, delete and reset it.
    may_edit: bool,
}

pub async fn rules(&Input { api, actor, query, .. }: &Input<'_>) -> Answer {
    let query: ActivityQuery = body::query(query)?;
    let service = api.service.clone();
    let limit = bounded(query.limit)?;
    let censuses = service.censuses().await;
    let from_above = looks_from_above(&service, actor).await?;
    let sight = Sight { actor: actor.clone(), censuses, from_above };
    let (page, total) = in_background(move || Ok(page(&service, &query, limit, &sight))).await?;

    let single = page.iter().filter(|look| !look.rule.is_keyed());
    let single: Vec<_> = single.map(|look| look.rule.id()).collect();
    // In an outage, what memory has is still worth showing.
    let fetched = api.service.fetch_statuses(&single).await.unwrap_or_default();
    let mut fetched: HashMap<_, _> = fetched.into_iter().collect();
    let (service, actor) = (api.service.clone(), actor.clone());
    let describe = move |Look { rule, status, stats, children }| RuleActivity {
        status: fetched.remove(&rule.id()).unwrap_or(status).into(),
        children,
        may_edit: actor.may_edit(&service, &rule),
        rule,
        admitted: stats.admitted,
        refused: stats.refused,
    };
    in_background(move || {
        reply::json(&ActivityList { rules: page.into_iter().map(describe).collect(), total })
    })
    .await
}

/// Whose listing it is, and what had to be awaited for it.
struct Sight {
    actor: Actor,
    censuses: HashMap<RuleId, Census>,
    from_above: HashMap<RuleId, Look>,
}

/// A person's part of each template from above their path. What the rule admitted and refused is
/// left at zero, as it takes in other teams.
async fn looks_from_above(
    service: &Service,
    actor: &Actor,
) -> Result<HashMap<RuleId, Look>, ApiError> {
    let mut looks = HashMap::new();
    if actor.person().is_none() {
        return Ok(looks);
    }
    let (all, person) = (service.clone(), actor.clone());
    let is_above = move |rule: &Arc<Rule>| person.sees_rule(rule) && !person.sees_all_of(rule);
    let find = move || Ok(Vec::from_iter(all.rules().into_iter().filter(is_above)));
    for rule in in_background(find).await? {
        let id = rule.id();
        let Some(mut status) = actor.status_under(service, &rule).await else { continue };
        let is_small = |stats: RuleStats| stats.is_whole && stats.tracked <= CHILDREN_A_LISTING;
        let mut children = None;
        if status.child.is_none()
            && service.rule_stats(id).is_some_and(is_small)
            && let Ok(mut page) =
                service.children_within(id, actor.top(), "", ChildOrder::Fullest, None, 1).await
        {
            children = Some(page.total);
            status = page.children.pop().unwrap_or(status);
        }
        looks.insert(id, Look { rule, status, stats: RuleStats::default(), children });
    }
    Ok(looks)
}

/// Returns the page that is asked for, and how many rules match.
fn page(
    service: &Service,
    query: &ActivityQuery,
    limit: usize,
    Sight { actor, censuses, from_above }: &Sight,
) -> (Vec<Look>, usize) {
    let end = query.offset.saturating_add(limit);
    let (rules, total) = match (query.search.as_str(), query.only, query.sort) {
        // An open dashboard asks for this again and again.
        ("", None, RuleOrder::Subject) if actor.person().is_none() => {
            (service.rules_page(None, end), service.rule_count())
        }
        _ => {
            let mut found = search(service, query);
            found.retain(|rule| actor.sees_rule(rule));
            let total = found.len();
            (found, total)
        }
    };
    let mut allowance = CHILDREN_A_LISTING;
    let look = |rule: &Arc<Rule>| match actor.sees_all_of(rule) {
        true => look(service, rule, censuses.get(&rule.id()), &mut allowance),
        false => from_above.get(&rule.id()).cloned(),
    };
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

#[derive(Clone)]
struct Look {
    rule: Arc<Rule>,
    status: Status,
    stats: RuleStats,
    children: Option<usize>,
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
    } else if rule.is_keyed() {
        service.include_in_censuses(rule.id());
    }
    let candidates = heaviest.into_iter().chain(census.and_then(|census| census.heaviest.clone()));
    let heaviest = candidates.max_by(|a, b| a.utilisation().total_cmp(&b.utilisation()));
    let status = heaviest.or_else(|| service.status(rule.id()))?;
    let children = rule
        .is_keyed()
        .then(|| census.filter(|_| !stats.is_whole).map_or(stats.tracked, |census| census.total));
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
