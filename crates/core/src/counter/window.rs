//! Counts in two consecutive windows.

use std::mem;

use serde::{Deserialize, Serialize};

use super::{divide, scale};
use crate::Nanos;

/// A window and its two neighbours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// When the window before began.
    pub previous_start: Nanos,
    /// When this one began.
    pub start: Nanos,
    /// When the next one begins.
    pub end: Nanos,
    /// When the next one ends.
    pub next_end: Nanos,
}

impl Span {
    /// The window around `now`, of windows that are aligned to the Unix epoch.
    pub fn aligned(now: Nanos, period: Nanos) -> Self {
        let start = now - now.checked_rem(period).unwrap_or(0);
        let (previous_start, end) = (start.saturating_sub(period), start.saturating_add(period));
        Self { previous_start, start, end, next_end: end.saturating_add(period) }
    }

    #[inline]
    pub(crate) fn len(&self) -> Nanos {
        self.end - self.start
    }

    /// What a sliding window still counts at `now` of the window before.
    #[inline]
    pub(super) fn remainder(&self, previous: u64, now: Nanos) -> u64 {
        if previous == 0 { 0 } else { scale(previous, self.end.saturating_sub(now), self.len()) }
    }

    /// The first moment at which a sliding window counts at most `allowed`.
    pub(super) fn slides_to(&self, allowed: u64, previous: u64, current: u64) -> Nanos {
        let (fading, allowed, end) = match allowed.checked_sub(current) {
            Some(left) => (previous, left, self.end),
            None => (current, allowed, self.next_end),
        };
        // The most time that may be left for floor(fading × left / period) ≤ allowed.
        let bound = (u128::from(allowed) + 1) * u128::from(self.len());
        end.saturating_sub(divide(bound.saturating_sub(1), fading))
    }
}

/// What was counted in a window and in the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Windows<T> {
    /// When the current window began.
    pub start: Nanos,
    /// The count since then.
    pub current: T,
    /// The count of the window before.
    pub previous: T,
}

impl<T: Default> Windows<T> {
    /// Moves on to `span`. Counts from a clock that ran ahead stay current, so
    /// they are neither lost nor kept for too long.
    #[inline]
    pub fn roll(&mut self, span: &Span) {
        if self.start < span.start {
            let current = mem::take(&mut self.current);
            self.previous = if self.start >= span.previous_start { current } else { T::default() };
        }
        self.start = span.start;
    }
}
