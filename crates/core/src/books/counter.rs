//! One counter, and what can happen to it on this instance.

use super::shared::Shared;
use super::terms::Replaced;
use super::{CounterId, Fit, Outbox, Terms};
use crate::counter::{Moment, Tally};
use crate::rule::Limits;
use crate::{Amounts, Cluster, Dimension, Nanos, RuleStats, Status, Usage};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default)]
    pub(crate) struct Flags: u8 {
        /// It has changed since it was last saved.
        const DIRTY = 1;
        /// It is waiting for an early sync.
        const URGENT = 1 << 1;

        /// Requests wait in its queue.
        const QUEUED = 1 << 2;
        /// The store may hold counts from before it was evicted. It is not saved until they are back.
        const UNRECALLED = 1 << 3;
        /// Counts the writes of its row that are under way: a flush has two, an early sync one.
        const SAVING = 0b1111 << 4;
    }
}

impl Flags {
    const ONE_WRITE: u8 = 1 << 4;

    pub(super) fn begin_write(&mut self) {
        *self = Self::from_bits_retain(self.bits().wrapping_add(Self::ONE_WRITE));
    }

    pub(super) fn end_write(&mut self) {
        *self = Self::from_bits_retain(self.bits().wrapping_sub(Self::ONE_WRITE));
    }
}

/// This instance's own counts, with what it knows of its peers' on the side.
#[derive(Debug, Default)]
pub(crate) struct Counter {
    pub tally: Tally,
    /// What requests in flight hold. Their number stands in the place of requests.
    pub held: Amounts,
    /// Absent on an instance that is alone, which then pays nothing for sharing.
    pub(super) shared: Option<Box<Shared>>,
    pub(super) serial: u32,
    generation: u16,
    /// The plan of the latest request, at whose pace a bucket refills.
    pub plan: u8,
    pub flags: Flags,
}

impl Counter {
    pub(super) fn new(serial: u32, terms: Terms<'_>, may_be_saved: bool) -> Self {
        let mut counter = Self {
            tally: Tally::new(terms.moment(0)),
            serial,
            generation: terms.generation,
            flags: if may_be_saved { Flags::UNRECALLED } else { Flags::empty() },
            ..Self::default()
        };
        if !terms.transfers().is_empty() {
            counter.carry(terms);
        }
        counter
    }

    /// What it knows of other instances, which it begins to keep if it has not.
    pub(super) fn shared(&mut self, terms: Terms<'_>) -> &mut Shared {
        let new = || Box::new(Shared { epoch: terms.epoch(), ..Shared::default() });
        self.shared.get_or_insert_with(new)
    }

    /// Makes the blank counter like a new one under these terms.
    #[inline(never)]
    pub(super) fn renew(&mut self, terms: Terms<'_>, may_be_saved: bool) -> &mut Self {
        *self = Self::new(0, terms, may_be_saved);
        self
    }

    #[inline(always)]
    pub(super) fn advance(&mut self, terms: Terms<'_>, cluster: &Cluster) {
        let is_current =
            self.generation == terms.generation && self.tally.stands_still(&terms.span);
        if !is_current || self.shared.as_ref().is_some_and(|shared| !shared.stands_still(cluster)) {
            self.let_time_pass(terms, cluster);
        }
    }

    #[inline(never)]
    fn let_time_pass(&mut self, terms: Terms<'_>, cluster: &Cluster) {
        if self.generation != terms.generation {
            self.catch_up(terms);
        }
        let moment = terms.moment(self.plan);
        if let Some(shared) = &mut self.shared {
            shared.advance(&self.tally, moment, cluster);
        }
        self.tally.keep_within(&terms.rule.limits(self.plan).lifted, moment);
        self.tally.advance(moment);
    }

    /// Goes through the edits that it has missed. A bucket refilled at each version's pace in turn,
    /// and a plan's place among the others may have moved.
    #[cold]
    fn catch_up(&mut self, terms: Terms<'_>) {
        let missed = terms.generation.wrapping_sub(self.generation);
        let era = terms.era_before(missed);
        for index in terms.replaced.len().saturating_sub(missed.into())..terms.replaced.len() {
            let Replaced { rule, era: its_era, ended_at } = &terms.replaced[index];
            if *its_era == era && matches!(self.tally, Tally::Bucket { at, .. } if at < *ended_at) {
                let limits = rule.limits(self.plan);
                let (schedule, per_period) = (&rule.schedule, &limits.per_period);
                let moment = Moment { now: *ended_at, schedule, per_period, ..terms.moment(0) };
                self.tally.keep_within(&limits.lifted, moment);
                self.tally.advance(moment);
            }
            let next = terms.replaced.get(index + 1).map_or(&terms.state.rule, |next| &next.rule);
            self.plan = next.plan_index(rule.plan_name(self.plan));
        }
        self.generation = terms.generation;
        if missed > terms.edits_in_epoch {
            self.clear(terms);
        } else if era != terms.era() {
            self.begin_era(era, terms);
        }
    }

    /// Starts a new epoch. Slots and holds belong to requests in flight, and stay.
    #[cold]
    fn clear(&mut self, terms: Terms<'_>) {
        self.tally = Tally::new(terms.moment(self.plan));
        if let Some(shared) = &mut self.shared {
            shared.begin_epoch(terms.epoch());
            shared.estimate_bucket(&mut self.tally, terms, self.plan);
        }
        if self.shared.is_some() || !terms.transfers().is_empty() {
            self.carry(terms);
        }
    }

    #[inline(always)]
    pub(super) fn view(&self, terms: Terms<'_>, cluster: &Cluster) -> View {
        let mut view = View { tally: self.tally, held: self.held, pending: Amounts::ZERO };
        if let Some(shared) = &self.shared {
            shared.add_peers(&mut view, terms.moment(self.plan), cluster);
        }
        view
    }
}

/// A counter summed over all instances.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    pub tally: Tally,
    pub held: Amounts,
    /// What requests on other instances have asked for, and may be given.
    pub pending: Amounts,
}

/// A counter that has been brought up to date, with all that a change to it concerns.
#[derive(Debug)]
pub(crate) struct Open<'a> {
    pub id: CounterId,
    pub counter: &'a mut Counter,
    pub terms: Terms<'a>,
    pub stats: &'a mut RuleStats,
    pub cluster: &'a mut Cluster,
    pub(super) outbox: &'a mut Outbox,
}

impl<'a> Open<'a> {
    #[inline(always)]
    pub(super) fn advanced(self) -> Self {
        self.counter.advance(self.terms, self.cluster);
        self
    }

    /// A copy for code that seldom runs, so that this one can stay in registers.
    #[inline(always)]
    pub fn aside(&mut self) -> Open<'_> {
        let Self { id, counter, terms, stats, cluster, outbox } = self;
        Open { id: *id, counter, terms: *terms, stats, cluster, outbox }
    }

    /// False for the blank counter.
    pub fn exists(&self) -> bool {
        self.id.serial != 0
    }

    /// Whether its own counts and its rule's caps are all that admission must ask.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        let spec = self.terms.rule.spec();
        !(spec.shadow | spec.deny | self.has(Flags::QUEUED) | self.counter.shared.is_some())
    }

    pub(super) fn clear(&mut self) {
        self.counter.clear(self.terms);
    }

    pub(super) fn shared(&mut self) -> &mut Shared {
        self.counter.shared(self.terms)
    }

    #[inline]
    pub fn has(&self, flags: Flags) -> bool {
        self.counter.flags.intersects(flags)
    }

    #[inline]
    pub fn limits(&self) -> &'a Limits {
        self.terms.rule.limits(self.counter.plan)
    }

    #[inline]
    pub fn moment(&self) -> Moment<'a> {
        self.terms.moment(self.counter.plan)
    }

    #[inline(always)]
    pub fn view(&self) -> View {
        self.counter.view(self.terms, self.cluster)
    }

    pub fn status(&self, plan: Option<&str>) -> Status {
        let rule = self.terms.rule;
        let plan = if plan.is_some() { rule.plan_index(plan) } else { self.counter.plan };
        let (View { tally, held, .. }, moment) = (self.view(), self.terms.moment(plan));
        let mut capacity = Amounts::ZERO;
        rule.limits(plan).caps.iter().for_each(|cap| capacity[cap.dimension] = cap.capacity);
        let (window, previous) = match tally {
            Tally::Nothing => (None, Amounts::ZERO),
            Tally::Window(windows) => {
                (Some((moment.span.start, moment.span.end)), windows.previous)
            }
            Tally::Bucket { .. } => (Some((moment.now, tally.empty_at(moment))), Amounts::ZERO),
        };
        let used = Amounts::from_fn(|dimension| tally.used(dimension, moment));
        let own_id = self.terms.state.rule.id();
        let template = (rule.id() != own_id).then_some(own_id);
        let child = self.terms.child();
        Status { rule: rule.clone(), child, template, window, used, previous, held, capacity }
    }

    /// Counts a request, and holds its slot and tokens. It has no `fit` if the peers have already
    /// been told of it.
    #[inline(always)]
    pub fn admit(&mut self, requests: u64, hold: Amounts, fit: Option<Fit>) {
        let mut used = Amounts::ZERO;
        used[Dimension::Requests] = requests;
        self.stats.admitted += 1;
        self.counter.held += hold;
        self.charge(used, self.terms.now);
        if self.cluster.has_company() {
            self.aside().note_admitted(requests, hold, fit);
        }
    }

    /// Frees a slot and a hold, and charges what was used in their place.
    #[inline(always)]
    pub fn settle(&mut self, hold: Amounts, usage: &Usage, at: Nanos) {
        let used = usage.amounts(self.terms.rule.counts_cached);
        self.counter.held -= hold;
        self.charge(used, at);
        if self.cluster.has_company() {
            self.aside().note_settled(hold, used);
        }
    }

    /// Swaps one hold for another.
    pub fn rehold(&mut self, old: Amounts, new: Amounts) {
        self.counter.held = self.counter.held - old + new;
        self.touch();
        if self.cluster.has_company() {
            self.note_taken(new - old);
            self.note_freed(old - new);
        }
    }

    pub fn refund(&mut self, usage: &Usage, at: Nanos) {
        let amounts = usage.amounts(self.terms.rule.counts_cached);
        let moment = self.moment();
        self.counter.tally.refund(amounts, at, moment);
        if let Some(shared) = &mut self.counter.shared {
            shared.run.unreported -= amounts;
        }
        self.touch();
    }

    #[inline(always)]
    fn charge(&mut self, amounts: Amounts, at: Nanos) {
        let moment = self.moment();
        self.counter.tally.charge(amounts, at, moment);
        self.stats.charged = self.stats.charged.zip(amounts, u64::wrapping_add);
        self.touch();
    }

    /// What a request takes of this counter's caps: its slot if slots are capped, and otherwise
    /// what it counts as.
    #[inline]
    pub fn claim(&self, requests: u64, mut hold: Amounts) -> Amounts {
        if self.counter.tally != Tally::Nothing {
            hold[Dimension::Requests] = requests;
        }
        hold
    }

    /// Has the counter saved at the next flush.
    #[inline]
    pub fn touch(&mut self) {
        if !self.has(Flags::DIRTY) && self.outbox.is_open {
            self.counter.flags |= Flags::DIRTY;
            self.outbox.dirty.push(self.id);
        }
    }

    /// Has the counter saved and read back without waiting for a flush.
    pub fn hurry(&mut self) {
        if self.outbox.is_open && !self.has(Flags::URGENT) {
            self.counter.flags |= Flags::URGENT;
            self.outbox.urgent.push_back(self.id);
        }
    }
}
