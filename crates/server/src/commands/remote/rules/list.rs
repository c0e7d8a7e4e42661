//! `tokenweir rules list` and `tokenweir rules export`.

use std::sync::Arc;

use serde_json::json;
use tokenweir::{InputError, Policy, Rule, RuleSpec, Source};
use tokenweir_core::{Ledger, Time};

use super::versions;
use crate::commands::remote::client::Client;
use crate::commands::remote::output;
use crate::terminal::{caps, describe};

#[derive(Debug, Default, clap::Args)]
pub struct Filter {
    /// Only the rules of the config, or only the manual ones.
    #[arg(long, value_name = "config|manual")]
    source: Option<Source>,
}

#[derive(Debug, clap::Args)]
pub struct ExportArgs {
    #[command(flatten)]
    filter: Filter,
    /// Leave out temporary rules, which a config file does not take.
    #[arg(long)]
    lasting: bool,
}

impl Filter {
    fn takes(&self, rule: &RuleSpec) -> bool {
        self.source.is_none() || rule.source == self.source
    }
}

pub async fn run(client: &Client, filter: &Filter, json: bool) -> anyhow::Result<()> {
    let mut rules = super::all(client).await?;
    rules.retain(|rule| filter.takes(rule));
    show(&rules, json)
}

pub fn show(rules: &[RuleSpec], json: bool) -> anyhow::Result<()> {
    if json {
        return output::json(&json!({ "rules": rules }));
    }
    if rules.is_empty() {
        return output::line("There are no rules. See: tokenweir rules set --help");
    }
    let mut rows = Vec::new();
    for (depth, spec) in rules.iter().flat_map(|rule| versions(rule).enumerate()) {
        let rule = Rule::new(spec.clone())?;
        let is_in_force = depth == 0;
        let window = spec.window.iter().map(ToString::to_string).chain(spec.time_zone.clone());
        rows.push([
            if is_in_force { rule.id().to_string() } else { String::new() },
            spec.source.map(|source| source.to_string()).unwrap_or_default(),
            if is_in_force { describe(&rule) } else { format!("  covers: {}", caps(&rule)) },
            Vec::from_iter(window).join(" "),
            Vec::from_iter(spec.plans.keys().map(String::as_str)).join(", "),
            spec.expires_at.map(output::from_now).unwrap_or_default(),
        ]);
    }
    output::table(["ID", "SOURCE", "RULE", "WINDOW", "PLANS", "ENDS"], &rows)
}

/// Prints a line for each lasting rule, and after it one for the temporary rule over it.
pub async fn export(client: &Client, args: &ExportArgs, json: bool) -> anyhow::Result<()> {
    let mut exported = Vec::new();
    for rule in super::all(client).await? {
        let mut taken = versions(&rule).filter(|version| args.filter.takes(version)).peekable();
        let temporary = taken.next_if(|version| version.expires_at.is_some());
        if let Some(lasting) = taken.next() {
            // A file has room for one lasting version, so the config's goes inside the manual one.
            let covers = taken.next().map(|under| Box::new(as_written(under)));
            exported.push(RuleSpec { covers, ..as_written(lasting) });
        }
        exported.extend(temporary.filter(|_| !args.lasting).map(as_written));
    }
    mark_overrides_without_template(&mut exported)?;
    if exported.iter().any(|rule| rule.expires_at.is_some()) {
        output::note("a config takes no rule with expires_at; --lasting leaves those out");
    }
    let line = |rule| Ok(serde_json::to_string(rule)?.replace(r#""per_child":false,"#, ""));
    let lines = exported.iter().map(line).collect::<serde_json::Result<Vec<_>>>()?;
    output::json_text(&if json || lines.is_empty() {
        format!("{{\"rules\": [\n  {}\n]}}", lines.join(",\n  "))
    } else {
        // A config would read `${` as a variable.
        format!("rules:\n  - {}", lines.join("\n  - ").replace("${", "$${"))
    })
}

/// An override whose template is gone, or is not exported, would be refused as it is restored.
fn mark_overrides_without_template(exported: &mut [RuleSpec]) -> Result<(), InputError> {
    let mut templates = Ledger::new(Policy::default());
    for lasting in exported.iter().filter(|spec| spec.expires_at.is_none()) {
        let rule = Rule::new(lasting.clone())?;
        if rule.is_template() {
            templates.set_rule(Arc::new(rule), 0, Time::EPOCH);
        }
    }
    for own in exported.iter_mut().filter(|spec| spec.overrides) {
        own.template_optional = templates.templates_of(&Rule::new(own.clone())?).is_empty();
    }
    Ok(())
}

/// Without what the server fills in.
fn as_written(rule: &RuleSpec) -> RuleSpec {
    RuleSpec {
        id: None,
        scope: None,
        subject: None,
        period_seconds: None,
        source: None,
        created_at: None,
        updated_at: None,
        covers: None,
        ..rule.clone()
    }
}
