//! Moments as logs write them.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, civil};
use tokenweir::{Nanos, SECOND};

use super::number;
use super::row::Notation;

/// In 2286, when Unix seconds get an eleventh digit.
const END: Nanos = 10_000_000_000 * SECOND;

const DATES: [&str; 9] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%d/%b/%Y",
    "%b %d, %Y",
    "%d %B %Y",
    "%B %d, %Y",
];
const DAY_OR_MONTH_FIRST: [[&str; 2]; 2] = [["%d/%m/%Y", "%m/%d/%Y"], ["%d-%m-%Y", "%m-%d-%Y"]];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// Unix time or a date-time, in UTC unless it says otherwise.
#[inline]
pub fn moment(value: &[u8], notation: Notation, per_second: u128) -> Result<Nanos, &'static str> {
    let nanos = if let Some(format) = notation.time_format {
        formatted(format, value).ok_or("does not fit --time-format")?.as_nanosecond()
    } else if let Some(timestamp) = iso(value) {
        timestamp.as_nanosecond()
    } else if let Some(number) = number::billionths(value, notation.comma)? {
        unix(number / per_second)
    } else {
        spelled(str::from_utf8(value).unwrap_or_default().trim())?.as_nanosecond()
    };
    Nanos::try_from(nanos).ok().filter(|nanos| *nanos < END).ok_or(
        "is not from 1970 to 2286; write Unix seconds or 2025-01-31T12:00:00Z, or use --time-format",
    )
}

/// Since 2001, milli-, micro- and nanoseconds have 13, 16 and 19 digits.
#[inline]
fn unix(billionths: u128) -> i128 {
    let nanos = match billionths.checked_ilog10().unwrap_or(0).saturating_sub(8) {
        13 => billionths / 1_000,
        16 => billionths / 1_000_000,
        19 => billionths / 1_000_000_000,
        _ => billionths,
    };
    nanos.try_into().unwrap_or(i128::MAX)
}

#[inline]
fn iso(value: &[u8]) -> Option<Timestamp> {
    // A failure allocates, so numbers are not tried.
    if value.get(4) != Some(&b'-') && value.get(8) != Some(&b'T') {
        return None;
    }
    let pieces = Pieces::parse(value).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(civil).ok(),
        None => pieces.to_time_zone().ok()?.unwrap_or(TimeZone::UTC).to_timestamp(civil).ok(),
    }
}

fn formatted(format: &str, value: &[u8]) -> Option<Timestamp> {
    let mut parts = BrokenDownTime::parse(format, value).ok()?;
    if let (Some(zone), None) = (parts.iana_time_zone(), parts.offset()) {
        return TimeZone::get(zone).ok()?.to_timestamp(parts.to_datetime().ok()?).ok();
    }
    parts.set_offset(parts.offset().or(Some(Offset::UTC)));
    parts.to_timestamp().ok()
}

fn spelled(text: &str) -> Result<Timestamp, &'static str> {
    if let Some(timestamp) = DATES.into_iter().find_map(|date| dated(date, text)) {
        return Ok(timestamp);
    }
    for formats in DAY_OR_MONTH_FIRST {
        match formats.map(|date| dated(date, text)) {
            [Some(one), Some(other)] if one != other => {
                return Err("could have the day or the month first; \
                            say which, as in --time-format '%d/%m/%Y %H:%M:%S'");
            }
            [Some(timestamp), _] | [_, Some(timestamp)] => return Ok(timestamp),
            [None, None] => {}
        }
    }
    jiff::fmt::rfc2822::parse(text).map(|zoned| zoned.timestamp()).map_err(
        |_| "is not a time; write Unix seconds or 2025-01-31T12:00:00Z, or use --time-format",
    )
}

/// A date in this format, and perhaps a time of day and an offset.
fn dated(format: &str, text: &str) -> Option<Timestamp> {
    let (date, rest) = prefix(format, text)?;
    let rest = rest.trim_start_matches([' ', 'T', ',', ':']);
    let (time, rest) = match CLOCKS.into_iter().find_map(|clock| prefix(clock, rest)) {
        Some((time, rest)) => (time.to_time().ok()?, rest),
        None => (civil::Time::midnight(), rest),
    };
    let offset = match rest.trim().trim_end_matches("UTC").trim() {
        "" | "Z" | "GMT" => Offset::UTC,
        offset => ["%z", "%:z", "%:::z"]
            .into_iter()
            .find_map(|format| BrokenDownTime::parse(format, offset).ok()?.offset())?,
    };
    offset.to_timestamp(date.to_date().ok()?.to_datetime(time)).ok()
}

fn prefix<'a>(format: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    Some((parts, text.get(length..)?))
}
