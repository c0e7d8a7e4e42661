//! `tokenweir keys`.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::ArgGroup;
use http::Method;
use serde_json::{Value, json};
use tokenweir::{BillingDay, Priority};

use super::check_id;
use super::client::{Client, Condition};
use super::output::{self, minute, text};
use crate::config::UserSource;
use crate::identity::fields::Expiry;
use crate::identity::keys::{KeySpec, MaxWait};
use crate::spreadsheet::as_text;
use crate::terminal::{counted, printable};

const GIVE_AN_ID: &str = "give the key's id, as `tokenweir keys list` shows it";

#[derive(Debug, clap::Subcommand)]
pub enum Action {
    /// List the managed keys. Those of the config file are not among them.
    List {
        /// Part of a path, a name or a plan, or a whole id or hint.
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Create a key, and print it. It is never shown again.
    Create {
        /// Whose limits its calls count against.
        #[arg(value_name = "PATH", required_unless_present = "user_path")]
        path: Option<String>,
        /// The same as PATH.
        #[arg(long, value_name = "PATH", conflicts_with = "path")]
        user_path: Option<String>,
        /// A note on whose it is.
        #[arg(long)]
        name: Option<String>,
        /// Picks other caps in the rules that name it.
        #[arg(long)]
        plan: Option<String>,
        /// The key belongs to an application, which names its user in X-User-Path.
        #[arg(long)]
        delegate: bool,
        /// Makes it a delegate that names its user in the `body`, or in the header of this name.
        #[arg(long, value_name = "body|HEADER", value_parser = user_source)]
        user_from: Option<UserSource>,
        /// With `background`, its calls are served only while no ordinary call waits.
        #[arg(long)]
        priority: Option<Priority>,
        /// How long its calls may wait for room, in place of the server's max_wait.
        #[arg(long, value_name = "DURATION", value_parser = max_wait)]
        max_wait: Option<MaxWait>,
        #[command(flatten)]
        dates: Dates,
    },
    /// Change what a key stands for. Its secret stays.
    Edit(Edit),
    /// Create a key for each row of a CSV file, and print them as CSV. They are never shown again.
    Import {
        /// Has the column user_path, and any of name, plan, billing_day and expires_at. `-` is
        /// standard input.
        file: PathBuf,
    },
    /// Make keys useless on every instance.
    #[command(group = ArgGroup::new("which").required(true))]
    Revoke {
        /// The key's id, as the list shows it.
        #[arg(group = "which")]
        id: Option<String>,
        /// The key itself. `-` reads it from standard input.
        #[arg(long, group = "which")]
        key: Option<String>,
        /// Every key at this path and below it.
        #[arg(long, value_name = "PATH", group = "which")]
        user_path: Option<String>,
    },
}

impl Default for Action {
    fn default() -> Self {
        Self::List { search: None }
    }
}

#[derive(Debug, clap::Args)]
pub struct Dates {
    /// The day of the month on which its monthly windows start, from 1 to 31.
    #[arg(long, value_name = "DAY")]
    billing_day: Option<BillingDay>,
    /// When it stops working, such as 2030-01-31 or 2030-01-31T18:00Z.
    #[arg(long, value_name = "TIME")]
    expires_at: Option<Expiry>,
}

#[derive(Debug, clap::Args)]
pub struct Edit {
    /// The key's id, as the list shows it.
    id: String,
    /// Moves it to this path.
    #[arg(long, value_name = "PATH")]
    user_path: Option<String>,
    /// A note on whose it is.
    #[arg(long)]
    name: Option<String>,
    /// Picks other caps in the rules that name it.
    #[arg(long)]
    plan: Option<String>,
    #[command(flatten)]
    dates: Dates,
    /// Removes these fields.
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    #[arg(value_parser = ["name", "plan", "billing-day", "expires-at"])]
    unset: Vec<String>,
}

pub async fn run(client: &Client, action: Action, json: bool) -> anyhow::Result<()> {
    match action {
        Action::List { search } => {
            let query = serde_urlencoded::to_string([("search", &search)])?;
            let answer = client.get(&format!("keys?{query}")).await?;
            match output::items(&answer["keys"]) {
                _ if json => output::json(&answer),
                [] if search.is_some() => output::line("No managed key matches."),
                keys => list(keys),
            }
        }
        Action::Create {
            path,
            user_path,
            name,
            plan,
            delegate,
            user_from,
            priority,
            max_wait,
            dates,
        } => {
            let Dates { billing_day, expires_at } = dates;
            let user_path = path.or(user_path).unwrap_or_default();
            let spec = KeySpec {
                user_path,
                name,
                plan,
                delegate: Some(delegate),
                user_from,
                priority,
                max_wait,
                billing_day,
                expires_at,
            };
            let created = client.post("keys", &spec).await?;
            if json {
                return output::json(&created);
            }
            warn(&created);
            // The key is alone on standard output, for `KEY=$(tokenweir keys create …)`.
            let [id, path] = ["id", "user_path"].map(|field| printable(&text(&created[field])));
            eprintln!("Created the key {id} for {path}. It is shown only this once:");
            output::line(text(&created["key"]))
        }
        Action::Edit(args) => edit(client, args, json).await,
        Action::Import { file } => import(client, &file, json).await,
        Action::Revoke { id: Some(id), .. } => {
            check_id(&id, &format!("{GIVE_AN_ID}, or the key itself with --key"))?;
            client.delete(&format!("keys/{id}"), Condition::None).await?;
            if json {
                output::json(&json!({ "revoked": id }))
            } else {
                output::line(format!("Revoked the key {id}."))
            }
        }
        Action::Revoke { key, user_path, .. } => revoke(client, key, user_path, json).await,
    }
}

async fn edit(client: &Client, args: Edit, json: bool) -> anyhow::Result<()> {
    let Edit { id, user_path, name, plan, dates: Dates { billing_day, expires_at }, unset } = args;
    check_id(&id, GIVE_AN_ID)?;
    let mut changes: serde_json::Map<_, _> = serde_json::from_value(json!({
        "user_path": user_path, "name": name, "plan": plan,
        "billing_day": billing_day, "expires_at": expires_at,
    }))?;
    changes.retain(|_, value| !value.is_null());
    for field in unset {
        let given = changes.insert(field.replace('-', "_"), Value::Null);
        ensure!(given.is_none_or(|value| value.is_null()), "{field} is both set and unset");
    }
    ensure!(!changes.is_empty(), "no change was given; see: tokenweir keys edit --help");
    let key = client.write(Method::PATCH, &format!("keys/{id}"), &changes, Condition::None).await?;
    if json {
        return output::json(&key);
    }
    warn(&key);
    list(&[key])
}

async fn import(client: &Client, file: &Path, json: bool) -> anyhow::Result<()> {
    const COLUMNS: [&str; 7] =
        ["user_path", "name", "plan", "billing_day", "expires_at", "id", "key"];
    let bytes = if file == Path::new("-") { standard_input() } else { std::fs::read(file) };
    let bytes = bytes.with_context(|| format!("cannot read {}", file.display()))?;
    let answer = client.post_file("keys/import", bytes).await?;
    if json {
        return output::json(&answer);
    }
    let keys = output::items(&answer["keys"]);
    keys.iter().chain([&answer]).for_each(warn);
    eprintln!("Created {}, shown only this once:", counted(keys.len() as u64, "key"));
    let mut table = csv::Writer::from_writer(io::stdout());
    table.write_record(COLUMNS)?;
    for key in keys {
        table.write_record(COLUMNS.map(|column| match &key[column] {
            Value::Number(number) => number.to_string(),
            other => as_text(&text(other)).into_owned(),
        }))?;
    }
    Ok(table.flush()?)
}

async fn revoke(
    client: &Client,
    mut key: Option<String>,
    user_path: Option<String>,
    json: bool,
) -> anyhow::Result<()> {
    if key.as_deref() == Some("-") {
        key = Some(String::from_utf8_lossy(&standard_input()?).into_owned());
    }
    let answer = client.post("keys/revoke", &json!({ "key": key, "user_path": user_path })).await?;
    let revoked = output::items(&answer["revoked"]);
    ensure!(!revoked.is_empty(), "no managed key matches; a key of the config is removed there");
    if json {
        return output::json(&answer);
    }
    output::line(format!("Revoked {}:", counted(revoked.len() as u64, "key")))?;
    list(revoked)
}

fn standard_input() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

fn warn(answer: &Value) {
    if let Some(warning) = answer["warning"].as_str() {
        eprintln!("warning: {}", printable(warning));
    }
}

fn max_wait(text: &str) -> serde_json::Result<MaxWait> {
    serde_json::from_value(text.into())
}

fn user_source(text: &str) -> Result<UserSource, &'static str> {
    text.to_owned().try_into()
}

fn list(keys: &[Value]) -> anyhow::Result<()> {
    if keys.is_empty() {
        return output::line(
            "There are no managed keys. Make one with: tokenweir keys create PATH",
        );
    }
    let row = |key: &Value| {
        [
            text(&key["id"]),
            format!("…{}", text(&key["hint"])),
            minute(&key["created_at"]),
            minute(&key["last_used_at"]),
            minute(&key["expires_at"]),
            text(&key["user_path"]),
            text(&key["plan"]),
            text(&key["manager_path"]),
            key["billing_day"].as_u64().map(|day| day.to_string()).unwrap_or_default(),
            match key["user_from"].as_str() {
                Some(source) => format!("from {source}"),
                None if key["delegate"] == true => "yes".into(),
                None => String::new(),
            },
            text(&key["priority"]),
            key["max_wait"].as_f64().map(|seconds| format!("{seconds} s")).unwrap_or_default(),
            text(&key["name"]),
        ]
    };
    let headings = [
        "ID",
        "KEY",
        "CREATED",
        "LAST USED",
        "EXPIRES",
        "USER PATH",
        "PLAN",
        "PLAN FROM",
        "BILLING DAY",
        "DELEGATE",
        "PRIORITY",
        "MAX WAIT",
        "NAME",
    ];
    output::table(headings, &keys.iter().map(row).collect::<Vec<_>>())
}
