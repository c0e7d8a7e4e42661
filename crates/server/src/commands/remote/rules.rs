//! `tokenweir rules`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenweir::{Rule, RuleId, RuleSpec, Source};

use super::client::{Client, NotFound};
use super::rule_flags::{Changes, Which};
use super::{output, templates};
use crate::config;
use crate::terminal::describe;

#[derive(Debug, clap::Subcommand)]
pub enum Action {
    /// List the rules.
    List(Filter),
    /// Create a rule, or change one and keep what is not given.
    #[command(after_help = EXAMPLES)]
    Set(Box<Set>),
    /// Delete a manual rule. A rule that it covered applies again.
    Delete(Which),
    /// Clear the counts of a rule, of one of its children or callers, or of all rules.
    Reset {
        #[command(flatten)]
        which: Which,
        /// Only this child's path, or this caller's key.
        #[arg(long, visible_alias = "caller")]
        child: Option<String>,
        /// Every rule.
        #[arg(long, conflicts_with_all = ["which", "child"])]
        all: bool,
    },
    /// Print the rules as a config file and `set --file` take them.
    Export(Filter),
}

const EXAMPLES: &str = "\
Examples:
  tokenweir rules set --user-path /team --period minute --max-requests 100
  tokenweir rules set --user-path /team --period minute --max-requests 500 --for 8h
  tokenweir rules set --file rules.yaml";

impl Default for Action {
    fn default() -> Self {
        Self::List(Filter { source: None })
    }
}

#[derive(Debug, clap::Args)]
pub struct Filter {
    /// Only the rules of the config, or only the manual ones.
    #[arg(long, value_name = "config|manual")]
    source: Option<Source>,
}

#[derive(Debug, clap::Args)]
pub struct Set {
    #[command(flatten)]
    which: Which,
    /// Take whole rules from YAML or JSON: one, a list, or `rules:`. `-` is standard input.
    #[arg(long, short, conflicts_with_all = ["which", "changes"])]
    file: Option<PathBuf>,
    /// End after this long, such as 8h. The rule that it covered then applies again.
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    r#for: Option<Duration>,
    /// End at this time, such as 2030-01-31T18:00Z.
    #[arg(long, value_name = "TIME", conflicts_with = "for", visible_alias = "expires-at")]
    until: Option<Timestamp>,
    /// Drop the caps and options that are not given.
    #[arg(long, conflicts_with = "id")]
    replace: bool,
    #[command(flatten)]
    changes: Changes,
}

pub async fn run(client: &Client, action: Action, json: bool) -> anyhow::Result<()> {
    let tell = |answer: Value, text: String| {
        if json { output::json(&answer) } else { output::line(text) }
    };
    match action {
        Action::List(filter) => show(&fetch(client, filter).await?, json),
        Action::Export(filter) => export(fetch(client, filter).await?, json),
        Action::Set(args) => show(&set(client, *args).await?, json),
        Action::Delete(which) => {
            let id = which.id()?;
            client.delete(&format!("rules/{id}")).await?;
            let now = match find(client, id).await? {
                Some(spec) => format!(" This applies again: {}", describe(&Rule::new(spec)?)),
                None => String::new(),
            };
            tell(json!({ "deleted": id }), format!("Deleted the rule {id}.{now}"))
        }
        Action::Reset { all: true, .. } => {
            client.post("reset", &json!({})).await?;
            tell(json!({ "reset": "all" }), "Reset every rule.".into())
        }
        Action::Reset { which, child, .. } => {
            let id = which.id()?;
            client.post(&format!("rules/{id}/reset"), &json!({ "child": child })).await?;
            let part = child.as_ref().map(|child| format!("{child} in ")).unwrap_or_default();
            tell(json!({ "reset": id, "child": child }), format!("Reset {part}the rule {id}."))
        }
    }
}

async fn fetch(client: &Client, Filter { source }: Filter) -> anyhow::Result<Vec<RuleSpec>> {
    let mut rules = Vec::<RuleSpec>::deserialize(&client.get("rules").await?["rules"])?;
    rules.retain(|rule| source.is_none() || rule.source == source);
    Ok(rules)
}

async fn find(client: &Client, id: RuleId) -> anyhow::Result<Option<RuleSpec>> {
    match client.get(&format!("rules/{id}")).await {
        Err(error) if error.is::<NotFound>() => Ok(None),
        answer => Ok(Some(serde_json::from_value(answer?)?)),
    }
}

async fn set(client: &Client, args: Set) -> anyhow::Result<Vec<RuleSpec>> {
    let Set { which, file, r#for, until, replace, changes } = args;
    let end = r#for.map(|lasts| Timestamp::now().checked_add(lasts)).transpose()?.or(until);
    let mut rules = match &file {
        Some(file) => config::load_rules(file)?,
        None => {
            let old = find(client, which.id()?).await?;
            ensure!(old.is_some() || which.id.is_none(), "there is no rule with this id");
            let overrides = changes.r#override == Some(true);
            let may_be_raise = old.is_none() && (overrides || end.is_some());
            let others =
                if may_be_raise { fetch(client, Filter { source: None }).await? } else { vec![] };
            let start = match old {
                _ if replace => which.spec(),
                Some(old) => old,
                None if overrides => templates::inherit(which.spec(), others.clone())?,
                None => which.spec(),
            };
            let rule = changes.apply_to(start);
            // Checked here, as JSON would turn a cost that is no number into none.
            templates::caution(&Rule::new(rule.clone())?, others)?;
            vec![rule]
        }
    };
    rules.iter_mut().for_each(|rule| rule.expires_at = end.or(rule.expires_at));
    let answer = match rules.as_slice() {
        [rule] => client.put("rules", rule).await?,
        rules => client.put("rules", &json!({ "rules": rules })).await?,
    };
    Ok(Vec::deserialize(&answer["rules"])?)
}

fn show(rules: &[RuleSpec], json: bool) -> anyhow::Result<()> {
    if json {
        return output::json(&json!({ "rules": rules }));
    }
    if rules.is_empty() {
        return output::line("There are no rules. See: tokenweir rules set --help");
    }
    let row = |spec: &RuleSpec| {
        let rule = Rule::new(spec.clone())?;
        let plans = Vec::from_iter(spec.plans.keys().map(String::as_str)).join(", ");
        let window = spec.window.iter().map(ToString::to_string).chain(spec.time_zone.clone());
        anyhow::Ok([
            rule.id().to_string(),
            spec.source.map(|source| source.to_string()).unwrap_or_default(),
            describe(&rule) + if spec.overrides { ", override" } else { "" },
            window.collect::<Vec<_>>().join(" "),
            plans,
            spec.expires_at.map(output::from_now).unwrap_or_default(),
        ])
    };
    let rows = rules.iter().map(row).collect::<Result<Vec<_>, _>>()?;
    output::table(["ID", "SOURCE", "RULE", "WINDOW", "PLANS", "ENDS"], &rows)
}

/// A rule a line, without what the server fills in.
fn export(rules: Vec<RuleSpec>, json: bool) -> anyhow::Result<()> {
    if rules.iter().any(|rule| rule.expires_at.is_some()) {
        eprintln!(
            "note: a config takes no rule with expires_at, and those that they cover are not here"
        );
    }
    let write = |mut rule: RuleSpec| {
        (rule.id, rule.scope, rule.subject, rule.period_seconds) = (None, None, None, None);
        (rule.source, rule.created_at, rule.updated_at) = (None, None, None);
        serde_json::to_string(&rule).map(|text| text.replace(r#""per_child":false,"#, ""))
    };
    let lines = rules.into_iter().map(write).collect::<Result<Vec<_>, _>>()?;
    output::json_text(&if json || lines.is_empty() {
        format!("{{\"rules\": [\n  {}\n]}}", lines.join(",\n  "))
    } else {
        // A config would read `${` as a variable.
        format!("rules:\n  - {}", lines.join("\n  - ").replace("${", "$${"))
    })
}
