//! Checks rules before they are stored: each by itself, and beside each other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokenweir_core::{InputError, Ledger, Policy, Rule, RuleSpec, Time};

use crate::service::Error;

/// The most rules that a service holds.
pub const MAX_RULES: usize = 1_000_000;

/// Checks a list of rules as a service would, without a store.
pub fn check_rules(specs: impl IntoIterator<Item = RuleSpec>) -> Result<Vec<Rule>, Error> {
    let mut places = BTreeMap::new();
    let check = |(index, spec): (usize, RuleSpec)| {
        let invalid = |source| Error::Invalid { index, source };
        let rule = Rule::new(spec).map_err(invalid)?;
        rule.check_spelling().map_err(invalid)?;
        if let Some(first) = places.insert(rule.id(), index) {
            let problem = format!(
                "rule {} is also for {rule}; give one of them a name, or join their caps",
                first + 1
            );
            return Err(invalid(InputError::new("name", problem)));
        }
        if index >= MAX_RULES {
            return Err(too_many(index));
        }
        Ok(rule)
    };
    specs.into_iter().enumerate().map(check).collect()
}

/// Checks the rules of a config file. None is temporary, and each override's template is among them.
pub fn check_config_rules(specs: impl IntoIterator<Item = RuleSpec>) -> Result<Vec<Rule>, Error> {
    let rules = check_rules(specs)?;
    if let Some(index) = rules.iter().position(|rule| rule.ends_at().is_some()) {
        let problem =
            "is only for rules set through the API; a config rule ends when it is removed";
        return Err(Error::Invalid { index, source: InputError::new("expires_at", problem) });
    }
    check_overrides(&Vec::from_iter(&rules), |_| Vec::new(), |_| false)?;
    Ok(rules)
}

/// Checks that each override has a template: among these rules, or among the `stored` ones that
/// they do not replace. One that has outlived its template, as `is_stored` tells, may stay without.
pub(super) fn check_overrides(
    rules: &[&Rule],
    stored: impl Fn(&Rule) -> Vec<Arc<Rule>>,
    is_stored: impl Fn(&Rule) -> bool,
) -> Result<(), Error> {
    let mut overrides =
        rules.iter().enumerate().filter(|(_, rule)| rule.spec().overrides).peekable();
    if overrides.peek().is_none() {
        return Ok(());
    }
    let replaced: BTreeSet<_> = rules.iter().map(|rule| rule.id()).collect();
    let mut listed = Ledger::new(Policy::default());
    for template in rules.iter().filter(|rule| rule.is_template()) {
        listed.set_rule(Arc::new(Rule::clone(template)), 0, Time::EPOCH);
    }
    for (index, own) in overrides {
        let invalid = |source| Error::Invalid { index, source };
        let mut templates = stored(own);
        templates.retain(|template| !replaced.contains(&template.id()));
        templates.extend(listed.templates_of(own));
        match templates.first() {
            Some(template) => own.check_as_override_of(template).map_err(invalid)?,
            None if own.spec().template_optional || is_stored(own) => {}
            None => return Err(invalid(no_template(own))),
        }
    }
    Ok(())
}

fn no_template(own: &Rule) -> InputError {
    let kind = match own.spec().caller {
        Some(_) => "a rule for this category",
        None => "a per_child rule of its parent, or a rule whose * matches it",
    };
    let problem = format!("{own} has no template; it needs {kind}, with the same period and name");
    InputError::new("override", problem)
}

/// As much of a list as it takes to check it.
pub(super) fn bounded(specs: impl IntoIterator<Item = RuleSpec>) -> Vec<RuleSpec> {
    specs.into_iter().take(MAX_RULES + 1).collect()
}

pub(super) fn too_many(index: usize) -> Error {
    let source = InputError::new("rules", format!("there can be at most {MAX_RULES}"));
    Error::Invalid { index, source }
}
