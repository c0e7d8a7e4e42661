//! Rules: what they limit, and by how much.

mod limits;
mod period;
pub(crate) mod scalar;
mod spec;
mod tolerance;
mod validate;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest, Sha256};

pub(crate) use limits::{Cap, Limits};
pub use period::Period;
pub use spec::{Caps, RuleSpec, Scope, Source, Window};
pub use tolerance::Tolerance;

use crate::counter::Schedule;
use crate::subjects::normalize_caller;
use crate::time::DAY;
use crate::{Dimension, InputError, Nanos, SECOND, normalize_user_path, to_timestamp};

/// Stands for a rule's scope, subject, period and name. It is written as 16 hexadecimal digits.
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

/// A checked and normalised rule. It serialises as its [`RuleSpec`], with every default filled in.
#[derive(Clone, Debug)]
pub struct Rule {
    id: RuleId,
    spec: RuleSpec,
    scope: Scope,
    /// The subject as it is matched.
    subject: String,
    /// Stands for what is counted, as opposed to how much of it is allowed.
    shape: u64,
    pub(crate) schedule: Schedule,
    /// The rule's own limits, then those of each plan in the order of their names.
    limits: Vec<Limits>,
    needs_settling: bool,
    pub(crate) only_models: Vec<String>,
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
        format!("{} {}", self.scope.as_str().replace('_', " "), self.display_subject())
    }

    /// The period, which only a `deny` rule lacks.
    pub fn period(&self) -> Option<Period> {
        self.spec.period
    }

    /// Where the rule came from, once a service has stored it.
    pub fn source(&self) -> Option<Source> {
        self.spec.source
    }

    /// Whether the rule has a counter for each child or caller, rather than one for all.
    pub fn is_keyed(&self) -> bool {
        match self.scope {
            Scope::UserPath => self.spec.per_child || self.subject.contains("/*"),
            scope => scope == Scope::Category,
        }
    }

    /// Whether the rule, or one of its plans, caps this dimension.
    pub fn caps(&self, dimension: Dimension) -> bool {
        self.limits.iter().flat_map(|limits| &limits.caps).any(|cap| cap.dimension == dimension)
    }

    /// Whether the rule needs to hear how a request ended.
    #[inline]
    pub fn needs_settling(&self) -> bool {
        self.needs_settling
    }

    /// Differs between two versions of a rule if the one cannot take over the other's counts.
    pub fn shape(&self) -> u64 {
        self.shape
    }

    /// A time by which nothing counts any more of what was charged before `at`.
    pub fn forgets(&self, at: Nanos) -> Nanos {
        let period = self.period().map_or(0, Period::seconds) * SECOND;
        let to_fill = self.limits.iter().flat_map(|limits| {
            limits.caps.iter().map(|cap| cap.capacity.div_ceil(limits.per_period[cap.dimension]))
        });
        at.saturating_add(period.saturating_mul(to_fill.max().unwrap_or(0).saturating_add(2)))
            .saturating_add(DAY)
    }

    /// The same rule, with the facts that a store keeps about it.
    #[must_use]
    pub fn stamped(mut self, source: Source, created_at: Nanos, updated_at: Nanos) -> Self {
        self.spec.source = Some(source);
        self.spec.created_at = Some(to_timestamp(created_at));
        self.spec.updated_at = Some(to_timestamp(updated_at));
        self
    }

    /// What a child's path or a caller's key begins with, and its counter's key leaves out.
    fn child_prefix(&self) -> String {
        match (self.scope, self.subject.split_once('*')) {
            (Scope::UserPath, Some((fixed, _))) => fixed.to_owned(),
            (Scope::UserPath, None) => format!("{}/", self.subject.trim_end_matches('/')),
            _ => String::new(),
        }
    }

    /// The path or caller that a counter stands for, unless it is the rule's only one.
    pub(crate) fn child_of(&self, key: &str) -> Option<String> {
        (!key.is_empty()).then(|| self.child_prefix() + key)
    }

    /// The key of the counter for a child's path or a caller.
    pub fn key_of(&self, child: &str) -> Result<String, InputError> {
        let child = match self.scope {
            Scope::UserPath => normalize_user_path(child)?,
            _ => normalize_caller(child)?,
        };
        let depth = self.subject.split_terminator('/').count() + usize::from(self.spec.per_child);
        let is_child = self.scope != Scope::UserPath || child.split('/').count() == depth;
        match child.strip_prefix(&self.child_prefix()) {
            Some(key) if self.is_keyed() && is_child && !key.is_empty() => Ok(key.to_owned()),
            _ => {
                let is_path = self.is_keyed() && self.scope == Scope::UserPath;
                let hint = if is_path { "; give a child's whole path" } else { "" };
                let problem = format!("has no counter of its own under {self}{hint}");
                Err(InputError::new("child", problem))
            }
        }
    }

    /// The plan's place in `limits`. A plan that the rule does not name gets the rule's own.
    #[inline]
    pub(crate) fn plan_index(&self, plan: Option<&str>) -> u8 {
        let place = plan.and_then(|plan| {
            self.spec.plans.keys().position(|name| name.eq_ignore_ascii_case(plan))
        });
        place.map_or(0, |place| place as u8 + 1)
    }

    pub(crate) fn plan_name(&self, plan_index: u8) -> Option<&str> {
        self.spec.plans.keys().nth(plan_index.checked_sub(1)?.into()).map(String::as_str)
    }

    pub(crate) fn has_caps_of(&self, other: &Self) -> bool {
        self.spec.caps() == other.spec.caps() && self.spec.plans == other.spec.plans
    }

    #[inline]
    pub(crate) fn limits(&self, plan_index: u8) -> &Limits {
        self.limits.get(usize::from(plan_index)).unwrap_or(&self.limits[0])
    }

    #[inline]
    pub(crate) fn counts_cached(&self) -> bool {
        self.spec.count_cached != Some(false)
    }
}

/// Names the rule in messages and logs, such as `user path /team per minute (each)`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.subject_label())?;
        match self.period() {
            None => f.write_str(" denied")?,
            Some(Period::Concurrent) => f.write_str(" concurrent")?,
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
