//! Whether memory has all of a rule's counters, and what follows for one counter if it has not.
//!
//! ```text
//!            a start              the load ends
//!   Whole ─────────────► Loading ───────────────► Whole
//!     │                   │   ▲
//!     └─ past max_keys ─► ▼   │ what was dropped has expired
//!                        Partial
//! ```
//!
//! Unless a rule is whole, an absent key may have rows in the store, so it is *fetched* before it is
//! judged. A partial rule's rows are left out of the rounds' loads. Each of its counters is read when
//! it is saved, so an instance reads only the keys that it serves.

use super::{CounterMut, Counters, Cursor, Flags};
use crate::rules::matching::RuleHandle;
use crate::{HEARTBEAT, Length, RuleId, Time};

/// A rule that has outgrown memory is not loaded again sooner than this.
const LEAST_PARTIAL: Length = Length::seconds(600);
/// For how long a request is admitted by what was last read of a partial rule's counter.
const LONGEST_TRUST: Length = Length::seconds(10);

/// Which of a rule's counters are in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Coverage {
    /// All, so an absent key has used nothing.
    #[default]
    Whole,
    /// Those that the load under way has come to.
    Loading,
    /// Those that were used here lately. It is not worth loading them all before this time.
    Partial { until: Time },
}

impl Counters {
    #[inline]
    pub fn is_whole(&self, rule: RuleHandle) -> bool {
        self.entries[rule].state.is_whole()
    }

    pub fn has_partial_rules(&self) -> bool {
        !self.partial.is_empty()
    }

    pub fn partial_rules(&self) -> Vec<RuleId> {
        self.partial.iter().map(|rule| self.written(*rule).id()).collect()
    }

    /// Whether any rule waits for the end of a load.
    pub fn is_loading(&self) -> bool {
        !self.loading.is_empty()
    }

    /// Takes in that the store has counts, which last until then, of a key that the table lacks.
    pub fn mark_partial(&mut self, rule: RuleHandle, counts_until: Time) {
        let mut until = counts_until.max(self.now + LEAST_PARTIAL);
        if let Coverage::Partial { until: before } = self.entries[rule].state.coverage {
            until = until.max(before);
        }
        self.set_coverage(rule, Coverage::Partial { until });
    }

    /// Has a partial rule loaded again soon, since a reset has emptied it.
    pub(super) fn reload_soon(&mut self, rule: RuleHandle) {
        if self.partial.contains(&rule) {
            self.set_coverage(rule, Coverage::Partial { until: self.now });
        }
    }

    pub fn begin_loading_all(&mut self) {
        let rules: Vec<_> = self.entries.iter().map(|(rule, _)| rule).collect();
        rules.into_iter().for_each(|rule| self.set_coverage(rule, Coverage::Loading));
    }

    /// Has the partial rules that may fit memory again wait for a load.
    pub fn begin_loading_what_may_fit(&mut self) {
        for rule in self.partial.clone() {
            let coverage = self.entries[rule].state.coverage;
            if matches!(coverage, Coverage::Partial { until } if until <= self.now) {
                self.set_coverage(rule, Coverage::Loading);
            }
        }
    }

    /// Takes in that every row has been loaded, for a few more counters. Returns whether any are left.
    pub fn finish_loading(&mut self, cursor: &mut Cursor) -> bool {
        for rule in std::mem::take(&mut self.loading) {
            self.entries[rule].state.coverage = Coverage::Whole;
        }
        self.walk(cursor, None, |mut counter| {
            if counter.terms.is_whole() {
                counter.mark_read();
            }
        })
    }

    pub(super) fn set_coverage(&mut self, rule: RuleHandle, coverage: Coverage) {
        self.entries[rule].state.coverage = coverage;
        self.loading.remove(&rule);
        self.partial.remove(&rule);
        match coverage {
            Coverage::Whole => {}
            Coverage::Loading => _ = self.loading.insert(rule),
            Coverage::Partial { .. } => _ = self.partial.insert(rule),
        }
    }
}

impl CounterMut<'_> {
    /// Whether the store may hold any amount that it lacks: it has not been read, or a writer has
    /// left since, whom no slack allows for any more.
    #[inline(always)]
    pub fn is_unknown(&self) -> bool {
        !self.terms.is_whole()
            && (self.has(Flags::UNREAD) || self.counter.turnover != self.cluster.turnover)
    }

    /// Whether what it knows of the peers is older than a round would have left it.
    pub fn is_stale(&self) -> bool {
        self.is_unread_for(HEARTBEAT * 2)
    }

    /// Whether that is too old to admit a request by, and to tell it what is left.
    pub fn is_outdated(&self) -> bool {
        self.is_unread_for(LONGEST_TRUST)
    }

    fn is_unread_for(&self, length: Length) -> bool {
        let read_at = self.counter.peers.as_ref().map_or(Time::EPOCH, |peers| peers.read_at);
        !self.terms.is_whole() && self.cluster.has_peers() && self.terms.now.since(read_at) > length
    }

    /// Has the counter's rows read, although no request waits for that.
    pub fn request_fetch(&mut self) {
        if self.exists() && !self.has(Flags::WANTS_FETCH) {
            self.counter.flags |= Flags::WANTS_FETCH;
            self.outbox.fetches.push_back(self.id);
        }
    }

    /// Takes in that it has every row, and so may be saved.
    pub fn mark_read(&mut self) {
        if self.has(Flags::UNREAD) && self.has(Flags::DIRTY) {
            self.outbox.dirty.push(self.id);
        }
        self.counter.flags -= Flags::UNREAD | Flags::HAS_OWN_ROW;
        if let Some((amounts, at)) = self.outbox.refunds.remove(&self.id) {
            self.refund_anyones(amounts, at);
        }
    }
}
