//! Which counters a request meets, and under which caps, by trying every rule in turn.

use tokenweir_core::{RuleSpec, Subjects};

use crate::inheriting::{has_filter, has_same_filter, overriding, schedule};
use crate::model::Place;

/// The rule in force at each place in the list, if there is one.
pub type Rules = [Option<RuleSpec>];

/// A counter that a request meets.
#[derive(Clone, Debug)]
pub struct Meeting {
    pub place: Place,
    /// The rule that statuses and refusals name.
    pub rule: usize,
    pub template: Option<usize>,
    /// That rule, with all that it takes from its template.
    pub terms: RuleSpec,
    /// False for a template that only goes on counting beside an override.
    pub binds: bool,
}

/// Where an override counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    OnTheTemplate,
    Beside,
    Pool,
}

pub fn kind(own: &RuleSpec, template: &RuleSpec) -> Kind {
    if own.per_child || (has_filter(own) && !has_same_filter(own, template)) {
        Kind::Pool
    } else if schedule(&overriding(own, template)) != schedule(template)
        || (own.shadow && !template.shadow)
    {
        Kind::Beside
    } else {
        Kind::OnTheTemplate
    }
}

pub fn in_force(rules: &Rules) -> impl Iterator<Item = (usize, &RuleSpec)> {
    rules.iter().enumerate().filter_map(|(index, rule)| Some((index, rule.as_ref()?)))
}

pub fn meetings(rules: &Rules, subjects: &Subjects<'_>) -> Vec<Meeting> {
    let meet = |(index, own): (usize, &RuleSpec)| {
        let template = templates_of(rules, own).first().copied();
        let terms = template.map_or_else(|| own.clone(), |(_, template)| overriding(own, template));
        let mut place = (index, child(&terms, subjects)?);
        if let Some((index, template)) = template
            && kind(own, template) == Kind::OnTheTemplate
        {
            place = (index, child(template, subjects)?);
        }
        let template = template.map(|(index, _)| index);
        Some(Meeting { place, rule: index, template, terms, binds: true })
    };
    let all: Vec<Meeting> = in_force(rules).filter_map(meet).collect();
    let give_way = |meeting: &Meeting| {
        let overriding = all.iter().find(|other| other.template == Some(meeting.rule));
        let Some(own) = overriding.and_then(|other| rules[other.rule].as_ref()) else {
            return Some(meeting.clone());
        };
        match kind(own, &meeting.terms) {
            // A shadow rule changes no answer, so it lifts no real limit.
            _ if own.shadow && !meeting.terms.shadow => Some(meeting.clone()),
            Kind::Beside => Some(Meeting { binds: false, ..meeting.clone() }),
            Kind::OnTheTemplate | Kind::Pool => None,
        }
    };
    all.iter().filter_map(give_way).collect()
}

pub fn templates_of<'a>(rules: &'a Rules, own: &RuleSpec) -> Vec<(usize, &'a RuleSpec)> {
    in_force(rules).filter(|(_, template)| is_template_of(template, own)).collect()
}

fn is_template_of(template: &RuleSpec, own: &RuleSpec) -> bool {
    if !own.overrides || (template.period, &template.name) != (own.period, &own.name) {
        return false;
    }
    let (Some(parent), Some(path)) = (&template.user_path, &own.user_path) else {
        return own.category.is_some() && template.category == own.category && !template.overrides;
    };
    let is_template = template.per_child || (parent.contains('*') && !template.overrides);
    let (pattern, path) = (pattern(template), segments(path));
    let agree = |(one, other): (&&str, &&str)| one == other || *one == "*" || *other == "*";
    is_template && pattern.len() == path.len() && pattern.iter().zip(&path).all(agree)
}

/// Whether every path that an override names is a child of this template.
pub fn lies_within(own: &RuleSpec, template: &RuleSpec) -> bool {
    fits(&pattern(template), &segments(own.user_path.as_deref().unwrap_or_default()))
}

/// Whether an override is for this child of its template.
pub fn is_for(own: &RuleSpec, child: &str) -> bool {
    match &own.user_path {
        Some(path) => fits(&segments(path), &segments(child)),
        None => own.caller.as_deref() == Some(child),
    }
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
        let is_caller = rule.caller.as_ref().is_none_or(|caller| caller == subjects.caller);
        let is_category = category.eq_ignore_ascii_case(subjects.category);
        (is_category && is_caller).then(|| subjects.caller.to_owned())
    } else {
        let (pattern, path) = (pattern(rule), segments(subjects.user_path));
        let covered = path.get(..pattern.len())?;
        let child = covered.iter().map(|segment| format!("/{segment}")).collect();
        let is_keyed = pattern.contains(&"*") || rule.overrides;
        fits(&pattern, covered).then(|| if is_keyed { child } else { String::new() })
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
    let is_spelled = |name: &str| is_named(name) || is_named(&format!("{prefix}{name}"));
    !bare.is_empty() && spellings(bare).into_iter().any(is_spelled)
}

/// A model as it is, without its variant, without its date too, and each of those without a maker.
fn spellings(model: &str) -> Vec<&str> {
    let plain = model.split([':', '@']).next().unwrap();
    let dates = ["-2024-08-06", "-20240718", "-latest"];
    let undated = dates.into_iter().find_map(|date| plain.strip_suffix(date)).unwrap_or(plain);
    let names = [model, plain, undated];
    names.into_iter().chain(names.iter().filter_map(|name| name.strip_prefix("openai/"))).collect()
}

/// `/a/*` is another way to write `/a` with `per_child`.
fn pattern(rule: &RuleSpec) -> Vec<&str> {
    let mut pattern = segments(rule.user_path.as_deref().unwrap_or_default());
    pattern.extend(rule.per_child.then_some("*"));
    pattern
}

fn fits(pattern: &[&str], path: &[&str]) -> bool {
    pattern.iter().zip(path).all(|(want, got)| *want == "*" || want == got)
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/').map(str::trim).filter(|segment| !segment.is_empty()).collect()
}
