//! A stand-in provider that limits requests and tokens, and keeps count of the room that goes unused.

use serde_json::json;
use tokenweir::{SECOND, to_timestamp};

use crate::support::START;

/// What each call counts for at the provider.
pub const CALL_TOKENS: f64 = 512.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// It refills all the time.
    Bucket,
    /// It is whole again at the start of each period.
    Window,
}

/// How it speaks of its limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// Three in ten answers have no headers.
    OpenAi,
    Azure,
    /// What is left of its tokens is rounded to thousands.
    Anthropic,
    Mistral,
    /// Only the body of a 429 names its limit on requests, and a delay that is rounded down.
    Gemini,
    /// Only a `retry-after` on its 429s.
    RetryAfter,
    Silent,
}

type Headers = Vec<(String, String)>;

pub struct Answer {
    pub status: u16,
    pub headers: Headers,
    pub body: String,
}

#[derive(Debug)]
pub struct Provider {
    kind: Kind,
    dialect: Dialect,
    period: f64,
    /// Of requests, and of tokens.
    limits: [f64; 2],
    left: [f64; 2],
    /// Seconds since the start.
    now: f64,
    window_end: f64,
    random: fastrand::Rng,
    pub served: u32,
    pub refused: u32,
    /// The calls that it had room for, and did not get in time.
    pub unused: f64,
}

impl Provider {
    pub fn new(kind: Kind, dialect: Dialect, limits: [f64; 2], period: f64) -> Self {
        Self {
            kind,
            dialect,
            period,
            limits,
            left: limits,
            now: 0.0,
            window_end: period * 0.7,
            random: fastrand::Rng::with_seed(1),
            served: 0,
            refused: 0,
            unused: 0.0,
        }
    }

    pub fn halve(&mut self) {
        self.limits = self.limits.map(|limit| limit / 2.0);
        self.left = [0, 1].map(|unit| self.left[unit].min(self.limits[unit]));
    }

    /// Takes room for a call, of ours or an outsider's, if there is any.
    pub fn take(&mut self, now: f64) -> bool {
        self.refill(now);
        let has_room = calls_in(self.left) >= 1.0;
        if has_room {
            self.left = [self.left[0] - 1.0, self.left[1] - CALL_TOKENS];
        }
        has_room
    }

    /// Answers a call of ours.
    pub fn answer(&mut self, now: f64) -> Answer {
        let is_served = self.take(now);
        let mut headers = [0, 1].map(|unit| self.headers_of(unit)).concat();
        if self.dialect == Dialect::OpenAi && self.random.f64() < 0.3 {
            headers.clear();
        }
        if is_served {
            self.served += 1;
            return Answer { status: 200, headers, body: String::new() };
        }
        self.refused += 1;
        let wait = self.time_until(0, 1.0).max(self.time_until(1, CALL_TOKENS));
        let mut body = String::new();
        match self.dialect {
            Dialect::Mistral | Dialect::Silent => {}
            Dialect::Gemini => body = self.geminis_refusal(wait),
            _ => headers.push(("retry-after".into(), wait.ceil().to_string())),
        }
        Answer { status: 429, headers, body }
    }

    /// A number from `low` to `high`.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.random.f64()
    }

    fn refill(&mut self, now: f64) {
        if self.kind == Kind::Bucket {
            let share = (now - self.now) / self.period;
            let filled = [0, 1].map(|unit| self.left[unit] + self.limits[unit] * share);
            self.left = [0, 1].map(|unit| filled[unit].min(self.limits[unit]));
            self.unused += calls_in(filled) - calls_in(self.left);
        }
        while self.kind == Kind::Window && now >= self.window_end {
            self.unused += calls_in(self.left).floor();
            self.left = self.limits;
            self.window_end += self.period;
        }
        self.now = now;
    }

    fn time_until(&self, unit: usize, wanted: f64) -> f64 {
        match self.kind {
            Kind::Bucket => (wanted - self.left[unit]) / self.limits[unit] * self.period,
            Kind::Window => self.window_end - self.now,
        }
    }

    fn geminis_refusal(&self, wait: f64) -> String {
        let quota =
            json!({"quotaId": "RequestsPerMinute", "quotaValue": self.limits[0].to_string()});
        let details =
            json!([{"violations": [quota]}, {"retryDelay": format!("{}s", wait.floor())}]);
        json!({"error": {"details": details}}).to_string()
    }

    fn headers_of(&self, unit: usize) -> Headers {
        let name = ["requests", "tokens"][unit];
        let limit = self.limits[unit].to_string();
        let remaining = match (self.dialect, name) {
            (Dialect::Anthropic, "tokens") => (self.left[unit] / 1e3).round() * 1e3,
            _ => self.left[unit].floor(),
        };
        let reset = self.time_until(unit, self.limits[unit]);
        let reset = match self.dialect {
            Dialect::OpenAi => Some(format!("{reset:.3}s")),
            Dialect::Azure => Some(reset.ceil().to_string()),
            Dialect::Anthropic => {
                Some(to_timestamp(START + (self.now + reset).ceil() as u64 * SECOND).to_string())
            }
            Dialect::Mistral => None,
            Dialect::Gemini | Dialect::RetryAfter | Dialect::Silent => return Vec::new(),
        };
        let header = |field: &str| match self.dialect {
            Dialect::Anthropic => format!("anthropic-ratelimit-{name}-{field}"),
            Dialect::Mistral => format!("x-ratelimit-{field}-{}-minute", ["req", "tokens"][unit]),
            _ => format!("x-ratelimit-{field}-{name}"),
        };
        let mut headers =
            vec![(header("limit"), limit), (header("remaining"), remaining.to_string())];
        headers.extend(reset.map(|reset| (header("reset"), reset)));
        headers
    }
}

fn calls_in([requests, tokens]: [f64; 2]) -> f64 {
    requests.min(tokens / CALL_TOKENS)
}
