//! A rule, as flags write it.

use anyhow::{bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokenweir::{
    BillingDay, Period, Rule, RuleId, RuleSpec, Threshold, Tolerance, Weight, Window,
    normalize_user_path,
};

use crate::commands::remote::count;

const UNLIMITED: &str = "unlimited";
const REMOVABLE: &[&str] = &[
    "max_requests",
    "max_tokens",
    "max_input_tokens",
    "max_output_tokens",
    "max_cost",
    "burst",
    "window",
    "time_zone",
    "billing_day",
    "tolerance",
    "only_model",
    "except_model",
    "only_provider",
    "plans",
    "weights",
    "alert_at",
    "per_child",
    "override",
    "shadow",
    "strict",
    "count_cached",
    "expires_at",
    "manager_path",
];

/// Fields of a rule, as the API takes them.
pub type Fields = Map<String, Value>;

/// Which rule is meant.
#[derive(Debug, clap::Args)]
#[group(id = "which")]
pub struct Which {
    /// The rule's id, in place of its subject, period and name.
    #[arg(conflicts_with_all = ["user_path", "provider", "model", "category", "period", "name", "deny"])]
    pub id: Option<RuleId>,
    /// A path and everything below it.
    #[arg(long, value_name = "PATH")]
    user_path: Option<String>,
    /// A provider.
    #[arg(long)]
    provider: Option<String>,
    /// MODEL or PROVIDER/MODEL.
    #[arg(long)]
    model: Option<String>,
    /// A kind of request, counted for each caller.
    #[arg(long)]
    category: Option<String>,
    /// second, minute, hour, day, week, month, concurrent, or a duration such as 5m.
    #[arg(long)]
    period: Option<Period>,
    /// Tells apart rules that share a subject and a period.
    #[arg(long)]
    name: Option<String>,
    /// The rule refuses every request that matches, and has no period.
    #[arg(long)]
    deny: bool,
}

impl Which {
    /// The fields that name the rule. With a caller, it is that caller's override.
    pub fn identity(&self, caller: Option<&str>) -> RuleSpec {
        RuleSpec {
            user_path: self.user_path.clone(),
            provider: self.provider.clone(),
            model: self.model.clone(),
            category: self.category.clone(),
            caller: caller.map(str::to_owned),
            overrides: caller.is_some(),
            period: self.period,
            name: self.name.clone(),
            deny: self.deny,
            ..RuleSpec::default()
        }
    }

    pub fn id(&self, caller: Option<&str>) -> anyhow::Result<RuleId> {
        let spec = self.identity(caller);
        let subjects = [&spec.user_path, &spec.provider, &spec.model, &spec.category];
        match self.id {
            Some(id) => Ok(id),
            None if subjects.into_iter().flatten().all(|subject| subject.trim().is_empty()) => {
                bail!("name a rule by its id, or by --user-path, --provider, --model or --category")
            }
            None => Ok(Rule::new(if spec.deny { spec } else { spec.max_requests(1) })?.id()),
        }
    }
}

/// What to change in a rule. Each field has the name that it has in the API.
#[derive(Debug, Serialize, clap::Args)]
#[group(id = "changes")]
#[command(next_help_heading = "Caps and options")]
pub struct Changes {
    /// Caps requests in the period, or in flight. In an override, any cap may be `unlimited`.
    #[arg(long, value_name = "N", value_parser = count_cap)]
    max_requests: Option<Value>,
    /// Caps input and output tokens together.
    #[arg(long, value_name = "N", value_parser = count_cap)]
    max_tokens: Option<Value>,
    /// Caps input tokens.
    #[arg(long, value_name = "N", value_parser = count_cap)]
    max_input_tokens: Option<Value>,
    /// Caps output tokens.
    #[arg(long, value_name = "N", value_parser = count_cap)]
    max_output_tokens: Option<Value>,
    /// Caps spending.
    #[arg(long, value_name = "DOLLARS", value_parser = cost_cap)]
    max_cost: Option<Value>,
    /// A bucket's capacity.
    #[arg(long, value_name = "N", value_parser = count)]
    burst: Option<u64>,
    /// sliding, bucket or calendar.
    #[arg(long)]
    window: Option<Window>,
    /// The zone of a calendar window, such as Europe/Paris.
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// The day on which a monthly window begins, from 1 to 31.
    #[arg(long, value_name = "DAY")]
    billing_day: Option<BillingDay>,
    /// How far several instances may together pass the caps, such as 5%.
    #[arg(long)]
    tolerance: Option<Tolerance>,
    /// The shares of each cap at which to give an alert, such as 80%,100%.
    #[arg(long, value_name = "SHARE", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    alert_at: Vec<Threshold>,
    /// A path's share among its siblings while they wait, as /eng/search=3. With `none` it is 1 again.
    #[arg(long, value_name = "PATH=N", value_parser = path_weight)]
    #[serde(skip)]
    weight: Vec<(String, Option<Weight>)>,
    /// Narrows the rule to these models.
    #[arg(long, value_name = "MODEL", value_delimiter = ',', value_parser = one_name)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    only_model: Vec<String>,
    /// Narrows the rule to all models but these. With --deny they are an allow-list.
    #[arg(long, value_name = "MODEL", value_delimiter = ',', value_parser = one_name)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    except_model: Vec<String>,
    /// Narrows the rule to these providers.
    #[arg(long, value_name = "PROVIDER", value_delimiter = ',', value_parser = one_name)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    only_provider: Vec<String>,
    /// Counts each direct child of the path by itself. Switching this clears the counts, unless history has them.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    per_child: Option<bool>,
    /// Gives one child, or one match of a `*`, other caps than its template of the same period and
    /// name. Each cap is the child's total, with what it has already used.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    r#override: Option<bool>,
    /// Only reports what the rule would refuse.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    shadow: Option<bool>,
    /// Holds each call's whole bound on its output, and refuses one whose bound does not fit.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    strict: Option<bool>,
    /// False leaves cache reads out of the token caps.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    count_cached: Option<bool>,
    /// Removes these fields. Without `expires-at`, a temporary rule becomes a lasting one.
    #[arg(long, value_name = "FIELD", value_delimiter = ',', value_parser = removable)]
    #[serde(skip)]
    unset: Vec<String>,
}

impl Changes {
    /// The fields that are given, with null for each that is to be removed.
    pub fn fields(&self) -> anyhow::Result<Fields> {
        let mut fields = fields_of(self)?;
        fields.retain(|_, value| !value.is_null());
        if !self.weight.is_empty() {
            let weights = self.weight.iter().map(|(path, weight)| (path.clone(), json!(weight)));
            fields.insert("weights".into(), weights.collect());
        }
        for name in &self.unset {
            let given = fields.insert(name.clone(), Value::Null);
            ensure!(given.is_none_or(|value| value.is_null()), "{name} is both set and unset");
        }
        Ok(fields)
    }
}

pub fn fields_of(value: &impl Serialize) -> serde_json::Result<Fields> {
    serde_json::from_value(serde_json::to_value(value)?)
}

fn is_unlimited(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case(UNLIMITED)
}

fn count_cap(text: &str) -> Result<Value, &'static str> {
    if is_unlimited(text) {
        return Ok(UNLIMITED.into());
    }
    count(text).map(Value::from).map_err(|_| "expected a whole number, or unlimited")
}

fn cost_cap(text: &str) -> Result<Value, &'static str> {
    if is_unlimited(text) {
        return Ok(UNLIMITED.into());
    }
    let dollars: f64 = text.trim().parse().map_err(|_| "expected a number, or unlimited")?;
    // JSON would write NaN as null, and so remove the cap. As text, the server refuses it.
    Ok(if dollars.is_finite() { json!(dollars) } else { json!(text) })
}

fn path_weight(text: &str) -> Result<(String, Option<Weight>), String> {
    let (path, weight) = text.rsplit_once('=').ok_or("expected a path, = and a weight")?;
    let path = normalize_user_path(path).map_err(|error| error.to_string())?;
    let weight = (weight.trim() != "none").then(|| weight.parse()).transpose()?;
    Ok((path.into_owned(), weight))
}

/// Two names that are run together would match nothing.
fn one_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    if name.contains(|character: char| character.is_whitespace() || character == ';') {
        return Err("separate names with commas; one that holds a space needs --file");
    }
    Ok(name.to_owned())
}

/// Takes a field's name as a flag or as the API spells it.
fn removable(text: &str) -> Result<String, String> {
    let name = text.trim().replace('-', "_");
    if REMOVABLE.contains(&name.as_str()) {
        Ok(name)
    } else {
        Err(format!("expected one of {}", REMOVABLE.join(", ").replace('_', "-")))
    }
}
