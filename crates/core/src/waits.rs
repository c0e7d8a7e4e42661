//! What the engine reports about the requests that wait for room.

use std::sync::Arc;
use std::time::Duration;

use crate::{Priority, Rule};

/// Some requests that are waiting for room on this instance now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitingRequests {
    /// How many they are.
    pub requests: usize,
    /// How long the oldest has waited so far.
    pub longest_wait: Duration,
}

impl WaitingRequests {
    /// The requests of both.
    #[must_use]
    pub fn join(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            longest_wait: self.longest_wait.max(other.longest_wait),
        }
    }
}

/// The requests of one caller that wait for the same thing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WaitingFlow {
    /// Whose they are.
    pub user_path: String,
    /// The caller, unless the path tells it.
    pub caller: Option<String>,
    /// The provider that they would prefer. It is empty if they name none.
    pub provider: String,
    /// The model that they would prefer. It is empty if they name none.
    pub model: String,
    /// Their priority.
    pub priority: Priority,
    /// The rule that they wait for, or `None` for a provider's own limit.
    pub rule: Option<Arc<Rule>>,
    /// How many they are, and how long they have waited.
    pub waiting: WaitingRequests,
}

/// How a wait for room ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitEnd {
    /// The request got its room.
    Admitted,
    /// Its time ran out, or it had to give way.
    Refused,
    /// Its caller went away.
    Left,
}

impl WaitEnd {
    /// Every way to end.
    pub const ALL: [Self; 3] = [Self::Admitted, Self::Refused, Self::Left];

    /// The name used in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admitted => "admitted",
            Self::Refused => "refused",
            Self::Left => "left",
        }
    }
}

/// A histogram of waits that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitTimes {
    /// How many took at most each of the [bounds](Self::BOUNDS).
    pub within: [u64; Self::BOUNDS.len()],
    /// How many there were.
    pub count: u64,
    /// How long they took together.
    pub total: Duration,
}

impl WaitTimes {
    /// The upper bounds of the buckets.
    pub const BOUNDS: [Duration; 13] = [
        Duration::from_millis(10),
        Duration::from_millis(50),
        Duration::from_millis(250),
        Duration::from_millis(500),
        Duration::from_secs(1),
        Duration::from_millis(2_500),
        Duration::from_secs(5),
        Duration::from_secs(10),
        Duration::from_secs(30),
        Duration::from_mins(1),
        Duration::from_mins(2),
        Duration::from_mins(10),
        Duration::from_hours(1),
    ];

    pub(crate) fn add(&mut self, wait: Duration) {
        for (within, bound) in self.within.iter_mut().zip(Self::BOUNDS) {
            *within += u64::from(wait <= bound);
        }
        self.count += 1;
        self.total = self.total.saturating_add(wait);
    }
}

/// The waits for room that have ended on this instance since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits([[WaitTimes; WaitEnd::ALL.len()]; Priority::ALL.len()]);

impl Waits {
    /// The waits of requests of this priority that ended in this way.
    pub fn of(&self, priority: Priority, end: WaitEnd) -> &WaitTimes {
        &self.0[priority as usize][end as usize]
    }

    pub(crate) fn add(&mut self, priority: Priority, end: WaitEnd, wait: Duration) {
        self.0[priority as usize][end as usize].add(wait);
    }
}
