//! The metrics of providers, and of the limits that they state.

use prometheus::proto::MetricFamily;

use super::render::{family, labels};
use crate::providers::{LimitReport, ModelReport, ProviderReport};

pub fn families(providers: &[ProviderReport]) -> Vec<MetricFamily> {
    let by_provider = |name, help, count: fn(&ProviderReport) -> u64| {
        let sample = |it: &ProviderReport| (labels([("provider", &it.name)]), count(it) as f64);
        family(name, help, providers.iter().map(sample))
    };
    let by_limit = |name, help, figure: fn(&LimitReport) -> u64| {
        let samples =
            models(providers).flat_map(|(provider, ModelReport { model, limits, .. })| {
                limits.iter().map(move |limit| {
                    let names = [("provider", provider), ("model", model), ("unit", limit.unit)];
                    (labels(names), figure(limit) as f64)
                })
            });
        family(name, help, samples)
    };
    let rests = models(providers).filter_map(|(provider, ModelReport { model, rest, .. })| {
        let names = [("provider", provider), ("model", model), ("cause", rest.as_ref()?.cause)];
        Some((labels(names), 1.0))
    });
    let paces = models(providers).filter_map(|(provider, ModelReport { model, pace, .. })| {
        Some((labels([("provider", provider), ("model", model)]), (*pace)?))
    });
    vec![
        by_provider("provider_calls_total", "Calls sent, repeats included.", |it| it.calls),
        by_provider("provider_throttled_total", "Calls answered with 429.", |it| it.throttled),
        by_provider("provider_errors_total", "Calls that it failed otherwise.", |it| it.errors),
        by_provider("provider_rests_total", "Rests that its models began.", |it| it.rests),
        by_provider("provider_failovers_total", "Calls that went on elsewhere.", |it| it.failovers),
        by_limit("provider_limit", "A limit that the provider has stated.", |it| it.limit),
        by_limit("provider_limit_remaining", "What is left of that limit.", |it| it.remaining),
        by_limit("provider_limit_period_seconds", "Its period.", |it| it.period_seconds),
        family("provider_resting", "1 while a model rests.", rests),
        family("provider_pace", "The calls a minute to which 429s have slowed a model.", paces),
    ]
}

fn models(providers: &[ProviderReport]) -> impl Iterator<Item = (&str, &ModelReport)> {
    providers.iter().flat_map(|it| it.models.iter().map(|model| (it.name.as_str(), model)))
}
