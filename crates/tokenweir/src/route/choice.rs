//! One request's way through a route.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokenweir_core::{Comeback, Estimate, Gate, Length, Nanos, Request, Time, Way};

use super::gate::TargetGate;
use super::refusals::Refusals;
use super::{Attempt, Route, RouteRefusal, Target};
use crate::{Reservation, Service};

/// One request's way through a [`Route`]. Its `max_wait` is for all of its waits together.
#[derive(Debug)]
pub struct Choice<'a, F> {
    route: &'a Route,
    service: &'a Service,
    ask: F,
    began_at: Nanos,
    /// The place in the route of the target that has the request now.
    current: usize,
    /// The targets that have failed it, and are not asked again.
    failed: Vec<usize>,
    /// The targets that had no room for it, and are asked again if it can wait for them.
    throttled: BTreeMap<usize, Refusals>,
}

impl<'a, F: Fn(&'a Target) -> Request<'a>> Choice<'a, F> {
    pub(super) fn new(route: &'a Route, service: &'a Service, ask: F) -> Self {
        let began_at = service.now();
        Self {
            route,
            service,
            ask,
            began_at,
            current: 0,
            failed: Vec::new(),
            throttled: BTreeMap::new(),
        }
    }

    /// Admits the request at the best target that has room. If none has, the request takes the
    /// first that gets any, for as long as its `max_wait` allows.
    pub async fn acquire(&mut self) -> Result<(&'a Target, Reservation), RouteRefusal> {
        match &self.route.targets[..] {
            [target] if target.barred_for(self.began_at).is_zero() => {
                let request = (self.ask)(target);
                let gate = gate_for(&request, Arc::new([target.clone()]), 0);
                let way = Way { request, gate: Some(&gate) };
                Ok((target, self.service.acquire_any(&[way]).await?.1))
            }
            // Boxed, so that the usual call does not carry this one's state around.
            _ => Box::pin(self.acquire_among_several()).await,
        }
    }

    /// Says that the request is sent to its target now. Unlike [`Target::attempt`], this keeps a
    /// request that alone gets 429, over and over, from pausing the others.
    pub fn attempt(&self, estimate: &Estimate) -> Attempt<'a> {
        let target = &self.route.targets[self.current];
        let refusals = self.throttled.get(&self.current);
        let is_to_blame = refusals.is_some_and(|it| it.is_next_its_own(target.served()));
        target.attempt(self.service, estimate).blaming_the_call(is_to_blame)
    }

    /// How long ago the request began.
    pub fn waited(&self) -> Duration {
        Duration::from_nanos(self.service.now().saturating_sub(self.began_at))
    }

    /// Whether the route has a target that this request has not been to.
    pub fn has_untried(&self) -> bool {
        let is_tried = |place: usize| {
            place == self.current
                || self.failed.contains(&place)
                || self.throttled.contains_key(&place)
        };
        !(0..self.route.targets.len()).all(is_tried)
    }

    /// Moves the reservation to another target, if one has room within the request's `max_wait`.
    /// The rules that match both keep their one charge, and the failed target is charged a request
    /// but no tokens.
    pub async fn fail_over(&mut self, reservation: &mut Reservation) -> Option<&'a Target> {
        self.failed.push(self.current);
        self.move_on(reservation).await
    }

    /// Like [`fail_over`](Self::fail_over), for a request that its target had no room for. It goes
    /// to the front of the queue, and may get the same target again if that is
    /// [paced](Target::paced).
    pub async fn retry(&mut self, reservation: &mut Reservation) -> Option<&'a Target> {
        let served = self.route.targets[self.current].served();
        self.throttled.entry(self.current).or_default().add(served);
        self.move_on(reservation).await
    }

    async fn acquire_among_several(&mut self) -> Result<(&'a Target, Reservation), RouteRefusal> {
        let targets = &self.route.targets;
        let began_at = self.began_at;
        let soonest = targets.iter().min_by_key(|target| target.barred_for(began_at));
        let soonest = soonest.ok_or(RouteRefusal::Empty)?;
        let rest = soonest.barred_for(began_at);
        if rest > (self.ask)(soonest).max_wait {
            return Err(RouteRefusal::Resting(rest));
        } else if !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }
        let order = self.in_order(|place| targets[place].barred_for(began_at) <= rest);
        let _expected = self.route.shares.expect(&order);
        let requests = self.requests(&order, rest);
        let (taken, reservation) = self.service.acquire_any(&ways(&requests)).await?;
        Ok((self.take(&order, taken), reservation))
    }

    async fn move_on(&mut self, reservation: &mut Reservation) -> Option<&'a Target> {
        let is_suspect = |place| self.throttled.get(&place).is_some_and(Refusals::is_suspect);
        let mut order = self.in_order(|place| self.may_take(place) && !is_suspect(place));
        if order.is_empty() {
            order = self.in_order(|place| self.may_take(place));
            self.stay_away_from(*order.first()?, reservation).await?;
        }
        let comeback =
            if order == [self.current] { Comeback::First } else { Comeback::FirstOfFlow };
        let expected = self.route.shares.expect(&order);
        let requests = self.requests(&order, self.waited());
        let taken = reservation.switch_to_any(&ways(&requests), comeback).await.ok()?;
        let target = self.take(&order, taken);
        drop(expected);
        // A full queue lets a call through at once, which would then be refused over and over.
        let now = self.now();
        let pause = Duration::from(target.knowledge().pause_left(now));
        if !pause.is_zero() && pause < self.patience_for(target) {
            tokio::time::sleep(pause).await;
        }
        Some(target)
    }

    /// Lets other requests go first to a target that keeps refusing this one, if there is time.
    async fn stay_away_from(&self, place: usize, reservation: &mut Reservation) -> Option<()> {
        let target = &self.route.targets[place];
        let pause = target.knowledge().pause_left(self.now());
        let absence = Duration::from(self.throttled.get(&place)?.absence(pause));
        if absence >= self.patience_for(target) {
            return None;
        }
        reservation.free_slots();
        tokio::time::sleep(absence).await;
        Some(())
    }

    /// Whether a request that has been sent before may go to this target.
    fn may_take(&self, place: usize) -> bool {
        let target = &self.route.targets[place];
        let now = self.now();
        let has_room_in_time = || {
            let estimate = (self.ask)(target).estimate;
            let patience = Length::from(self.patience_for(target));
            let knowledge = target.knowledge();
            knowledge.is_paced() && knowledge.wait_for_room(&estimate, now) < patience
        };
        !self.failed.contains(&place)
            && target.barred_for(now.as_nanos()).is_zero()
            && (!self.throttled.contains_key(&place) || has_room_in_time())
    }

    /// The places of the targets that may be asked, from the best on. One that is out of service
    /// keeps its place if it may be back while the request waits.
    fn in_order(&self, may_ask: impl Fn(usize) -> bool) -> Vec<usize> {
        let now = self.now();
        let mut order: Vec<_> = (0..self.route.targets.len()).filter(|at| may_ask(*at)).collect();
        order.sort_by_cached_key(|&place| {
            let target = &self.route.targets[place];
            let stays_out = target.is_out_of_service(now)
                && target.is_out_of_service(now + self.patience_for(target).into());
            (stays_out, self.route.shares.rank(place))
        });
        order
    }

    /// What to ask for at each of these targets, with the time that is left.
    fn requests(&self, order: &[usize], waited: Duration) -> Vec<(Request<'a>, Arc<dyn Gate>)> {
        let route = self.route;
        let targets: Arc<[_]> = order.iter().map(|place| route.targets[*place].clone()).collect();
        let at_rank = |rank: usize| {
            let mut request = (self.ask)(&route.targets[order[rank]]);
            request.max_wait = request.max_wait.saturating_sub(waited);
            request.max_wait_for_holds = request.max_wait_for_holds.saturating_sub(waited);
            (request, gate_for(&request, Arc::clone(&targets), rank))
        };
        (0..order.len()).map(at_rank).collect()
    }

    fn take(&mut self, order: &[usize], taken: usize) -> &'a Target {
        self.current = order[taken];
        let Route { targets, shares } = self.route;
        // A target earns no turns while it has no room or is out of service.
        let now = self.now();
        let later = order[taken + 1..].iter().copied();
        shares.count(self.current, later.filter(|place| !targets[*place].is_out_of_service(now)));
        &targets[self.current]
    }

    /// What is left of the request's `max_wait`.
    fn patience_for(&self, target: &'a Target) -> Duration {
        (self.ask)(target).max_wait.saturating_sub(self.waited())
    }

    fn now(&self) -> Time {
        Time::from_nanos(self.service.now())
    }
}

fn gate_for(request: &Request<'_>, targets: Arc<[Target]>, rank: usize) -> Arc<dyn Gate> {
    Arc::new(TargetGate { targets, rank, can_wait: !request.max_wait.is_zero() })
}

fn ways<'a>(requests: &'a [(Request<'_>, Arc<dyn Gate>)]) -> Vec<Way<'a>> {
    requests.iter().map(|(request, gate)| Way { request: *request, gate: Some(gate) }).collect()
}
