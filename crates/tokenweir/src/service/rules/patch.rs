//! Changes the fields of a rule that an edit names, and no others.

use serde_json::{Map, Value, json};
use tokenweir_core::{InputError, Rule, RuleSpec, Time, Window};

use super::record::Record;

/// The fields of which a rule's id is made.
const IDENTITY: [&str; 12] = [
    "id",
    "user_path",
    "provider",
    "model",
    "category",
    "caller",
    "scope",
    "subject",
    "period",
    "period_seconds",
    "name",
    "deny",
];
/// The other fields that a mistake in a patch can be blamed on.
const SETTINGS: [&str; 25] = [
    "per_child",
    "window",
    "time_zone",
    "billing_day",
    "max_requests",
    "max_tokens",
    "max_input_tokens",
    "max_output_tokens",
    "max_cost",
    "burst",
    "plans",
    "weights",
    "alert_at",
    "count_cached",
    "only_model",
    "except_model",
    "only_provider",
    "override",
    "template_optional",
    "shadow",
    "strict",
    "tolerance",
    "expires_at",
    "manager_path",
    "subject_display",
];

impl Record {
    /// Applies a JSON merge patch, and returns the version that it wrote.
    ///
    /// A patch that names `expires_at` is about the top version and its end. Any other is about the
    /// lasting rule, so that it outlives a raise.
    pub(super) fn patch(
        &mut self,
        patch: &Map<String, Value>,
        now: Time,
    ) -> Result<Rule, InputError> {
        let is_about_the_end = patch.contains_key("expires_at");
        let gives_an_end = patch.get("expires_at").is_some_and(|end| !end.is_null());
        let base = match (&self.temporary, self.lasting()) {
            (Some(raise), Some(lasting)) if is_about_the_end && !gives_an_end => {
                raise.rule.over(&lasting.rule)?.spec().clone()
            }
            (Some(raise), lasting) if is_about_the_end || lasting.is_none() => {
                raise.rule.spec().clone()
            }
            (_, Some(config)) if gives_an_end && self.manual.is_none() => {
                identity(config.rule.spec())
            }
            (_, lasting) => lasting.map(|lasting| lasting.rule.spec().clone()).unwrap_or_default(),
        };
        let rule = Rule::new(patched(&base, patch)?)?;
        if is_about_the_end && self.temporary.take().is_none() {
            self.manual = None;
        }
        if let Some(lasting) = self.lasting().filter(|_| gives_an_end) {
            let says_false = |field: &str| patch.get(field) == Some(&Value::Bool(false));
            lasting.rule.spec().check_switches_stay_on(says_false)?;
        }
        self.set_manual(rule.clone(), now);
        Ok(rule)
    }
}

/// A rule with this one's identity, and no cap or option.
fn identity(spec: &RuleSpec) -> RuleSpec {
    let mut fields = to_fields(spec);
    fields.retain(|name, _| IDENTITY.contains(&name.as_str()));
    serde_json::from_value(fields.into()).unwrap_or_default()
}

fn to_fields(spec: &RuleSpec) -> Map<String, Value> {
    serde_json::to_value(spec).and_then(serde_json::from_value).unwrap_or_default()
}

fn patched(base: &RuleSpec, patch: &Map<String, Value>) -> Result<RuleSpec, InputError> {
    let mut fields = to_fields(base);
    patch.iter().try_for_each(|(name, value)| check_field(name, value, fields.get(name)))?;
    // A zone means a calendar window, and any other window means no zone.
    let window = patch.get("window").and_then(Value::as_str).map(str::parse);
    if patch.get("time_zone").is_some_and(|zone| !zone.is_null()) {
        fields.remove("window");
    } else if window.is_some_and(|window| window != Ok(Window::Calendar)) {
        fields.remove("time_zone");
    }
    let mut fields = Value::Object(fields);
    merge(&mut fields, &patch.clone().into());
    serde_json::from_value(fields).map_err(|error| InputError::new("body", error.to_string()))
}

/// Checks one field by itself, so that the error can name it.
fn check_field(name: &str, value: &Value, stored: Option<&Value>) -> Result<(), InputError> {
    let identity_field = IDENTITY.into_iter().find(|field| *field == name);
    let field = identity_field.or(SETTINGS.into_iter().find(|field| *field == name));
    let is_unset = matches!(value, Value::Null | Value::Bool(false));
    let is_unchanged = stored.map_or(is_unset, |stored| stored == value);
    if let Some(field) = identity_field.filter(|_| !is_unchanged) {
        return Err(InputError::new(field, "is part of the rule's identity; create another rule"));
    }
    if value.is_null() && field.is_some() {
        return Ok(());
    }
    let mut without_nulls = Value::Null;
    merge(&mut without_nulls, value);
    match serde_json::from_value::<RuleSpec>(json!({ name: without_nulls })) {
        Ok(_) => Ok(()),
        Err(error) => Err(InputError::new(field.unwrap_or("body"), error.to_string())),
    }
}

/// Applies a merge patch, as RFC 7396 defines it.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = Value::Object(Map::new());
    }
    for (name, change) in changes {
        match target.as_object_mut() {
            Some(fields) if change.is_null() => drop(fields.remove(name)),
            _ => merge(&mut target[name], change),
        }
    }
}
