//! `tokenweir rules reset`.

use serde::Deserialize;
use serde_json::{Value, json};
use tokenweir::{Rule, RuleSpec};

use super::counts::{self, Consent, Used};
use super::flags::Which;
use crate::commands::remote::client::{Client, ResetPending};
use crate::commands::remote::output;
use crate::terminal::counted;

/// How many rules' counts a reset of all of them spells out.
const MAX_RULES_NAMED: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Only this child's path, or this caller's key.
    #[arg(long, visible_alias = "caller")]
    child: Option<String>,
    /// Every rule.
    #[arg(long, conflicts_with_all = ["which", "child"])]
    all: bool,
    #[command(flatten)]
    consent: Consent,
}

/// A reset that is ready to be made.
struct Reset {
    call: String,
    body: Value,
    losses: Vec<String>,
    /// What to print afterwards, as text and as JSON.
    summary: String,
    answer: Value,
}

pub async fn run(client: &Client, args: &Args, json: bool) -> anyhow::Result<()> {
    let reset = if args.all { of_all(client).await? } else { of_one(client, args).await? };
    args.consent.ask(&reset.losses)?;
    match client.post(&reset.call, &reset.body).await {
        Ok(_) if json => output::json(&reset.answer),
        Ok(_) => {
            output::line(&reset.summary)?;
            reset.losses.iter().try_for_each(|loss| output::line(format!("Cleared {loss}.")))
        }
        Err(error) => {
            if error.is::<ResetPending>() {
                for loss in &reset.losses {
                    output::note(format!("cleared on this instance: {loss}"));
                }
            }
            Err(error)
        }
    }
}

async fn of_one(client: &Client, Args { which, child, .. }: &Args) -> anyhow::Result<Reset> {
    let id = which.id(None)?;
    let rule = super::get(client, id).await?.rule;
    let used = match child {
        Some(child) => Used::of_child(client, &rule, child).await?,
        None => Used::of_rule(client, &rule).await?,
    };
    let part = child.as_ref().map(|child| format!("{child} in ")).unwrap_or_default();
    let remark = if used.is_nothing() { " Nothing was used." } else { "" };
    Ok(Reset {
        call: format!("rules/{id}/reset"),
        body: json!({ "child": child }),
        losses: counts::losses([&used]),
        summary: format!("Reset {part}the rule {id}.{remark}"),
        answer: json!({ "reset": id, "child": child, "cleared": used }),
    })
}

async fn of_all(client: &Client) -> anyhow::Result<Reset> {
    let call = format!("overview/rules?sort=fullest&limit={MAX_RULES_NAMED}");
    let fullest = client.get(&call).await?;
    let rows = output::items(&fullest["rules"]);
    let mut losses = Vec::new();
    let mut cleared = json!({});
    for row in rows {
        let rule = Rule::new(RuleSpec::deserialize(&row["rule"])?)?;
        let used = if rule.is_keyed() {
            Used::of_rule(client, &rule).await?
        } else {
            Used::of_status(&rule, &row["status"])
        };
        losses.extend(counts::losses([&used]));
        cleared[rule.id().to_string()] = json!(used);
    }
    let others = fullest["total"].as_u64().unwrap_or(0).saturating_sub(rows.len() as u64);
    if others > 0 {
        losses.push(format!("what was used under {}", counted(others, "more rule")));
    }
    Ok(Reset {
        call: "reset".into(),
        body: json!({}),
        losses,
        summary: "Reset every rule.".into(),
        answer: json!({ "reset": "all", "cleared": cleared, "other_rules": others }),
    })
}
