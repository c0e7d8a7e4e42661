//! Chooses among targets that can serve the same request, and keeps within their providers' limits.

mod choice;
mod gate;
mod health;
mod knowledge;
mod pacer;
mod refusals;
mod shares;
mod status;
mod target;

use std::sync::Arc;
use std::time::Duration;

use tokenweir_core::{Refusal, Request, retry_after_seconds};
pub use tokenweir_usage::{Feedback, LimitUnit, Outcome, SentCall};

use crate::Service;
pub use choice::Choice;
use shares::Shares;
pub use status::{Learned, LearnedLimit, Rest, RestCause, TargetStatus};
pub use target::{Attempt, Target};

/// Targets in tiers. A request goes to the first tier that has room for it, whose targets share
/// requests by weight.
///
/// ```
/// use std::sync::Arc;
/// use std::time::SystemTime;
/// use tokenweir::route::{Feedback, Route, SentCall, Target};
/// use tokenweir::{Options, Request, Service, Subjects, Usage, store::MemoryStore};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = Service::new(Arc::new(MemoryStore::default()), Options::default()).await?;
/// # service.start().await?;
/// fn ask(target: &Target) -> Request<'_> {
///     let alice = Subjects::user_path("/team/alice");
///     Request::new(alice.provider(target.provider()).model(target.model())).tokens(100, 400)
/// }
/// let route = Route::ordered([Target::paced("openai", "gpt-4o"), Target::new("local", "llama")]);
///
/// let mut choice = route.choose(&service, ask);
/// let (first, mut reservation) = choice.acquire().await?;
/// assert_eq!(first.provider(), "openai");
///
/// // It answers 429, so other requests keep away for 20 s.
/// let attempt = choice.attempt(reservation.estimate());
/// let call = SentCall { at: SystemTime::now(), input_tokens: 100, max_output_tokens: 400 };
/// attempt.end(&Feedback::read(&call, 429, [("retry-after", "20")], b""));
///
/// // Alice's request moves on, and is still counted once.
/// let second = choice.retry(&mut reservation).await.ok_or("no target is left")?;
/// assert_eq!(second.provider(), "local");
/// reservation.settle(Usage::tokens(100, 50));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Route {
    targets: Vec<Target>,
    shares: Arc<Shares>,
}

/// Why no target of a route takes a request.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RouteRefusal {
    /// The refusal of the target that has room soonest.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Every target has been told to [`rest`](Target::rest), for this long yet at the least.
    #[error("every target of the route is resting; retry in {}s", retry_after_seconds(*.0))]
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
        let mut targets = Vec::new();
        let mut shares = Shares::default();
        for (tier, members) in tiers.into_iter().enumerate() {
            for (target, weight) in members {
                targets.push(target);
                shares.push(tier, weight);
            }
        }
        Self { targets, shares: shares.into() }
    }

    /// This route with another target in place of each, such as another model of the same provider.
    /// The two take turns as one, so the weights hold over the requests of both.
    #[must_use]
    pub fn map_targets(&self, replace: impl FnMut(&Target) -> Target) -> Self {
        Self { targets: self.targets().map(replace).collect(), shares: Arc::clone(&self.shares) }
    }

    /// The targets, tier by tier.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter()
    }

    /// Starts on one request. `ask` says what it is for a given target, as its cost may differ.
    pub fn choose<'a, F>(&'a self, service: &'a Service, ask: F) -> Choice<'a, F>
    where
        F: Fn(&'a Target) -> Request<'a>,
    {
        Choice::new(self, service, ask)
    }
}
