//! Counts what each flow is served, in what its line waits for.
//!
//! A call that is admitted while a line stands at one of its counters is charged an estimate there,
//! and corrected when it ends. Any other call costs nothing here.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;

use super::flows::{Account, Flows, Weights, Work};
use super::line::{Class, LineId};
use super::lines::Lines;
use super::{Flow, Gate, Queue};
use crate::admission::{Attempt, Evaluation};
use crate::counters::Counters;
use crate::rules::Cap;
use crate::{Dimension, Hold, Length, MAX_COUNT, Rule, Scope, Time, Usage};

/// What a call is taken to need of a slot at the least.
const SHORTEST_CALL: Length = Length::millis(1);

/// Names a call that has been charged an estimate. It is small enough not to grow a [`Hold`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallId(NonZeroU32);

/// The calls in flight that have been charged an estimate.
#[derive(Debug, Default)]
pub(super) struct Calls {
    by_index: Slab<Call>,
    /// When each that takes a slot will have outlasted its estimate.
    overruns: BTreeSet<(Time, usize)>,
}

#[derive(Debug)]
struct Call {
    began: Time,
    overruns_at: Time,
    charges: SmallVec<[Charge; 1]>,
}

/// What a call has been charged in one tree of flows.
#[derive(Debug)]
struct Charge {
    line: LineId,
    serial: u64,
    class: Class,
    account: Account,
    cap: Cap,
    counts_cached: bool,
    /// What it was certain to use.
    least: Work,
    estimate: Work,
}

impl Queue {
    /// Charges a call that has just been admitted, in each line that stands at one of its counters.
    #[cold]
    pub fn begin_service(
        &mut self,
        attempt: &Attempt<'_>,
        hold: &mut Hold,
        counters: &mut Counters,
    ) {
        let now = counters.now;
        let has_peers = counters.cluster.has_peers();
        let flow = Flow::of(attempt.query);
        let mut call = Call { began: now, overruns_at: Time::NEVER, charges: SmallVec::new() };
        for id in &hold.counters {
            let line_id = LineId::Counter(*id);
            let Some(line) = self.lines.change(line_id) else { continue };
            let Some(counter) = counters.get_by_id(*id) else { continue };
            line.end_turn(attempt, now);
            let rule = counter.terms.rule;
            let weights = weights(&[rule, &counter.terms.state.rule], attempt);
            let plan = rule.has_plans().then(|| rule.plan_index(attempt.query.plan));
            // Plans have other caps, and a call must count the same under all of them.
            let mut own_caps = rule.limits(0).caps.iter().copied();
            let dimension = line.block.cap.dimension;
            let cap = own_caps.find(|cap| cap.dimension == dimension).unwrap_or(line.block.cap);
            for class in Class::all_of(attempt.turn.rank, plan) {
                let Some(flows) = line.flows.get_mut(&class) else { continue };
                if has_peers && class == Class::shared(class.rank.priority) {
                    flows.journal.get_or_insert_default();
                }
                let (least, estimate) = estimate(attempt, cap, flows.usual_extra(flow));
                if dimension == Dimension::Concurrency {
                    call.overruns_at = now + SHORTEST_CALL;
                }
                call.charges.push(Charge {
                    line: line_id,
                    serial: line.serial,
                    class,
                    account: flows.charge(flow, &weights, estimate),
                    cap,
                    counts_cached: rule.counts_cached,
                    least,
                    estimate,
                });
            }
        }
        if !call.charges.is_empty() {
            hold.call = self.calls.add(call);
        }
    }

    /// Has an admitted call pass a gate, and charges it in the gate's line if there is one.
    pub fn pass_gate(
        &mut self,
        gate: &dyn Gate,
        attempt: &Attempt<'_>,
        evaluation: &Evaluation<'_>,
        counters: &Counters,
    ) {
        gate.pass(attempt.estimate, counters.now);
        let Some(line) = self.lines.change(LineId::Gate(gate.id())) else { return };
        let class = Class { rank: attempt.turn.rank, plan: None };
        let Some(flows) = line.flows.get_mut(&class) else { return };
        // A gate has no rule of its own, so it goes by those of its provider and model.
        let rules = evaluation.matches.iter().map(|found| counters.terms(found).rule);
        let rules = rules.filter(|rule| matches!(rule.scope(), Scope::Provider | Scope::Model));
        let weights = weights(&Vec::from_iter(rules), attempt);
        let work = work(gate.service(attempt.estimate), line.block.cap);
        let account = flows.charge(Flow::of(attempt.query), &weights, work);
        flows.close(&account);
    }

    /// Charges a session for part of its usage, which its end will not tell again.
    #[cold]
    pub fn serve_more(&mut self, id: CallId, usage: &Usage) {
        let Some(call) = self.calls.by_index.get(id.index()) else { return };
        for charge in &call.charges {
            if let Some(used) = charge.used(usage)
                && let Some(flows) = charge.flows(&mut self.lines)
            {
                flows.correct(&charge.account, used);
            }
        }
    }

    /// Corrects what a call was charged for its slots, which it has freed before its end.
    #[cold]
    pub fn end_slots(&mut self, id: CallId, now: Time) {
        let Some(call) = self.calls.by_index.get_mut(id.index()) else { return };
        let lasted = now.since(call.began);
        call.charges.retain(|charge| {
            if charge.is_for_slot() {
                charge.end(&Usage::default(), lasted, &mut self.lines);
            }
            !charge.is_for_slot()
        });
    }

    /// Corrects what a call was charged, by what it has used.
    #[cold]
    pub fn end_service(&mut self, id: CallId, usage: &Usage, now: Time) {
        let Some(call) = self.calls.by_index.try_remove(id.index()) else { return };
        self.calls.overruns.remove(&(call.overruns_at, id.index()));
        for charge in &call.charges {
            charge.end(usage, now.since(call.began), &mut self.lines);
        }
    }

    /// Charges the calls that have outlasted their estimate for the time so far. Otherwise a flow
    /// of long calls could take every slot before the first of them has ended.
    pub(super) fn charge_overruns(&mut self, now: Time) {
        let Calls { by_index, overruns } = &mut self.calls;
        while let Some(&(_, index)) = overruns.first().filter(|(at, _)| *at <= now) {
            overruns.pop_first();
            let call = &mut by_index[index];
            let lasted = now.since(call.began);
            let so_far = Work::from(lasted.as_nanos());
            let mut charged_for = lasted;
            for charge in call.charges.iter_mut().filter(|charge| charge.is_for_slot()) {
                if so_far > charge.estimate
                    && let Some(flows) = charge.flows(&mut self.lines)
                {
                    flows.correct(&charge.account, so_far - charge.estimate);
                    charge.estimate = so_far;
                }
                let estimate = u64::try_from(charge.estimate).unwrap_or(u64::MAX);
                charged_for = charged_for.max(Length::from_nanos(estimate));
            }
            call.overruns_at = call.began + charged_for + charged_for / 4;
            if call.overruns_at > now {
                overruns.insert((call.overruns_at, index));
            }
        }
    }
}

impl Calls {
    fn add(&mut self, call: Call) -> Option<CallId> {
        let index = self.by_index.vacant_key();
        let id = NonZeroU32::new(u32::try_from(index + 1).ok()?)?;
        if call.overruns_at != Time::NEVER {
            self.overruns.insert((call.overruns_at, index));
        }
        self.by_index.insert(call);
        Some(CallId(id))
    }
}

impl CallId {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl Charge {
    fn is_for_slot(&self) -> bool {
        self.cap.dimension == Dimension::Concurrency
    }

    /// The tree that was charged, unless its line has been dropped since.
    fn flows<'a>(&self, lines: &'a mut Lines) -> Option<&'a mut Flows> {
        lines.get(self.line).filter(|line| line.serial == self.serial)?;
        lines.change(self.line)?.flows.get_mut(&self.class)
    }

    /// What this usage comes to, if the line waits for tokens or money.
    fn used(&self, usage: &Usage) -> Option<Work> {
        let dimension = self.cap.dimension;
        let is_metered = !matches!(dimension, Dimension::Requests | Dimension::Concurrency);
        is_metered.then(|| work(usage.amounts(self.counts_cached)[dimension], self.cap))
    }

    fn end(&self, usage: &Usage, lasted: Length, lines: &mut Lines) {
        let Some(flows) = self.flows(lines) else { return };
        let slot_time = self.is_for_slot().then(|| work(lasted.as_nanos(), self.cap));
        if let Some(used) = slot_time.or(self.used(usage)) {
            flows.correct(&self.account, used - self.estimate);
            flows.note_extra(&self.account, used - self.least);
        }
        flows.close(&self.account);
    }
}

/// What a call is certain to use, and what it is likely to. Its bound would be a poor estimate,
/// since those who start to wait would join at a level that the others have not really reached.
fn estimate(attempt: &Attempt<'_>, cap: Cap, usual_extra: Work) -> (Work, Work) {
    let (certain, bound) = match cap.dimension {
        Dimension::Concurrency => (SHORTEST_CALL.as_nanos(), 0),
        dimension => (attempt.estimate.least()[dimension], attempt.estimate.bound()[dimension]),
    };
    let least = work(certain, cap);
    let extra = match (cap.dimension, bound) {
        (Dimension::Requests, _) => 0,
        (_, 0) => usual_extra,
        _ => usual_extra.min(work(bound, cap)),
    };
    (least, (least + extra).max(1))
}

/// A slot counts by the nanosecond. Anything else counts as its part of the cap, so that levels
/// stay comparable when another of a rule's caps runs out.
fn work(amount: u64, cap: Cap) -> Work {
    match cap.dimension {
        Dimension::Concurrency => amount.into(),
        _ => (Work::from(amount.min(MAX_COUNT)) << 53) / Work::from(cap.capacity.max(1)),
    }
}

/// Each weight is that of the first of these rules that gives it.
fn weights(rules: &[&Arc<Rule>], attempt: &Attempt<'_>) -> Weights {
    let of_path = |path| rules.iter().find_map(|rule| rule.weight_of_path(path));
    let of_plan = |plan| rules.iter().find_map(|rule| rule.weight_of_plan(plan));
    Weights {
        of_paths: Flow::of(attempt.query).paths().map(of_path).collect(),
        of_plan: attempt.query.plan.and_then(of_plan).unwrap_or(1),
    }
}
