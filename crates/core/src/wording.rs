//! Periods, waits and dates as people write them.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

use crate::{Length, Period, Rule, Time, retry_after_seconds};

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// What follows "per", such as `minute` or `6 hours`.
pub(crate) fn period(period: Period) -> String {
    let label = period.to_string();
    if !label.starts_with(|first: char| first.is_ascii_digit()) {
        return label;
    }
    let seconds = period.seconds();
    let units = [(DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes")];
    let whole = units.into_iter().find(|(length, _)| seconds.is_multiple_of(*length));
    let (length, name) = whole.unwrap_or((1, "seconds"));
    format!("{} {name}", seconds / length)
}

/// When to come back. A wait of over ten minutes comes with its date.
pub(crate) fn retry(wait: Duration, now: Time, rule: &Rule) -> String {
    let seconds = retry_after_seconds(wait);
    let nearest = |unit: u64| seconds.saturating_add(unit / 2) / unit;
    let date = || date(now + Length::from(wait), rule);
    if seconds <= 2 * MINUTE {
        format!("retry in {seconds}s")
    } else if seconds <= 10 * MINUTE {
        format!("retry in {} minutes", seconds.div_ceil(MINUTE))
    } else if seconds < 2 * HOUR {
        format!("retry in {} minutes, on {}", seconds.div_ceil(MINUTE), date())
    } else if seconds < 2 * DAY {
        format!("retry in {} hours, on {}", nearest(HOUR), date())
    } else {
        format!("retry in {} days, on {}", nearest(DAY), date())
    }
}

/// Such as `1 February 2027 at 00:00 CET`: in the rule's zone, and never before the moment.
pub(crate) fn date(moment: Time, rule: &Rule) -> String {
    let zone = rule.spec().time_zone.as_deref().and_then(|name| TimeZone::get(name).ok());
    let moment = Timestamp::from(moment);
    let next_minute = TimestampRound::new().smallest(Unit::Minute).mode(RoundMode::Ceil);
    let shown = moment.round(next_minute).unwrap_or(moment);
    shown
        .to_zoned_datetime(zone.unwrap_or(TimeZone::UTC))
        .strftime("%-d %B %Y at %H:%M %Z")
        .to_string()
}
