//! Keeps one edit from undoing another that it has not seen.

use std::fmt;
use std::str::FromStr;

use crate::service::Error;

/// Stands for a rule as it is at one time. It changes with every edit, and when a temporary rule
/// ends. It is written as 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Revision(pub(super) u64);

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Revision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let revision = u64::from_str_radix(text, 16).ok().map(Self);
        let revision = revision.filter(|revision| revision.to_string() == text);
        revision.ok_or("a rule's revision is 16 hexadecimal digits")
    }
}

/// What an edit expects to find. If it finds anything else, it fails with [`Error::Stale`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expected {
    /// Any rule, or none.
    #[default]
    Anything,
    /// No rule with this id.
    Nothing,
    /// A rule with this id, at any revision.
    Something,
    /// The rule as it was at this revision.
    Revision(Revision),
}

impl Expected {
    pub(super) fn check(self, found: Option<Revision>) -> Result<(), Error> {
        let is_met = match self {
            Self::Anything => true,
            Self::Nothing => found.is_none(),
            Self::Something => found.is_some(),
            Self::Revision(expected) => found == Some(expected),
        };
        if is_met { Ok(()) } else { Err(Error::Stale) }
    }
}
