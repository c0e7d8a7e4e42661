//! The arithmetic of windows and buckets.

mod bucket;
mod debt;
mod schedule;
mod tally;
mod window;

pub use bucket::{Refill, Ticks};
pub(crate) use debt::Debt;
pub(crate) use schedule::Schedule;
pub(crate) use tally::{Moment, Tally};
pub use window::{Span, Windows};

/// `floor(amount × numerator / denominator)`, saturating.
#[inline]
pub(crate) fn scale(amount: u64, numerator: u64, denominator: u64) -> u64 {
    divide(u128::from(amount) * u128::from(numerator), denominator)
}

/// `floor(dividend / divisor)`, saturating, also when the divisor is zero.
#[inline]
fn divide(dividend: u128, divisor: u64) -> u64 {
    let quotient = match u64::try_from(dividend) {
        // Several times faster than the wide division.
        Ok(narrow) => narrow.checked_div(divisor),
        Err(_) => dividend.checked_div(divisor.into()).and_then(|wide| wide.try_into().ok()),
    };
    quotient.unwrap_or(u64::MAX)
}
