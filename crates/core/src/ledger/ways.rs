//! Decides on a request that may have several ways, and may wait for them.

use std::sync::Arc;

use super::Ledger;
use super::reading::TOO_MANY_NEW_KEYS;
use crate::admission::{Attempt, Evaluation, Sharing};
use crate::counters::{Block, CapCheck, CounterId, CounterRef};
use crate::queue::{Obstacle, Turn, Waiter, lines_on_way};
use crate::rules::matching::Query;
use crate::{Cause, Comeback, Gate, Hold, InputError, Refusal, Ticket, Time, Way};

const TOO_MANY_WAIT: Refusal =
    Refusal::Overloaded("too many requests are waiting on this instance");

/// What stands in the ways that have been tried.
#[derive(Default)]
struct Findings {
    /// What the request can wait for.
    obstacles: Vec<Obstacle>,
    /// Until when it can wait for one of them.
    deadline: Time,
    /// Of the ways that it cannot wait for, the one that has room soonest.
    refusal: Option<(usize, Refusal)>,
    /// A way that it cannot wait for, and whose room may have been freed on another instance.
    way_in_doubt: Option<usize>,
    has_met_a_gate: bool,
}

impl Findings {
    fn wait_for(&mut self, obstacle: Obstacle, deadline: Time) {
        self.obstacles.push(obstacle);
        self.deadline = self.deadline.max(deadline);
    }

    fn refuse(&mut self, way: usize, refusal: Refusal) {
        if self.refusal.as_ref().is_none_or(|(_, soonest)| refusal.lasts() < soonest.lasts()) {
            self.refusal = Some((way, refusal));
        }
    }
}

impl Ledger {
    /// Admits a call by the earliest of its ways that has room, now or while it waits.
    /// [`Hold::way`] tells which. The waits and the priority are those of the first way.
    pub fn admit_any(
        &mut self,
        ways: &[Way<'_>],
        hold: &mut Hold,
        now: Time,
    ) -> Result<Option<Ticket>, Refusal> {
        self.advance(now);
        let Way { request, gate } = ways.first().ok_or_else(no_ways)?;
        let gate = gate.map(Arc::as_ref);
        let turn = self.queue.next_turn(request);

        // Most calls take their first way at once, and need no copy of their names.
        if let Ok(query) = Query::new(&request.subjects) {
            let attempt = Attempt::new(&query, &request.estimate, turn, Sharing::Slack);
            let mut evaluation = Evaluation::default();
            if self.evaluate(&attempt, &mut evaluation).is_ok()
                && evaluation.admits()
                && self.obstacle_at(gate, &attempt, &evaluation).is_none()
            {
                self.commit_through(gate, &attempt, &evaluation, hold);
                return Ok(None);
            }
        }
        self.admit_in_turn(ways, turn, &[], hold)
    }

    /// Like [`admit_any`](Self::admit_any), for a call that a provider has sent back. The counters of
    /// its `earlier` hold are not asked again, but if it must wait, it gives up its slots meanwhile.
    /// If it is admitted, settle the earlier hold with no usage.
    pub fn admit_again(
        &mut self,
        ways: &[Way<'_>],
        comeback: Comeback,
        earlier: &mut Hold,
        hold: &mut Hold,
        now: Time,
    ) -> Result<Option<Ticket>, Refusal> {
        self.advance(now);
        let request = &ways.first().ok_or_else(no_ways)?.request;
        let turn = self.queue.next_turn(request).after(comeback);
        let may_wait = !request.max_wait.is_zero();
        if may_wait && !ways.iter().any(|way| self.is_open(way, turn, &earlier.counters)) {
            self.free_slots(earlier, now);
        }
        self.admit_in_turn(ways, turn, &earlier.counters, hold)
    }

    /// Whether a way has room by what is in memory.
    fn is_open(&mut self, way: &Way<'_>, turn: Turn, charged: &[CounterId]) -> bool {
        let Ok(query) = Query::new(&way.request.subjects) else { return false };
        let attempt = Attempt::new(&query, &way.request.estimate, turn, Sharing::Slack);
        let attempt = Attempt { charged, ..attempt };
        let mut evaluation = Evaluation::default();
        self.evaluate(&attempt, &mut evaluation).is_ok()
            && evaluation.block.is_none()
            && self.obstacle_at(way.gate.map(Arc::as_ref), &attempt, &evaluation).is_none()
    }

    /// Admits a new request, finds it a place to wait, or refuses it.
    #[inline(never)]
    pub(super) fn admit_in_turn(
        &mut self,
        ways: &[Way<'_>],
        turn: Turn,
        charged: &[CounterId],
        hold: &mut Hold,
    ) -> Result<Option<Ticket>, Refusal> {
        let waiter = self.queue.arrive(ways, turn, charged, self.counters.now);
        let decision = self.try_ways(waiter, Sharing::Slack);
        self.serve_ready_lines();
        let Some(admitted) = decision? else { return Ok(Some(turn.ticket)) };
        *hold = admitted;
        Ok(None)
    }

    /// Tries each way in order. Returns no hold if the request has been put to wait.
    pub(super) fn try_ways(
        &mut self,
        mut waiter: Box<Waiter>,
        sharing: Sharing<'_>,
    ) -> Result<Option<Hold>, Refusal> {
        let ways = Arc::clone(&waiter.ways);
        let charged = waiter.charged.clone();
        let had_turns = waiter.had_turns.clone();
        let mut findings = Findings::default();
        for (index, way) in ways.iter().enumerate() {
            let query = match Query::new(&way.subjects.get()) {
                Ok(query) => query,
                Err(error) => {
                    findings.refuse(index, error.into());
                    continue;
                }
            };
            let attempt = Attempt::new(&query, &way.estimate, waiter.turn, sharing);
            let attempt = Attempt {
                charged: &charged,
                since: waiter.wait.since,
                had_turns: &had_turns,
                ..attempt
            };
            let mut evaluation = Evaluation::default();
            let gate = way.gate.as_deref();
            waiter.way = index;
            if let Err(refusal) = self.evaluate(&attempt, &mut evaluation) {
                findings.refuse(index, refusal);
            } else if evaluation.needs_fetch && (evaluation.block.is_none() || waiter.is_new()) {
                // A new request learns whether its own budget is spent before it stands in any line.
                return self.wait_for_fetch(waiter).map(|()| None);
            } else if !self.has_room(&waiter, &attempt, &evaluation, &mut findings) {
                continue;
            } else if evaluation.admits() {
                let mut hold = Hold { way: index as u16, ..Hold::default() };
                self.commit_through(gate, &attempt, &evaluation, &mut hold);
                self.queue.leave_convoy(&mut waiter);
                return Ok(Some(hold));
            } else {
                return self.wait_for_sync(waiter, &attempt, &evaluation).map(|()| None);
            }
        }
        self.wait_or_refuse(waiter, findings, sharing)
    }

    /// Whether the way being tried has room by what is in memory. If not, it notes why.
    fn has_room(
        &mut self,
        waiter: &Waiter,
        attempt: &Attempt<'_>,
        evaluation: &Evaluation<'_>,
        findings: &mut Findings,
    ) -> bool {
        let now = self.counters.now;
        if let Some((index, block)) = evaluation.block {
            self.adopt_plan(evaluation, attempt.query);
            if self.doubts_block(evaluation) {
                self.note_doubt(waiter, &evaluation.matches[index], &block, findings);
            }
            if let Some(deadline) = waiter.deadline_for(&block, now)
                && let Some(obstacle) =
                    self.queue.obstacle_at_counter(waiter, attempt, evaluation, &mut self.counters)
            {
                findings.wait_for(obstacle, deadline);
            } else {
                let refusal = self.refusal_for((index, block), evaluation, attempt.query);
                findings.refuse(waiter.way, refusal);
            }
            return false;
        }
        let gate = waiter.way().gate.as_deref().filter(|_| !waiter.has_given_up);
        let Some(obstacle) = self.obstacle_at(gate, attempt, evaluation) else { return true };
        findings.has_met_a_gate = true;
        if let Some(deadline) = waiter.deadline_for(&obstacle.block, now) {
            findings.wait_for(obstacle, deadline);
        }
        false
    }

    /// Sees to it that the holds in a request's way are read again, since peers may have freed them.
    fn note_doubt(
        &mut self,
        waiter: &Waiter,
        blocking: &CounterRef<'_>,
        block: &Block,
        findings: &mut Findings,
    ) {
        if waiter.may_look_again(block, self.counters.now) {
            findings.way_in_doubt.get_or_insert(waiter.way);
            return;
        }
        let mut counter = self.counters.get_or_blank(blocking);
        counter.watch();
        if waiter.is_new() {
            counter.request_sync();
        }
    }

    /// A request that cannot wait is tried once more, with no regard for gates.
    fn wait_or_refuse(
        &mut self,
        mut waiter: Box<Waiter>,
        findings: Findings,
        sharing: Sharing<'_>,
    ) -> Result<Option<Hold>, Refusal> {
        let Findings { obstacles, deadline, refusal, way_in_doubt, has_met_a_gate } = findings;
        let can_wait = !obstacles.is_empty();
        if can_wait && self.queue.is_full() {
            return Err(self.turn_down(waiter, 0, TOO_MANY_WAIT));
        }
        if can_wait {
            match self.queue.wait_for_room(waiter, &obstacles, deadline, &mut self.counters) {
                None => return Ok(None),
                Some(turned_away) => waiter = turned_away,
            }
        }
        if can_wait || has_met_a_gate {
            waiter.has_given_up = true;
            return self.try_ways(waiter, sharing);
        }
        if let Some(way) = way_in_doubt.filter(|_| !self.queue.is_full()) {
            waiter.way = way;
            self.count_wait_for_store(&waiter);
            self.queue.look_again(waiter);
            return Ok(None);
        }
        let (way, refusal) = refusal.unwrap_or_else(|| (0, no_ways().into()));
        Err(self.turn_down(waiter, way, refusal))
    }

    /// Has a request wait for counters that memory lacks, or refuses it if too many do.
    fn wait_for_fetch(&mut self, waiter: Box<Waiter>) -> Result<(), Refusal> {
        if self.queue.is_full() || !self.queue.may_fetch() {
            return Err(self.turn_down(waiter, 0, TOO_MANY_NEW_KEYS));
        }
        self.count_wait_for_store(&waiter);
        self.queue.wait_for_fetch(waiter);
        Ok(())
    }

    fn count_wait_for_store(&mut self, waiter: &Waiter) {
        if !waiter.has_waited_for_store() {
            self.activity.count_wait_for_store();
        }
    }

    /// Has a request that fits wait for a word from the peers, or refuses it if it cannot.
    fn wait_for_sync(
        &mut self,
        mut waiter: Box<Waiter>,
        attempt: &Attempt<'_>,
        evaluation: &Evaluation<'_>,
    ) -> Result<(), Refusal> {
        if self.queue.is_full() {
            return Err(self.turn_down(waiter, 0, TOO_MANY_WAIT));
        }
        self.count_wait_for_store(&waiter);
        let had_turns = lines_on_way(attempt, evaluation, waiter.way().gate.as_deref());
        self.queue.leave_for_store(&mut waiter, had_turns);
        if !self.queue.wait_for_sync(waiter, evaluation.to_charge(), &mut self.counters) {
            let block = self.block_by_peers(evaluation, attempt.query);
            return Err(self.refuse(block, evaluation, attempt.query));
        }
        self.adopt_plan(evaluation, attempt.query);
        Ok(())
    }

    /// Counts the refusal of one of a request's ways, and takes the request out of its convoy.
    fn turn_down(&mut self, mut waiter: Box<Waiter>, way: usize, refusal: Refusal) -> Refusal {
        self.queue.leave_convoy(&mut waiter);
        match Query::new(&waiter.ways[way].subjects.get()) {
            Ok(query) => self.count_refusal(refusal, &query),
            Err(_) => refusal,
        }
    }

    fn obstacle_at(
        &self,
        gate: Option<&dyn Gate>,
        attempt: &Attempt<'_>,
        evaluation: &Evaluation<'_>,
    ) -> Option<Obstacle> {
        self.queue.obstacle_at_gate(attempt, evaluation, gate?, self.counters.now)
    }

    fn commit_through(
        &mut self,
        gate: Option<&dyn Gate>,
        attempt: &Attempt<'_>,
        evaluation: &Evaluation<'_>,
        hold: &mut Hold,
    ) {
        self.commit(attempt, evaluation, hold);
        if let Some(gate) = gate {
            self.queue.pass_gate(gate, attempt, evaluation, &self.counters);
        }
    }

    /// The block of a request that other instances kept getting ahead of.
    fn block_by_peers(&mut self, evaluation: &Evaluation<'_>, query: &Query<'_>) -> (usize, Block) {
        let index = evaluation.needs_sync.unwrap_or_default();
        let counter = self.counters.get_or_blank(&evaluation.matches[index]);
        let view = counter.view();
        let check = CapCheck::new(&counter, &view, query.plan);
        // Only a cap can call for a sync, so there is one.
        (index, check.block_for(check.caps[0], Cause::Queued))
    }
}

fn no_ways() -> InputError {
    InputError::new("model", "has no target")
}
