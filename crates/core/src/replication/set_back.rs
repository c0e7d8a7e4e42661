//! Keeps counts through a start on a clock that is far behind.
//!
//! A store with no clock of its own cannot tell a clock that is behind now from one that was ahead
//! before. So the instance goes by its clock, and marks its rows with the later time. If the clock
//! then jumps past that time, it was behind, and the rows count from there.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Sighting;
use crate::{Length, Time};

/// A clock that is less far behind is only a little off.
const SLIGHT: Length = Length::MINUTE;
/// A clock that has stayed behind for this long is taken to be right.
const DOUBTED_FOR: Length = Length::seconds(7 * 86_400);

/// A clock that was found to be behind the store's last time. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SetBack {
    noticed_at: Time,
    /// The latest time that any writer had reached.
    from: Time,
}

impl SetBack {
    fn is_open(&self, now: Time) -> bool {
        now < self.from && now < self.noticed_at + DOUBTED_FOR
    }
}

/// What the writers' records told of time when this instance started.
#[derive(Debug, Default)]
pub(crate) struct TimeAtStart {
    pub(super) set_back: Option<SetBack>,
    last_times: BTreeMap<u64, Time>,
}

impl TimeAtStart {
    pub(super) fn new(sightings: &[Sighting], now: Time) -> Self {
        let last_times: BTreeMap<_, _> =
            sightings.iter().map(|seen| (seen.writer, seen.said.at)).collect();
        let latest = last_times.values().copied().max().unwrap_or_default();
        let known = sightings.iter().filter_map(|seen| seen.said.set_back);
        let set_backs = known.chain([SetBack { noticed_at: now, from: latest }]);
        let behind = set_backs.filter(|set_back| now + SLIGHT < set_back.from);
        let furthest = behind.max_by_key(|set_back| (set_back.from, Reverse(set_back.noticed_at)));
        Self { set_back: furthest, last_times }
    }

    /// The time that the clock was set back from, if it was.
    pub fn set_back_from(&self) -> Option<Time> {
        self.set_back.map(|set_back| set_back.from)
    }

    /// When the first instance noticed that.
    pub fn set_back_at(&self) -> Option<Time> {
        self.set_back.map(|set_back| set_back.noticed_at)
    }

    /// The time that it is at the least, if this instance's clock is behind.
    pub fn not_before(&self, now: Time) -> Option<Time> {
        self.set_back.filter(|set_back| set_back.is_open(now)).map(|set_back| set_back.from)
    }

    /// Whether the clock jumped to `not_before` after a writer saved a row, rather than ran there.
    pub fn has_jumped(&self, writer: u64, saved_at: Time, not_before: Time, now: Time) -> bool {
        let stopped_early = |last: &Time| *last < saved_at.midpoint(not_before);
        not_before <= now && self.last_times.get(&writer).is_some_and(stopped_early)
    }
}
