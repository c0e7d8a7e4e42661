//! What every front says alike about a call, before the service takes it from there.
//!
//! A front makes a [`request`], and has the service admit it. The service prices it, holds that
//! estimate in a `Reservation` or a `Lease`, settles that with a `Bill`, and tells its subscribers.

use std::time::Duration;

use tokenweir::pricing::Bill;
use tokenweir::{InputError, MAX_LEASE, Request, Service, Subjects};
use tokenweir_usage::Report;

use crate::config::ProxyConfig;

/// The lease of a call that asks for none, and so of a replayed row.
pub const DEFAULT_LEASE: Duration = Duration::from_secs(600);

pub const WAITS: Seconds = Seconds { least: Duration::ZERO, expected: "seconds, from 0 to a day" };
pub const LEASES: Seconds =
    Seconds { least: Duration::from_nanos(1), expected: "seconds, more than 0 and up to a day" };

/// The lengths of time that a caller may ask for in one field.
#[derive(Clone, Copy, Debug)]
pub struct Seconds {
    least: Duration,
    /// For an error, after "must be".
    pub expected: &'static str,
}

impl Seconds {
    #[inline]
    pub fn check(self, seconds: f64) -> Option<Duration> {
        let time = Duration::try_from_secs_f64(seconds).ok()?;
        (self.least..=MAX_LEASE).contains(&time).then_some(time)
    }
}

/// Asks for room for a call that declares this much input, and this bound on its output.
#[inline]
pub fn request<'a>(
    config: &ProxyConfig,
    subjects: Subjects<'a>,
    input_tokens: u64,
    output_bound: u64,
) -> Request<'a> {
    Request::new(subjects).tokens(input_tokens, config.output_hold(output_bound))
}

/// Lets a call that names no model, and so has no price, hold no money. Its settle will have to
/// tell the model or the cost.
#[inline]
pub fn priced_at_settle<'a>(request: Request<'a>, service: &Service) -> Request<'a> {
    let has_no_price =
        request.subjects.model.is_empty() && service.estimate(&request).input_cost.is_none();
    if has_no_price { request.cost(0, 0) } else { request }
}

/// What a caller says that a call used, with the cost if it states one.
#[inline]
pub fn bill(report: &Report, cost: Option<u64>) -> Bill<'_> {
    let bill = Bill::from(report);
    cost.map_or(bill, |cost| bill.usage(bill.usage.costing(cost)))
}

/// Asks for room for a call that holds no money, and so needs no price.
pub fn free_request(subjects: Subjects<'_>) -> Request<'_> {
    Request::new(subjects).cost(0, 0)
}

/// Refuses counts, as a caller or a log tells them, whose parts exceed their totals.
#[inline]
pub fn check_counts(usage: &tokenweir_usage::Usage) -> Result<(), InputError> {
    if usage.cache_read_tokens + usage.cache_write_tokens > usage.input_tokens {
        let problem =
            "must include cache_read_tokens and cache_write_tokens, but is less than they";
        return Err(InputError::new("input_tokens", problem));
    }
    if usage.cache_write_1h_tokens > usage.cache_write_tokens {
        let problem = "must include cache_write_1h_tokens, but is less than that";
        return Err(InputError::new("cache_write_tokens", problem));
    }
    Ok(())
}
