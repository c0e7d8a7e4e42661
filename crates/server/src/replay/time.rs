//! Moments as logs write them.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, civil};
use tokenweir::{Nanos, SECOND};

use super::row::Notation;
use super::unit::Unit;
use crate::number;

/// In 2286, when Unix seconds get an eleventh digit.
const END: Nanos = 10_000_000_000 * SECOND;

/// The formats within a group can be mistaken for each other.
const DATES: &[&[&str]] = &[
    &["%Y-%m-%d"],
    &["%Y/%m/%d"],
    &["%d.%m.%Y"],
    &["%d/%m/%Y", "%m/%d/%Y"],
    &["%d-%m-%Y", "%m-%d-%Y"],
    &["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d/%b/%Y"],
    &["%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"],
    &["%Y.%m.%d"],
    &["%d/%m/%y", "%m/%d/%y", "%y/%m/%d"],
    &["%d.%m.%y", "%d-%b-%y"],
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// Unix time or a date-time, in UTC unless it says otherwise.
#[inline]
pub fn moment(value: &[u8], notation: Notation) -> Result<Nanos, &'static str> {
    let nanos = if let Some(format) = notation.time_format {
        formatted(format, value).ok_or("does not fit --time-format")?.as_nanosecond()
    } else if let Some(timestamp) = iso(value) {
        timestamp.as_nanosecond()
    } else if is_rounded(value) {
        return Err("was rounded by a spreadsheet; export the column with all its digits");
    } else if let Some(number) = number::billionths(value, notation.comma)? {
        unix(number / notation.time_unit.map_or(1, Unit::per_second))
    } else {
        spelled(str::from_utf8(value).unwrap_or_default().trim())?.as_nanosecond()
    };
    Nanos::try_from(nanos).ok().filter(|nanos| *nanos < END).ok_or(
        "is not from 1970 to 2286; write Unix seconds or 2025-01-31T12:00:00Z, or use --time-format \
         or --time-unit",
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

/// Whether this is a time of day with no date.
pub fn is_clock(value: &[u8]) -> bool {
    matches!(value.trim_ascii_start(), [_, b':', ..] | [_, _, b':', ..])
}

/// Whether a spreadsheet has cut a Unix time down to six digits, as in `1.74195E+12`.
fn is_rounded(value: &[u8]) -> bool {
    matches!(value, [_, b'.' | b',', digits @ .., b'E', b'+', b'0', b'9']
        | [_, b'.' | b',', digits @ .., b'E', b'+', b'1', _] if digits.len() <= 5)
}

#[cold]
fn spelled(text: &str) -> Result<Timestamp, &'static str> {
    if is_clock(text.as_bytes()) {
        return Err("has no date; put one before it, or in a column named date");
    }
    let tidy = tidy(text);
    for formats in DATES {
        let mut readings = formats.iter().filter_map(|format| dated(format, &tidy));
        match readings.next() {
            Some(one) if readings.all(|other| other == one) => return Ok(one),
            Some(_) => {
                return Err("could have its day, month and year in more than one order; \
                            say which, as in --time-format '%d/%m/%Y %H:%M:%S'");
            }
            None => {}
        }
    }
    jiff::fmt::rfc2822::parse(text).map(|zoned| zoned.timestamp()).map_err(
        |_| "is not a time; write Unix seconds or 2025-01-31T12:00:00Z, or use --time-format",
    )
}

/// The date, the time of day and the offset, in that order and with no other words.
fn tidy(text: &str) -> String {
    // JavaScript names the zone after the offset.
    let text = text
        .split_once(" (")
        .map(|parts| parts.0)
        .filter(|rest| rest.contains("GMT"))
        .unwrap_or(text);
    let is_weekday = |word: &str| {
        word.get(..3)
            .is_some_and(|start| WEEKDAYS.iter().any(|day| start.eq_ignore_ascii_case(day)))
    };
    let mut words: Vec<_> =
        text.split_whitespace().filter(|word| !matches!(*word, "at" | "@")).collect();
    if words.first().is_some_and(|word| is_weekday(word)) {
        words.remove(0);
    }
    // C's `ctime`, `date` and Git put the year after the time.
    if words.get(2).is_some_and(|word| is_clock(word.as_bytes()))
        && let Some(year) =
            words[2..].iter().position(|word| word.parse::<u16>().is_ok() && word.len() == 4)
    {
        words[2..=2 + year].rotate_right(1);
    }
    words.join(" ")
}

/// A date in this format, and perhaps a time of day and an offset.
fn dated(format: &str, text: &str) -> Option<Timestamp> {
    let (date, rest) = prefix(format, text)?;
    // `%Y` takes two digits too, and `%y` the first two of four.
    if date.year()? < 1000 || rest.starts_with(|next: char| next.is_ascii_digit()) {
        return None;
    }
    let rest = rest.trim_start_matches([' ', 'T', ',', ':']);
    let (time, rest) = match CLOCKS.into_iter().find_map(|clock| prefix(clock, rest)) {
        Some((time, rest)) => (time.to_time().ok()?, rest),
        None => (civil::Time::midnight(), rest),
    };
    let rest =
        rest.trim().trim_end_matches("UTC").trim_start_matches("UTC").trim_start_matches("GMT");
    let offset = match rest.trim() {
        "" | "Z" => Offset::UTC,
        hours if hours.len() == 2 && hours.starts_with(['+', '-']) => {
            Offset::from_hours(hours.parse().ok()?).ok()?
        }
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
