//! What all the counters of one rule have in common, and how that applies to one of them.

use std::collections::{BTreeMap, VecDeque};
use std::hint::cold_path;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use super::basis::{Basis, EraTally};
use super::billing::Billing;
use super::evicted::EvictedKeys;
use super::overrides::Overrides;
use super::{Counter, Coverage};
use crate::rules::matching::RuleHandle;
use crate::windows::{Moment, Schedule, Span};
use crate::{BillingDay, Length, Rule, Time};

/// A bucket that misses more edits than this takes the oldest kept pace for those before it.
const KEPT_EDITS: usize = 16;

/// Says which rows still count for a counter.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Epoch {
    pub rule: u64,
    pub era: u32,
    pub child_reset_at: Time,
    /// From then on no row holds counts from before that reset, and writers need not know of it.
    pub reset_forgotten_at: Time,
}

/// A version of a rule that an edit replaced.
#[derive(Debug)]
pub(super) struct Replaced {
    pub rule: Arc<Rule>,
    pub era: u32,
    pub ended_at: Time,
}

/// One rule as its counters need it.
#[derive(Debug)]
pub(crate) struct RuleState {
    /// The rule, with what it takes from a template.
    pub rule: Arc<Rule>,
    pub basis: Basis,
    /// The resets of children that earlier bases of this epoch have told of, if any are filed.
    filed_resets: BTreeMap<String, Time>,
    pub overrides: Overrides,
    pub coverage: Coverage,
    pub(super) evicted: EvictedKeys,
    pub now: Time,
    /// The window of those who have no billing day of their own.
    span: Span,
    /// The window of each billing day, once a customer has one.
    spans_by_day: OnceLock<Box<[Span]>>,
    /// When those windows hold.
    steady: Range<Time>,
    /// Counts resets and edits, so that a counter can tell how many it has missed.
    pub(super) generation: u16,
    /// How many of those came after the last reset.
    pub(super) edits_in_epoch: u16,
    /// The versions that they replaced, oldest first.
    pub(super) replaced: VecDeque<Replaced>,
    /// The eras that have ended here, each with its last generation.
    ended_eras: Vec<(u32, u16)>,
    /// The windows of each of the basis's eras.
    pub(super) schedules: Vec<Schedule>,
}

/// What an edit does to a rule's counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Edit {
    Kept,
    MovedToOtherWindows,
    Cleared,
}

impl RuleState {
    pub(super) fn new(rule: Arc<Rule>, basis: Basis) -> Self {
        Self {
            schedules: schedules(&rule, &basis),
            rule,
            basis,
            filed_resets: BTreeMap::new(),
            overrides: Overrides::default(),
            coverage: Coverage::Whole,
            evicted: EvictedKeys::default(),
            now: Time::EPOCH,
            span: Span::default(),
            spans_by_day: OnceLock::new(),
            steady: Range::default(),
            generation: 0,
            edits_in_epoch: 0,
            replaced: VecDeque::new(),
            ended_eras: Vec::new(),
        }
    }

    pub(super) fn edit(&mut self, rule: Arc<Rule>, basis: Basis, now: Time) -> Edit {
        let old_era = self.era();
        let edit = if basis.epoch != self.basis.epoch
            || rule.spec().per_child != self.rule.spec().per_child
        {
            Edit::Cleared
        } else if basis.carryover.era() != old_era {
            Edit::MovedToOtherWindows
        } else {
            Edit::Kept
        };
        self.schedules = schedules(&rule, &basis);
        let old_basis = std::mem::replace(&mut self.basis, basis);
        self.keep_filed_resets(old_basis);
        self.steady = Range::default();
        let old = std::mem::replace(&mut self.rule, rule);
        if edit == Edit::Kept && old.has_caps_of(&self.rule) && old.schedule == self.rule.schedule {
            return edit;
        }

        if self.replaced.len() == KEPT_EDITS {
            self.replaced.pop_front();
        }
        // Where the last one does as well, a rule that is often edited does not keep every version.
        let last = self.replaced.back().map(|last| &last.rule);
        let old = last.filter(|last| last.stands_in_for(&old)).cloned().unwrap_or(old);
        self.replaced.push_back(Replaced { rule: old, era: old_era, ended_at: now });
        self.edits_in_epoch = self.edits_in_epoch.saturating_add(1);
        match edit {
            Edit::Kept => {}
            Edit::MovedToOtherWindows => self.ended_eras.push((old_era, self.generation)),
            Edit::Cleared => {
                self.edits_in_epoch = 0;
                self.ended_eras.clear();
            }
        }
        self.generation = self.generation.wrapping_add(1);
        if edit != Edit::Kept {
            self.evicted = EvictedKeys::default();
        }
        edit
    }

    fn keep_filed_resets(&mut self, old: Basis) {
        let since = self.basis.carryover.resets_filed_since;
        let Some(since) = since.filter(|_| self.basis.epoch == old.epoch) else {
            return self.filed_resets.clear();
        };
        for (key, at) in old.child_resets {
            let known = self.filed_resets.entry(key).or_default();
            *known = at.max(*known);
        }
        if old.carryover.resets_filed_since < Some(since) {
            self.filed_resets.retain(|_, at| *at >= since);
        }
    }

    /// When the counter with this key was last reset by itself.
    pub fn child_reset_at(&self, key: &str) -> Option<Time> {
        self.basis.child_resets.get(key).max(self.filed_resets.get(key)).copied()
    }

    #[inline]
    pub(super) fn advance(&mut self, now: Time) {
        self.now = now;
        if !self.steady.contains(&now) {
            cold_path();
            self.find_windows();
        }
    }

    #[inline(never)]
    fn find_windows(&mut self) {
        let Span { start, end, .. } = self.rule.schedule.steady_span_at(self.now);
        self.steady = start..end;
        self.span = self.rule.schedule.span_at(self.now);
        self.spans_by_day.take();
    }

    #[inline(never)]
    pub(super) fn span_of_day(&self, day: BillingDay) -> &Span {
        let span_of = |day| self.rule.schedule.span_for(BillingDay::new(day), self.now);
        let spans = self.spans_by_day.get_or_init(|| (1..=31).map(span_of).collect());
        &spans[usize::from(day.get()) - 1]
    }

    /// The terms of the counter with this key.
    #[inline(always)]
    pub fn terms<'a>(&'a self, key: &'a str) -> Terms<'a> {
        let rule = self.overrides.find(key).map_or(&self.rule, |found| &found.rule);
        Terms { state: self, rule, key, billing: Billing::default(), span: &self.span }
    }

    /// Whether all of the rule's counters are in memory.
    #[inline(always)]
    pub fn is_whole(&self) -> bool {
        matches!(self.coverage, Coverage::Whole)
    }

    pub fn era(&self) -> u32 {
        self.basis.carryover.era()
    }

    /// The era of a counter that has missed so many edits.
    pub(super) fn era_before(&self, missed: u16) -> u32 {
        let was_missed = |last: u16| self.generation.wrapping_sub(last) <= missed;
        let ended = self.ended_eras.iter().find(|(_, last)| was_missed(*last));
        ended.map_or(self.era(), |(era, _)| *era)
    }

    /// When more counters may have become idle. The hour is for rows with long holds.
    pub(super) fn next_sweep(&self) -> Time {
        let wait = match self.rule.schedule {
            Schedule::Timeless => Length::seconds(10),
            Schedule::Bucket(period) => period,
            _ => self.span.end.since(self.now),
        };
        self.now + wait.clamp(Length::NANOSECOND, Length::HOUR)
    }
}

fn schedules(rule: &Rule, basis: &Basis) -> Vec<Schedule> {
    basis.carryover.eras.iter().map(|era| era.schedule(rule)).collect()
}

/// A rule as it applies to one counter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms<'a> {
    /// That of the rule whose counter it is.
    pub state: &'a RuleState,
    /// The rule whose caps apply: the counter's own, or an override of it.
    pub rule: &'a Arc<Rule>,
    pub key: &'a str,
    pub billing: Billing,
    /// The counter's present window.
    pub span: &'a Span,
}

impl Deref for Terms<'_> {
    type Target = RuleState;

    #[inline(always)]
    fn deref(&self) -> &RuleState {
        self.state
    }
}

impl<'a> Terms<'a> {
    /// The rule's terms, in the windows of this counter.
    #[inline(always)]
    pub fn of(self, counter: &Counter) -> Self {
        self.billed(counter.billing())
    }

    #[inline(always)]
    pub fn billed(self, billing: Billing) -> Self {
        let span = billing.day.map_or(&self.state.span, |day| self.state.span_of_day(day));
        Self { billing, span, ..self }
    }

    /// The counter's window around some time.
    pub fn span_at(self, time: Time) -> Span {
        self.state.rule.schedule.span_for(self.billing.day, time)
    }

    #[inline]
    pub fn moment(self, plan: u8) -> Moment<'a> {
        let RuleState { rule, now, .. } = self.state;
        let per_period = &self.rule.limits(plan).per_period;
        Moment { now: *now, schedule: &rule.schedule, span: self.span, per_period }
    }

    pub fn epoch(self) -> Epoch {
        let child_reset_at = self.child_reset_at(self.key).unwrap_or_default();
        let reset_forgotten_at = self.state.rule.forgets(child_reset_at);
        Epoch { rule: self.basis.epoch, era: self.era(), child_reset_at, reset_forgotten_at }
    }

    /// The child's path or the caller's key, if the counter has one.
    pub fn child(self) -> Option<String> {
        let own = &self.state.rule;
        own.child_of(self.key).or_else(|| own.only_child().map(str::to_owned))
    }

    /// Whether any override names this counter's child.
    #[inline(always)]
    pub fn is_overridden(self) -> bool {
        !std::ptr::eq(self.rule, &self.state.rule)
    }

    /// The override whose caps lie on this counter.
    #[inline(always)]
    pub fn applied_override(self) -> Option<RuleHandle> {
        self.overrides.find(self.key).filter(|own| !own.is_beside).map(|own| own.handle)
    }

    /// The override that caps this counter's child on a counter of its own.
    pub fn override_beside(self) -> Option<RuleHandle> {
        self.overrides.find(self.key).filter(|own| own.is_beside).map(|own| own.handle)
    }

    /// What other rules' counters have handed to this one.
    pub fn transfers(self) -> &'a [EraTally] {
        self.state.basis.carryover.transfers.get(self.key).map_or(&[], Vec::as_slice)
    }
}
