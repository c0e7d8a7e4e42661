//! The children and callers that a rule counts, and the keys of their counters.
//!
//! A child's key is its path from the first segment that the rule leaves open, which keeps most
//! keys short enough to be stored inline. A caller's key is the caller.

use super::{Rule, Scope};
use crate::subjects::normalize_caller;
use crate::{InputError, normalize_user_path};

/// A path in which a `*` segment stands for any.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern<'a> {
    path: &'a str,
    /// Whether one more `*` follows.
    is_per_child: bool,
}

impl<'a> Pattern<'a> {
    pub fn new(path: &'a str) -> Self {
        Self { path, is_per_child: false }
    }

    /// The same pattern, with one more `*` or without.
    pub fn per_child(self, is_per_child: bool) -> Self {
        Self { is_per_child, ..self }
    }

    pub fn segments(self) -> impl Iterator<Item = &'a str> + Clone {
        let named = self.path.split('/').filter(|segment| !segment.is_empty());
        named.chain(self.is_per_child.then_some("*"))
    }

    /// Whether some path matches both.
    pub fn overlaps(self, other: Pattern<'_>) -> bool {
        self.agrees_with(other, |own, other| own == other || own == "*" || other == "*")
    }

    pub fn matches(self, path: &str) -> bool {
        self.agrees_with(Pattern::new(path), |own, segment| own == segment || own == "*")
    }

    fn agrees_with(self, other: Pattern<'_>, agree: impl Fn(&str, &str) -> bool) -> bool {
        let mut others = other.segments();
        let is_start =
            self.segments().all(|own| others.next().is_some_and(|other| agree(own, other)));
        is_start && others.next().is_none()
    }
}

impl Rule {
    /// Whether the rule has a counter for each child or caller, rather than one for all.
    pub fn is_keyed(&self) -> bool {
        match self.scope {
            Scope::UserPath => self.spec.per_child || self.subject.contains("/*"),
            scope => scope == Scope::Category && self.spec.caller.is_none(),
        }
    }

    /// Whether a request from this path may give the rule's counter a billing day: it is monthly,
    /// and counts for one customer.
    #[inline]
    pub(crate) fn takes_billing_day_from(&self, path: &str) -> bool {
        let is_for_one = || self.is_keyed() || self.spec.overrides || self.subject == path;
        let has_own_day = self.spec.overrides && self.spec.billing_day.is_some();
        self.schedule.is_monthly() && !has_own_day && is_for_one() && self.is_about_callers()
    }

    fn is_about_callers(&self) -> bool {
        match self.scope {
            Scope::UserPath => self.spec.per_child || self.subject != "/",
            scope => scope == Scope::Category,
        }
    }

    /// The key of the counter for a child's path or a caller.
    #[doc(hidden)]
    pub fn key_of(&self, child: &str) -> Result<String, InputError> {
        let child = match self.scope {
            Scope::UserPath => normalize_user_path(child)?,
            _ => normalize_caller(child)?,
        };
        self.key_if_child(&child).map(str::to_owned).ok_or_else(|| {
            let is_path = self.is_keyed() && self.scope == Scope::UserPath;
            let hint = if is_path { "; give a child's whole path" } else { "" };
            InputError::new("child", format!("has no counter of its own under {self}{hint}"))
        })
    }

    /// Like [`key_of`](Self::key_of), for a path or caller in normal form.
    #[doc(hidden)]
    pub fn key_if_child<'a>(&self, child: &'a str) -> Option<&'a str> {
        if !self.is_keyed() {
            return (self.only_child() == Some(child)).then_some("");
        }
        let is_child = self.scope != Scope::UserPath || self.child_pattern().matches(child);
        let [parent, slash] = self.child_prefix();
        child.strip_prefix(parent)?.strip_prefix(slash).filter(|key| is_child && !key.is_empty())
    }

    /// The path or caller that a counter stands for, unless it is the rule's only one.
    #[doc(hidden)]
    pub fn child_of(&self, key: &str) -> Option<String> {
        let [parent, slash] = self.child_prefix();
        (!key.is_empty()).then(|| [parent, slash, key].concat())
    }

    /// The path or caller of an override that names just one.
    pub(crate) fn only_child(&self) -> Option<&str> {
        let child = self.spec.caller.as_deref().unwrap_or(&self.subject);
        (self.spec.overrides && !self.is_keyed()).then_some(child)
    }

    /// The key of this template's counter for the child that `own` names. It holds a `*` if `own`
    /// names several.
    pub(crate) fn key_named_by(&self, own: &Self) -> String {
        if let Some(caller) = &own.spec.caller {
            return caller.clone();
        }
        let segments = self.child_pattern().segments().zip(own.subject_pattern().segments());
        let open = segments.skip_while(|(template, _)| *template != "*");
        let named = open.map(|(template, own)| if own == "*" { template } else { own });
        named.collect::<Vec<_>>().join("/")
    }

    pub(crate) fn subject_pattern(&self) -> Pattern<'_> {
        Pattern::new(&self.subject)
    }

    /// The paths that have a counter each.
    pub(crate) fn child_pattern(&self) -> Pattern<'_> {
        self.subject_pattern().per_child(self.spec.per_child)
    }

    /// What a child's path or a caller begins with, and its counter's key leaves out, in two parts.
    fn child_prefix(&self) -> [&str; 2] {
        match (self.scope, self.subject.split_once('*')) {
            (Scope::UserPath, Some((fixed, _))) => [fixed, ""],
            (Scope::UserPath, None) => [self.subject.trim_end_matches('/'), "/"],
            _ => ["", ""],
        }
    }
}
