//! What scrapers and load balancers call.

use http::header::{CONTENT_TYPE, HeaderValue};
use schemars::JsonSchema;
use serde::Serialize;
use tokenweir::{Health, OnStoreOutage};

use super::ApiState;
use super::in_background;
use crate::fronts::json::reply::{self, Reply};
use crate::fronts::json::{Answer, ApiError};
use crate::sinks::metrics;

pub async fn scrape(api: &ApiState) -> Answer {
    let counts = api.metrics.clone();
    let mut readings = in_background(move || Ok(metrics::read_rules(&counts))).await?;
    readings.fetch_statuses(&api.service).await;
    let counts = api.metrics.clone();
    let render = move || metrics::render(&counts, readings).map_err(ApiError::internal);
    let text = in_background(render).await?;
    let mut reply = Reply::new(text.into());
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(metrics::CONTENT_TYPE));
    Ok(reply)
}

#[derive(Serialize, JsonSchema)]
pub struct Probe {
    /// `ok`, `degraded` or `recovering`.
    status: &'static str,
}

pub fn liveness() -> Answer {
    reply::json(&Probe { status: "ok" })
}

/// A degraded instance still answers, so it stays in rotation unless it is set to refuse.
pub fn readiness(api: &ApiState) -> Answer {
    let on_outage = api.instance.peek_config().options.policy.on_store_outage;
    match api.service.cluster().health {
        Health::Healthy => reply::json(&Probe { status: "ok" }),
        Health::Recovering => reply::json(&Probe { status: "recovering" }),
        Health::Degraded if on_outage == OnStoreOutage::Degrade => {
            reply::json(&Probe { status: "degraded" })
        }
        Health::Degraded => Err(tokenweir::Refusal::StoreOutage.into()),
        _ => Err(ApiError::unavailable("not_ready", "this instance is starting or stopping")),
    }
}
