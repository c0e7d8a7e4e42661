//! Every line, and which of them must be looked at.

use std::collections::{BTreeMap, BTreeSet};

use super::line::{Front, Line, LineId};
use crate::Time;
use crate::counters::{Block, CounterId, Counters, Flags};

#[derive(Debug, Default)]
pub(super) struct Lines {
    pub by_id: BTreeMap<LineId, Line>,
    /// Those whose first request may fit now, or that may be empty.
    pub ready: BTreeSet<LineId>,
    /// The counters whose lines may differ from what the peers have been told.
    pub untold: BTreeSet<CounterId>,
    /// When what peers have said of each line is too old to be believed.
    pub lapses: BTreeSet<(Time, LineId)>,
    last_serial: u64,
}

impl Lines {
    pub fn get(&self, id: LineId) -> Option<&Line> {
        self.by_id.get(&id)
    }

    #[cold]
    pub fn mark_ready(&mut self, id: LineId) {
        if self.by_id.contains_key(&id) {
            self.ready.insert(id);
        }
    }

    /// A line that is about to change, so that its first request must be tried again.
    pub fn change(&mut self, id: LineId) -> Option<&mut Line> {
        let line = self.by_id.get_mut(&id)?;
        line.front = Front::Untried;
        self.ready.insert(id);
        Some(line)
    }

    /// The line for those that this blocks, made if need be.
    pub fn open(&mut self, id: LineId, block: Block, counters: &mut Counters) -> &mut Line {
        self.by_id.entry(id).or_insert_with(|| {
            set_flag(id, true, counters);
            self.last_serial += 1;
            Line::new(self.last_serial, block, counters.now)
        })
    }

    /// Drops a line, and with it what each flow has been served.
    pub fn close(&mut self, id: LineId, counters: &mut Counters) {
        self.by_id.remove(&id);
        set_flag(id, false, counters);
    }

    pub fn mark_untold(&mut self, id: LineId, counters: &Counters) {
        self.untold.extend(id.counter().filter(|_| counters.cluster.has_peers()));
    }
}

fn set_flag(id: LineId, has_line: bool, counters: &mut Counters) {
    if let Some(mut counter) = id.counter().and_then(|id| counters.get_by_id(id)) {
        counter.counter.flags.set(Flags::QUEUED, has_line);
        if !has_line {
            counter.set_line_news(None);
        }
    }
}
