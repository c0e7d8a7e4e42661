//! Keeps what a manager has written to the rules that are theirs, whichever rules come later.
//!
//! A manager's rule has their path as its `manager_path`. A plan that they give to a key has it in
//! front of its name, as in `/eng/ads//senior`. No normal path holds two slashes in a row.

use super::{Rule, RuleSpec, Scope};
use crate::Subjects;

const SEPARATOR: &str = "//";

/// A plan that counts only under the rules which a manager of this path manages.
pub fn managers_plan(manager_path: &str, plan: &str) -> String {
    format!("{}{SEPARATOR}{plan}", manager_path.trim_end_matches('/'))
}

/// The path and the name, if the plan is a manager's.
#[inline]
pub(crate) fn split_managers_plan(plan: &str) -> Option<(&str, &str)> {
    if plan.starts_with('/') { plan.split_once(SEPARATOR) } else { None }
}

impl<'a> Subjects<'a> {
    /// The plan as reports show it, whoever gave it.
    #[doc(hidden)]
    #[inline]
    pub fn plan_name(&self) -> &'a str {
        split_managers_plan(self.plan).map_or(self.plan, |(_, name)| name)
    }
}

impl Rule {
    /// The name of a manager's plan, if this rule is theirs.
    #[inline]
    pub(crate) fn own_managers_plan<'a>(&self, plan: &'a str) -> Option<&'a str> {
        let (path, name) = split_managers_plan(plan)?;
        let is_below = self.above.as_ref().is_some_and(|above| is_within(above, path));
        is_below.then_some(name)
    }

    /// Whether this version may lift a template, or stay on top of a version that comes later.
    /// Only a manager's may not.
    #[doc(hidden)]
    pub fn may_lie_over(&self, other: &Self) -> bool {
        let Some(path) = &self.spec.manager_path else { return true };
        let is_inside = |it: &Option<String>| it.as_ref().is_some_and(|it| is_within(it, path));
        // Anybody else's override may stand for a rule from above.
        is_inside(&other.above) && (!other.spec.overrides || is_inside(&other.spec.manager_path))
    }
}

/// The deepest path that lies above all that a rule binds.
pub(super) fn path_above(spec: &RuleSpec, scope: Scope, subject: &str) -> Option<String> {
    let path = match subject.split_once("/*") {
        _ if scope != Scope::UserPath => return None,
        Some((fixed, _)) => fixed,
        None if spec.per_child && !spec.overrides => subject,
        None if subject == "/" => return None,
        None => subject.rsplit_once('/')?.0,
    };
    Some(path.to_owned())
}

/// Of two paths above one rule, that which is nearer to the root. `None` is above them all.
pub(super) fn higher(one: &Option<String>, other: &Option<String>) -> Option<String> {
    std::cmp::min_by_key(one, other, |path| path.as_ref().map(String::len)).clone()
}

fn is_within(path: &str, top: &str) -> bool {
    let rest = path.strip_prefix(top.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
