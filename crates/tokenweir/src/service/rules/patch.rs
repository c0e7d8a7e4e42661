//! Changes the fields of a rule that an edit names, and no others.

use serde_json::{Map, Value};
use tokenweir_core::{InputError, Nanos, Rule, RuleSpec};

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
const SETTINGS: [&str; 18] = [
    "per_child",
    "window",
    "time_zone",
    "max_requests",
    "max_tokens",
    "max_input_tokens",
    "max_output_tokens",
    "max_cost",
    "burst",
    "plans",
    "count_cached",
    "only_model",
    "only_provider",
    "override",
    "shadow",
    "tolerance",
    "expires_at",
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
        now: Nanos,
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
        self.set_manual(rule.clone(), now);
        Ok(rule)
    }
}

/// A rule with this one's id, and no cap or option.
fn identity(spec: &RuleSpec) -> RuleSpec {
    let RuleSpec { scope, subject, caller, period, name, deny, .. } = spec.clone();
    RuleSpec { scope, subject, caller, period, name, deny, ..RuleSpec::default() }
}

fn patched(base: &RuleSpec, patch: &Map<String, Value>) -> Result<RuleSpec, InputError> {
    let mut fields = serde_json::to_value(base).unwrap_or_default();
    let before = serde_json::to_value(Rule::new(base.clone())?).unwrap_or_default();
    let window = patch.get("window").and_then(Value::as_str).map(str::parse);
    if patch.get("time_zone").is_some_and(|zone| !zone.is_null()) {
        merge(&mut fields, &serde_json::json!({ "window": null }));
    } else if window.is_some_and(|window| window != Ok(tokenweir_core::Window::Calendar)) {
        merge(&mut fields, &serde_json::json!({ "time_zone": null }));
    }
    for (name, value) in patch {
        let field = IDENTITY.into_iter().chain(SETTINGS).find(|field| field == name);
        let change = Value::Object(Map::from_iter([(name.clone(), value.clone())]));
        let wrong = |error| InputError::new(field.unwrap_or("body"), format!("{error:.200}"));
        if !value.is_null() || field.is_none() {
            let mut alone = Value::Null;
            merge(&mut alone, &change);
            alone[name] = alone.get(name).cloned().unwrap_or_default();
            serde_json::from_value::<RuleSpec>(alone).map_err(|error| wrong(error.to_string()))?;
        }
        if field.is_some_and(|field| IDENTITY.contains(&field)) {
            let is_same = before.get(name).unwrap_or(&Value::Null) == value;
            let is_unset = before.get(name).is_none() && *value == Value::Bool(false);
            if !(is_same || is_unset) {
                return Err(wrong("is part of the rule's identity; create another rule".into()));
            }
        }
        merge(&mut fields, &change);
    }
    serde_json::from_value(fields).map_err(|error| InputError::new("body", error.to_string()))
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
