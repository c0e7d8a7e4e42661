//! Chooses among targets that can serve the same request.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize};
use std::time::Duration;

use tokenweir_core::{Cause, Nanos, Refusal, Request, nanos, retry_after_seconds};

use crate::{Reservation, Service};

/// A provider's model. Clones share their rest, so one target can be in several routes.
#[derive(Clone, Debug)]
pub struct Target(Arc<TargetState>);

#[derive(Debug)]
struct TargetState {
    provider: String,
    model: String,
    rests_until: AtomicU64,
}

impl Target {
    /// A target that is not resting.
    pub fn new(provider: impl Into<String>, model: impl Into<String>) -> Self {
        Self(Arc::new(TargetState {
            provider: provider.into(),
            model: model.into(),
            rests_until: AtomicU64::new(0),
        }))
    }

    /// The provider's name.
    pub fn provider(&self) -> &str {
        &self.0.provider
    }

    /// The model's name.
    pub fn model(&self) -> &str {
        &self.0.model
    }

    /// Keeps routes away for a while, as when the provider has answered 429.
    pub fn rest(&self, service: &Service, length: Duration) {
        self.0.rests_until.fetch_max(service.now().saturating_add(nanos(length)), Relaxed);
    }

    fn rest_left(&self, now: Nanos) -> Duration {
        Duration::from_nanos(self.0.rests_until.load(Relaxed).saturating_sub(now))
    }
}

/// Targets in tiers. A request goes to the first tier that has room for it, whose targets share
/// requests by weight.
///
/// ```
/// use std::sync::Arc;
/// use std::time::Duration;
/// use tokenweir::route::{Route, Target};
/// use tokenweir::{Options, Request, Service, Subjects, Usage, store::MemoryStore};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = Service::new(Arc::new(MemoryStore::default()), Options::default()).await?;
/// # service.start().await?;
/// fn ask(target: &Target) -> Request<'_> {
///     let alice = Subjects::user_path("/team/alice");
///     Request::new(alice.provider(target.provider()).model(target.model())).tokens(100, 400)
/// }
/// let route = Route::ordered([Target::new("openai", "gpt-4o"), Target::new("local", "llama")]);
///
/// let mut choice = route.choose(&service, ask);
/// let (first, mut reservation) = choice.acquire().await?;
/// assert_eq!(first.provider(), "openai");
///
/// // It answers 429. Alice's request moves on, and is still counted once.
/// first.rest(&service, Duration::from_secs(20));
/// let second = choice.fail_over(&mut reservation).await.ok_or("no target is left")?;
/// assert_eq!(second.provider(), "local");
/// reservation.settle(Usage::tokens(100, 50));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Route {
    members: Vec<Member>,
    /// Spreads waiting requests over targets that are equally far from having room.
    turn: AtomicUsize,
}

#[derive(Debug)]
struct Member {
    target: Target,
    tier: usize,
    weight: i64,
    /// How far it is behind its share, as in smooth weighted round robin.
    credit: AtomicI64,
}

/// Why no target of a route takes a request.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RouteRefusal {
    /// The refusal of the target that has room soonest.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The target that has room soonest rests for this long yet.
    #[error("every target of the route is full or resting; retry in {}s", retry_after_seconds(*.0))]
    Resting(Duration),
    /// The route has no targets.
    #[error("the route has no targets")]
    Empty,
}

impl Route {
    /// Each target is used only when those before it cannot be.
    pub fn ordered(targets: impl IntoIterator<Item = Target>) -> Self {
        Self::tiered(targets.into_iter().map(|target| [(target, 1)]))
    }

    /// Weighted groups of targets, in order.
    pub fn tiered<T>(tiers: impl IntoIterator<Item = T>) -> Self
    where
        T: IntoIterator<Item = (Target, u32)>,
    {
        let members = tiers.into_iter().enumerate().flat_map(|(tier, targets)| {
            targets.into_iter().map(move |(target, weight)| Member {
                target,
                tier,
                weight: weight.into(),
                credit: AtomicI64::new(0),
            })
        });
        Self { members: members.collect(), turn: AtomicUsize::new(0) }
    }

    /// The targets, tier by tier.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.members.iter().map(|member| &member.target)
    }

    /// Starts on one request. `ask` says what it is for a given target, as its cost may differ.
    pub fn choose<'a, F>(&'a self, service: &'a Service, ask: F) -> Choice<'a, F>
    where
        F: Fn(&'a Target) -> Request<'a>,
    {
        Choice { route: self, service, ask, tried: Vec::new() }
    }
}

/// One request's way through a [`Route`]. It visits no target twice.
#[derive(Debug)]
pub struct Choice<'a, F> {
    route: &'a Route,
    service: &'a Service,
    ask: F,
    tried: Vec<usize>,
}

impl<'a, F: Fn(&'a Target) -> Request<'a>> Choice<'a, F> {
    /// Admits the request at the best target that has room. If none has, the request waits for
    /// the one that will have room soonest, for as long as its `max_wait` allows.
    pub async fn acquire(&mut self) -> Result<(&'a Target, Reservation), RouteRefusal> {
        let mut index = 0;
        if self.route.members.len() != 1 {
            let has_room = |this: &Self, target| this.service.check(&(this.ask)(target)).is_ok();
            while let Some(target) = self.next(has_room) {
                if let Ok(reservation) = self.service.acquire(&self.without_waiting(target)).await {
                    return Ok((target, reservation));
                }
            }
            index = self.soonest().ok_or(RouteRefusal::Empty)?;
        }
        self.tried = vec![index];
        let target = &self.route.members[index].target;
        let mut request = (self.ask)(target);
        let rest = target.rest_left(self.service.now());
        if rest > request.max_wait {
            return Err(match self.service.check(&request) {
                Err(refusal) if refusal.retry_after().is_none_or(|wait| wait > rest) => {
                    refusal.into()
                }
                _ => RouteRefusal::Resting(rest),
            });
        } else if !rest.is_zero() {
            tokio::time::sleep(rest).await;
            request.max_wait -= rest;
        }
        Ok((target, self.service.acquire(&request).await?))
    }

    /// Whether the route has a target that this request has not been to.
    pub fn has_untried(&self) -> bool {
        self.tried.len() < self.route.members.len()
    }

    /// Moves the reservation to the next target that has room, if there is one. The rules that
    /// match both keep their one charge, and the failed target is charged a request but no tokens.
    pub async fn fail_over(&mut self, reservation: &mut Reservation) -> Option<&'a Target> {
        while let Some(target) = self.next(|_, _| true) {
            if reservation.switch_to(&self.without_waiting(target)).await.is_ok() {
                return Some(target);
            }
        }
        None
    }

    fn without_waiting(&self, target: &'a Target) -> Request<'a> {
        Request {
            max_wait: Duration::ZERO,
            max_wait_for_holds: Duration::ZERO,
            ..(self.ask)(target)
        }
    }

    /// Takes the target whose turn it is, of those that are untried, awake and open.
    fn next(&mut self, is_open: impl Fn(&Self, &'a Target) -> bool) -> Option<&'a Target> {
        let members = &self.route.members;
        let now = self.service.now();
        let mut best: Option<(usize, i64)> = None;
        let mut total_weight = 0;
        for (index, member) in members.iter().enumerate() {
            if best.is_some_and(|(best, _)| members[best].tier != member.tier) {
                break;
            }
            let is_awake = member.target.rest_left(now).is_zero();
            if is_awake && !self.tried.contains(&index) && is_open(self, &member.target) {
                total_weight += member.weight;
                let credit = member.credit.fetch_add(member.weight, Relaxed) + member.weight;
                if best.is_none_or(|(_, most)| credit > most) {
                    best = Some((index, credit));
                }
            }
        }
        let (index, _) = best?;
        members[index].credit.fetch_sub(total_weight, Relaxed);
        self.tried.push(index);
        Some(&members[index].target)
    }

    fn soonest(&self) -> Option<usize> {
        let members = &self.route.members;
        let now = self.service.now();
        let turn = self.route.turn.fetch_add(1, Relaxed) % members.len().max(1);
        (turn..members.len()).chain(0..turn).min_by_key(|&index| {
            let target = &members[index].target;
            let refusal = self.service.check(&(self.ask)(target)).err();
            let wait = refusal.as_ref().map_or(Some(Duration::ZERO), Refusal::retry_after);
            // Holds are worth waiting for even with no `max_wait`, so they win a tie.
            let cause = refusal.as_ref().and_then(Refusal::exceeded).map(|exceeded| exceeded.cause);
            (wait.unwrap_or(Duration::MAX).max(target.rest_left(now)), cause != Some(Cause::Held))
        })
    }
}
