//! Listing, writing, deleting and resetting rules.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokenweir::{Error, Rule, RuleId, RuleSpec, Scope, Subjects};
use tracing::info;

use super::{Answer, ApiError, Input, body, in_background, paging, reply};
use crate::app::App;
use crate::terminal::{describe, printable};

const MAX_RULES_LOGGED: usize = 100;

#[derive(Serialize, JsonSchema)]
pub(super) struct RuleList {
    rules: Vec<Arc<Rule>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    /// Resets only this child's path or caller's key.
    child: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct NoFields {}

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

pub async fn list(app: &App, query: &str) -> Answer {
    let (paging::Query { limit, after }, service) = (body::query(query)?, app.service.clone());
    in_background(move || {
        let paging::Page { rules, next } = paging::page(&service, after.as_deref(), limit)?;
        reply::json(&RuleList { rules, next })
    })
    .await
}

pub fn get(&Input { app, id, .. }: &Input) -> Answer {
    reply::json(&app.service.rule(rule_id(id)?).ok_or(Error::NotFound)?)
}

pub async fn put(Input { app, body, .. }: &Input<'_>) -> Answer {
    let body = body.clone();
    let (specs, list) = in_background(move || read_rules(&body)).await?;
    let rules = app.service.upsert_rules(specs).await.map_err(|error| match (error, list) {
        (Error::Invalid { index, source }, Some(list)) => {
            ApiError::invalid(Some(&format!("{list}[{index}].{}", source.field)), source.problem)
        }
        (error, _) => error.into(),
    })?;
    in_background(|| {
        for rule in rules.iter().take(MAX_RULES_LOGGED) {
            let until = rule.spec().expires_at.map(tracing::field::display);
            info!(id = %rule.id(), until, "saved the rule for {}", printable(&describe(rule)));
        }
        if rules.len() > MAX_RULES_LOGGED {
            info!("saved {} more rules", rules.len() - MAX_RULES_LOGGED);
        }
        reply::json(&RuleList { rules, next: None })
    })
    .await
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

pub async fn delete(&Input { app, id, .. }: &Input<'_>) -> Answer {
    let id = rule_id(id)?;
    let label = label(app, id);
    app.service.delete_rule(id).await?;
    info!(%id, "deleted the rule{label}");
    Ok(reply::no_content())
}

pub async fn reset(app: &App, id: &str, body: &[u8]) -> Answer {
    let id = rule_id(id)?;
    let Reset { child } = body::optional_object(body)?;
    match &child {
        Some(child) => {
            check_spelling(app, id, child)?;
            app.service.reset_child(id, child).await?
        }
        None => app.service.reset_rule(id).await?,
    }
    info!(%id, child, "reset the counts of the rule{}", label(app, id));
    Ok(reply::done())
}

/// Refuses a name that looks like a slip, unless it does have counts.
fn check_spelling(app: &App, id: RuleId, child: &str) -> Result<(), ApiError> {
    let Some(rule) = app.service.rule(id).filter(|rule| rule.is_keyed()) else { return Ok(()) };
    let has_kind = ["u:", "ip:"].iter().any(|kind| child.trim_start().starts_with(kind));
    let (subjects, advice) = match rule.scope() {
        Scope::Category if !has_kind => (
            Subjects::default().category(rule.subject(), child),
            "write a caller as u:ID or ip:ADDRESS",
        ),
        Scope::UserPath if child.contains('*') => {
            (Subjects::user_path(child), "to reset every child, name none")
        }
        _ => return Ok(()),
    };
    let statuses = app.service.statuses_for(subjects).unwrap_or_default();
    match statuses.iter().any(|status| status.rule.id() == id && status.utilisation() > 0.0) {
        true => Ok(()),
        false => Err(ApiError::invalid(Some("child"), format!("has no counts; {advice}"))),
    }
}

pub async fn reset_all(app: &App, body: &[u8]) -> Answer {
    body::optional_object::<NoFields>(body)?;
    app.service.reset_all().await?;
    info!("reset the counts of every rule");
    Ok(reply::done())
}

fn label(app: &App, id: RuleId) -> String {
    let rule = app.service.rule(id);
    rule.map(|rule| format!(" for {}", printable(&rule.to_string()))).unwrap_or_default()
}

fn rule_id(text: &str) -> Result<RuleId, Error> {
    text.parse().map_err(|_| Error::NotFound)
}
