//! Keeps what counters stood at when history was cut, so that the two can be compared while calls go on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{CounterId, CounterMut};
use crate::windows::Schedule;
use crate::{Amounts, Dimension, RuleId, Time};

/// This instance's own counts at a time when it gave history all the calls that had ended.
#[derive(Debug)]
pub(crate) struct Cut {
    pub at: Time,
    own: BTreeMap<CounterId, Amounts>,
    /// The rules whose counters stood at zero, unless `own` has them.
    finished_rules: BTreeSet<RuleId>,
}

/// What a writer had counted at a cut, with the refunds that it has kept apart since. This is a
/// stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct CountsAtCut {
    pub at: Time,
    pub used: Amounts,
}

impl Cut {
    pub fn new(at: Time) -> Self {
        Self { at, own: BTreeMap::new(), finished_rules: BTreeSet::new() }
    }

    /// Takes in that every counter of a rule that is in memory has been added.
    pub fn finish_rule(&mut self, rule: RuleId) {
        self.finished_rules.insert(rule);
    }

    /// Takes in that a call which seemed to be in flight had ended before the cut.
    pub fn add_request(&mut self, counter: CounterId) {
        if let Some(used) = self.own.get_mut(&counter) {
            used[Dimension::Requests] = used[Dimension::Requests].saturating_add(1);
        }
    }
}

impl CounterMut<'_> {
    /// Notes its own counts, without the requests in flight. History hears of those when they end.
    pub fn add_to_cut(&mut self) {
        let mut used = self.own_used();
        if used.is_zero() {
            return;
        }
        let in_flight = self.counter.held.slots();
        used[Dimension::Requests] = used[Dimension::Requests].saturating_sub(in_flight);
        if let Some(cut) = &mut self.outbox.cut {
            cut.own.entry(self.id).or_insert(used);
        }
        if in_flight > 0 {
            self.mark_dirty();
        }
    }

    pub fn cut_at(&self) -> Option<Time> {
        self.outbox.cut.as_ref().map(|cut| cut.at)
    }

    /// What a row must say of the cut, if its counts have changed since.
    pub fn counts_at_cut(&self) -> Option<CountsAtCut> {
        let at = self.cut_at()?;
        let used = self.own_used_at_cut();
        (used != self.own_used()).then_some(CountsAtCut { at, used })
    }

    /// Adds what it lacks of a total that history had for this window at the cut.
    pub fn raise_to_cut(&mut self, total: Amounts) {
        let mut then = self.own_used_at_cut();
        let mut now = self.own_used();
        if let Some((at, peers)) = self.cut_at().zip(self.counter.peers.as_ref()) {
            let rows = peers.valid_rows();
            for (was, is) in rows.filter_map(|row| row.used_at_cut_and_now(at, self.moment())) {
                then += was;
                now += is;
            }
        }
        self.raise_to(total + now - then);
    }

    /// Has an amount count as part of the cut, if `at` is in the present window. It is use from before
    /// the cut that is about to be charged, or a later refund that leaves its own counts as they are.
    pub fn backdate(&mut self, amounts: Amounts, at: Time) {
        let used = self.own_used_at_cut() + amounts;
        if let Some(cut) = self.outbox.cut.as_mut().filter(|_| at >= self.terms.span.start) {
            cut.own.insert(self.id, used);
        }
    }

    /// Whether an instance may be about to raise it to a total that it has read from history.
    pub fn is_being_backfilled(&self) -> bool {
        let state = self.terms.state;
        let is_cut = |cut: &Cut| cut.finished_rules.contains(&state.rule.id());
        matches!(state.rule.schedule, Schedule::Calendar(..))
            && (state.basis.carryover.awaits_backfill
                || self.outbox.cut.as_deref().is_some_and(is_cut))
    }

    /// Where that is not known, the present counts stand in. They can only be larger.
    fn own_used_at_cut(&self) -> Amounts {
        let Some(cut) = &self.outbox.cut else { return self.own_used() };
        let is_new = cut.finished_rules.contains(&self.terms.state.rule.id());
        let otherwise = if is_new { Amounts::ZERO } else { self.own_used() };
        cut.own.get(&self.id).copied().unwrap_or(otherwise)
    }

    fn own_used(&self) -> Amounts {
        self.counter.tally.all_used(self.moment())
    }
}
