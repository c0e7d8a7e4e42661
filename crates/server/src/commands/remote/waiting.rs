//! `tokenweir waiting`.

use serde::Deserialize;
use serde_json::Value;
use tokenweir::{Rule, RuleSpec};

use super::client::Client;
use super::output::{self, text};
use crate::terminal::{count, describe, seconds};

const LIMIT: &str = "100";

pub async fn show(client: &Client, search: &str, json: bool) -> anyhow::Result<()> {
    let query = serde_urlencoded::to_string([("search", search), ("limit", LIMIT)])?;
    let answer = client.get(&format!("waiting?{query}")).await?;
    if json {
        return output::json(&answer);
    }
    let rows = output::items(&answer["waiting"]).iter().map(row);
    let rows = rows.collect::<anyhow::Result<Vec<_>>>()?;
    if rows.is_empty() {
        return output::line("Nobody is waiting.");
    }
    output::table(["WHO", "CALLER", "PRIORITY", "MODEL", "WAITING>", "LONGEST>", "FOR"], &rows)?;
    let more = answer["total"].as_u64().unwrap_or(0).saturating_sub(rows.len() as u64);
    if more > 0 {
        output::note(format!("{} more have waited less; search for part of a path", count(more)));
    }
    Ok(())
}

fn row(flow: &Value) -> anyhow::Result<[String; 7]> {
    let waits_for = match Option::<RuleSpec>::deserialize(&flow["rule"])? {
        Some(spec) => describe(&Rule::new(spec)?),
        None => format!("the own limit of provider {}", text(&flow["provider"])),
    };
    Ok([
        text(&flow["user_path"]),
        text(&flow["caller"]),
        if flow["priority"] == "background" { text(&flow["priority"]) } else { String::new() },
        text(&flow["model"]),
        count(flow["requests"].as_u64().unwrap_or(0)),
        seconds(flow["longest_wait_seconds"].as_f64().unwrap_or(0.0)),
        waits_for,
    ])
}
