//! Telling what a call used: `settle`, `renew` and `record`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokenweir::Lease;
use tokenweir_usage::Report;

use super::ApiState;
use super::used::{self, Counts};
use crate::call::bill;
use crate::fronts::json::fields::{self, Text, text, with_subjects};
use crate::fronts::json::{Answer, ApiError, body, reply};

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 256;

/// Adds the fields of usage to a struct, and passes it to the macro that defines it.
macro_rules! with_usage {
    ($define:ident! { $(#[$meta:meta])* struct $name:ident<$life:lifetime> { $($own:tt)* } }) => {
        $define! {
            $(#[$meta])*
            struct $name<$life> {
                $($own)*
                /// All input, cache reads and writes included.
                #[serde(default, deserialize_with = "fields::optional_count")]
                #[schemars(with = "Option<u64>", range(max = tokenweir::MAX_COUNT))]
                input_tokens: Option<u64>,
                /// All output, reasoning included.
                #[serde(default, deserialize_with = "fields::optional_count")]
                #[schemars(with = "Option<u64>", range(max = tokenweir::MAX_COUNT))]
                output_tokens: Option<u64>,
                /// The part of the input that was read from a cache.
                #[serde(default, deserialize_with = "fields::optional_count", alias = "cached_tokens")]
                #[schemars(with = "Option<u64>", range(max = tokenweir::MAX_COUNT))]
                cache_read_tokens: Option<u64>,
                /// The part of the input that was written to a cache.
                #[serde(default, deserialize_with = "fields::optional_count")]
                #[schemars(with = "Option<u64>", range(max = tokenweir::MAX_COUNT))]
                cache_write_tokens: Option<u64>,
                /// The part of the cache writes that lasts an hour.
                #[serde(default, deserialize_with = "fields::optional_count")]
                #[schemars(with = "Option<u64>", range(max = tokenweir::MAX_COUNT))]
                cache_write_1h_tokens: Option<u64>,
                /// The provider's own `usage` or `usageMetadata`, in place of the counts.
                #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
                usage: Option<serde_json::Value>,
                /// What the Python package's meter has read, in place of the counts.
                #[schemars(skip)]
                report: Option<Box<Report>>,
                /// The tier that served the call, such as `flex`.
                service_tier: Option<String>,
                /// US dollars, in place of the price of the tokens.
                #[serde(default, deserialize_with = "fields::dollars")]
                #[schemars(with = "Option<f64>", range(min = 0, max = 9e9))]
                cost: Option<u64>,
            }
        }

        impl $name<'_> {
            fn report(&self) -> Result<Report, ApiError> {
                if let Some(report) = &self.report {
                    return used::metered(report);
                }
                let counts = Counts {
                    input: self.input_tokens,
                    output: self.output_tokens,
                    cache_read: self.cache_read_tokens,
                    cache_write: self.cache_write_tokens,
                    cache_write_1h: self.cache_write_1h_tokens,
                };
                used::report(counts, self.usage.as_ref(), self.service_tier.clone())
            }
        }
    };
}

macro_rules! strict {
    ($(#[$meta:meta])* struct $($rest:tt)*) => {
        #[derive(Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        $(#[$meta])*
        pub(super) struct $($rest)*
    };
}

with_usage!(strict! {
    /// What a reserved call used. With no counts it releases the reservation.
    #[schemars(extend("required" = ["reservation"]))]
    struct Settlement<'a> {
        /// What `acquire` answered, even if that was null.
        #[serde(borrow, deserialize_with = "Option::deserialize")]
        reservation: Option<Text<'a>>,
        /// The model to price by, if `acquire` named none.
        #[serde(borrow)]
        model: Option<Text<'a>>,
        /// False if no provider served the call. The caller's budgets then get its request back.
        served: Option<bool>,
    }
});

with_usage!(with_subjects! {
    /// What a call used that had no reservation.
    struct RecordBody<'a> {
        /// Requests to count, which is none by default.
        #[serde(default, deserialize_with = "fields::count")]
        #[schemars(with = "Option<u64>", range(max = tokenweir::MAX_COUNT))]
        requests: u64,
        /// A record is charged once, however often it is sent with the same key.
        idempotency_key: Option<Text<'a>>,
    }
});

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = ["reservation"]))]
pub(super) struct Renewal<'a> {
    /// What `acquire` answered, even if that was null.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    reservation: Option<Text<'a>>,
    /// How long the reservation lasts from now.
    #[serde(default = "fields::default_lease", deserialize_with = "fields::lease")]
    #[schemars(with = "Option<f64>", transform = fields::describe_lease)]
    lease_seconds: Duration,
}

pub async fn settle(api: &ApiState, body: &[u8]) -> Answer {
    let settlement: Settlement = body::object(body)?;
    let report = settlement.report()?;
    let mut bill = bill(&report, settlement.cost);
    let is_unserved = settlement.served == Some(false);
    if is_unserved && (bill.usage.total_tokens() > 0 || bill.usage.cost > 0) {
        return Err(ApiError::invalid(Some("served"), "cannot be false for a call with usage"));
    }
    let Some(lease) = find_lease(api, &settlement.reservation)? else { return Ok(reply::done()) };
    if is_unserved {
        api.service.release_lease_unserved(&lease).await?;
    } else {
        if lease.subjects().model.is_empty() {
            bill.model = text(&settlement.model);
        }
        let bill = api.service.try_priced(lease.subjects(), bill)?;
        api.service.settle_lease(&lease, bill).await?;
    }
    Ok(reply::done())
}

pub async fn renew(api: &ApiState, body: &[u8]) -> Answer {
    let renewal: Renewal = body::object(body)?;
    if let Some(lease) = find_lease(api, &renewal.reservation)?
        && !api.service.renew_lease(&lease, renewal.lease_seconds).await?
    {
        return Err(ApiError::not_found("reservation_ended", "this reservation has ended"));
    }
    Ok(reply::done())
}

pub async fn record(api: &ApiState, body: &[u8]) -> Answer {
    let record: RecordBody = body::object(body)?;
    let report = record.report()?;
    let mut bill = api.service.try_priced(record.subjects(), bill(&report, record.cost))?;
    bill.usage.requests = record.requests;
    match &record.idempotency_key {
        None => api.service.record(record.subjects(), bill)?,
        Some(Text(key)) if (1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()) => {
            api.service.record_once(key, record.subjects(), bill).await?;
        }
        Some(_) => {
            let problem = format!("must be from 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes long");
            return Err(ApiError::invalid(Some("idempotency_key"), problem));
        }
    }
    Ok(reply::done())
}

fn find_lease(api: &ApiState, reservation: &Option<Text>) -> Result<Option<Lease>, ApiError> {
    let unknown = || ApiError::not_found("reservation_not_found", "no such reservation was issued");
    reservation.as_ref().map(|Text(id)| api.service.find_lease(id).ok_or_else(unknown)).transpose()
}
