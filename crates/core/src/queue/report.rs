//! Who waits, and since when.

use super::Queue;
use super::line::{Line, LineId};
use crate::counters::{CounterId, Counters};
use crate::rules::matching::RuleHandle;
use crate::{Time, WaitingFlow, WaitingRequests};

impl Queue {
    /// The requests that wait at one counter.
    pub fn waiting_at(&self, id: CounterId, now: Time) -> WaitingRequests {
        let line = self.lines.get(LineId::Counter(id));
        line.map(|line| self.waiting_of(line, now)).unwrap_or_default()
    }

    /// The requests that wait at any of a rule's counters.
    pub fn waiting_of_rule(&self, rule: RuleHandle, now: Time) -> WaitingRequests {
        let first = LineId::Counter(CounterId::first_of(rule));
        let after = LineId::Counter(CounterId::first_of(rule + 1));
        let lines = self.lines.by_id.range(first..after);
        lines
            .map(|(_, line)| self.waiting_of(line, now))
            .fold(WaitingRequests::default(), WaitingRequests::join)
    }

    /// Shows `visit` a few more convoys, from `cursor` on. Returns whether any are left.
    pub fn walk_convoys(
        &self,
        cursor: &mut usize,
        counters: &mut Counters,
        mut visit: impl FnMut(WaitingFlow),
    ) -> bool {
        const STEP: usize = 64;
        let convoys = (*cursor..*cursor + STEP).filter_map(|id| self.convoys.by_id.get(id));
        for convoy in convoys {
            let Some(first) = convoy.first().and_then(|first| self.waiters.get(&first)) else {
                continue;
            };
            let subjects = first.ways[0].subjects.get();
            let line = convoy.places.first().map(|place| place.line);
            let counter = line.and_then(LineId::counter).and_then(|id| counters.get_by_id(id));
            visit(WaitingFlow {
                user_path: convoy.flow().path.to_owned(),
                caller: Some(convoy.flow().caller.to_owned()).filter(|caller| !caller.is_empty()),
                provider: subjects.provider.to_owned(),
                model: subjects.model.to_owned(),
                priority: convoy.rank().priority,
                rule: counter.map(|counter| counter.terms.rule.clone()),
                waiting: WaitingRequests {
                    requests: convoy.len(),
                    longest_wait: counters.now.since(first.wait.since).into(),
                },
            });
        }
        *cursor += STEP;
        *cursor < self.convoys.by_id.capacity()
    }

    fn waiting_of(&self, line: &Line, now: Time) -> WaitingRequests {
        let oldest = line.convoys.keys().next().and_then(|ticket| self.waiters.get(ticket));
        let since = oldest.map_or(now, |waiter| waiter.wait.since);
        WaitingRequests { requests: line.len, longest_wait: now.since(since).into() }
    }
}
