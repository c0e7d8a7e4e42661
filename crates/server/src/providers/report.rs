//! The providers as status, the dashboard and the metrics show them.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use tokenweir::route::{LearnedLimit, Target};
use tokenweir::{Service, to_timestamp};

use super::Providers;

/// The most models that are shown of one provider.
const MODELS_MAX: usize = 100;

/// How a provider has answered this instance.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ProviderReport {
    pub name: String,
    /// The calls sent to it, repeats included. Those that cost nothing are left out.
    pub calls: u64,
    /// Those that it answered with 429.
    pub throttled: u64,
    /// Those that it failed otherwise: no answer, an error of its own, a rejected key, spent credit.
    pub errors: u64,
    /// How often one of its models began to rest.
    pub rests: u64,
    /// The calls that went on from it to another target.
    pub failovers: u64,
    /// Its models that rest or have a learned limit: up to 100, from the busiest on.
    pub models: Vec<ModelReport>,
}

/// What has been learned of one model.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ModelReport {
    pub model: String,
    /// The limits that the provider has stated.
    pub limits: Vec<LimitReport>,
    /// The calls a minute to which its 429s have slowed it, if they have.
    pub pace: Option<f64>,
    /// Why and until when calls keep away from it, if they do.
    pub rest: Option<RestReport>,
}

/// One of a provider's own limits.
#[derive(Debug, Serialize, JsonSchema)]
pub struct LimitReport {
    /// `requests`, `tokens`, `input_tokens`, `output_tokens` or `project_tokens`.
    pub unit: &'static str,
    pub limit: u64,
    /// The estimate of what is left now.
    pub remaining: u64,
    /// The period, as far as the answers show it.
    pub period_seconds: u64,
    /// When an answer last stated it.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub stated_at: Timestamp,
}

/// A time for which calls keep away from a model.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RestReport {
    /// `throttled`, `quota_spent`, `key_rejected`, `unreachable` or `failing`.
    pub cause: &'static str,
    /// When one call will try it again.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub until: Timestamp,
}

impl Providers {
    pub fn report(&self, service: &Service) -> Vec<ProviderReport> {
        let reports = self.iter().map(|(provider, state)| {
            let mut targets = state.targets.all();
            targets.sort_by_cached_key(|it| (Reverse(it.served()), it.model().to_owned()));
            let models = targets.iter().filter_map(|target| ModelReport::of(target, service));
            ProviderReport {
                name: provider.name.trim().to_owned(),
                calls: state.tally.calls.load(Relaxed),
                throttled: state.tally.throttled.load(Relaxed),
                errors: state.tally.errors.load(Relaxed),
                rests: state.tally.rests.load(Relaxed),
                failovers: state.tally.failovers.load(Relaxed),
                models: models.take(MODELS_MAX).collect(),
            }
        });
        reports.collect()
    }
}

impl ModelReport {
    /// None if there is nothing to tell.
    fn of(target: &Target, service: &Service) -> Option<Self> {
        let status = target.status(service);
        if status.limits.is_empty() && status.pace.is_none() && status.rest.is_none() {
            return None;
        }
        Some(Self {
            model: target.model().to_owned(),
            limits: status.limits.into_iter().map(Into::into).collect(),
            pace: status.pace.map(f64::round),
            rest: status.rest.map(|rest| RestReport {
                cause: rest.cause.as_str(),
                until: to_timestamp(rest.until),
            }),
        })
    }
}

impl From<LearnedLimit> for LimitReport {
    fn from(learned: LearnedLimit) -> Self {
        Self {
            unit: learned.unit.as_str(),
            limit: learned.limit,
            remaining: learned.remaining,
            period_seconds: learned.period.as_secs_f64().round() as u64,
            stated_at: to_timestamp(learned.stated_at),
        }
    }
}
