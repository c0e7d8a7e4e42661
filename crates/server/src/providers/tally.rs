//! Counts and logs how one provider has answered.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use tokenweir::route::{Learned, Outcome, Rest, Target};
use tokenweir::{Limiter, Quota, Service, retry_after_seconds};
use tracing::{info, warn};

use crate::terminal::printable;

/// Callers can cause any number of events, so the log takes only so many of each kind.
const LINES_A_MINUTE: u64 = 12;

#[derive(Debug)]
pub struct Tally {
    pub(super) calls: AtomicU64,
    pub(super) throttled: AtomicU64,
    pub(super) errors: AtomicU64,
    pub(super) rests: AtomicU64,
    pub(super) failovers: AtomicU64,
    lines: Limiter<String>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            calls: 0.into(),
            throttled: 0.into(),
            errors: 0.into(),
            rests: 0.into(),
            failovers: 0.into(),
            lines: Limiter::new(Quota::per_minute(LINES_A_MINUTE)),
        }
    }
}

impl Tally {
    /// Counts one call. It has no status if there was no answer, which the proxy logs with its cause.
    pub fn count_call(&self, target: &Target, status: Option<StatusCode>, outcome: Outcome) {
        self.calls.fetch_add(1, Relaxed);
        let (count, kind) = match outcome {
            _ if status == Some(StatusCode::TOO_MANY_REQUESTS) => (&self.throttled, "429"),
            Outcome::Served | Outcome::Invalid | Outcome::TooLarge => return,
            _ => (&self.errors, "error"),
        };
        count.fetch_add(1, Relaxed);
        if let Some(status) = status.filter(|_| self.may_log(kind)) {
            warn!("{} answered {}: {}", Named(target), status.as_u16(), meaning_of(outcome));
        }
    }

    /// Counts and logs what an answer has changed.
    pub fn count_learned(&self, target: &Target, learned: Learned, service: &Service) {
        if let Some(Rest { cause, until, .. }) = learned.rest {
            self.rests.fetch_add(1, Relaxed);
            let length = Duration::from_nanos(until.saturating_sub(service.now()));
            if self.may_log(cause.as_str()) {
                warn!(
                    "{} rests for {}s, since {cause}",
                    Named(target),
                    retry_after_seconds(length)
                );
            }
        }
        if learned.has_new_limit && self.may_log("limit") {
            let limits = target.status(service).limits.into_iter();
            let limits =
                limits.map(|it| format!("{} {}", it.limit, it.unit.as_str().replace('_', " ")));
            info!("{} states a limit of {}", Named(target), Vec::from_iter(limits).join(", "));
        }
    }

    pub fn count_failover(&self, from: &Target, to: &Target) {
        self.failovers.fetch_add(1, Relaxed);
        if self.may_log("failover") {
            warn!("a call fails over from {} to {}", Named(from), Named(to));
        }
    }

    fn may_log(&self, kind: &str) -> bool {
        self.lines.allow(kind).is_ok()
    }
}

/// The answer's own text is never logged, as it may quote the key or the prompt.
fn meaning_of(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Throttled(_) => "its rate limit is reached",
        Outcome::TooLarge => "the request is too large for its rate limit",
        Outcome::QuotaSpent => "its credit or quota is spent",
        Outcome::KeyRejected => "it rejects the key",
        _ => "it did not serve the call",
    }
}

/// A target as the log names it. The model's name is a caller's text.
struct Named<'a>(&'a Target);

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the provider {}", self.0.provider())?;
        match self.0.model() {
            "" => Ok(()),
            model => write!(f, " ({})", printable(model)),
        }
    }
}
