//! `tokenweir rules set --file`.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, ensure};
use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokenweir::{Rule, RuleSpec, Window};

use super::counts::{self, Consent, Used};
use super::lasting;
use crate::commands::remote::client::{Client, Condition};
use crate::commands::remote::output;
use crate::config;

pub const SWITCHING: &str = "switching per_child";

/// Writes the rules of a file, and returns them as they are now.
pub async fn run(
    client: &Client,
    file: &Path,
    end: Option<Timestamp>,
    consent: &Consent,
) -> anyhow::Result<Vec<RuleSpec>> {
    let present = super::all(client).await?;
    let stored =
        present.iter().filter_map(|it| Some((it.id.as_ref()?.parse().ok()?, lasting(it)?)));
    let loaded = config::load_rules(file, end, &stored.collect())?;
    let (rules, raises) = split_off_raises(without_ended(loaded)?)?;
    let losses = losses_of_switches(client, &present, &rules).await?;
    consent.require(SWITCHING, &losses)?;

    let mut written = put(client, &rules).await?;
    for loss in losses {
        output::note(format!("cleared {loss}"));
    }
    if !raises.is_empty() {
        let raised = put(client, &raises).await;
        let raised = raised.context("the lasting rules are saved, but not those over them")?;
        let ids: HashSet<_> = raised.iter().map(|rule| rule.id.clone()).collect();
        written.retain(|rule| !ids.contains(&rule.id));
        written.extend(raised);
    }
    Ok(written)
}

/// Whether writing a rule with this `per_child` would switch it, and so clear the counts.
pub fn switches_per_child(old: &RuleSpec, per_child: bool, is_temporary: bool) -> bool {
    let lies_over_lasting = is_temporary && lasting(old).is_some();
    old.per_child != per_child && !lies_over_lasting
}

/// Whether the server gives such a rule its window's spending, so that a switch loses nothing.
pub async fn starts_from_history(client: &Client, rule: &RuleSpec) -> anyhow::Result<bool> {
    Ok(rule.window == Some(Window::Calendar)
        && client.get("me").await?["usage_history"].is_object())
}

/// A backup is often older than its temporary rules.
fn without_ended(all: Vec<Rule>) -> anyhow::Result<Vec<Rule>> {
    let now = Timestamp::now();
    let has_ended = |rule: &Rule| rule.spec().expires_at.is_some_and(|end| end <= now);
    let (ended, rules): (Vec<_>, Vec<_>) = all.into_iter().partition(has_ended);
    ensure!(ended.is_empty() || !rules.is_empty(), "every rule's expires_at is in the past");
    for rule in ended {
        output::note(format!("left out the temporary rule for {rule}, which has ended"));
    }
    Ok(rules)
}

/// An export has a line for a lasting rule and one for its raise, but a list in the API has one
/// rule for each id. The raises follow in a call of their own, so they are checked beforehand.
fn split_off_raises(all: Vec<Rule>) -> anyhow::Result<(Vec<Rule>, Vec<Rule>)> {
    let is_lasting = |rule: &&Rule| rule.spec().expires_at.is_none();
    let lasting: HashMap<_, _> = all.iter().filter(is_lasting).map(|it| (it.id(), it)).collect();
    let mut rules = Vec::new();
    let mut raises = Vec::new();
    for rule in &all {
        let (Some(_), Some(under)) = (rule.spec().expires_at, lasting.get(&rule.id())) else {
            rules.push(rule.clone());
            continue;
        };
        rule.over(under).with_context(|| format!("the temporary rule for {rule}"))?;
        raises.push(rule.clone());
    }
    Ok((rules, raises))
}

async fn losses_of_switches(
    client: &Client,
    present: &[RuleSpec],
    rules: &[Rule],
) -> anyhow::Result<Vec<String>> {
    let present: HashMap<_, _> = present.iter().map(|rule| (&rule.id, rule)).collect();
    let mut used = Vec::new();
    for new in rules.iter().map(Rule::spec) {
        if let Some(&old) = present.get(&new.id)
            && switches_per_child(old, new.per_child, new.expires_at.is_some())
            && !starts_from_history(client, new).await?
        {
            used.push(Used::of_rule(client, &Rule::new(old.clone())?).await?);
        }
    }
    Ok(counts::losses(&used))
}

async fn put(client: &Client, rules: &[Rule]) -> anyhow::Result<Vec<RuleSpec>> {
    let body = match rules {
        [rule] => json!(rule),
        rules => json!({ "rules": rules }),
    };
    let answer = client.write(Method::PUT, "rules", &body, Condition::None).await?;
    Ok(Vec::deserialize(&answer["rules"])?)
}
