//! Keys of the proxy that are made and revoked while it runs.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};
use tokenweir::{
    BillingDay, Category, InputError, Priority, Rule, Service, Subjects, managers_plan,
    to_timestamp,
};

use super::fields::{self, Expiry};
use super::vault::{self, Credential};
use crate::config::{self, UserSource};

/// What a new key stands for.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeySpec {
    /// Whose limits its calls count against.
    pub user_path: String,
    /// A note on whose it is.
    pub name: Option<String>,
    /// Picks other caps in the rules that name it.
    pub plan: Option<String>,
    /// The key belongs to an application, which names its user in `X-User-Path`.
    pub delegate: Option<bool>,
    /// Makes it a delegate that names its user in the `body`, or in the header of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_from: Option<UserSource>,
    /// With `background`, its calls are served only while no ordinary call waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<Priority>,
    /// How long its calls may wait for room, in place of the server's `max_wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_wait: Option<MaxWait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub billing_day: Option<BillingDay>,
    /// From then on it is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Expiry>,
}

/// The fields to change. Null removes one.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KeyChanges {
    #[serde(deserialize_with = "given")]
    user_path: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    name: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    pub plan: Option<Option<String>>,
    #[serde(deserialize_with = "given")]
    billing_day: Option<Option<BillingDay>>,
    #[serde(deserialize_with = "given")]
    expires_at: Option<Option<Expiry>>,
}

/// All that is known of a key.
// This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ManagedKey {
    pub id: String,
    pub name: Option<String>,
    #[serde(alias = "path")]
    pub user_path: String,
    pub plan: Option<String>,
    /// The path of the manager who gave the plan, which then counts only under their rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager_path: Option<String>,
    pub delegate: bool,
    /// Where a delegate names its user. Left out for `X-User-Path`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_from: Option<UserSource>,
    /// Left out if it is ordinary.
    #[serde(default, skip_serializing_if = "Priority::is_ordinary")]
    pub priority: Priority,
    /// In seconds. Left out if the server's applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_wait: Option<MaxWait>,
    pub billing_day: Option<BillingDay>,
    pub expires_at: Option<Expiry>,
    /// The key's last four characters.
    pub hint: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub created_at: Timestamp,
}

/// Seconds, or a duration such as `10m`, of up to a year.
#[derive(Clone, Copy, Debug, JsonSchema)]
#[schemars(with = "f64", extend("type" = ["number", "string"], "minimum" = 0))]
pub struct MaxWait(pub Duration);

impl Serialize for MaxWait {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_f64(self.0.as_secs_f64())
    }
}

impl<'de> Deserialize<'de> for MaxWait {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(input)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        config::duration(text.into_deserializer()).map(Self)
    }
}

impl ManagedKey {
    /// Checks what a key is to stand for.
    pub fn new(service: &Service, key: &str, spec: KeySpec) -> Result<Self, InputError> {
        Ok(Self {
            id: vault::id_of(&vault::digest(key)),
            user_path: fields::user_path(spec.user_path)?,
            name: fields::name(spec.name)?,
            plan: known_plan(service, spec.plan)?,
            manager_path: None,
            delegate: spec.delegate.unwrap_or_default() || spec.user_from.is_some(),
            user_from: spec.user_from,
            priority: spec.priority.unwrap_or_default(),
            max_wait: spec.max_wait,
            billing_day: spec.billing_day,
            expires_at: spec.expires_at.map(|end| end.check_ahead(service)).transpose()?,
            hint: vault::hint_of(key),
            created_at: to_timestamp(service.now()),
        })
    }

    /// The same key with other fields. An end that has passed suspends it.
    pub fn changed(mut self, service: &Service, changes: KeyChanges) -> Result<Self, InputError> {
        if let Some(path) = changes.user_path {
            self.user_path = fields::user_path(path.unwrap_or_default())?;
        }
        if let Some(name) = changes.name {
            self.name = fields::name(name)?;
        }
        if let Some(plan) = changes.plan {
            self.plan = known_plan(service, plan)?;
            self.manager_path = None;
        }
        self.billing_day = changes.billing_day.unwrap_or(self.billing_day);
        self.expires_at = changes.expires_at.unwrap_or(self.expires_at);
        Ok(self)
    }

    /// Keeps its plan to the rules of this path's manager.
    pub fn given_by(mut self, service: &Service, manager_path: &str) -> Result<Self, InputError> {
        self.manager_path = self.plan.is_some().then(|| manager_path.to_owned());
        known_plan(service, Some(self.plan_of_calls()))?;
        Ok(self)
    }

    /// The plan as the rules are to see it, which is empty for none.
    pub fn plan_of_calls(&self) -> String {
        let plan = self.plan.as_deref().unwrap_or_default();
        self.manager_path.as_ref().map_or_else(|| plan.to_owned(), |path| managers_plan(path, plan))
    }
}

impl Credential for ManagedKey {
    const DOCUMENTS: &'static str = "key/";

    fn order(&self) -> (Timestamp, &str) {
        (self.created_at, &self.id)
    }

    /// Release 0.1.0 would overlook an end, a source of users, a billing day or a manager's path. So
    /// such a key has `path` for `user_path`, without which that release refuses it.
    fn to_stored(&self) -> Value {
        let mut stored = json!(self);
        let has_new_terms = self.expires_at.is_some()
            || self.user_from.is_some()
            || self.billing_day.is_some()
            || self.manager_path.is_some();
        if has_new_terms && let Some(fields) = stored.as_object_mut() {
            fields.remove("user_path");
            fields.insert("path".into(), json!(self.user_path));
        }
        stored
    }
}

/// Says so if no rule limits a key at this path.
pub fn warning_if_unlimited(service: &Service, path: &str, is_delegate: bool) -> Option<String> {
    const SOMEONE: &str = "someone";
    let calls_as = if is_delegate { &format!("{path}/{SOMEONE}") } else { path };
    let subjects = Subjects::user_path(calls_as).category(Category::Ai.as_str(), SOMEONE);
    let limits = |rule: &Rule| {
        let spec = rule.spec();
        !(spec.shadow || spec.deny && rule.has_filter())
    };
    let is_covered = service.statuses_for(subjects).ok()?.iter().any(|status| limits(&status.rule));
    (!is_covered).then(|| format!("no rule covers {path}, so this key has no limit of its own"))
}

fn known_plan(service: &Service, plan: Option<String>) -> Result<Option<String>, InputError> {
    let plan = fields::trimmed(plan);
    service.statuses_for(Subjects::default().plan(plan.as_deref().unwrap_or_default()))?;
    Ok(plan)
}

/// Tells a null from a field that is left out.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}
