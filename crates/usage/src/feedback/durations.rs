//! Lengths of time as providers write them.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;

/// Reads bare seconds such as `1.5`, or Go's form such as `6m0s` and `120ms`.
pub fn parse(text: &str) -> Option<Duration> {
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut rest = text;
    let mut seconds = 0.0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        seconds += number.parse::<f64>().ok()? * seconds_in(unit)?;
        if after.is_empty() {
            return Duration::try_from_secs_f64(seconds).ok();
        }
        rest = after;
    }
}

/// The time from `start` to a date, unless that lies before it.
pub fn until(date: Timestamp, start: SystemTime) -> Option<Duration> {
    date.duration_since(Timestamp::try_from(start).ok()?).try_into().ok()
}

fn seconds_in(unit: &str) -> Option<f64> {
    match unit {
        "h" => Some(3_600.0),
        "m" => Some(60.0),
        "s" | "" => Some(1.0),
        "ms" => Some(1e-3),
        "us" | "µs" => Some(1e-6),
        "ns" => Some(1e-9),
        _ => None,
    }
}
