//! What requests can do to a counter on this instance.

use std::cmp::Reverse;
use std::hint::cold_path;
use std::sync::Arc;

use super::{BLANK, Counter, CounterId, Credit, Flags, Held, Outbox, Terms, View};
use crate::replication::{Peers, SlackFit};
use crate::rules::Limits;
use crate::windows::{Moment, Tally};
use crate::{
    Amounts, Cluster, Dimension, Health, RuleStats, Status, Time, UNLIMITED, Usage, WaitingRequests,
};

/// A counter that has been brought up to date, with all that a change to it concerns.
#[derive(Debug)]
pub(crate) struct CounterMut<'a> {
    pub id: CounterId,
    pub counter: &'a mut Counter,
    pub terms: Terms<'a>,
    pub stats: &'a mut RuleStats,
    pub cluster: &'a mut Cluster,
    pub(super) outbox: &'a mut Outbox,
}

impl<'a> CounterMut<'a> {
    #[inline(always)]
    pub(super) fn advanced(self) -> Self {
        self.counter.advance(self.terms, self.cluster);
        self
    }

    /// A copy for code that seldom runs, so that the original can stay in registers. The
    /// calls of `cold_path` around it keep that code from taking those registers too.
    #[inline(always)]
    pub fn reborrow(&mut self) -> CounterMut<'_> {
        let Self { id, counter, terms, stats, cluster, outbox } = self;
        CounterMut { id: *id, counter, terms: *terms, stats, cluster, outbox }
    }

    /// False for the blank counter.
    pub fn exists(&self) -> bool {
        self.id.serial != BLANK
    }

    /// Whether its own counts and its rule's caps are all that admission must ask.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        let spec = self.terms.rule.spec();
        let has_more = self.counter.peers.is_some() | self.counter.credit.is_some();
        !(spec.shadow | spec.deny | self.has(Flags::QUEUED) | has_more) && !self.is_unknown()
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

    #[inline]
    pub fn peers(&mut self) -> &mut Peers {
        self.counter.peers(self.terms)
    }

    /// The counts under this plan, or else under that of the latest request.
    pub fn status(&self, plan: Option<&str>) -> Status {
        let rule = self.terms.rule;
        let plan = if plan.is_some() { rule.plan_index(plan) } else { self.counter.plan };
        let moment = self.terms.moment(plan);
        let View { tally, held, .. } = self.view();
        let mut capacity = Amounts::from_fn(|_| UNLIMITED);
        rule.limits(plan).caps.iter().for_each(|cap| capacity[cap.dimension] = cap.capacity);
        let credit = self.counter.credit.as_deref();
        let window = match tally {
            Tally::Nothing => None,
            Tally::Window(_) if moment.span.end == Time::NEVER => None,
            Tally::Window(_) => Some((moment.span.start, moment.span.end)),
            Tally::Bucket { .. } => Some((moment.now, tally.empty_at(moment))),
        };
        let own_id = self.terms.state.rule.id();
        Status {
            rule: Arc::clone(rule),
            template: (rule.id() != own_id).then_some(own_id),
            child: self.terms.child(),
            window: window.map(|(start, end)| (start.as_nanos(), end.as_nanos())),
            used: Amounts::from_fn(|dimension| tally.used(dimension, moment)),
            credit: credit.map_or(Amounts::ZERO, Credit::balance),
            paid_by_credit: credit.map_or(Amounts::ZERO, |credit| credit.paid().all_used(moment)),
            previous: tally.previous(),
            held: held.amounts(),
            waiting: WaitingRequests::default(),
            capacity,
        }
    }

    /// Has a bucket refill at this plan's pace from now on. Returns whether that is a change.
    #[inline(always)]
    pub fn follow_plan(&mut self, plan: Option<&str>) -> bool {
        let plan = self.terms.rule.plan_index(plan);
        std::mem::replace(&mut self.counter.plan, plan) != plan
    }

    /// Takes the largest of these plans until a request names one, so that nothing seems spent which
    /// is not.
    pub fn guess_plan(&mut self, plans: &[String]) {
        let rule = self.terms.rule;
        let caps = |plan: &u8| {
            let capacities = rule.limits(*plan).caps.iter().map(|cap| u128::from(cap.capacity));
            (Reverse(capacities.len()), capacities.sum::<u128>())
        };
        let largest = plans.iter().map(|plan| rule.plan_index(Some(plan))).max_by_key(caps);
        if let Some(largest) = largest.filter(|_| !self.has_counts()) {
            self.counter.plan = largest;
        }
    }

    /// Counts a request, and holds its slot and tokens. It has no `fit` if the peers have already
    /// been told of it.
    #[inline(always)]
    pub fn admit(&mut self, requests: u64, held: Held, fit: Option<SlackFit>) {
        let mut used = Amounts::ZERO;
        used[Dimension::Requests] = requests;
        self.stats.admitted += 1;
        self.counter.held.take(held);
        self.charge(used, self.terms.now);
        if self.cluster.has_peers() {
            cold_path();
            self.reborrow().note_admitted(requests, held, fit);
        }
    }

    /// Frees a slot and a hold, and charges what was used in their place.
    #[inline(always)]
    pub fn settle(&mut self, held: Held, usage: &Usage, at: Time) {
        let used = usage.amounts(self.terms.rule.counts_cached);
        self.counter.held.free(held);
        self.charge(used, at);
        self.follow_debt();
        if self.cluster.has_peers() {
            cold_path();
            self.reborrow().note_settled(held, used);
        }
    }

    /// Swaps one hold for another.
    pub fn replace_hold(&mut self, old: Held, new: Held) {
        self.counter.held.free(old);
        self.counter.held.take(new);
        self.mark_dirty();
        if self.cluster.has_peers() {
            self.note_taken(new.amounts() - old.amounts());
            self.note_freed(old.amounts() - new.amounts());
        }
    }

    pub fn refund(&mut self, usage: &Usage, at: Time) {
        self.take_back(usage.amounts(self.terms.rule.counts_cached), at);
    }

    pub fn take_back(&mut self, mut amounts: Amounts, at: Time) {
        let moment = self.moment();
        if self.has(Flags::UNREAD) {
            // The rest may be in this writer's row, which has been evicted.
            let rest = amounts - self.counter.tally.all_used(moment);
            self.outbox.refunds.entry(self.id).or_insert((Amounts::ZERO, at)).0 += rest;
            amounts -= rest;
        }
        self.counter.tally.refund(amounts, at, moment);
        if let Some(credit) = &mut self.counter.credit {
            credit.refund(amounts, at);
        }
        if let Some(peers) = &mut self.counter.peers {
            peers.run.unreported -= amounts;
        }
        self.follow_debt();
        self.mark_dirty();
    }

    #[inline(always)]
    fn charge(&mut self, amounts: Amounts, at: Time) {
        let Counter { tally, plan, .. } = self.counter;
        match tally {
            // The usual charge has no need of the rule's limits.
            Tally::Window(windows) if at >= self.terms.span.start => windows.current += amounts,
            _ => tally.charge(amounts, at, self.terms.moment(*plan)),
        }
        self.stats.charged = self.stats.charged.zip(amounts, u64::wrapping_add);
        self.mark_dirty();
        self.watch_thresholds();
        self.follow_credit();
    }

    /// Adds what it lacks of a total that was used in this window, before its rule was made.
    pub fn raise_to(&mut self, total: Amounts) {
        let moment = self.moment();
        let counted = self.view().tally.all_used(moment);
        let missing = total - counted;
        if !missing.is_zero() {
            self.add_earlier_use(missing, moment.now);
        }
    }

    /// Counts use that it missed at the time, in the window of `at`. No credit pays for that.
    pub fn add_earlier_use(&mut self, amounts: Amounts, at: Time) {
        let moment = self.moment();
        self.follow_credit();
        self.backdate(amounts, at);
        self.counter.tally.charge(amounts, at, moment);
        self.pass_over_credit();
        self.mark_dirty();
        self.watch_thresholds();
        if self.cluster.has_peers() {
            self.note_settled(Held::NOTHING, amounts);
        }
    }

    pub(super) fn clear(&mut self) {
        self.counter.clear(self.terms);
    }

    /// Works out again what it carries from earlier eras and other counters.
    pub fn carry(&mut self) {
        if self.is_in_step() {
            self.counter.carry_news(self.terms);
        } else {
            self.counter.carry(self.terms);
        }
    }

    /// Whether it takes in its peers' use as they report it.
    pub fn is_in_step(&self) -> bool {
        self.cluster.health() == Health::Healthy
            && !(self.has(Flags::UNREAD) || self.is_unknown() || self.is_stale())
    }

    /// What a request takes from this counter's caps: its hold, with its slot if slots are capped,
    /// and otherwise with the requests that it counts as.
    #[inline]
    pub fn taken_by(&self, requests: u64, held: Held) -> Amounts {
        let mut taken = held.amounts();
        if self.counter.tally != Tally::Nothing {
            taken[Dimension::Requests] = requests;
        }
        taken
    }

    /// Has the next call of the watch look at the counter.
    pub fn watch(&mut self) {
        if self.exists() && !self.has(Flags::WATCHED) {
            self.counter.flags |= Flags::WATCHED;
            self.outbox.watched.push_back(self.id);
        }
    }

    /// Has the counter saved at the next flush, once it has been read.
    #[inline(always)]
    pub fn mark_dirty(&mut self) {
        if !self.has(Flags::DIRTY) && self.outbox.is_open {
            cold_path();
            self.reborrow().add_to_backlog();
        }
    }

    #[inline(never)]
    fn add_to_backlog(&mut self) {
        self.counter.flags |= Flags::DIRTY;
        if self.has(Flags::UNREAD) {
            self.request_fetch();
        } else {
            self.outbox.dirty.push(self.id);
        }
    }

    /// Has the counter saved and read back without waiting for a flush.
    pub fn request_sync(&mut self) {
        if self.outbox.is_open && !self.has(Flags::URGENT) {
            self.counter.flags |= Flags::URGENT;
            self.outbox.urgent.push_back(self.id);
        }
    }
}
