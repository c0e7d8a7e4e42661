//! How an override stands to its template, and which caps then apply.

use std::sync::Arc;

use super::limits::Limits;
use super::managers::higher;
use super::validate::check_burst;
use super::{Caps, Period, Rule, Scope};
use crate::InputError;
use crate::windows::Schedule;

/// On whose counter an override's caps lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relation {
    /// On the template's own.
    Shared,
    /// On one of its own, since it has another window or is only tried out. The template goes on
    /// counting the same requests.
    Beside,
    /// On one of its own, for requests that the template then does not count.
    Pool,
}

impl Rule {
    /// Whether `own` is an override, and this rule counts a child or caller that it names.
    pub fn is_template_of(&self, own: &Self) -> bool {
        let is_same_kind = own.spec.overrides
            && self.scope == own.scope
            && self.period() == own.period()
            && self.spec.name == own.spec.name;
        let names_a_child = || match self.scope {
            Scope::UserPath => self.child_pattern().overlaps(own.subject_pattern()),
            _ => self.subject == own.subject,
        };
        self.is_template() && is_same_kind && names_a_child() && own.may_lie_over(self)
    }

    /// Whether the rule has children or callers that an override could name.
    pub fn is_template(&self) -> bool {
        self.spec.per_child || (self.is_keyed() && !self.spec.overrides)
    }

    /// Whether release 0.1.0 let an override take this template's requests. It took no rule with a
    /// `*` in the middle for a template.
    pub(crate) fn gave_way_in_format_1(&self) -> bool {
        self.spec.per_child || self.subject.ends_with('*')
    }

    /// Checks what an override can only be checked for beside its template.
    #[doc(hidden)]
    pub fn check_as_override_of(&self, template: &Self) -> Result<(), InputError> {
        let is_bucket = matches!(self.schedule_under(template), Schedule::Bucket(_));
        let caps = self.spec.caps().or(template.spec.caps());
        let period = self.period().unwrap_or(Period::Concurrent);
        match self.spec.burst {
            Some(_) => check_burst(&Limits::new(caps, period, is_bucket), is_bucket),
            None => Ok(()),
        }
    }

    /// Whether this override counts requests that its template then does not.
    pub fn is_pool_beside(&self, template: &Self) -> bool {
        let has_same_filter = self.only_models == template.only_models
            && self.except_models == template.except_models
            && self.only_providers == template.only_providers;
        self.spec.per_child || (self.has_filter() && !has_same_filter)
    }

    /// This rule with `override`, to find the templates that it would then have.
    pub(crate) fn as_override(&self) -> Self {
        let mut rule = self.clone();
        rule.spec.overrides = true;
        rule
    }

    pub(crate) fn relation_to(&self, template: &Self) -> Relation {
        let has_same_window = self.schedule_under(template) == template.schedule;
        if self.is_pool_beside(template) {
            Relation::Pool
        } else if has_same_window && self.may_lift(template) {
            Relation::Shared
        } else {
            Relation::Beside
        }
    }

    /// A shadow rule changes no answer, so it cannot lift a real limit.
    pub(crate) fn may_lift(&self, template: &Self) -> bool {
        template.spec.shadow || !self.spec.shadow
    }

    /// Whether the rule says which windows it counts in. An override may leave that out.
    pub(crate) fn names_its_window(&self) -> bool {
        self.spec.window.is_some()
    }

    /// The windows of this override: its own, with the template's for what it leaves out.
    pub(crate) fn schedule_under(&self, template: &Self) -> Schedule {
        match (&self.schedule, &template.schedule) {
            _ if !self.names_its_window() => template.schedule.clone(),
            (Schedule::Calendar(period, own_zone, _), Schedule::Calendar(_, zone, day)) => {
                let zone = if self.spec.time_zone.is_some() { own_zone } else { zone };
                Schedule::Calendar(*period, zone.clone(), self.spec.billing_day.unwrap_or(*day))
            }
            _ => self.schedule.clone(),
        }
    }

    /// This override as it applies in these windows: with the template's caps where it leaves one
    /// out. Its written form stays as it is.
    pub(crate) fn under(&self, template: &Self, schedule: &Schedule) -> Self {
        let period = self.period().unwrap_or(Period::Concurrent);
        let is_bucket = matches!(schedule, Schedule::Bucket(_));
        // The template's plans come first, so that a counter's plan means the same under both.
        let mut plan_names = template.plan_names.clone();
        let is_new = |name: &&String| template.plan_index(Some(name)) == 0;
        plan_names.extend(self.plan_names.iter().filter(is_new).cloned());

        let plans = [None].into_iter().chain(plan_names.iter().map(|name| Some(name.as_str())));
        let limits = plans.map(|plan| {
            let caps = self.caps_under(plan).or(template.caps_under(plan));
            let usual = template.limits(template.plan_index(plan));
            Limits::new(caps, period, is_bucket).in_place_of(usual)
        });
        let rule = Self {
            limits: limits.collect(),
            plan_names,
            above: higher(&self.above, &template.above),
            schedule: schedule.clone(),
            needs_settling: self.needs_settling || template.needs_settling,
            counts_cached: self.counts_cached && template.counts_cached,
            is_strict: self.is_strict || template.is_strict,
            tolerance: self.tolerance.or(template.tolerance),
            alert_at: if self.alert_at.is_empty() { template } else { self }.alert_at.clone(),
            ..self.clone()
        };
        rule.ending_with(self, template, |own, template| own.under(template, schedule))
    }

    /// This override [`under`](Self::under) its template, with a bucket that goes on lacking what was
    /// used beyond a cap which the override lifts.
    pub(crate) fn keeping_excess(mut self, template: &Self) -> Self {
        for (plan, limits) in self.limits.iter_mut().enumerate() {
            let usual = template.limits.get(plan).unwrap_or(template.limits(0));
            limits.lifted.retain(|cap| !usual.has_cap_on(cap.dimension));
        }
        self
    }

    /// The template as it applies to a child whose override has a counter of its own: it counts,
    /// and caps nothing.
    pub(crate) fn counting_beside(&self, own: &Self) -> Self {
        let limits = self.limits.iter().map(|usual| Limits::default().in_place_of(usual));
        let rule = Self { limits: limits.collect(), ..self.clone() };
        rule.ending_with(own, self, |own, template| template.counting_beside(own))
    }

    /// Has this combination of an override and its template end when the first of them does.
    fn ending_with(
        mut self,
        own: &Self,
        template: &Self,
        combine: impl Fn(&Self, &Self) -> Self,
    ) -> Self {
        self.ends_at = own.ends_at.into_iter().chain(template.ends_at).min();
        let successor =
            self.ends_at.and_then(|end| match (own.version_at(end), template.version_at(end)) {
                (Some(own), Some(template)) => Some(combine(own, template)),
                (own, template) => own.or(template).cloned(),
            });
        self.successor = successor.map(Arc::new);
        self
    }

    fn caps_under(&self, plan: Option<&str>) -> Caps {
        let is_asked = |name: &str| plan.is_some_and(|plan| plan.eq_ignore_ascii_case(name));
        let found = self.spec.plans.iter().find(|(name, _)| is_asked(name));
        found.map_or(self.spec.caps(), |(_, caps)| caps.or(self.spec.caps()))
    }
}
