//! Simulated callers, and a record of when their calls were served.

#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokenweir::{Request, Service, Subjects, Usage};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

/// A call that has been answered. Times are in seconds from the start.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub who: &'static str,
    pub arrived: f64,
    pub answered: f64,
    /// Zero if it was refused.
    pub lasts: f64,
    pub is_admitted: bool,
}

impl Call {
    pub fn waited(&self) -> f64 {
        self.answered - self.arrived
    }
}

#[derive(Clone)]
pub struct Traffic {
    pub service: Service,
    began: Instant,
    calls: Arc<Mutex<Vec<Call>>>,
}

/// A request that waits for as long as any test takes.
pub fn patient(user_path: &str) -> Request<'_> {
    Request::new(Subjects::user_path(user_path)).max_wait(Duration::from_secs(100_000))
}

async fn pass(seconds: f64) {
    sleep(Duration::from_millis((seconds * 1e3).round() as u64)).await;
}

/// Text that lasts as long as the test.
pub fn kept(text: String) -> &'static str {
    text.leak()
}

impl Traffic {
    pub fn on(service: Service) -> Self {
        Self { service, began: Instant::now(), calls: Arc::default() }
    }

    /// Traffic to another service, in the same record.
    pub fn to(&self, service: &Service) -> Self {
        Self { service: service.clone(), ..self.clone() }
    }

    /// Sends so many calls at once. Each uses its input and no output.
    pub async fn send(&self, request: Request<'static>, lasts: f64, count: usize) {
        let usage = Usage::tokens(request.estimate.input_tokens, 0);
        self.send_using(request, usage, lasts, count).await;
    }

    pub async fn send_using(
        &self,
        request: Request<'static>,
        usage: Usage,
        lasts: f64,
        count: usize,
    ) {
        for _ in 0..count {
            tokio::spawn(self.clone().call(request, usage, lasts));
            yield_now().await;
        }
    }

    /// Sends calls at an even pace from now on.
    pub fn send_each_minute(&self, request: Request<'static>, lasts: f64, count: u32) {
        let traffic = self.clone();
        tokio::spawn(async move {
            loop {
                traffic.send(request, lasts, 1).await;
                pass(60.0 / f64::from(count)).await;
            }
        });
    }

    /// Has so many callers each make one call after the other from now on.
    pub fn send_in_loops(&self, request: Request<'static>, lasts: f64, count: usize) {
        for traffic in std::iter::repeat_n(self.clone(), count) {
            tokio::spawn(async move {
                loop {
                    traffic.clone().call(request, Usage::default(), lasts).await;
                }
            });
        }
    }

    /// The calls in the order of their answers.
    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }

    /// Those of a caller, or of a path and all below it.
    pub fn calls_of(&self, who: &str) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.who.starts_with(who)).collect()
    }

    /// The last letter of who was admitted, in order.
    pub fn order(&self) -> String {
        let admitted = self.calls().into_iter().filter(|call| call.is_admitted);
        admitted.filter_map(|call| call.who.chars().last()).collect()
    }

    /// How many of somebody's calls were admitted within this time.
    pub fn admitted(&self, who: &str, during: Range<f64>) -> f64 {
        let is_counted = |call: &&Call| call.is_admitted && during.contains(&call.answered);
        self.calls_of(who).iter().filter(is_counted).count() as f64
    }

    /// The seconds for which somebody's calls took a slot within this time.
    pub fn slot_time(&self, who: &str, during: Range<f64>) -> f64 {
        let overlap = |call: &Call| {
            let end = during.end.min(call.answered + call.lasts);
            (end - during.start.max(call.answered)).max(0.0)
        };
        self.calls_of(who).iter().map(overlap).sum()
    }

    async fn call(self, request: Request<'static>, usage: Usage, lasts: f64) {
        let now = || self.began.elapsed().as_secs_f64();
        let arrived = now();
        let answer = self.service.acquire(&request).await;
        let subjects = request.subjects;
        self.calls.lock().push(Call {
            who: if subjects.caller.is_empty() { subjects.user_path } else { subjects.caller },
            arrived,
            answered: now(),
            lasts: if answer.is_ok() { lasts } else { 0.0 },
            is_admitted: answer.is_ok(),
        });
        if let Ok(mut reservation) = answer {
            pass(lasts).await;
            reservation.settle(usage);
        }
    }
}

#[track_caller]
pub fn assert_within(percent: f64, found: f64, expected: f64) {
    let error = 100.0 * (found / expected - 1.0).abs();
    println!("{found:.3} for {expected:.3} is {error:.2}% off");
    assert!(error <= percent, "{found} is not within {percent}% of {expected}");
}
