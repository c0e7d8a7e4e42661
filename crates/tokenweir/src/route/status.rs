//! What is known of a target.

use std::fmt;
use std::time::Duration;

use tokenweir_core::Nanos;
use tokenweir_usage::LimitUnit;

/// What a [`Target`](super::Target) has learned from its answers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TargetStatus {
    /// The limits that its provider has stated.
    pub limits: Vec<LearnedLimit>,
    /// The calls a minute to which 429s have slowed it, if they have.
    pub pace: Option<f64>,
    /// Why calls keep away from it now, if they do.
    pub rest: Option<Rest>,
}

/// One of a provider's own limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LearnedLimit {
    /// What it counts.
    pub unit: LimitUnit,
    /// How much it allows in a period.
    pub limit: u64,
    /// The estimate of what is left now.
    pub remaining: u64,
    /// The period, as far as the answers show it.
    pub period: Duration,
    /// When an answer last stated it.
    pub stated_at: Nanos,
}

/// A time for which calls keep away from a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rest {
    /// Why.
    pub cause: RestCause,
    /// When one call will try it again.
    pub until: Nanos,
}

/// Why a target rests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestCause {
    /// It answered 429. Only this kind of rest is waited for.
    Throttled,
    /// The account's credit or quota is spent.
    QuotaSpent,
    /// It does not accept the key.
    KeyRejected,
    /// There was no connection.
    Unreachable,
    /// It answered several calls in a row with errors of its own.
    Failing,
}

impl RestCause {
    /// Whether the rest may end at any moment.
    pub(super) fn is_outage(self) -> bool {
        matches!(self, Self::Unreachable | Self::Failing)
    }

    /// Its name in snake case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::QuotaSpent => "quota_spent",
            Self::KeyRejected => "key_rejected",
            Self::Unreachable => "unreachable",
            Self::Failing => "failing",
        }
    }
}

impl fmt::Display for RestCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Throttled => "it answered 429",
            Self::QuotaSpent => "its credit or quota is spent",
            Self::KeyRejected => "it rejects the key",
            Self::Unreachable => "it cannot be reached",
            Self::Failing => "it keeps failing",
        })
    }
}

/// What an answer has changed, for a log.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Learned {
    /// The rest that it begins.
    pub rest: Option<Rest>,
    /// Whether it states a limit for the first time, or another than before.
    pub has_new_limit: bool,
}
