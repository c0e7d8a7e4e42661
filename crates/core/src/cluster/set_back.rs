//! Keeps counts through a start on a clock that is far behind.
//!
//! A store with no clock of its own cannot tell a clock that is behind now from one that was ahead
//! before. So the instance goes by its clock, and marks its rows with the later time. If the clock
//! then jumps past that time, it was behind, and the rows count from there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Sighting;
use crate::Nanos;
use crate::time::{DAY, MINUTE};

/// A clock that is less far behind is only a little off.
const SLIGHT: Nanos = MINUTE;
/// A clock that has stayed behind for this long is taken to be right.
const DOUBTED_FOR: Nanos = 7 * DAY;

/// A clock that was found to be behind the store's last time. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SetBack {
    noticed_at: Nanos,
    /// The latest time that any writer had reached.
    from: Nanos,
}

impl SetBack {
    fn is_open(&self, now: Nanos) -> bool {
        now < self.from && now < self.noticed_at.saturating_add(DOUBTED_FOR)
    }
}

/// What the writers' records told of time when this instance started.
#[derive(Debug, Default)]
pub(crate) struct TimeAtStart {
    pub(super) set_back: Option<SetBack>,
    last_times: BTreeMap<u64, Nanos>,
}

impl TimeAtStart {
    pub(super) fn new(sightings: &[Sighting], now: Nanos) -> Self {
        let last_times: BTreeMap<_, _> =
            sightings.iter().map(|seen| (seen.writer, seen.said.at)).collect();
        let known = sightings.iter().filter_map(|seen| seen.said.set_back);
        let known = known.filter(|set_back| set_back.is_open(now));
        let latest = last_times.values().copied().max().unwrap_or(0);
        let new = SetBack { noticed_at: now, from: latest };
        let new = Some(new).filter(|_| latest > now.saturating_add(SLIGHT));
        Self { set_back: known.chain(new).max_by_key(|set_back| set_back.from), last_times }
    }

    /// The time that it is at the least, if this instance's clock is behind.
    pub fn not_before(&self, now: Nanos) -> Option<Nanos> {
        self.set_back.filter(|set_back| set_back.is_open(now)).map(|set_back| set_back.from)
    }

    /// Whether the clock jumped to `not_before` after a writer saved a row, rather than ran there.
    pub fn has_jumped(&self, writer: u64, saved_at: Nanos, not_before: Nanos, now: Nanos) -> bool {
        let stopped_early = |last: &Nanos| *last < saved_at.midpoint(not_before);
        not_before <= now && self.last_times.get(&writer).is_some_and(stopped_early)
    }
}
