//! `tokenweir status` and `tokenweir explain`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tokenweir::{Priority, RuleId, managers_plan, normalize_user_path, user_key};

use super::client::{Client, Trouble};
use super::output::{self, text};
use super::{count, providers_table, status_table};

/// The most children that the API lists at once.
const PAGE: usize = 1_000;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Who is calling, and what for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, clap::Args)]
struct SubjectFlags {
    /// Who is calling, such as /team/ann.
    #[arg(value_name = "PATH")]
    #[serde(skip)]
    path: Option<String>,
    /// The same as PATH.
    #[arg(long, value_name = "PATH", conflicts_with = "path")]
    user_path: Option<String>,
    /// The provider that serves the call.
    #[arg(long)]
    provider: Option<String>,
    /// MODEL or PROVIDER/MODEL.
    #[arg(long)]
    model: Option<String>,
    /// The kind of request.
    #[arg(long)]
    category: Option<String>,
    /// Whose counters a category rule uses, such as u:42.
    #[arg(long)]
    caller: Option<String>,
    /// Picks other caps in the rules that name it.
    #[arg(long)]
    plan: Option<String>,
    /// The path calls through the proxy, so the rules of the category `ai` apply too.
    #[arg(long, conflicts_with_all = ["category", "caller"])]
    #[serde(skip)]
    proxy: bool,
}

impl SubjectFlags {
    async fn resolved(&self, client: &Client) -> anyhow::Result<Self> {
        let mut flags = self.clone();
        flags.user_path = flags.path.take().or(flags.user_path);
        if flags.proxy {
            let path = normalize_user_path(flags.user_path.as_deref().unwrap_or_default())?;
            flags.category = Some("ai".into());
            flags.caller = Some(user_key(&path));
        }
        if let (Some(path), Some(plan)) = (&flags.user_path, &mut flags.plan) {
            *plan = plan_as_given(client, &normalize_user_path(path)?, plan).await?;
        }
        Ok(flags)
    }
}

/// The plan as the path's keys have it. One that a manager gave counts only under their rules.
async fn plan_as_given(client: &Client, path: &str, plan: &str) -> anyhow::Result<String> {
    let query = serde_urlencoded::to_string([("search", path)])?;
    // Not every token may list keys. Any other trouble shows in the call that follows.
    let found = client.get(&format!("keys?{query}")).await.unwrap_or_default();
    let is_meant = |key: &&Value| {
        key["user_path"] == path && text(&key["plan"]).eq_ignore_ascii_case(plan.trim())
    };
    let keys = output::items(&found["keys"]).iter().filter(is_meant);
    let givers: BTreeSet<_> = keys.map(|key| key["manager_path"].as_str()).collect();
    let name = plan.trim().to_ascii_lowercase();
    if let [Some(manager)] = Vec::from_iter(&givers)[..] {
        output::note(format!(
            "a manager of {manager} gave this plan, so it counts only under their rules"
        ));
        return Ok(managers_plan(manager, &name));
    }
    for manager in givers.into_iter().flatten() {
        let theirs = managers_plan(manager, &name);
        output::note(format!(
            "a manager gave a key here this plan; ask for that with --plan {theirs}"
        ));
    }
    Ok(plan.to_owned())
}

#[derive(Debug, clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    subjects: SubjectFlags,
    /// Show the heaviest children or callers of this rule.
    #[arg(long, value_name = "ID", conflicts_with = "SubjectFlags")]
    children: Option<RuleId>,
    /// How many of those to show.
    #[arg(long, value_name = "N", default_value = "50", requires = "children")]
    limit: NonZeroUsize,
    /// Show it again and again.
    #[arg(long, short)]
    watch: bool,
    /// How often.
    #[arg(long, default_value = "2s", value_parser = super::duration)]
    interval: Duration,
}

#[derive(Debug, clap::Args)]
pub struct ExplainArgs {
    #[command(flatten)]
    subjects: SubjectFlags,
    /// The estimate of the input.
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    input_tokens: u64,
    /// The most output that the call can produce.
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    max_output_tokens: u64,
    /// ordinary or background.
    #[arg(long)]
    priority: Option<Priority>,
}

pub async fn show(client: &Client, args: &StatusArgs, json: bool) -> anyhow::Result<()> {
    let query = serde_urlencoded::to_string(args.subjects.resolved(client).await?)?;
    let list = if args.children.is_some() { "children" } else { "statuses" };
    loop {
        let answer = match args.children {
            Some(id) => children(client, id, args.limit.get()).await,
            None => client.get(&format!("status?{query}")).await,
        };
        if args.watch && !json && io::stdout().is_terminal() {
            writeln!(io::stdout(), "{CLEAR_SCREEN}{:.0}\n", jiff::Timestamp::now())?;
        }
        match answer {
            Ok(answer) if json => output::json(&answer)?,
            Ok(answer) => {
                status_table::print(client, &answer[list]).await?;
                if answer["next"].is_string() {
                    output::note(format!(
                        "There are {} in all; --limit shows more.",
                        answer["total"]
                    ));
                }
                providers_table::print(&answer["providers"])?;
            }
            // A watch outlasts a restart of the server.
            Err(error)
                if args.watch && matches!(error.downcast_ref(), Some(Trouble::Unreachable(_))) =>
            {
                super::complain(&error);
            }
            Err(error) => return Err(error),
        }
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(args.interval).await;
    }
}

/// The heaviest of a rule's children as one answer, from as many pages as that takes.
async fn children(client: &Client, id: RuleId, limit: usize) -> anyhow::Result<Value> {
    let mut children = Vec::new();
    let mut after = String::new();
    loop {
        let page_size = PAGE.min(limit - children.len());
        let mut page = client.get(&format!("rules/{id}/children?limit={page_size}{after}")).await?;
        children.extend_from_slice(output::items(&page["children"]));
        match page["next"].as_str() {
            Some(next) if children.len() < limit => after = format!("&after={next}"),
            _ => {
                page["children"] = children.into();
                return Ok(page);
            }
        }
    }
}

/// Returns whether the request would pass.
pub async fn explain(client: &Client, args: ExplainArgs, json: bool) -> anyhow::Result<bool> {
    let mut ask = json!(args.subjects.resolved(client).await?);
    ask["input_tokens"] = args.input_tokens.into();
    ask["max_output_tokens"] = args.max_output_tokens.into();
    if let Some(priority) = args.priority {
        ask["priority"] = priority.as_str().into();
    }
    let answer = client.post("check", &ask).await?;
    let is_allowed = answer["allowed"] == true;
    let refusal = &answer["refusal"];
    if json {
        return output::json(&answer).map(|()| is_allowed);
    }
    if is_allowed {
        output::line("Allowed.")?;
    } else {
        output::line(format!("Refused: {}", text(&refusal["message"])))?;
    }
    if let Some(id) = refusal["rule"]["id"].as_str() {
        output::line(format!("The rule in the way is {id}."))?;
    }
    if let (None, Some(plans)) = (&args.subjects.plan, refusal["rule"]["plans"].as_object()) {
        let plans = Vec::from_iter(plans.keys().map(String::as_str)).join(", ");
        output::line(format!("That is with no plan. Give --plan to ask as one of: {plans}."))?;
    }
    output::line("")?;
    status_table::print(client, &answer["statuses"]).await?;
    Ok(is_allowed)
}
