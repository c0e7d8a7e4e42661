//! What an instance tells its peers of one of its lines, in the counter's row.
//!
//! This is a stored format. It names a branch by a hash, so it holds no path and no caller.

use serde::{Deserialize, Serialize};

use super::flows::Work;
use crate::{Amounts, Dimension, Length, Priority, Time};

/// How many waiting flows are told of. They are those whose turns come first.
pub(super) const FLOWS_WAITING: usize = 16;
/// How many flows' service is told of. They are those that were served last.
const FLOWS_SERVED: usize = 32;
/// News is renewed every second, so older news is that of an instance that has gone silent.
const NEWS_LIFE: Length = Length::seconds(4);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LineNews {
    /// The second in which it was written.
    pub(super) at: Time,
    /// Tells the line from an earlier one at its counter.
    pub(super) opened_at: Time,
    /// The cap that its first request waits for.
    pub(super) dimension: Dimension,
    pub(super) capacity: u64,
    /// What that request needs at the least.
    pub(super) need: Amounts,
    /// Whether no request on any instance is ahead of that one, as far as the writer knows.
    pub(super) is_next: bool,
    pub(super) by_priority: [FlowsNews; Priority::ALL.len()],
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct FlowsNews {
    pub waiting: Vec<Backlog>,
    pub served: Vec<Served>,
}

/// The requests of one flow that wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Backlog {
    pub names: Vec<u64>,
    pub requests: u32,
    /// When the oldest came.
    pub since: Time,
}

/// A running total of one flow's service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Served {
    /// No other total in its tree of flows has it.
    number: u64,
    /// The name and the weight of each of the flow's branches, from the root on.
    pub branches: Vec<(u64, u32)>,
    /// It wraps.
    total: i64,
}

/// The totals of the flows that were served last.
#[derive(Debug, Default)]
pub(super) struct Journal {
    last_number: u64,
    pub totals: Vec<Served>,
}

impl LineNews {
    pub(super) fn lapses_at(&self) -> Time {
        self.at + NEWS_LIFE
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.by_priority.iter().any(|flows| !flows.waiting.is_empty())
    }
}

impl Served {
    /// What has been added since these earlier totals.
    pub fn growth_since(&self, earlier: &[Self]) -> Work {
        let before = earlier.iter().find(|earlier| earlier.number == self.number);
        self.total.wrapping_sub(before.map_or(0, |before| before.total)).into()
    }
}

impl Journal {
    pub fn add(&mut self, branches: Vec<(u64, u32)>, work: Work) {
        let known = self.totals.iter().position(|served| served.branches == branches);
        let mut served = match known {
            Some(index) => self.totals.remove(index),
            None => {
                self.last_number += 1;
                Served { number: self.last_number, branches, total: 0 }
            }
        };
        let work = work.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        served.total = served.total.wrapping_add(work);
        self.totals.insert(0, served);
        self.totals.truncate(FLOWS_SERVED);
    }
}
