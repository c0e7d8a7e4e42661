//! A rule as people write it.

use std::collections::BTreeMap;
use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::scalar::{self, keywords};
use super::{BillingDay, Caps, Period, Threshold, Tolerance, Weight, caps, threshold, weights};

keywords! {
    /// What a rule's subject names.
    Scope, "scope" {
        /// A path and everything below it.
        UserPath = "user_path" | "",
        /// A provider.
        Provider = "provider",
        /// A model, on one provider or on any.
        Model = "model",
        /// A kind of request, counted for each caller.
        Category = "category",
    }
}

keywords! {
    /// How use fades over a rule's period.
    Window, "window" {
        /// This period's count, plus a shrinking share of the last one's.
        Sliding = "sliding",
        /// A bucket that refills evenly.
        Bucket = "bucket",
        /// Everything since the start of the day, week, month, quarter or year.
        Calendar = "calendar",
    }
}

keywords! {
    /// Where a rule came from.
    Source, "source" {
        /// The config, whose next loading replaces it.
        Config = "config",
        /// An edit through the API, which wins over the config.
        Manual = "manual",
    }
}

/// A rule as it is written in a config, the API or code. [`Rule::new`](super::Rule::new) checks it.
///
/// ```
/// use tokenweir_core::{Period, RuleSpec};
///
/// let each_member = RuleSpec::user_path("/team").per_child().per(Period::MINUTE).max_requests(20);
/// let trial = RuleSpec { shadow: true, ..each_member.clone().named("trial").max_requests(10) };
/// ```
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(description = "A limit, and whom it applies to."))]
pub struct RuleSpec {
    /// Set in answers. If it is sent back, it must be this rule's.
    pub id: Option<String>,
    /// A path and everything below it. A `*` segment stands for any, each with its own counters.
    pub user_path: Option<String>,
    /// A provider, in any letter case.
    pub provider: Option<String>,
    /// `model` or `provider/model`, in any letter case. It may end in `*`.
    pub model: Option<String>,
    /// A kind of request, counted for each caller.
    pub category: Option<String>,
    /// The one caller of the category that an override is for, such as `u:42`.
    pub caller: Option<String>,
    /// With `subject`, another way to write `user_path`, `provider`, `model` or `category`.
    pub scope: Option<Scope>,
    /// The path or name, as it was written.
    pub subject: Option<String>,
    /// The spelling to show, where `subject` is in lower case.
    pub subject_display: Option<String>,
    /// Tells apart rules that share a subject and a period.
    pub name: Option<String>,
    /// Counts each direct child of the path by itself.
    pub per_child: bool,
    /// What the caps are counted over.
    pub period: Option<Period>,
    /// Another way to write `period`. Zero is `concurrent`.
    pub period_seconds: Option<u64>,
    /// Sliding by default, but calendar for a week or longer by name, or a rule with a time zone.
    pub window: Option<Window>,
    /// The IANA zone of a calendar window. The default is UTC.
    pub time_zone: Option<String>,
    /// The day on which a monthly calendar window begins, unless a customer has a day of its own.
    pub billing_day: Option<BillingDay>,
    /// Caps requests in the period, or in flight.
    #[serde(with = "caps::count")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<caps::Count>"))]
    pub max_requests: Option<u64>,
    /// Caps input and output tokens together.
    #[serde(with = "caps::count")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<caps::Count>"))]
    pub max_tokens: Option<u64>,
    /// Caps input tokens.
    #[serde(with = "caps::count")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<caps::Count>"))]
    pub max_input_tokens: Option<u64>,
    /// Caps output tokens.
    #[serde(with = "caps::count")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<caps::Count>"))]
    pub max_output_tokens: Option<u64>,
    /// Caps spending, in US dollars.
    #[serde(with = "caps::dollars")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<caps::Dollars>"))]
    pub max_cost: Option<f64>,
    /// A bucket's capacity in requests, or in tokens if that is its only cap.
    pub burst: Option<u64>,
    /// Other caps on the same counters, for requests that carry the plan's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub plans: BTreeMap<String, Caps>,
    /// Each of these paths' share among its siblings, while they wait for this rule. The default is 1.
    #[serde(deserialize_with = "weights::deserialize", skip_serializing_if = "BTreeMap::is_empty")]
    pub weights: BTreeMap<String, Weight>,
    /// False leaves cache reads out of the token caps.
    pub count_cached: Option<bool>,
    /// Narrows a path or category rule to these models.
    #[serde(deserialize_with = "scalar::names", skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(extend("type" = ["array", "string", "null"])))]
    pub only_model: Vec<String>,
    /// Narrows a path or category rule to all models but these. With `deny` they are an allow-list.
    #[serde(deserialize_with = "scalar::names", skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(extend("type" = ["array", "string", "null"])))]
    pub except_model: Vec<String>,
    /// Narrows a path or category rule to these providers.
    #[serde(deserialize_with = "scalar::names", skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(extend("type" = ["array", "string", "null"])))]
    pub only_provider: Vec<String>,
    /// Gives one child or caller other caps than its template of the same period and name does.
    #[serde(rename = "override", skip_serializing_if = "Not::not")]
    pub overrides: bool,
    /// Lets an override be written although it has no template. An export sets it where that is so.
    #[serde(skip_serializing_if = "Not::not")]
    pub template_optional: bool,
    /// Counts, and reports what it would have refused, but changes no answer.
    #[serde(skip_serializing_if = "Not::not")]
    pub shadow: bool,
    /// Holds the whole bound on the output, and refuses even a lone call whose bound does not fit.
    #[serde(skip_serializing_if = "Not::not")]
    pub strict: bool,
    /// Refuses every request that matches. It takes no period and no cap.
    #[serde(skip_serializing_if = "Not::not")]
    pub deny: bool,
    /// How far several instances may together pass this rule's caps.
    pub tolerance: Option<Tolerance>,
    /// The shares of each cap at which to give an alert, such as 0.8 and 1.
    #[serde(deserialize_with = "threshold::deserialize", skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(extend("type" = ["array", "number", "string", "null"])))]
    pub alert_at: Vec<Threshold>,
    /// When a manual rule ends. Until then it takes what it leaves out from the rule under it.
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub expires_at: Option<Timestamp>,
    /// Set when a manager writes the rule. It then lifts no rule that a manager of this path could not edit.
    pub manager_path: Option<String>,
    /// Set in answers, and ignored when sent back.
    pub source: Option<Source>,
    /// Set in answers, and ignored when sent back.
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub created_at: Option<Timestamp>,
    /// Set in answers, and ignored when sent back.
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub updated_at: Option<Timestamp>,
    /// The rule that applies again when this one ends or is deleted. It is set in answers, and
    /// ignored when sent back.
    #[cfg_attr(feature = "schema", schemars(with = "Option<crate::schema::CoveredRule>"))]
    pub covers: Option<Box<RuleSpec>>,
}

macro_rules! setters {
    ($($method:ident($type:ty) sets $field:ident;)+) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](Self#structfield.", stringify!($field), ").")]
        #[must_use]
        pub fn $method(self, $field: $type) -> Self {
            Self { $field: Some($field.into()), ..self }
        }
    )+};
}

impl RuleSpec {
    /// A rule for a path and everything below it.
    pub fn user_path(path: impl Into<String>) -> Self {
        Self { user_path: Some(path.into()), ..Self::default() }
    }

    /// A rule for a provider.
    pub fn provider(name: impl Into<String>) -> Self {
        Self { provider: Some(name.into()), ..Self::default() }
    }

    /// A rule for a model.
    pub fn model(name: impl Into<String>) -> Self {
        Self { model: Some(name.into()), ..Self::default() }
    }

    /// A rule for each caller of a category.
    pub fn category(name: impl Into<String>) -> Self {
        Self { category: Some(name.into()), ..Self::default() }
    }

    /// Counts each direct child of the path by itself.
    #[must_use]
    pub fn per_child(self) -> Self {
        Self { per_child: true, ..self }
    }

    /// Makes this an override: other caps for one child or caller of a template.
    #[must_use]
    pub fn overriding(self) -> Self {
        Self { overrides: true, ..self }
    }

    /// Gives a path a share among its siblings, while they wait for this rule.
    #[must_use]
    pub fn weight(mut self, path: impl Into<String>, weight: Weight) -> Self {
        self.weights.insert(path.into(), weight);
        self
    }

    /// Gives an alert once this share of a cap is used.
    #[must_use]
    pub fn alert_at(mut self, threshold: Threshold) -> Self {
        self.alert_at.push(threshold);
        self
    }

    setters! {
        caller(&str) sets caller;
        named(&str) sets name;
        per(Period) sets period;
        window(Window) sets window;
        time_zone(&str) sets time_zone;
        billing_day(BillingDay) sets billing_day;
        max_requests(u64) sets max_requests;
        max_tokens(u64) sets max_tokens;
        max_input_tokens(u64) sets max_input_tokens;
        max_output_tokens(u64) sets max_output_tokens;
        max_cost(f64) sets max_cost;
        burst(u64) sets burst;
        tolerance(Tolerance) sets tolerance;
    }

    /// The caps of requests with no plan.
    pub fn caps(&self) -> Caps {
        let &Self { max_requests, max_tokens, max_input_tokens, max_output_tokens, .. } = self;
        let rest = Caps { max_cost: self.max_cost, burst: self.burst, ..Caps::default() };
        Caps { max_requests, max_tokens, max_input_tokens, max_output_tokens, ..rest }
    }

    pub(super) fn with_caps(self, caps: Caps) -> Self {
        let Caps { max_requests, max_tokens, max_input_tokens, max_output_tokens, .. } = caps;
        let spec = Self { max_requests, max_tokens, max_input_tokens, max_output_tokens, ..self };
        Self { max_cost: caps.max_cost, burst: caps.burst, ..spec }
    }
}
