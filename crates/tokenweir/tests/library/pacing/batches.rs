//! Whole batches against a provider's limit, with no rule written. `--show-output` gives the figures.

use std::sync::{Arc, Mutex};

use tokenweir::route::{Outcome, Route, Target};
use tokenweir::{Request, Service, Usage};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::provider::{Answer, CALL_TOKENS, Dialect, Kind, Provider};
use super::{feedback, request};
use crate::support::{pass, seconds, service};

const BOTH_KINDS: [Kind; 2] = [Kind::Bucket, Kind::Window];
/// When the headers come for a stream, and for a whole answer of 256 tokens at 42 ms each.
const STREAMED: f64 = 0.3;
const WHOLE: f64 = 10.75;

#[derive(Clone, Copy, Debug)]
struct Batch {
    kind: Kind,
    dialect: Dialect,
    limits: [f64; 2],
    period: f64,
    calls: u32,
    latency: f64,
    /// The bound on the output that each call is admitted with.
    bound: u64,
    instances: usize,
    has_outsider: bool,
    halves: bool,
}

const USUAL: Batch = Batch {
    kind: Kind::Bucket,
    dialect: Dialect::OpenAi,
    limits: [500.0, 200_000.0],
    period: 60.0,
    calls: 5_000,
    latency: STREAMED,
    bound: 256,
    instances: 1,
    has_outsider: false,
    halves: false,
};

struct World {
    batch: Batch,
    provider: Mutex<Provider>,
    began: Instant,
}

impl Batch {
    /// Runs it, and requires that no caller sees a 429. Of the calls that the provider gets, less
    /// than `refused` may be refused, and they must use at least `used` of its room.
    async fn expect(self, refused: f64, used: f64) {
        let provider = Provider::new(self.kind, self.dialect, self.limits, self.period);
        let world =
            Arc::new(World { batch: self, provider: provider.into(), began: Instant::now() });
        let outsider = self.has_outsider.then(|| tokio::spawn(world.clone().take_half()));
        let mut instances = Vec::new();
        for _ in 0..self.instances {
            let route = Arc::new(Route::ordered([Target::paced("p", "m")]));
            instances.push((service("[]").await, route));
        }
        let calls = instances.iter().cycle().take(self.calls as usize).cloned();
        let calls = calls.map(|(service, route)| world.clone().call(service, route));
        let outcomes = JoinSet::from_iter(calls).join_all().await;
        outsider.inspect(|outsider| outsider.abort());

        let provider = world.provider.lock().unwrap();
        let served = f64::from(provider.served);
        let share_refused = f64::from(provider.refused) / (f64::from(provider.refused) + served);
        let share_used = served / (served + provider.unused);
        println!(
            "{:.2}% refused, {:.1}% used: {self:?}",
            share_refused * 100.0,
            share_used * 100.0
        );
        assert!(outcomes.iter().all(|outcome| *outcome == Outcome::Served));
        assert!(share_refused < refused && share_used >= used);
    }
}

impl World {
    /// Makes one call as the proxy does, and returns what its caller gets.
    async fn call(self: Arc<Self>, service: Service, route: Arc<Route>) -> Outcome {
        let ask = |target| -> Request<'_> {
            request(target).tokens(256, self.batch.bound).max_wait(seconds(3_600.0))
        };
        let mut choice = route.choose(&service, ask);
        let (_, mut reservation) = choice.acquire().await.unwrap();
        loop {
            let attempt = choice.attempt(reservation.estimate());
            pass(self.between(0.02, 0.04)).await;
            let answer = self.arrive();
            let latency = if answer.status == 200 { self.batch.latency } else { 0.03 };
            pass(latency * self.between(0.7, 1.3)).await;
            let feedback = feedback(&attempt, &answer);
            attempt.end(&feedback);
            if answer.status == 200 || choice.retry(&mut reservation).await.is_none() {
                reservation.settle(Usage::tokens(256, 256));
                return feedback.outcome;
            }
        }
    }

    fn arrive(&self) -> Answer {
        let mut provider = self.provider.lock().unwrap();
        let answer = provider.answer(self.began.elapsed().as_secs_f64());
        if self.batch.halves && answer.status == 200 && provider.served == self.batch.calls / 2 {
            provider.halve();
        }
        answer
    }

    /// Calls at half the pace that the provider allows.
    async fn take_half(self: Arc<Self>) {
        let gap = 2.0 * self.batch.period * CALL_TOKENS / self.batch.limits[1];
        loop {
            pass(gap * self.between(0.0, 2.0)).await;
            self.provider.lock().unwrap().take(self.began.elapsed().as_secs_f64());
        }
    }

    fn between(&self, low: f64, high: f64) -> f64 {
        self.provider.lock().unwrap().between(low, high)
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_uses_the_limit_and_seldom_meets_it() {
    for kind in BOTH_KINDS {
        for latency in [STREAMED, WHOLE] {
            Batch { kind, latency, ..USUAL }.expect(0.01, 0.95).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_takes_what_an_outsider_leaves() {
    for kind in BOTH_KINDS {
        Batch { kind, latency: WHOLE, has_outsider: true, ..USUAL }.expect(0.03, 0.9).await;
    }
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_limit_that_halves() {
    for kind in BOTH_KINDS {
        Batch { kind, latency: WHOLE, halves: true, ..USUAL }.expect(0.03, 0.9).await;
    }
}

#[tokio::test(start_paused = true)]
async fn three_instances_share_the_limit() {
    for kind in BOTH_KINDS {
        Batch { kind, latency: WHOLE, instances: 3, ..USUAL }.expect(0.05, 0.9).await;
    }
}

#[tokio::test(start_paused = true)]
async fn estimates_that_are_far_too_high_cost_no_room() {
    for kind in BOTH_KINDS {
        Batch { kind, calls: 2_000, bound: 32_768, ..USUAL }.expect(0.01, 0.95).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_providers_headers_will_do() {
    let providers = [
        (Dialect::Anthropic, Kind::Bucket, 0.01),
        (Dialect::Azure, Kind::Window, 0.01),
        (Dialect::Mistral, Kind::Bucket, 0.01),
        (Dialect::Mistral, Kind::Window, 0.05),
    ];
    for (dialect, kind, refused) in providers {
        Batch { dialect, kind, calls: 2_000, ..USUAL }.expect(refused, 0.95).await;
    }
}

#[tokio::test(start_paused = true)]
async fn geminis_429s_state_its_limit() {
    for kind in BOTH_KINDS {
        let limits = [390.0, 1e9];
        Batch { kind, dialect: Dialect::Gemini, limits, calls: 2_000, ..USUAL }
            .expect(0.06, 0.9)
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_headers_the_429s_set_the_pace() {
    for kind in BOTH_KINDS {
        for dialect in [Dialect::RetryAfter, Dialect::Silent] {
            Batch { kind, dialect, calls: 2_000, ..USUAL }.expect(0.06, 0.9).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_may_be_for_a_second() {
    let of_both_kinds = |dialect| BOTH_KINDS.map(|kind| (dialect, kind));
    let providers = [Dialect::OpenAi, Dialect::Azure].into_iter().flat_map(of_both_kinds);
    // Anthropic's limits are always buckets.
    for (dialect, kind) in providers.chain([(Dialect::Anthropic, Kind::Bucket)]) {
        let limits = [5.0, 1e6];
        Batch { kind, dialect, limits, period: 1.0, calls: 300, latency: 0.05, ..USUAL }
            .expect(0.1, 0.8)
            .await;
    }
}
