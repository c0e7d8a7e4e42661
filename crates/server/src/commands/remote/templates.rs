//! How a new rule for one path stands to the templates that count it as a child.

use anyhow::bail;
use tokenweir::{Rule, RuleSpec};

use crate::terminal::{describe, printable};

/// An override as its template has it, since it lifts every cap and not only those that are given.
pub fn inherit(own: RuleSpec, rules: Vec<RuleSpec>) -> anyhow::Result<RuleSpec> {
    let child = Rule::new(own.max_requests(1))?;
    let templates = over(&child, rules)?;
    let Some(template) = templates.iter().find(|template| is_twin(template, &child)) else {
        let others: String = templates.iter().map(|it| format!("; there is {it}")).collect();
        bail!("--override finds no template over this path with this --period and --name{others}");
    };
    let mut spec = template.spec().clone();
    (spec.id, spec.subject, spec.expires_at) = (None, None, None);
    (spec.source, spec.created_at, spec.updated_at) = (None, None, None);
    Ok(RuleSpec { user_path: child.spec().user_path.clone(), per_child: false, ..spec })
}

/// Says what a new rule does not do, to one who may mean to raise a child with it.
pub fn caution(new: &Rule, rules: Vec<RuleSpec>) -> anyhow::Result<()> {
    for template in over(new, rules)?.iter().filter(|it| it.period() == new.period()) {
        let note = if new.spec().overrides && is_twin(template, new) {
            format!("this counts from zero, on top of what was used under {template}")
        } else {
            format!("this still applies too, unless there is --override: {}", describe(template))
        };
        eprintln!("note: {}", printable(&note));
    }
    Ok(())
}

fn is_twin(template: &Rule, child: &Rule) -> bool {
    template.period() == child.period() && template.spec().name == child.spec().name
}

fn over(child: &Rule, rules: Vec<RuleSpec>) -> anyhow::Result<Vec<Rule>> {
    let Some(path) = &child.spec().user_path else { return Ok(Vec::new()) };
    let templates = rules.into_iter().filter(|rule| has_child(rule, path));
    Ok(templates.map(Rule::new).collect::<Result<_, _>>()?)
}

fn has_child(rule: &RuleSpec, path: &str) -> bool {
    let Some(subject) = &rule.user_path else { return false };
    let pattern = subject.split_terminator('/').chain(rule.per_child.then_some("*"));
    let segments = path.split_terminator('/');
    (rule.per_child || (subject.ends_with("/*") && !rule.overrides))
        && pattern.clone().count() == segments.clone().count()
        && pattern.zip(segments).all(|(wanted, segment)| wanted == "*" || wanted == segment)
}
