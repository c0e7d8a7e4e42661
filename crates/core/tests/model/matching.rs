//! Which counters a request meets, by trying every rule in turn.

use tokenweir_core::{RuleSpec, Subjects};

use crate::model::Place;

pub fn matches(rules: &[RuleSpec], subjects: &Subjects<'_>) -> Vec<Place> {
    let place = |(index, rule)| Some((index, child(rule, subjects)?));
    let all: Vec<Place> = rules.iter().enumerate().filter_map(place).collect();
    let is_overridden = |(index, child): &&Place| {
        let template = &rules[*index];
        all.iter().map(|(other, _)| &rules[*other]).any(|rule| {
            rule.overrides
                && rule != template
                && (template.shadow || !rule.shadow)
                && (rule.period, &rule.name) == (template.period, &template.name)
                && is_template(template)
                && segments(rule.user_path.as_ref().unwrap()).len() == segments(child).len()
        })
    };
    all.iter().filter(|place| !is_overridden(place)).cloned().collect()
}

/// `/a/*` is another way to write `/a` with `per_child`.
fn is_template(rule: &RuleSpec) -> bool {
    let ends_open = rule.user_path.as_ref().is_some_and(|path| path.ends_with('*'));
    rule.per_child || (ends_open && !rule.overrides)
}

/// Whose counter of this rule the request uses: a path, a caller, or nothing for the only one.
fn child(rule: &RuleSpec, subjects: &Subjects<'_>) -> Option<String> {
    let is_provider = |name: &String| name.eq_ignore_ascii_case(subjects.provider);
    let is_model = |name: &String| is_model(name, subjects);
    let passes_filters = (rule.only_model.is_empty() || rule.only_model.iter().any(is_model))
        && (rule.only_provider.is_empty() || rule.only_provider.iter().any(is_provider));
    if !passes_filters {
        None
    } else if let Some(provider) = &rule.provider {
        is_provider(provider).then(String::new)
    } else if let Some(model) = &rule.model {
        is_model(model).then(String::new)
    } else if let Some(category) = &rule.category {
        category.eq_ignore_ascii_case(subjects.category).then(|| subjects.caller.to_owned())
    } else {
        let mut pattern = segments(rule.user_path.as_ref()?);
        pattern.extend(rule.per_child.then_some("*"));
        let path = segments(subjects.user_path);
        let covered = path.get(..pattern.len())?;
        let fits = pattern.iter().zip(covered).all(|(want, got)| *want == "*" || want == got);
        let child = covered.iter().map(|segment| format!("/{segment}")).collect();
        fits.then(|| if pattern.contains(&"*") { child } else { String::new() })
    }
}

fn is_model(pattern: &str, subjects: &Subjects<'_>) -> bool {
    let (pattern, model) = (pattern.to_lowercase(), subjects.model.to_lowercase());
    let prefix = format!("{}/", subjects.provider.to_lowercase());
    let bare = model.strip_prefix(&prefix).unwrap_or(&model);
    let is_named = |name: &str| match pattern.strip_suffix('*') {
        Some(family) => name.starts_with(family),
        None => name == pattern,
    };
    !bare.is_empty() && (is_named(bare) || is_named(&format!("{prefix}{bare}")))
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/').map(str::trim).filter(|segment| !segment.is_empty()).collect()
}
