//! The providers of a status as tables: how they have answered, and what is learned of their models.

use jiff::SignedDuration;
use serde_json::Value;

use super::output::{self, text};
use crate::terminal::count;

const PROVIDER_HEADINGS: [&str; 6] =
    ["PROVIDER", "CALLS>", "429S>", "ERRORS>", "RESTS>", "FAILOVERS>"];
const MODEL_HEADINGS: [&str; 4] = ["MODEL", "LEARNED LIMIT", "LEFT>", "RESTS"];

/// Leaves out the providers that have had no call.
pub fn print(providers: &Value) -> anyhow::Result<()> {
    let called = || output::items(providers).iter().filter(|provider| provider["calls"] != 0);
    table(PROVIDER_HEADINGS, &Vec::from_iter(called().map(provider_row)))?;
    table(MODEL_HEADINGS, &Vec::from_iter(called().flat_map(model_rows)))
}

fn table<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> anyhow::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    output::line("")?;
    output::table(headings, rows)
}

fn provider_row(provider: &Value) -> [String; 6] {
    let [calls, throttled, errors, rests, failovers] =
        ["calls", "throttled", "errors", "rests", "failovers"]
            .map(|field| figure(&provider[field]));
    [text(&provider["name"]), calls, throttled, errors, rests, failovers]
}

fn model_rows(provider: &Value) -> Vec<[String; 4]> {
    let mut rows = Vec::new();
    for model in output::items(&provider["models"]) {
        let name = format!("{}/{}", text(&provider["name"]), text(&model["model"]));
        let mut first_row = [name, rest(&model["rest"]).unwrap_or_default()];
        let mut limits = Vec::from_iter(output::items(&model["limits"]).iter().map(limit));
        if let Some(pace) = model["pace"].as_f64() {
            limits.push([
                format!("about {} calls in 1m, by its 429s", count(pace as u64)),
                "".into(),
            ]);
        }
        if limits.is_empty() {
            limits.push(Default::default());
        }
        for [limit, left] in limits {
            let [name, rest] = std::mem::take(&mut first_row);
            rows.push([name, limit, left, rest]);
        }
    }
    rows
}

/// What it allows, and what is left.
fn limit(limit: &Value) -> [String; 2] {
    let unit = text(&limit["unit"]).replace('_', " ");
    let period = SignedDuration::from_secs(limit["period_seconds"].as_i64().unwrap_or_default());
    [format!("{} {unit} in {period:#}", figure(&limit["limit"])), figure(&limit["remaining"])]
}

fn rest(rest: &Value) -> Option<String> {
    let until = output::from_now(rest["until"].as_str()?.parse().ok()?);
    Some(format!("{}; next try {until}", text(&rest["cause"]).replace('_', " ")))
}

fn figure(number: &Value) -> String {
    number.as_u64().map(count).unwrap_or_default()
}
