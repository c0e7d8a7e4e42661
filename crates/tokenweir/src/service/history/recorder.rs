//! Adds each charge and refusal to the totals that wait to be saved. This runs on the request's thread.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::mem::take;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::{HashMap, HashSet};
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tokenweir_core::{Nanos, SECOND, Subjects};

use crate::events::Event;
use crate::history::calendar::{self, HOUR};
use crate::history::{Detail, Names, Totals};

/// By the start of their hour.
pub(super) type Unsaved = BTreeMap<u64, HashMap<Names, Totals, RandomState>>;

pub(super) struct Recorder {
    zone: TimeZone,
    /// Each detail, with how many records an hour may have for a new one to be kept in that detail.
    limits: [(Detail, usize); 4],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unsaved: Unsaved,
    /// How many records the last save took. The next is likely to take as many.
    last_saved: usize,
    /// The latest hour.
    hour: Range<u64>,
    /// A hash of each record that this instance has added to since that began.
    known: HashSet<u64, RandomState>,
    /// Saves an allocation for each call.
    text: String,
}

impl Recorder {
    pub fn new(zone: TimeZone, max_records: usize) -> Self {
        let spare = (max_records / 10).max(1_000);
        let limits = [
            (Detail::Whole, max_records),
            (Detail::Parent, max_records.saturating_add(spare)),
            (Detail::FirstSegment, max_records.saturating_add(2 * spare)),
            (Detail::Nothing, usize::MAX),
        ];
        Self { zone, limits, state: Mutex::default() }
    }

    pub fn hear(&self, event: &Event) {
        match event {
            Event::Charged(charge) => {
                self.add(charge.subjects.get(), charge.into(), charge.ended_at)
            }
            Event::Refunded(charge) => {
                self.add(charge.subjects.get(), -Totals::from(charge), charge.ended_at);
            }
            Event::Refused(call) => {
                self.add(call.subjects.get(), Totals { refused: 1, ..Totals::default() }, call.at);
            }
            Event::RuleChanged(_) | Event::Alert(_) => {}
        }
    }

    pub fn add(&self, subjects: Subjects<'_>, totals: Totals, at: Nanos) {
        if totals == Totals::default() {
            return;
        }
        let state = &mut *self.state.lock();
        let hour = state.enter_hour(at / SECOND, &self.zone);
        // While the store is down, the records of all hours count against the limit together.
        let waiting: usize = state.unsaved.values().map(HashMap::len).sum();
        let with_room = || {
            HashMap::with_capacity_and_hasher(take(&mut state.last_saved), RandomState::default())
        };
        let records = state.unsaved.entry(hour).or_insert_with(with_room);
        for (detail, limit) in self.limits {
            Names::write(&subjects, detail, &mut state.text);
            let text = state.text.as_str();
            if let Some(record) = records.get_mut(text) {
                *record += totals;
                return;
            }
            let hash = state.known.hasher().hash_one(text);
            if waiting < limit && (state.known.len() < limit || state.known.contains(&hash)) {
                state.known.insert(hash);
                records.insert(Names::from_text(text), totals);
                return;
            }
        }
    }

    pub fn take_unsaved(&self) -> Unsaved {
        let state = &mut *self.state.lock();
        state.last_saved = state.unsaved.last_key_value().map_or(0, |(_, records)| records.len());
        take(&mut state.unsaved)
    }
}

impl State {
    /// Returns the start of a time's hour.
    fn enter_hour(&mut self, time: u64, zone: &TimeZone) -> u64 {
        if self.hour.contains(&time) {
            return self.hour.start;
        }
        let start = calendar::start_of_hour(time, zone);
        // A charge from just before the hour ended may be told after one from the next.
        if start + HOUR != self.hour.start {
            self.hour = start..start + HOUR;
            self.known = HashSet::default();
        }
        start
    }
}
