//! What it takes to read a rule's saved counts, beside the rule itself.
//!
//! Counts belong to whoever spent them, so they outlive edits. Rows are only ever rewritten by
//! their own writer, who may be long gone. So an edit changes no row: it adds to the rule's basis,
//! from which every instance works out the same counts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::windows::{Schedule, Tally};
use crate::{Amounts, BillingDay, Rule, Time, Window};

/// Says which saved counts are a rule's, and how to read them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Basis {
    /// Rows of any other epoch are from before a reset, and never count again.
    pub epoch: u64,
    /// When single counters were reset, by key.
    pub child_resets: BTreeMap<String, Time>,
    /// What counts although it was spent under other terms.
    pub carryover: Carryover,
}

/// What a rule takes over from its earlier versions and from other rules. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Carryover {
    /// The kinds of window that the rule has counted in, the present one last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) eras: Vec<Era>,
    /// What was spent on another rule's counter and counts here too, by key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) transfers: BTreeMap<String, Vec<EraTally>>,
    /// What the template's counters already have of an override's own, by key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) returned: BTreeMap<String, EraTally>,
    /// When an override's own counter last took its start from the template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) opened_at: Option<Time>,
    /// The epoch of the template, if that has also counted what the override's own rows hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) beside_epoch: Option<u64>,
    /// Whether the override has left such a counter, or a plain rule's, for the template's. Requests
    /// from before may still be charged to its own, and the template has those already.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) was_counted_by_both: bool,
    /// Whether the rule was an override when it was made, or at its last handover.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_override: bool,
    /// Whether an override's own rows are from format 1, and have yet to be looked at.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_from_format_1: bool,
    /// The time of the earliest reset of a child that is stored apart. While there is one, a ledger
    /// need be told of each reset only once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resets_filed_since: Option<Time>,
    /// How far it is with an override's own counts that memory lacked as they were to be returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub return_scan: Option<ReturnScan>,
    /// Whether an instance has yet to finish the rule's backfill. That is stored beside the basis.
    #[serde(skip)]
    pub awaits_backfill: bool,
}

/// A scan of the store that returns an override's counts to its template. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReturnScan {
    /// It is for the instance that has the rule's backfill to make.
    Due,
    /// Only what is charged late is left to return.
    Done,
}

/// A time in which a rule kept one kind of window, zone and billing day. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Era {
    pub number: u32,
    pub since: Time,
    pub window: Window,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub billing_day: Option<BillingDay>,
}

/// Counts in the windows of one era. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EraTally {
    pub era: u32,
    pub counts: Tally,
    /// What their writer has taken off the others' counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refunded: Option<Tally>,
    /// When they can no longer count.
    pub until: Time,
    /// For one writer's view of a shared bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunTotals>,
    /// The customer's billing day when they were counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub billing_day: Option<BillingDay>,
}

/// How much of a shared bucket's use one writer's view includes. This is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunTotals {
    /// What the writer has used itself.
    pub total: Amounts,
    /// The sum of all writers' totals that the view includes.
    pub known: Amounts,
    /// Whether the writer has taken back use that older views may still have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_refunds: bool,
}

impl Era {
    pub fn schedule(&self, rule: &Rule) -> Schedule {
        Schedule::of_era(rule.period(), self.window, self.time_zone.as_deref(), self.billing_day)
    }
}

impl EraTally {
    pub fn new(era: u32, counts: Tally, until: Time, billing_day: Option<BillingDay>) -> Self {
        Self { era, counts, refunded: None, until, run: None, billing_day }
    }
}

impl Basis {
    /// That of a rule which has counted nothing yet.
    pub fn new(rule: &Rule) -> Self {
        let carryover = Carryover { is_override: rule.spec().overrides, ..Carryover::default() };
        Self { carryover, ..Self::default() }
    }

    /// Clears every counter.
    pub fn reset(&mut self, epoch: u64) {
        self.epoch = epoch;
        self.child_resets.clear();
        self.carryover.transfers.clear();
        self.carryover.returned.clear();
        self.carryover.opened_at = None;
        self.carryover.resets_filed_since = None;
    }

    /// Clears one counter, unless it has had the reset of that time or a later one.
    pub fn reset_child(&mut self, key: &str, at: Time) {
        if self.child_resets.get(key).is_none_or(|known| *known < at) {
            self.child_resets.insert(key.to_owned(), at);
            self.carryover.transfers.remove(key);
            self.carryover.returned.remove(key);
        }
    }

    /// Takes in that this version of the rule applies since that time.
    pub fn follow(&mut self, rule: &Rule, since: Time) {
        if rule.names_its_window() {
            self.carryover.follow(&rule.schedule, since);
        }
    }

    /// Takes in what a version of it knew, which a store has lost and a later edit has replaced.
    pub fn join(&mut self, lost: &Self) {
        if self.epoch != lost.epoch {
            return;
        }
        for key in lost.keys_reset_since(|key| self.child_resets.get(key).copied()) {
            self.reset_child(&key, lost.child_resets[&key]);
            let transfers = lost.carryover.transfers.get(&key).cloned();
            self.carryover.transfers.extend(transfers.map(|transfers| (key, transfers)));
            // An override then opens its counter again, with its template's count.
            self.carryover.was_counted_by_both |= self.carryover.beside_epoch.take().is_some();
        }
        self.recall(lost);
    }

    /// Takes in that an override's template has its counts, if only a lost version of the basis
    /// says so. Returns whether that was news.
    pub(crate) fn recall(&mut self, lost: &Self) -> bool {
        let is_news = self.epoch == lost.epoch
            && lost.carryover.is_counted_by_template()
            && self.carryover.is_override
            && !self.carryover.is_counted_by_template();
        // Without this, the override's counts would be added to a template that has them.
        self.carryover.was_counted_by_both |= is_news;
        is_news
    }

    /// The keys that have been reset since the reset that is `known` of each.
    pub(super) fn keys_reset_since(&self, known: impl Fn(&str) -> Option<Time>) -> Vec<String> {
        let resets = self.child_resets.iter();
        let new = resets.filter(|(key, at)| known(key) < Some(**at));
        new.map(|(key, _)| key.clone()).collect()
    }

    /// The keys whose transfers differ from those of an older basis.
    pub(super) fn keys_with_transfers_since(&self, old: &Self) -> Vec<String> {
        let transfers = self.carryover.transfers.iter();
        let new = transfers.filter(|(key, new)| old.carryover.transfers.get(*key) != Some(new));
        new.map(|(key, _)| key.clone()).collect()
    }

    /// Drops what can no longer change any count.
    pub fn forget_the_past(&mut self, rule: &Rule, now: Time) {
        let is_recent = |at: Time| now < rule.forgets_reset(at);
        self.child_resets.retain(|_, at| is_recent(*at));
        let Carryover { eras, transfers, returned, .. } = &mut self.carryover;
        returned.retain(|_, tally| is_recent(tally.until));
        let forgotten = eras.iter().skip(1).take_while(|next| !is_recent(next.since)).count();
        eras.drain(..forgotten);
        transfers.retain(|_, tallies| {
            tallies.retain(|tally| is_recent(tally.until));
            !tallies.is_empty()
        });
    }
}

impl Carryover {
    /// Whether any counts depend on it.
    pub fn has_counts(&self) -> bool {
        self.era() > 0 || !self.transfers.is_empty() || self.resets_filed_since.is_some()
    }

    /// The number of the present era.
    pub(crate) fn era(&self) -> u32 {
        self.eras.last().map_or(0, |era| era.number)
    }

    pub(crate) fn era_began(&self) -> Time {
        self.eras.last().map_or(Time::EPOCH, |era| era.since)
    }

    pub(crate) fn is_beside(&self) -> bool {
        self.beside_epoch.is_some()
    }

    /// Whether the template has all that was charged to the override's own counter.
    pub(crate) fn is_counted_by_template(&self) -> bool {
        self.is_beside() || self.was_counted_by_both
    }

    /// Begins an era, unless the present one has these windows.
    pub(crate) fn follow(&mut self, schedule: &Schedule, since: Time) {
        let Some((window, time_zone)) = schedule.window() else { return };
        let time_zone = time_zone.map(str::to_owned);
        let billing_day = schedule.billing_day();
        let is_alike = |era: &Era| {
            era.window == window && era.time_zone == time_zone && era.billing_day == billing_day
        };
        let (number, since) = match self.eras.last() {
            Some(last) if is_alike(last) => return,
            Some(last) => (last.number.wrapping_add(1), since.max(last.since)),
            None => (0, Time::EPOCH),
        };
        self.eras.push(Era { number, since, window, time_zone, billing_day });
    }
}
