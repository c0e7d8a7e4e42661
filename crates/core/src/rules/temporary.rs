//! Temporary rules, which lie over a lasting rule and take from it what they leave out.

use std::sync::Arc;

use super::validate::Completeness;
use super::{Rule, RuleSpec, Window};
use crate::{InputError, Time};

impl RuleSpec {
    /// Refuses a temporary rule over this one that `says_false` of a switch which it cannot turn off.
    #[doc(hidden)]
    pub fn check_switches_stay_on(
        &self,
        says_false: impl Fn(&str) -> bool,
    ) -> Result<(), InputError> {
        let switches =
            [("shadow", self.shadow), ("strict", self.strict), ("override", self.overrides)];
        let problem = "cannot be turned off by a temporary rule, which takes it from the lasting one; \
                       edit that instead";
        let turned_off = switches.into_iter().find(|(field, is_on)| *is_on && says_false(field));
        turned_off.map_or(Ok(()), |(field, _)| Err(InputError::new(field, problem)))
    }
}

impl Rule {
    /// This temporary rule, completed from the lasting one, which applies again when it ends.
    #[doc(hidden)]
    pub fn over(&self, lasting: &Self) -> Result<Self, InputError> {
        let own = self.spec.clone();
        let base = &lasting.spec;
        if own.per_child && !base.per_child {
            let problem = "cannot differ between a temporary rule and the one under it, \
                           since each switch would clear the counts";
            return Err(InputError::new("per_child", problem));
        }
        let mut plans = base.plans.clone();
        for (name, caps) in &own.plans {
            let known = base.plans.keys().find(|known| known.eq_ignore_ascii_case(name));
            let under = plans.entry(known.unwrap_or(name).clone()).or_default();
            *under = caps.or(*under);
        }
        let mut weights = base.weights.clone();
        weights.extend(own.weights.clone());
        let (window, time_zone) = match (own.window, &own.time_zone) {
            (None, None) => (base.window, base.time_zone.clone()),
            (Some(Window::Calendar), None) => (own.window, base.time_zone.clone()),
            _ => (own.window, own.time_zone.clone()),
        };
        let mut caps = own.caps().or(base.caps());
        if window != Some(Window::Bucket) && window != base.window {
            caps.burst = own.burst;
        }
        let or_base = |own: &Vec<String>, base: &Vec<String>| {
            if own.is_empty() { base.clone() } else { own.clone() }
        };
        let spec = RuleSpec {
            plans,
            weights,
            window,
            time_zone,
            billing_day: own.billing_day.or(base.billing_day.filter(|_| window == base.window)),
            only_model: or_base(&own.only_model, &base.only_model),
            except_model: or_base(&own.except_model, &base.except_model),
            only_provider: or_base(&own.only_provider, &base.only_provider),
            per_child: base.per_child,
            overrides: own.overrides || base.overrides,
            shadow: own.shadow || base.shadow,
            strict: own.strict || base.strict,
            count_cached: own.count_cached.or(base.count_cached),
            tolerance: own.tolerance.or(base.tolerance),
            alert_at: if own.alert_at.is_empty() { base } else { &own }.alert_at.clone(),
            manager_path: own.manager_path.clone().or_else(|| base.manager_path.clone()),
            ..own
        };
        let rule = Self::checked(spec.with_caps(caps), Completeness::Whole)?;
        Ok(Self { successor: Some(Arc::new(lasting.clone())), ..rule })
    }

    /// This temporary rule with no other under it, so that it must be whole by itself.
    #[doc(hidden)]
    pub fn alone(&self) -> Result<Self, InputError> {
        Self::checked(self.spec.clone(), Completeness::Whole)
    }

    /// When a temporary rule ends.
    #[doc(hidden)]
    pub fn ends_at(&self) -> Option<Time> {
        self.ends_at
    }

    /// The version that applies at this time: this rule, or what follows its end.
    pub(super) fn version_at(&self, time: Time) -> Option<&Self> {
        match self.ends_at {
            Some(end) if end <= time => self.successor.as_ref()?.version_at(time),
            _ => Some(self),
        }
    }
}
