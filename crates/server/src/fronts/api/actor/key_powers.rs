//! Which keys a manager may make: none that leaves their path, or loosens a rule that is not theirs.

use std::collections::HashSet;

use tokenweir::Service;

use super::Actor;
use super::powers::versions;
use crate::fronts::json::ApiError;
use crate::identity::keys::{KeyChanges, KeySpec, ManagedKey};

/// It looks at every rule once, and then serves for any number of keys.
pub struct KeyPowers<'a> {
    actor: &'a Actor,
    service: &'a Service,
    /// In lower case, the plans that their rules name and no others do.
    plans: HashSet<String>,
}

impl<'a> KeyPowers<'a> {
    pub fn of(actor: &'a Actor, service: &'a Service) -> Self {
        let (mut own, mut foreign) = (HashSet::new(), HashSet::new());
        for rule in actor.person().map(|_| service.rules()).unwrap_or_default() {
            let mut plans = versions(&rule).flat_map(|version| version.plans.keys()).peekable();
            if plans.peek().is_some() {
                let named = if actor.may_edit(service, &rule) { &mut own } else { &mut foreign };
                named.extend(plans.map(|plan| plan.to_ascii_lowercase()));
            }
        }
        Self { actor, service, plans: &own - &foreign }
    }

    pub fn make(&self, secret: &str, spec: KeySpec) -> Result<ManagedKey, ApiError> {
        self.check_plan(spec.plan.as_deref())?;
        let key = ManagedKey::new(self.service, secret, spec)?;
        self.check(&key)?;
        self.stamped(key)
    }

    /// A key that only the admin could make is theirs to rename and to revoke, and no more.
    pub fn change(&self, old: &ManagedKey, changes: &KeyChanges) -> Result<ManagedKey, ApiError> {
        if let Some(plan) = changes.plan.as_ref().filter(|plan| **plan != old.plan) {
            self.check_plan(plan.as_deref())?;
        }
        let mut new = old.clone().changed(self.service, changes.clone())?;
        let terms = |key: &ManagedKey| {
            (key.user_path.clone(), key.plan.clone(), key.billing_day, key.expires_at)
        };
        if self.actor.person().is_none() {
            return Ok(new);
        }
        if new.plan == old.plan {
            new.manager_path.clone_from(&old.manager_path);
        }
        if terms(old) == terms(&new) {
            return Ok(new);
        }
        self.check(&new)?;
        self.check(old)?;
        self.stamped(new)
    }

    fn stamped(&self, key: ManagedKey) -> Result<ManagedKey, ApiError> {
        let Some(person) = self.actor.person() else { return Ok(key) };
        Ok(key.given_by(self.service, &person.user_path)?)
    }

    fn check(&self, key: &ManagedKey) -> Result<(), ApiError> {
        self.actor.check_path(&key.user_path)?;
        if self.actor.person().is_some() && (key.delegate || key.billing_day.is_some()) {
            let message = "a key with delegate, user_from or billing_day needs the admin token";
            return Err(ApiError::not_allowed(message));
        }
        // A plan that they have given stays theirs, whichever rules have come to name it.
        let was_given = key.manager_path.as_ref().is_some_and(|path| self.actor.sees_path(path));
        if was_given { Ok(()) } else { self.check_plan(key.plan.as_deref()) }
    }

    /// It comes before the check that a plan exists, which would tell of other teams' rules.
    fn check_plan(&self, plan: Option<&str>) -> Result<(), ApiError> {
        let plan = plan.unwrap_or_default().trim();
        let is_own = || self.plans.contains(&plan.to_ascii_lowercase());
        if self.actor.person().is_none() || plan.is_empty() || is_own() {
            return Ok(());
        }
        Err(ApiError::not_allowed(format!(
            "a key with the plan {plan:.64?} needs the admin token; \
             this one may give only plans that its own rules name and no others do"
        )))
    }
}
