//! Rules: what they limit, and by how much.

mod billing_day;
pub(crate) mod caps;
mod children;
mod first_release;
mod limits;
mod managers;
pub(crate) mod matching;
mod overrides;
mod period;
pub(crate) mod scalar;
mod spec;
mod temporary;
mod threshold;
mod tolerance;
mod validate;
pub(crate) mod weights;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest, Sha256};

pub use billing_day::BillingDay;
pub use caps::{Caps, UNLIMITED};
pub(crate) use children::Pattern;
pub(crate) use limits::{Cap, Limits};
pub use managers::managers_plan;
pub(crate) use managers::split_managers_plan;
pub(crate) use overrides::Relation;
pub use period::Period;
pub use spec::{RuleSpec, Scope, Source, Window};
pub use threshold::Threshold;
pub use tolerance::Tolerance;
pub use weights::Weight;

use crate::windows::Schedule;
use crate::{Dimension, Length, Time};

/// Stands for a rule's scope, subject, caller, period and name. It is written as 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RuleId(u64);

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for RuleId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_id = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let id = u64::from_str_radix(text, 16).ok().filter(|_| is_id);
        id.map(Self).ok_or("a rule's id is 16 hexadecimal digits")
    }
}

impl From<RuleId> for String {
    fn from(id: RuleId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for RuleId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// A checked and normalised rule. It serialises as its [`RuleSpec`], with every default filled in
/// but those that an override takes from its template.
#[derive(Clone, Debug)]
pub struct Rule {
    id: RuleId,
    spec: RuleSpec,
    scope: Scope,
    /// The subject as it is matched.
    subject: String,
    /// The deepest path whose manager manages it, with its template and the versions under it.
    above: Option<String>,
    pub(crate) schedule: Schedule,
    /// The rule's own limits, then those of each of `plan_names`.
    limits: Vec<Limits>,
    plan_names: Vec<String>,
    needs_settling: bool,
    pub(crate) counts_cached: bool,
    pub(crate) is_strict: bool,
    pub(crate) tolerance: Option<Tolerance>,
    /// Its own, or else its template's.
    pub(crate) alert_at: Vec<Threshold>,
    ends_at: Option<Time>,
    /// What applies from `ends_at` on.
    pub(crate) successor: Option<Arc<Rule>>,
    pub(crate) only_models: Vec<String>,
    pub(crate) except_models: Vec<String>,
    pub(crate) only_providers: Vec<String>,
}

impl Rule {
    /// The rule's identity.
    pub fn id(&self) -> RuleId {
        self.id
    }

    /// The rule in its normal written form.
    pub fn spec(&self) -> &RuleSpec {
        &self.spec
    }

    /// What the subject names.
    pub fn scope(&self) -> Scope {
        self.scope
    }

    /// The subject as it is matched: providers, models and categories are in lower case.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// The subject as it was written.
    pub fn display_subject(&self) -> &str {
        self.spec.subject.as_deref().unwrap_or(&self.subject)
    }

    /// The subject for a message, such as `user path /team` or `model GPT-4o`.
    pub fn subject_label(&self) -> String {
        let label = format!("{} {}", self.scope.as_str().replace('_', " "), self.display_subject());
        match &self.spec.caller {
            Some(caller) => format!("caller {caller} of {label}"),
            None => label,
        }
    }

    /// The period, which only a `deny` rule lacks.
    pub fn period(&self) -> Option<Period> {
        self.spec.period
    }

    /// Where the rule came from, once a service has stored it.
    pub fn source(&self) -> Option<Source> {
        self.spec.source
    }

    /// Whether the rule, or one of its plans, caps this dimension.
    pub fn caps(&self, dimension: Dimension) -> bool {
        self.limits.iter().any(|limits| limits.has_cap_on(dimension))
    }

    /// Whether the rule applies only to some models or providers.
    pub fn has_filter(&self) -> bool {
        self.has_model_filter() || !self.only_providers.is_empty()
    }

    /// Whether the rule applies only to some models.
    pub fn has_model_filter(&self) -> bool {
        !(self.only_models.is_empty() && self.except_models.is_empty())
    }

    /// Whether the rule needs to hear how a request ended.
    #[inline]
    pub fn needs_settling(&self) -> bool {
        self.needs_settling
    }

    /// A hash of what the rule counts, which is part of the epoch under which its counts begin.
    #[doc(hidden)]
    pub fn shape(&self) -> u64 {
        stable_hash(&[
            if self.spec.per_child { "per_child" } else { "" },
            self.spec.window.map_or("", Window::as_str),
            self.spec.time_zone.as_deref().filter(|zone| *zone != "UTC").unwrap_or_default(),
            &self.only_models.join("\n"),
            &self.only_providers.join("\n"),
        ])
    }

    /// The period's length, which is zero if the rule has none.
    pub(crate) fn period_length(&self) -> Length {
        self.period().map_or(Length::ZERO, Period::length)
    }

    /// Whether the period is long enough for its counts to be worth keeping through a mishap.
    pub(crate) fn is_budget(&self) -> bool {
        self.period_length() >= Length::HOUR
    }

    /// Whether it gives back a request that no provider has served.
    pub(crate) fn is_callers_budget(&self) -> bool {
        matches!(self.scope, Scope::UserPath | Scope::Category) && self.is_budget()
    }

    /// Whether it holds only a part of a large bound on the output.
    #[inline]
    pub(crate) fn holds_as_a_rate(&self) -> bool {
        !self.is_strict && self.period_length() > Length::ZERO && !self.is_budget()
    }

    /// A time by which nothing counts any more of what was charged before `at`.
    #[doc(hidden)]
    pub fn forgets(&self, at: Time) -> Time {
        let periods_to_fill = self.limits.iter().flat_map(|limits| {
            limits.caps.iter().map(|cap| cap.capacity.div_ceil(limits.per_period[cap.dimension]))
        });
        let periods = periods_to_fill.max().unwrap_or(0).saturating_add(2);
        at + self.period_length() * periods + Length::DAY
    }

    /// Until when a writer must know of a child's reset: as long as its row from before may be read.
    #[doc(hidden)]
    pub fn forgets_reset(&self, at: Time) -> Time {
        self.forgets(self.forgets(at))
    }

    /// When the window around this time began.
    #[doc(hidden)]
    pub fn window_start(&self, now: Time) -> Time {
        self.schedule.span_at(now).start
    }

    /// The same rule, with the facts that a store keeps about it.
    #[must_use]
    #[doc(hidden)]
    pub fn stamped(mut self, source: Source, created_at: Time, updated_at: Time) -> Self {
        self.spec.source = Some(source);
        self.spec.created_at = Some(created_at.into());
        self.spec.updated_at = Some(updated_at.into());
        self
    }

    /// The same rule, showing the one that applies again when it ends or is deleted.
    #[must_use]
    #[doc(hidden)]
    pub fn covering(mut self, under: Option<Self>) -> Self {
        if let Some(under) = &under {
            self.above = managers::higher(&self.above, &under.above);
        }
        self.spec.covers = under.map(|under| Box::new(under.spec));
        self
    }

    /// Tells this rule from an earlier one with its id, whose requests it never hears the end of.
    pub(crate) fn created_at(&self) -> Time {
        self.spec.created_at.map_or(Time::EPOCH, Time::from)
    }

    /// The same rule, counting in other windows.
    pub(crate) fn in_windows(&self, schedule: Schedule) -> Self {
        Self { schedule, ..self.clone() }
    }

    /// The plan's place in `limits`. A plan that the rule does not name gets the rule's own.
    #[inline]
    pub(crate) fn plan_index(&self, plan: Option<&str>) -> u8 {
        let Some(plan) = plan.filter(|_| self.has_plans()) else { return 0 };
        let find = |plan| self.plan_names.iter().position(|name| name.eq_ignore_ascii_case(plan));
        let place = find(plan).or_else(|| find(self.own_managers_plan(plan)?));
        place.map_or(0, |place| place as u8 + 1)
    }

    pub(crate) fn has_plans(&self) -> bool {
        !self.plan_names.is_empty()
    }

    pub(crate) fn plan_name(&self, plan_index: u8) -> Option<&str> {
        self.plan_names.get(usize::from(plan_index.checked_sub(1)?)).map(String::as_str)
    }

    /// Whether both say the same, and so do the rules that follow their ends.
    pub(crate) fn is_written_as(&self, other: &Self) -> bool {
        let successors = [self, other].map(|rule| rule.successor.as_ref().map(|next| &next.spec));
        self.spec == other.spec && successors[0] == successors[1]
    }

    pub(crate) fn has_caps_of(&self, other: &Self) -> bool {
        self.limits == other.limits && self.plan_names == other.plan_names
    }

    /// Whether a counter that has missed the other version can catch up by this one. Only a bucket
    /// needs to know the caps that it has missed.
    pub(crate) fn stands_in_for(&self, other: &Self) -> bool {
        let is_bucket = matches!(self.schedule, Schedule::Bucket(_));
        !is_bucket && self.schedule == other.schedule && self.plan_names == other.plan_names
    }

    #[inline]
    pub(crate) fn limits(&self, plan_index: u8) -> &Limits {
        self.limits.get(usize::from(plan_index)).unwrap_or(&self.limits[0])
    }
}

/// Names the rule in messages and logs, such as `user path /team per minute (each)`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.subject_label())?;
        match self.period() {
            None => f.write_str(" denied")?,
            Some(Period::Concurrent) => f.write_str(" concurrent")?,
            Some(Period::Total) => f.write_str(" in total")?,
            Some(period) => write!(f, " per {period}")?,
        }
        self.spec.name.iter().try_for_each(|name| write!(f, " ({name})"))
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.spec.serialize(serializer)
    }
}

/// A hash that is the same in every release, since ids and epochs are stored.
fn stable_hash(parts: &[&str]) -> u64 {
    let digest = Sha256::digest(parts.join("\0"));
    digest.iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}
