//! Which rules a manager may change: none that binds their own path, or one outside it.

use std::iter::successors;

use serde_json::{Map, Value};
use tokenweir::{Error, Rule, RuleSpec, Service};

use super::Actor;
use crate::fronts::json::ApiError;
use crate::identity::people::PersonRole;

/// What decides, beside its identity, whom a rule binds or lets off.
#[derive(Clone, Copy)]
struct Shape<'a> {
    is_per_child: bool,
    is_override: bool,
    /// What keeps each of its overrides from the templates above.
    manager_path: Option<&'a str>,
}

impl<'a> Shape<'a> {
    /// Versions that lie under a rule count too, or a manual one could cover what binds the manager.
    fn of(rule: &'a Rule) -> Self {
        let overrides = versions(rule).filter(|version| version.overrides);
        let paths = overrides.map(|version| version.manager_path.as_deref());
        Self {
            manager_path: paths.min_by_key(|path| path.map(str::len)).flatten(),
            is_per_child: versions(rule).all(|version| version.per_child),
            is_override: versions(rule).any(|version| version.overrides),
        }
    }
}

impl Actor {
    /// Whether they may change, delete, reset and credit a stored rule.
    pub fn may_edit(&self, service: &Service, rule: &Rule) -> bool {
        self.may_have(service, rule, Shape::of(rule))
    }

    pub fn check_may_edit(&self, service: &Service, rule: &Rule) -> Result<(), ApiError> {
        if !self.sees_rule(rule) {
            return Err(Error::NotFound.into());
        }
        self.require(self.may_edit(service, rule))
    }

    /// Fails unless they may reset or credit a rule, or this child or caller of it.
    pub fn check_may_reset_or_credit(
        &self,
        service: &Service,
        rule: &Rule,
        child: Option<&str>,
    ) -> Result<(), ApiError> {
        self.check_may_edit(service, rule)?;
        child.map_or(Ok(()), |child| self.check_path(child))
    }

    /// For a rule as it was sent, which may replace a stored one.
    pub fn check_may_put(&self, service: &Service, new: &Rule) -> Result<(), ApiError> {
        let old = service.rule(new.id());
        // A new override is refused if it has a template from above, rather than left without effect.
        let manager_path = old.as_deref().and_then(|old| Shape::of(old).manager_path);
        let mut shape = Shape { manager_path, ..Shape::of(new) };
        // A temporary rule takes `per_child` from the lasting one.
        shape.is_per_child |= new.spec().expires_at.is_some()
            && old
                .as_deref()
                .into_iter()
                .flat_map(versions)
                .any(|it| it.expires_at.is_none() && it.per_child);
        let may_replace = old.as_ref().is_none_or(|old| self.may_edit(service, old));
        self.require(may_replace && self.may_have(service, new, shape))
    }

    pub fn check_may_patch(
        &self,
        service: &Service,
        rule: &Rule,
        patch: &Map<String, Value>,
    ) -> Result<(), ApiError> {
        self.check_may_edit(service, rule)?;
        let mut shape = Shape::of(rule);
        shape.is_per_child &= patch.get("per_child").is_none_or(|it| *it == true);
        shape.is_override |= patch.get("override").is_some_and(|it| !it.is_null() && *it != false);
        self.require(self.may_have(service, rule, shape))
    }

    /// Whether a rule with this identity and shape would be theirs.
    fn may_have(&self, service: &Service, rule: &Rule, shape: Shape<'_>) -> bool {
        let Some(person) = self.person() else { return true };
        let is_below =
            rule.subject() != person.user_path || shape.is_per_child && !shape.is_override;
        let has_only_own_templates = || {
            let templates =
                as_override(rule, shape.manager_path).map(|own| service.templates_of(&own));
            templates.is_some_and(|all| all.iter().all(|it| self.may_edit(service, it)))
        };
        person.role == PersonRole::Manager
            && self.sees_all_of(rule)
            && is_below
            && (!shape.is_override || has_only_own_templates())
    }

    fn require(&self, is_allowed: bool) -> Result<(), ApiError> {
        match self.person() {
            _ if is_allowed => Ok(()),
            Some(person) if person.role == PersonRole::Viewer => Err(only_views()),
            _ => Err(ApiError::not_allowed(format!(
                "this token manages only rules that bind nothing but paths below {}, \
                 and overrides of those",
                self.top()
            ))),
        }
    }
}

pub fn only_views() -> ApiError {
    ApiError::not_allowed("this token is a viewer's; this call needs a manager's or the admin's")
}

pub(super) fn versions(rule: &Rule) -> impl Iterator<Item = &RuleSpec> {
    successors(Some(rule.spec()), |version| version.covers.as_deref())
}

/// An override with the identity of this rule for a path, which has the templates that it would.
fn as_override(rule: &Rule, manager_path: Option<&str>) -> Option<Rule> {
    let spec = RuleSpec::user_path(rule.subject()).per(rule.period()?).overriding().max_requests(1);
    let manager_path = manager_path.map(str::to_owned);
    Rule::new(RuleSpec { name: rule.spec().name.clone(), manager_path, ..spec }).ok()
}
