//! Every rule's counters: finding, making and dropping them.
//!
//! Each rule has a table with one counter for each key. A key is a child or a caller, or empty for a
//! rule with a single counter. Nothing walks the tables when time passes or a rule is edited. A
//! counter catches up when it is next read, which is why it is only ever reached as a [`CounterMut`].

mod backlog;
mod basis;
mod billing;
mod cap_check;
mod carried;
mod counter;
mod counter_mut;
mod coverage;
mod credit;
mod crossings;
mod cut;
mod eras;
mod evicted;
mod held;
mod need;
mod overrides;
mod repayment;
mod room;
mod sweep;
mod terms;
mod transfer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use compact_str::CompactString;
use slab::Slab;
use smallvec::SmallVec;

use crate::rules::matching::{Link, Map, RuleHandle};
use crate::text::TextKey;
use crate::windows::Tally;
use crate::{
    Amounts, Cluster, Hasher, KeyHash, Policy, Rule, RuleId, RuleStats, Sought, Table, Time,
};
use backlog::Backlog;
pub use backlog::Unsaved;
pub use basis::{Basis, Carryover, ReturnScan};
pub(crate) use basis::{EraTally, RunTotals};
pub(crate) use billing::Billing;
pub(crate) use cap_check::{Block, CapCheck};
pub(crate) use carried::Carried;
pub(crate) use counter::{Counter, Flags, View};
pub(crate) use counter_mut::CounterMut;
pub(crate) use coverage::Coverage;
pub use credit::Grant;
pub(crate) use credit::{Credit, capacity_with};
pub use crossings::Crossing;
pub(crate) use cut::{CountsAtCut, Cut};
pub(crate) use held::Held;
pub(crate) use need::Need;
pub use need::RATE_HOLD;
pub(crate) use overrides::Override;
pub(crate) use room::{Room, SPARE_KEYS};
pub use sweep::Cursor;
use terms::Edit;
pub(crate) use terms::{Epoch, RuleState, Terms};
pub(crate) use transfer::Snapshot;

/// The serial number of the blank counter. Real ones count from 1.
const BLANK: u32 = 0;

/// Names a counter for as long as it exists, without a copy of its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CounterId {
    rule: u32,
    serial: u32,
    hash: KeyHash,
}

impl CounterId {
    /// Comes before all of a rule's counters, and after those of the rules before it.
    pub fn first_of(rule: RuleHandle) -> Self {
        Self { rule: rule as u32, ..Self::default() }
    }
}

/// The counters of one request. Few requests match more rules than fit without an allocation.
pub(crate) type CounterIds = SmallVec<[CounterId; 6]>;

impl Sought<CompactString, Counter> for CounterId {
    #[inline(always)]
    fn is(self, (_, counter): &(CompactString, Counter)) -> bool {
        counter.serial == self.serial
    }
}

/// Names a counter by its rule and key, whether it exists or not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CounterRef<'a> {
    pub key: &'a str,
    /// It finds no counter until whoever has looked the key up puts the counter's id here.
    pub id: CounterId,
}

pub(crate) type CounterRefs<'a> = SmallVec<[CounterRef<'a>; 8]>;

impl CounterRef<'_> {
    #[inline]
    pub fn rule(&self) -> RuleHandle {
        self.id.rule as RuleHandle
    }
}

/// One rule and its counters.
#[derive(Debug)]
pub(crate) struct RuleEntry {
    /// The rule without what it takes from a template.
    pub written: Arc<Rule>,
    pub is_in_force: bool,
    /// Since when that version applies.
    pub since: Time,
    /// An override's templates.
    pub links: Vec<Link>,
    pub state: RuleState,
    pub stats: RuleStats,
    table: Table<CompactString, Counter>,
    sweep_at: Option<Time>,
}

impl RuleEntry {
    /// Whether this is an override with a `*`, some of whose counters may have yet to be given their
    /// template's count. It has no `opened_at` if memory lacked children when it began.
    pub fn awaits_scan(&self) -> bool {
        let carryover = &self.state.basis.carryover;
        carryover.awaits_backfill && carryover.opened_at.is_none() && self.written.is_keyed()
    }

    /// Whether this is an override whose counts a scan has yet to return to its template.
    pub fn awaits_return_scan(&self) -> bool {
        self.state.basis.carryover.return_scan == Some(ReturnScan::Due)
    }
}

/// The counters that wait for a call to the store.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    /// False until there is a store to tell.
    pub is_open: bool,
    /// Those that the next flush saves.
    pub dirty: Backlog,
    /// Those that cannot wait for the next flush.
    pub urgent: VecDeque<CounterId>,
    /// Those to read, although no request waits for them.
    pub fetches: VecDeque<CounterId>,
    /// Those on which holds have ended here, or are waited for.
    pub watched: VecDeque<CounterId>,
    /// Those to compare with their rule's thresholds.
    pub unchecked: VecDeque<CounterId>,
    /// What to take back from counters once they have been read, and when it was charged.
    pub refunds: BTreeMap<CounterId, (Amounts, Time)>,
    /// The rules whose children have had billing days, for a new rule to take them from.
    pub billed_rules: BTreeSet<RuleId>,
    /// Whether any counter has had a billing day.
    pub has_seen_a_billing_day: bool,
    /// The number of the latest early sync.
    pub last_sync: u64,
    /// What rows are to say of the latest cut of history, while that is recent.
    pub cut: Option<Box<Cut>>,
}

/// The counters of all rules, with what every one of them is read by.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub now: Time,
    pub policy: Policy,
    pub cluster: Cluster,
    pub outbox: Outbox,
    entries: Slab<RuleEntry>,
    handles: Map<RuleId, RuleHandle>,
    sweeps: BTreeSet<(Time, RuleHandle)>,
    /// The rules that have moved to other windows, whose rows must be saved to last as long.
    resaves: Vec<(RuleHandle, Cursor)>,
    /// The rules whose counters must all be compared with their thresholds.
    rechecks: BTreeMap<RuleHandle, Cursor>,
    /// The rules with each [`Coverage`] but `Whole`.
    loading: BTreeSet<RuleHandle>,
    partial: BTreeSet<RuleHandle>,
    hasher: Hasher,
    last_serial: u32,
    /// Stands in for a counter that does not exist, so that a refusal or a report adds none.
    blank: Counter,
}

/// The rules.
impl Counters {
    pub fn new(hasher: Hasher) -> Self {
        Self { hasher, ..Self::default() }
    }

    #[inline]
    pub fn handle_of(&self, id: RuleId) -> Option<RuleHandle> {
        self.handles.get(&id).copied()
    }

    pub fn handle_in_force(&self, id: RuleId) -> Option<RuleHandle> {
        self.handle_of(id).filter(|rule| self.entries[*rule].is_in_force)
    }

    #[inline]
    pub fn entry(&self, rule: RuleHandle) -> &RuleEntry {
        &self.entries[rule]
    }

    #[inline]
    pub fn entry_mut(&mut self, rule: RuleHandle) -> &mut RuleEntry {
        &mut self.entries[rule]
    }

    #[inline]
    pub fn written(&self, rule: RuleHandle) -> &Arc<Rule> {
        &self.entries[rule].written
    }

    pub fn stats(&self, rule: RuleHandle) -> RuleStats {
        let entry = &self.entries[rule];
        RuleStats { tracked: entry.table.len(), is_whole: entry.state.is_whole(), ..entry.stats }
    }

    /// The statistics of a counter's rule, which outlive the counter.
    pub fn stats_mut(&mut self, id: CounterId) -> Option<&mut RuleStats> {
        Some(&mut self.entries.get_mut(id.rule as RuleHandle)?.stats)
    }

    /// Makes an entry for a rule that is not in force yet.
    pub fn add_rule(&mut self, rule: Arc<Rule>) -> RuleHandle {
        let id = rule.id();
        let handle = self.entries.insert(RuleEntry {
            written: Arc::clone(&rule),
            is_in_force: false,
            since: Time::EPOCH,
            links: Vec::new(),
            state: RuleState::new(rule, Basis::default()),
            stats: RuleStats::default(),
            table: Table::new(self.hasher.clone()),
            sweep_at: None,
        });
        self.handles.insert(id, handle);
        handle
    }

    /// Has a rule's counters go by these caps and this basis from now on.
    pub fn edit_rule(&mut self, handle: RuleHandle, rule: Arc<Rule>, basis: Basis) {
        let before = &self.entries[handle].state.rule;
        let alerts_alike = before.alert_at == rule.alert_at && before.has_caps_of(&rule);
        if !rule.alert_at.is_empty() && !alerts_alike {
            self.recheck(handle);
        }
        let old = &self.entries[handle].state;
        let reset_keys = basis.keys_reset_since(|key| old.child_reset_at(key));
        let transfer_keys = basis.keys_with_transfers_since(&old.basis);
        match self.entries[handle].state.edit(rule, basis, self.now) {
            Edit::Kept => {}
            Edit::MovedToOtherWindows => {
                self.resaves.push((handle, Cursor::default()));
                self.sweep_soon(handle);
            }
            Edit::Cleared => {
                self.reload_soon(handle);
                self.sweep_soon(handle);
            }
        }
        for key in reset_keys {
            self.entries[handle].state.evicted.forget(&key);
            self.get_or_blank(&self.locate(handle, &key)).clear();
        }
        for key in transfer_keys {
            if let Some(mut counter) = self.get_or_insert(&self.locate(handle, &key)) {
                counter.carry();
                counter.watch_thresholds();
            }
            self.pass_on_billing_day(&self.locate(handle, &key));
        }
    }

    pub fn remove_rule(&mut self, handle: RuleHandle) -> RuleEntry {
        self.schedule_sweep(handle, None);
        self.set_coverage(handle, Coverage::Whole);
        self.resaves.retain(|(other, _)| *other != handle);
        self.rechecks.remove(&handle);
        self.outbox.refunds.retain(|id, _| id.rule as RuleHandle != handle);
        let removed = self.entries.remove(handle);
        debug_assert!(!removed.is_in_force, "a rule is taken out of force before it is removed");
        self.outbox.billed_rules.remove(&removed.written.id());
        self.handles.remove(&removed.written.id());
        removed
    }
}

/// Single counters.
impl Counters {
    #[inline(always)]
    pub fn locate<'a>(&self, rule: RuleHandle, key: &'a str) -> CounterRef<'a> {
        // The hash of the empty key is worked out when this is compiled, all but its seed.
        let hash =
            if key.is_empty() { self.hasher.hash_one("") } else { self.hasher.hash_one(key) };
        CounterRef {
            key,
            id: CounterId { rule: rule as u32, serial: BLANK, hash: hash as KeyHash },
        }
    }

    #[inline]
    pub fn terms<'a>(&'a self, wanted: &CounterRef<'a>) -> Terms<'a> {
        self.entries[wanted.rule()].state.terms(wanted.key)
    }

    pub fn contains(&mut self, wanted: &CounterRef<'_>) -> bool {
        self.entries[wanted.rule()].table.get(wanted.id.hash, TextKey(wanted.key)).is_some()
    }

    /// The counter, or else a blank one whose changes are not kept.
    #[inline(always)]
    pub fn get_or_blank<'a, 'k: 'a>(&'a mut self, wanted: &CounterRef<'k>) -> CounterMut<'a> {
        let Self { now, cluster, outbox, entries, blank, .. } = self;
        let RuleEntry { state, stats, table, .. } = &mut entries[wanted.rule()];
        state.advance(*now);
        let terms = state.terms(wanted.key);
        let counter = match table.get(wanted.id.hash, TextKey(wanted.key)) {
            Some((_, counter)) => counter,
            None => blank.renew(terms),
        };
        let id = CounterId { serial: counter.serial, ..wanted.id };
        let terms = terms.of(counter);
        CounterMut { id, counter, terms, stats, cluster, outbox }.advanced()
    }

    /// A blank counter, even if the key has a real one.
    pub fn blank<'a>(&'a mut self, wanted: &CounterRef<'a>) -> CounterMut<'a> {
        let Self { now, cluster, outbox, entries, blank, .. } = self;
        let RuleEntry { state, stats, .. } = &mut entries[wanted.rule()];
        state.advance(*now);
        let terms = state.terms(wanted.key);
        let id = CounterId { serial: BLANK, ..wanted.id };
        CounterMut { id, counter: blank.renew(terms), terms, stats, cluster, outbox }
    }

    /// The counter, unless it or its rule has been dropped since.
    #[inline(always)]
    pub fn get_by_id(&mut self, id: CounterId) -> Option<CounterMut<'_>> {
        self.entries.get_mut(id.rule as RuleHandle)?.state.advance(self.now);
        Some(self.get_again(id)?.advanced())
    }

    /// Like [`get_by_id`](Self::get_by_id), for a counter that has just been brought up to date.
    #[inline(always)]
    pub fn get_again(&mut self, id: CounterId) -> Option<CounterMut<'_>> {
        let Self { now, cluster, outbox, entries, .. } = self;
        let RuleEntry { state, stats, table, .. } = entries.get_mut(id.rule as RuleHandle)?;
        let (key, counter) = table.get(id.hash, id)?;
        debug_assert_eq!(state.now, *now, "time has passed since the counter was read");
        let terms = state.terms(key).of(counter);
        Some(CounterMut { id, counter, terms, stats, cluster, outbox })
    }

    /// Has a bucket lack no more than the caps that an override has lifted, before that goes.
    pub fn keep_within_lifted_caps(&mut self, rule: RuleHandle, key: &str) {
        let hash = self.locate(rule, key).id.hash;
        let RuleEntry { state, table, .. } = &mut self.entries[rule];
        if let Some((_, counter)) = table.get(hash, key) {
            counter.keep_within_lifted_caps(state.terms(key));
        }
    }

    /// Brings a bucket up to date, before an override changes the pace at which it refills.
    pub fn refill_at_old_pace(&mut self, rule: RuleHandle, key: &str) {
        let wanted = self.locate(rule, key);
        let found = self.entries[rule].table.get(wanted.id.hash, key);
        let is_behind = |tally| matches!(tally, Tally::Bucket { at, .. } if at < self.now);
        // One that is up to date stays untouched, or it would drop what only the override caps.
        if found.is_some_and(|(_, counter)| is_behind(counter.tally)) {
            self.get_or_blank(&wanted);
        }
    }

    /// Has a counter follow the plan of a request that it did not admit. The request's wait was
    /// reckoned at that plan's pace, so a bucket must refill at it.
    pub fn adopt_plan(&mut self, wanted: &CounterRef<'_>, plan: Option<&str>) {
        if !self.terms(wanted).rule.has_plans() {
            return;
        }
        let mut counter = self.get_or_blank(wanted);
        if counter.exists() && counter.follow_plan(plan) {
            counter.mark_dirty();
        }
    }
}
