//! Which line a request is to wait in, of all that stand in its way.

use std::cmp::Reverse;

use super::convoy::Place;
use super::line::{Front, LineId, LineIds};
use super::{Gate, Queue};
use crate::admission::{Attempt, Evaluation};
use crate::counters::{Block, CapCheck, Counters, Need};
use crate::rules::Cap;
use crate::{Amounts, Cause, Dimension, Length, Rule, Scope, Time};

/// Stands in for a cap in a gate's line. Its capacity only sets the unit of service.
const GATE_CAP: Cap = Cap { dimension: Dimension::Requests, capacity: 1 << 20 };

/// The counter or gate at which one of a request's ways is blocked.
#[derive(Debug)]
pub(crate) struct Obstacle {
    pub(super) place: Place,
    pub block: Block,
    /// What the request needs there at the least.
    pub(super) least: Amounts,
    /// Every counter and gate on this way.
    pub(super) needs: LineIds,
}

/// How many requests a line is likely to concern. The narrowest is the lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Breadth {
    Caller,
    Path { depth: Reverse<usize> },
    Model,
    Provider,
    Everybody,
}

impl Breadth {
    fn of_rule(rule: &Rule) -> Self {
        match (rule.scope(), rule.child_pattern().segments().count()) {
            (Scope::Category, _) => Self::Caller,
            (Scope::UserPath, depth @ 1..) => Self::Path { depth: Reverse(depth) },
            (Scope::Model, _) => Self::Model,
            (Scope::UserPath, _) if !rule.only_models.is_empty() => Self::Model,
            (Scope::Provider, _) => Self::Provider,
            (Scope::UserPath, _) => Self::Everybody,
        }
    }

    pub fn of_line(id: LineId, counters: &mut Counters) -> Self {
        let LineId::Counter(id) = id else { return Self::Everybody };
        counters.get_by_id(id).map_or(Self::Everybody, |counter| Self::of_rule(counter.terms.rule))
    }
}

impl Obstacle {
    /// The narrowest counter that has no room, so that a request that its own rule blocks holds up
    /// nobody else. If all have room, it is the one whose line blocks the request.
    ///
    /// `None` if nothing blocks it, or if that counter cannot be made.
    pub fn at_counter(
        attempt: &Attempt<'_>,
        evaluation: &Evaluation<'_>,
        gate: Option<&dyn Gate>,
        counters: &mut Counters,
    ) -> Option<Self> {
        let longest = evaluation.block?;
        let full = evaluation.matches.iter().enumerate().filter_map(|(index, found)| {
            let counter = counters.get_or_blank(found);
            let rule = counter.terms.rule;
            if rule.spec().shadow || attempt.charged.contains(&counter.id) {
                return None;
            }
            let need = Need::on(&counter, attempt.estimate);
            let block =
                CapCheck::new(&counter, &counter.view(), attempt.query.plan).block(&need)?;
            Some((Breadth::of_rule(rule), index, block))
        });
        let (index, block) = match full.min_by_key(|(breadth, _, it)| (*breadth, Reverse(it.wait)))
        {
            Some((_, index, block)) if index != longest.0 => (index, block),
            _ => longest,
        };
        let counter = counters.get_or_insert(&evaluation.matches[index])?;
        let rule = counter.terms.rule;
        let need = Need::on(&counter, attempt.estimate);
        let plan = rule.has_plans().then(|| rule.plan_index(attempt.query.plan));
        Some(Self {
            place: Place { line: LineId::Counter(counter.id), plan },
            block,
            least: Amounts::from_fn(|dimension| need.least(dimension)),
            needs: lines_on_way(attempt, evaluation, gate),
        })
    }
}

impl Queue {
    /// The gate, if it is closed or others are ahead of the request there.
    pub fn obstacle_at_gate(
        &self,
        attempt: &Attempt<'_>,
        evaluation: &Evaluation<'_>,
        gate: &dyn Gate,
        now: Time,
    ) -> Option<Obstacle> {
        let id = LineId::Gate(gate.id());
        let own_wait = gate.wait(attempt.estimate, now);
        let (cause, wait) = match self.lines.get(id).filter(|line| !line.lets_pass(id, attempt)) {
            None if own_wait == Length::ZERO => return None,
            None => (Cause::Spent, own_wait),
            Some(line) => match line.front {
                Front::Here { fits_at, .. } => (Cause::Queued, own_wait.max(fits_at.since(now))),
                _ => (Cause::Queued, own_wait),
            },
        };
        Some(Obstacle {
            place: Place { line: id, plan: None },
            block: Block { cap: GATE_CAP, observed: 0, wait, cause },
            least: Amounts::ZERO,
            needs: lines_on_way(attempt, evaluation, Some(gate)),
        })
    }
}

/// Every counter and gate that a request must pass on one way.
pub(crate) fn lines_on_way(
    attempt: &Attempt<'_>,
    evaluation: &Evaluation<'_>,
    gate: Option<&dyn Gate>,
) -> LineIds {
    let ids = evaluation.matches.iter().map(|found| found.id);
    let counters = ids.filter(|id| !attempt.charged.contains(id)).map(LineId::Counter);
    counters.chain(gate.map(|gate| LineId::Gate(gate.id()))).collect()
}
