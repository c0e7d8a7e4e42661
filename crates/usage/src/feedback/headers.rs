//! The headers in which providers state their limits, and when to try again.

use std::time::{Duration, SystemTime};

use super::{DAY, LimitUnit, Limits, MINUTE, StatedLimit, durations};

const SECOND: Duration = Duration::from_secs(1);

/// More than any provider allows, and little enough to count exactly in a float.
const LIMIT_MAX: u64 = 1_000_000_000_000_000;

/// The texts of the headers that speak of limits.
#[derive(Debug, Default)]
pub struct LimitHeaders<'a> {
    by_unit: [Fields<'a>; LimitUnit::ALL.len()],
    retry_after: Option<&'a str>,
    retry_after_ms: Option<&'a str>,
}

/// The headers of one limit.
#[derive(Debug, Default)]
struct Fields<'a> {
    limit: Option<&'a str>,
    remaining: Option<&'a str>,
    reset: Option<&'a str>,
    period: Option<&'a str>,
    /// Whether one of them came twice, with different values.
    is_ambiguous: bool,
}

impl<'a> LimitHeaders<'a> {
    pub fn find<V: AsRef<[u8]> + ?Sized + 'a>(
        headers: impl IntoIterator<Item = (&'a str, &'a V)>,
    ) -> Self {
        let mut found = Self::default();
        for (name, value) in headers {
            let text = || str::from_utf8(value.as_ref()).unwrap_or_default().trim();
            if let Some((unit, field)) = split_name(name) {
                found.by_unit[unit as usize].set(field, text());
            } else if name == "retry-after" {
                found.retry_after = Some(text());
            } else if name == "retry-after-ms" {
                found.retry_after_ms = Some(text());
            }
        }
        found
    }

    pub fn limits(&self, sent_at: SystemTime) -> Limits {
        self.by_unit.each_ref().map(|fields| fields.read(sent_at))
    }

    pub fn retry_after(&self, sent_at: SystemTime) -> Option<Duration> {
        let of_millis = |text| Some(durations::parse(text)? / 1_000);
        let of_date =
            |text| durations::until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp(), sent_at);
        self.retry_after_ms
            .and_then(of_millis)
            .or_else(|| self.retry_after.and_then(durations::parse))
            .or_else(|| self.retry_after.and_then(of_date))
    }
}

/// The unit and the field that a header's name holds, if it is that of a limit.
fn split_name(name: &str) -> Option<(LimitUnit, &str)> {
    let (unit, field) = match name.strip_prefix("x-ratelimit-") {
        Some(rest) => rest.split_once('-').map(|(field, unit)| (unit, field))?,
        None => name.strip_prefix("anthropic-ratelimit-")?.rsplit_once('-')?,
    };
    let unit = match unit {
        "requests" | "req-minute" => LimitUnit::Requests,
        "tokens" | "tokens-minute" => LimitUnit::Tokens,
        "input-tokens" => LimitUnit::InputTokens,
        "output-tokens" => LimitUnit::OutputTokens,
        "project-tokens" => LimitUnit::ProjectTokens,
        _ => return None,
    };
    Some((unit, field))
}

impl<'a> Fields<'a> {
    fn set(&mut self, field: &str, text: &'a str) {
        let place = match field {
            "limit" => &mut self.limit,
            "remaining" => &mut self.remaining,
            "reset" => &mut self.reset,
            "renewalperiod" => &mut self.period,
            _ => return,
        };
        self.is_ambiguous |= place.replace(text).is_some_and(|earlier| earlier != text);
    }

    fn read(&self, sent_at: SystemTime) -> Option<StatedLimit> {
        let limit = self.limit?.parse().ok().filter(|limit| (1..=LIMIT_MAX).contains(limit))?;
        let remaining = self.remaining?.parse().ok().filter(|remaining| *remaining <= limit)?;
        let mut stated = StatedLimit { limit, remaining, reset: None, period: None };
        if let Some(text) = self.period {
            stated.period = Some(durations::parse(text).filter(|period| !period.is_zero())?);
        }
        match self.reset.map(|text| (text, durations::parse(text))) {
            None => stated.period = stated.period.or(Some(MINUTE)),
            Some((_, Some(reset))) => stated.reset = Some(reset),
            Some((date, None)) => stated = with_dated_reset(stated, date.parse().ok()?, sent_at),
        }
        let is_sane = [stated.reset, stated.period].into_iter().flatten().all(|time| time <= DAY);
        (is_sane && !self.is_ambiguous).then_some(stated)
    }
}

/// Anthropic's dates are too coarse to tell the period by. It is a minute, unless the date shows
/// that it is far shorter.
fn with_dated_reset(
    stated: StatedLimit,
    date: jiff::Timestamp,
    sent_at: SystemTime,
) -> StatedLimit {
    let whole_seconds = |reset: Duration| Duration::from_secs_f64(reset.as_secs_f64().ceil());
    let reset = durations::until(date, sent_at).map(whole_seconds);
    let share_used = 1.0 - stated.remaining as f64 / stated.limit as f64;
    let is_far_shorter = reset
        .is_some_and(|reset| reset.as_secs_f64() + 1.0 < share_used * MINUTE.as_secs_f64() / 3.0);
    let period = match reset.filter(|_| is_far_shorter) {
        None => Some(MINUTE),
        // The date is rounded up, and so is the time until then.
        Some(reset) => (reset <= 2 * SECOND).then_some(SECOND),
    };
    StatedLimit { reset, period, ..stated }
}
