//! Tells a lease's holder at once that a peer has settled it.
//!
//! The holder would read the notice in its next round, and until then refuse the caller's next call
//! for a slot that is free. So the latest notices are also written to a row under the holder's own
//! name, its *mailbox*, which it reads often while it has open leases.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tokenweir_core::{Length, Time};

use super::Notice;

/// A holder whose store is not slow reads its mailbox more often than this.
const KEPT_FOR: Length = Length::millis(300);
/// Of more settles than this between two reads, the oldest wait for the holder's round.
const MAX_KEPT: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Mail {
    /// By holder, the notices of its leases that were lately settled here.
    settled: BTreeMap<u64, VecDeque<(Time, Notice)>>,
    /// The holders whose mailbox must be written.
    changed: BTreeSet<u64>,
}

impl Mail {
    pub fn post(&mut self, holder: u64, notice: Notice, now: Time) {
        let is_old = |(at, _): &(Time, Notice)| now.since(*at) > KEPT_FOR;
        self.settled.retain(|_, settled| !settled.back().is_none_or(is_old));
        let settled = self.settled.entry(holder).or_default();
        while settled.len() >= MAX_KEPT || settled.front().is_some_and(is_old) {
            settled.pop_front();
        }
        settled.push_back((now, notice));
        self.changed.insert(holder);
    }

    /// What each mailbox that has changed is to say. A row replaces the last, so it repeats that.
    pub fn take_changed(&mut self) -> Vec<(u64, Vec<Notice>)> {
        let notices_for = |holder| {
            let notices = self.settled.get(&holder)?.iter().map(|(_, notice)| *notice);
            Some((holder, notices.collect()))
        };
        std::mem::take(&mut self.changed).into_iter().filter_map(notices_for).collect()
    }
}
