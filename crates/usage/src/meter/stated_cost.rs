//! Reads what a provider says that a call cost. Each has its own field and unit.

use serde_json::Value;

use crate::Usage;

const DOLLAR: f64 = 1e9;

/// The path of each field within a usage object, and its unit in nano-dollars.
const FIELDS: [(&[&str], f64); 7] = [
    // OpenRouter, and the gateways that copy it.
    (&["cost"], DOLLAR),
    (&["total_cost"], DOLLAR),
    // Perplexity.
    (&["cost", "total_cost"], DOLLAR),
    // xAI.
    (&["cost_in_usd_ticks"], 0.1),
    (&["cost_in_nano_usd"], 1.0),
    // DeepInfra and Pydantic's gateway.
    (&["estimated_cost"], DOLLAR),
    (&["pydantic_ai_gateway", "cost_estimate"], DOLLAR),
];

/// $25 leaves room for what is not sold by the token, such as searches and images.
const FEES_MAX: u64 = 25_000_000_000;
/// $1,000 a million tokens is above the output of the dearest model.
const TOKEN_COST_MAX: u64 = 1_000_000;

/// The cost in a usage object, in nano-dollars.
pub(super) fn read(usage: &Value) -> Option<u64> {
    let stated = FIELDS.iter().find_map(|(path, unit)| {
        Some(amount(path.iter().fold(usage, |value, key| &value[key]))? * unit)
    })?;
    let upstream = amount(&usage["cost_details"]["upstream_inference_cost"]);
    let upstream = upstream.map(|dollars| dollars * DOLLAR);
    // With the user's own key, a gateway states only its fee, and the maker bills the rest.
    let has_own_key = usage["is_byok"].as_bool().unwrap_or(upstream > Some(stated));
    let billed_apart = if has_own_key { upstream? } else { 0.0 };
    Some((stated + billed_apart).round() as u64)
}

/// Whether a call could cost so much. If not, the provider has another unit or a fault.
pub(super) fn is_plausible(cost: u64, usage: &Usage) -> bool {
    cost.saturating_sub(FEES_MAX) <= usage.total_tokens().saturating_mul(TOKEN_COST_MAX)
}

fn amount(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (number.is_finite() && number >= 0.0).then_some(number)
}
