//! Listing, writing and deleting rules. The service logs what changes, and this who asked for it.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use schemars::{JsonSchema, Schema};
use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use tokenweir::{Error, Expected, Health, Rule, RuleId, RuleSpec, Service};
use tracing::info;

use super::preconditions::{Preconditions, tagged};
use super::{Actor, ApiState, Input, in_background, paging};
use crate::fronts::json::{Answer, ApiError, body, reply};
use crate::terminal::printable;

/// How many rules of one edit get a line in the log.
const MAX_LOGGED: usize = 1_000;

#[derive(Serialize, JsonSchema)]
pub(super) struct RuleList {
    rules: Vec<Arc<Rule>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Listing {
    rules: Vec<RuleSpec>,
}

/// One rule, a list, or a listing.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "read_rules tells the forms apart itself, for better errors")]
pub(super) enum Written {
    One(Box<RuleSpec>),
    List(Vec<RuleSpec>),
    Listing(Listing),
}

/// The fields to change, as a JSON merge patch. Null removes one.
#[derive(JsonSchema)]
#[schemars(transform = allow_nulls)]
pub(super) struct Patch(#[schemars(with = "RuleSpec")] Map<String, Value>);

pub async fn list(&Input { api, actor, query, .. }: &Input<'_>) -> Answer {
    let paging::Query { limit, after } = body::query(query)?;
    let (service, actor) = (api.service.clone(), actor.clone());
    in_background(move || {
        let paging::Page { rules, next } = paging::page(&service, &actor, after.as_deref(), limit)?;
        reply::json(&RuleList { rules, next })
    })
    .await
}

pub async fn get(&Input { api, actor, head, id, .. }: &Input<'_>) -> Answer {
    let id = rule_id(id)?;
    if api.service.rule(id).is_none() && api.service.cluster().health == Health::Healthy {
        // Another instance may have created it a moment ago.
        api.service.refresh().await?;
    }
    let found = api.service.rule_with_revision(id).filter(|(rule, _)| actor.sees_rule(rule));
    let (rule, revision) = found.ok_or(Error::NotFound)?;
    let preconditions = Preconditions::of(&head.headers)?;
    if !preconditions.passes_if_match(Some(revision)) {
        return Err(Error::Stale.into());
    }
    let reply = if preconditions.passes_if_none_match(Some(revision)) {
        reply::json(&rule)?
    } else {
        reply::empty(StatusCode::NOT_MODIFIED)
    };
    Ok(tagged(reply, revision))
}

pub async fn put(Input { api, actor, head, body, .. }: &Input<'_>) -> Answer {
    let preconditions = Preconditions::of(&head.headers)?;
    let (service, writer, body) = (api.service.clone(), (*actor).clone(), body.clone());
    if actor.person().is_some() {
        // What they may write depends on the rules, which another instance may just have changed.
        service.refresh().await?;
    }
    let (specs, list_name, switches) = in_background(move || {
        let (mut specs, list_name) = read_rules(&body)?;
        if let Some(person) = writer.person() {
            specs.iter_mut().for_each(|spec| spec.manager_path = Some(person.user_path.clone()));
        }
        check_powers(&service, &writer, &specs, list_name)?;
        let switches = check_switches(&service, &specs, &body);
        Ok((specs, list_name, switches))
    })
    .await?;
    let blame = |error| match (error, list_name) {
        (Error::Invalid { index, source }, Some(list)) => {
            ApiError::invalid(Some(&format!("{list}[{index}].{}", source.field)), source.problem)
        }
        (error, _) => error.into(),
    };
    switches.map_err(blame)?;
    if let [spec] = specs.as_slice() {
        let rule = put_one(api, spec, &preconditions).await.map_err(blame)?;
        log("wrote", &rule, actor);
        return answer_with_tag(api, rule, |rule| RuleList { rules: vec![rule], next: None });
    }
    if !preconditions.is_empty() {
        let problem = "If-Match and If-None-Match are about one rule; send the rules one by one";
        return Err(ApiError::invalid(None, problem));
    }
    let rules = api.service.upsert_rules(specs).await.map_err(blame)?;
    rules.iter().take(MAX_LOGGED).for_each(|rule| log("wrote", rule, actor));
    if rules.len() > MAX_LOGGED {
        info!(by = %actor, "wrote {} more rules", rules.len() - MAX_LOGGED);
    }
    in_background(|| reply::json(&RuleList { rules, next: None })).await
}

/// One rule that is not a person's to write refuses the whole list. One that is not valid is left
/// for the write to refuse.
fn check_powers(
    service: &Service,
    actor: &Actor,
    specs: &[RuleSpec],
    list_name: Option<&str>,
) -> Result<(), ApiError> {
    if actor.person().is_none() {
        return Ok(());
    }
    for (index, spec) in specs.iter().enumerate() {
        let Ok(rule) = Rule::new(spec.clone()) else { continue };
        actor.check_may_put(service, &rule).map_err(|error| match list_name {
            Some(list) => error.at(format!("{list}[{index}]")),
            None => error,
        })?;
    }
    Ok(())
}

async fn put_one(
    api: &ApiState,
    spec: &RuleSpec,
    preconditions: &Preconditions<'_>,
) -> Result<Arc<Rule>, Error> {
    let rule = Rule::new(spec.clone()).map_err(|source| Error::Invalid { index: 0, source })?;
    let expected = preconditions.expected(&api.service, rule.id()).await?;
    api.service.put_rule(spec.clone(), expected).await
}

pub async fn patch(Input { api, actor, head, id, body, .. }: &Input<'_>) -> Answer {
    let id = rule_id(id)?;
    let Patch(mut fields) = body::object(body)?;
    if let Some(person) = actor.person() {
        fields.insert("manager_path".into(), person.user_path.as_str().into());
        actor.check_may_patch(&api.service, &*latest(api, id).await?, &fields)?;
    }
    let expected = expected_of_present(api, &head.headers, id).await?;
    let rule = api.service.patch_rule(id, fields, expected).await?;
    log("edited", &rule, actor);
    answer_with_tag(api, rule, |rule| rule)
}

pub async fn delete(&Input { api, actor, head, id, .. }: &Input<'_>) -> Answer {
    let id = rule_id(id)?;
    if actor.person().is_some() {
        actor.check_may_edit(&api.service, &*latest(api, id).await?)?;
    }
    let expected = expected_of_present(api, &head.headers, id).await?;
    api.service.delete_rule_if(id, expected).await?;
    info!(%id, by = %actor, "deleted a rule");
    Ok(reply::no_content())
}

/// A rule as it is stored now, which another instance may just have changed.
async fn latest(api: &ApiState, id: RuleId) -> Result<Arc<Rule>, Error> {
    api.service.refresh().await?;
    api.service.rule(id).ok_or(Error::NotFound)
}

fn log(verb: &str, rule: &Rule, actor: &Actor) {
    info!(id = %rule.id(), by = %actor, "{verb} a rule: {}", printable(&rule.to_string()));
}

pub(super) fn rule_id(text: &str) -> Result<RuleId, Error> {
    text.parse().map_err(|_| Error::NotFound)
}

/// For a call that needs its rule. If that is gone, the answer is 404 whatever the headers call.
async fn expected_of_present(
    api: &ApiState,
    headers: &HeaderMap,
    id: RuleId,
) -> Result<Expected, ApiError> {
    match Preconditions::of(headers)?.expected(&api.service, id).await {
        Err(Error::Stale) if api.service.rule(id).is_none() => Err(Error::NotFound.into()),
        expected => Ok(expected?),
    }
}

/// The rule is read again with its tag, so that the two agree even if another edit has followed.
fn answer_with_tag<T: Serialize>(
    api: &ApiState,
    written: Arc<Rule>,
    body_of: impl Fn(Arc<Rule>) -> T,
) -> Answer {
    match api.service.rule_with_revision(written.id()) {
        Some((rule, revision)) => Ok(tagged(reply::json(&body_of(rule))?, revision)),
        None => reply::json(&body_of(written)),
    }
}

/// Reads one rule, a list, or `{"rules": […]}` as a listing gives it. Also returns the list's name.
fn read_rules(body: &[u8]) -> Result<(Vec<RuleSpec>, Option<&'static str>), ApiError> {
    #[derive(Deserialize)]
    struct Shape {
        rules: Option<IgnoredAny>,
    }

    if body.trim_ascii_start().starts_with(b"[") {
        Ok((body::json(body)?, Some("")))
    } else if body::object::<Shape>(body)?.rules.is_some() {
        Ok((body::json::<Listing>(body)?.rules, Some("rules")))
    } else {
        Ok((vec![body::json(body)?], None))
    }
}

/// Refuses a temporary rule that would turn off a switch of the lasting one. Only the JSON tells
/// `false` from a field that is left out.
fn check_switches(service: &Service, specs: &[RuleSpec], body: &[u8]) -> Result<(), Error> {
    if specs.iter().all(|spec| spec.expires_at.is_none()) {
        return Ok(());
    }
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let list = json.get("rules").unwrap_or(&json);
    for (index, spec) in specs.iter().enumerate().filter(|(_, spec)| spec.expires_at.is_some()) {
        let fields = list.get(index).unwrap_or(list);
        let Some(top) = Rule::new(spec.clone()).ok().and_then(|new| service.rule(new.id())) else {
            continue;
        };
        let top = top.spec();
        let lasting = if top.expires_at.is_some() { top.covers.as_deref() } else { Some(top) };
        if let Some(lasting) = lasting {
            let checked = lasting.check_switches_stay_on(|field| fields[field] == false);
            checked.map_err(|source| Error::Invalid { index, source })?;
        }
    }
    Ok(())
}

fn allow_nulls(schema: &mut Schema) {
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    for field in fields.into_iter().flat_map(Map::values_mut) {
        *field = json!({ "anyOf": [field.take(), { "type": "null" }] });
    }
}

/// A plain map would keep the last of two fields with one name, which every other call refuses.
impl<'de> Deserialize<'de> for Patch {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Map::new()))
    }
}

impl<'de> Visitor<'de> for Patch {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the fields to change")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = fields.next_entry::<String, Value>()? {
            if self.0.insert(name.clone(), value).is_some() {
                return Err(de::Error::custom(format!("duplicate field `{name}`")));
            }
        }
        Ok(self)
    }
}
