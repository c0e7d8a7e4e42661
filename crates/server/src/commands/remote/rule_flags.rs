//! A rule, as flags write it.

use anyhow::bail;
use tokenweir::{Period, Rule, RuleId, RuleSpec, Tolerance, Window};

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
    pub fn spec(&self) -> RuleSpec {
        RuleSpec {
            user_path: self.user_path.clone(),
            provider: self.provider.clone(),
            model: self.model.clone(),
            category: self.category.clone(),
            period: self.period,
            name: self.name.clone(),
            deny: self.deny,
            ..RuleSpec::default()
        }
    }

    pub fn id(&self) -> anyhow::Result<RuleId> {
        let spec = self.spec();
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

/// What to change in a rule.
#[derive(Debug, clap::Args)]
#[group(id = "changes")]
#[command(next_help_heading = "Caps and options")]
pub struct Changes {
    /// Caps requests in the period, or in flight.
    #[arg(long, value_name = "N", value_parser = count)]
    max_requests: Option<u64>,
    /// Caps input and output tokens together.
    #[arg(long, value_name = "N", value_parser = count)]
    max_tokens: Option<u64>,
    /// Caps input tokens.
    #[arg(long, value_name = "N", value_parser = count)]
    max_input_tokens: Option<u64>,
    /// Caps output tokens.
    #[arg(long, value_name = "N", value_parser = count)]
    max_output_tokens: Option<u64>,
    /// Caps spending.
    #[arg(long, value_name = "DOLLARS")]
    max_cost: Option<f64>,
    /// A bucket's capacity.
    #[arg(long, value_name = "N", value_parser = count)]
    burst: Option<u64>,
    /// sliding, bucket or calendar.
    #[arg(long)]
    window: Option<Window>,
    /// The zone of a calendar window, such as Europe/Paris.
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// How far several instances may together pass the caps, such as 5%.
    #[arg(long)]
    tolerance: Option<Tolerance>,
    /// Narrows the rule to these models.
    #[arg(long, value_name = "MODEL", value_delimiter = ',')]
    only_model: Vec<String>,
    /// Narrows the rule to these providers.
    #[arg(long, value_name = "PROVIDER", value_delimiter = ',')]
    only_provider: Vec<String>,
    /// Counts each direct child of the path by itself.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    per_child: Option<bool>,
    /// Exempts the path from its parent's per-child rule of the same period and name.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub r#override: Option<bool>,
    /// Only reports what the rule would refuse.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    shadow: Option<bool>,
    /// False leaves cache reads out of the token caps.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    count_cached: Option<bool>,
}

impl Changes {
    pub fn apply_to(self, old: RuleSpec) -> RuleSpec {
        let or = |new: Vec<String>, old| if new.is_empty() { old } else { new };
        RuleSpec {
            max_requests: self.max_requests.or(old.max_requests),
            max_tokens: self.max_tokens.or(old.max_tokens),
            max_input_tokens: self.max_input_tokens.or(old.max_input_tokens),
            max_output_tokens: self.max_output_tokens.or(old.max_output_tokens),
            max_cost: self.max_cost.or(old.max_cost),
            burst: self.burst.or(old.burst),
            // A zone implies its window.
            window: self.window.or(old.window.filter(|_| self.time_zone.is_none())),
            time_zone: self.time_zone.or(old.time_zone),
            tolerance: self.tolerance.or(old.tolerance),
            only_model: or(self.only_model, old.only_model),
            only_provider: or(self.only_provider, old.only_provider),
            per_child: self.per_child.unwrap_or(old.per_child),
            overrides: self.r#override.unwrap_or(old.overrides),
            shadow: self.shadow.unwrap_or(old.shadow),
            count_cached: self.count_cached.or(old.count_cached),
            ..old
        }
    }
}

/// Also when it is written `50_000`, as in the config.
pub fn count(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.trim().replace('_', "").parse()
}
