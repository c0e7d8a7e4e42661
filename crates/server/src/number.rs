//! Numbers as programs and people write them, read exactly.

use jiff::SignedDuration;
use tokenweir::{MAX_COUNT, Nanos, SECOND};

const BILLION: u128 = SECOND as u128;
const MAX_SECONDS: u128 = 366 * 24 * 3600;
const MAX_DOLLARS: u128 = 9_000_000_000;
pub const AMBIGUOUS: &str = "could have decimals or thousands; \
                         write it with no thousands separator, and a point before any decimals";

/// What the comma of `1,234` is. Other numbers tell by themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comma {
    Thousands,
    Decimal,
    Unknown,
}

#[inline]
pub fn count(value: &[u8]) -> Result<u64, &'static str> {
    const EXPECTED: &str = "must be a whole number from 0 to 2^53";
    if let Some(count) = digits(value).filter(|count| *count <= MAX_COUNT) {
        return Ok(count);
    }
    if str::from_utf8(value).is_ok_and(|text| has_one_group(text, '.')) {
        return Err(AMBIGUOUS);
    }
    let count = billionths(value, Comma::Thousands)?.filter(|count| count % BILLION == 0);
    let count = count.map(|count| count / BILLION).filter(|count| *count <= MAX_COUNT.into());
    count.map(|count| count as u64).ok_or(EXPECTED)
}

/// A number of units, of which a second has `per_second`, or a duration such as `250ms`.
#[inline]
pub fn seconds(value: &[u8], comma: Comma, per_second: u128) -> Result<Nanos, &'static str> {
    let with_unit = || {
        let duration: SignedDuration = str::from_utf8(value).ok()?.parse().ok()?;
        duration.as_nanos().try_into().ok()
    };
    let nanos = billionths(value, comma)?.map(|units| units / per_second).or_else(with_unit);
    let nanos = nanos.filter(|nanos| *nanos <= MAX_SECONDS * BILLION);
    nanos.map(|nanos| nanos as u64).ok_or("must be seconds, from 0 to a year, such as 1.5")
}

/// US dollars, as nano-dollars.
pub fn dollars(value: &[u8], comma: Comma) -> Result<u64, &'static str> {
    let nanos = billionths(value.strip_prefix(b"$").unwrap_or(value), comma)?;
    let nanos = nanos.filter(|nanos| *nanos <= MAX_DOLLARS * BILLION);
    nanos.map(|nanos| nanos as u64).ok_or("must be US dollars, from 0 to 9 billion, such as 0.25")
}

/// A number of zero or more, times a billion, or `None` if it is no such number.
///
/// A float would lose the end of a Unix time, and with it the order of one moment's events.
#[inline]
pub fn billionths(value: &[u8], comma: Comma) -> Result<Option<u128>, &'static str> {
    match plain(value) {
        Some(number) => Ok(Some(number)),
        None => str::from_utf8(value).map_or(Ok(None), |text| spelled(text.trim(), comma)),
    }
}

#[inline]
fn digits(value: &[u8]) -> Option<u64> {
    let digit = |number: u64, byte: &u8| {
        byte.is_ascii_digit().then(|| number * 10 + u64::from(byte - b'0'))
    };
    (1..=19).contains(&value.len()).then(|| value.iter().try_fold(0, digit))?
}

/// Digits, with or without a point among them.
#[inline]
fn plain(value: &[u8]) -> Option<u128> {
    let point = value.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(value.len());
    let (whole, fraction) = match value.split_at(point) {
        (whole, [] | [b'.']) => return Some(u128::from(digits(whole)?) * BILLION),
        ([], [b'.', fraction @ ..]) => (0, fraction),
        (whole, [b'.', fraction @ ..]) => (digits(whole)?, fraction),
        _ => return None,
    };
    let (kept, rest) = fraction.split_at(fraction.len().min(9));
    let rounding = u64::from(rest.first().is_some_and(|digit| *digit >= b'5'));
    let fraction = digits(kept)? * 10_u64.pow(9 - kept.len() as u32) + rounding;
    rest.iter().all(u8::is_ascii_digit).then(|| u128::from(whole) * BILLION + u128::from(fraction))
}

/// A number with an exponent, a decimal comma or grouped digits.
fn spelled(text: &str, comma: Comma) -> Result<Option<u128>, &'static str> {
    if let Some((mantissa, exponent)) = text.split_once(['e', 'E']) {
        return Ok(exponent.parse().ok().and_then(|exponent| scaled(mantissa, exponent)));
    }
    let is_comma_decimal = match (text.rfind(','), text.rfind('.')) {
        (None, _) => false,
        (Some(comma), Some(point)) => comma > point,
        _ if !is_grouped(text, ',') => true,
        _ if !has_one_group(text, ',') => false,
        _ if comma == Comma::Unknown => return Err(AMBIGUOUS),
        _ => comma == Comma::Decimal,
    };
    let (whole, fraction) = match text.rsplit_once(if is_comma_decimal { ',' } else { '.' }) {
        Some(parts) if !is_grouped(text, '.') => parts,
        _ => (text, ""),
    };
    let separators = [',', '.', '_', '\'', '’', ' ', '\u{A0}', '\u{202F}'];
    let whole = match separators.into_iter().find(|separator| is_grouped(whole, *separator)) {
        Some(separator) => whole.split(separator).try_fold(0_u64, |number, group| {
            number.checked_mul(1000)?.checked_add(digits(group.as_bytes())?)
        }),
        None => digits(whole.as_bytes()),
    };
    Ok(whole.and_then(|whole| shifted(whole.into(), fraction, 0)))
}

fn scaled(mantissa: &str, exponent: i8) -> Option<u128> {
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    shifted(digits(whole.as_bytes())?.into(), fraction, exponent)
}

/// `whole.fraction` times ten to the power of `exponent`, in billionths.
fn shifted(whole: u128, fraction: &str, exponent: i8) -> Option<u128> {
    let append =
        |number: u128, digit: char| number.checked_mul(10)?.checked_add(digit.to_digit(10)?.into());
    let number = fraction.chars().try_fold(whole, append)?;
    let shift = 9 + i32::from(exponent) - i32::try_from(fraction.len()).ok()?;
    match 10_u128.checked_pow(shift.unsigned_abs()) {
        power if shift >= 0 => number.checked_mul(power?),
        power => Some(power.map_or(0, |power| number.saturating_add(power / 2) / power)),
    }
}

/// Whether this is like `1,234`, whose `separator` may as well come before decimals.
pub fn has_one_group(text: &str, separator: char) -> bool {
    text.len() <= "999,999".len() && is_grouped(text, separator)
}

/// Whether this is a whole number with `separator` between its thousands.
fn is_grouped(text: &str, separator: char) -> bool {
    let is_group = |group: &str, shortest| {
        (shortest..=3).contains(&group.len()) && digits(group.as_bytes()).is_some()
    };
    text.split_once(separator).is_some_and(|(first, rest)| {
        is_group(first, 1)
            && !first.starts_with('0')
            && rest.split(separator).all(|group| is_group(group, 3))
    })
}

#[cfg(test)]
mod tests {
    use tokenweir_fuzz::{generate, mutate};

    use super::*;

    fn grouped(number: u64, separator: &str) -> String {
        match number / 1000 {
            0 => number.to_string(),
            thousands => {
                format!("{}{separator}{:03}", grouped(thousands, separator), number % 1000)
            }
        }
    }

    #[test]
    fn a_number_in_any_style_is_exact_or_called_ambiguous() {
        let styles = [("", "."), (",", "."), ("_", "."), ("'", "."), (".", ","), ("\u{202F}", ",")];
        generate(5000, |rng| {
            let (most, (thousands, point)) =
                (10_u64.pow(rng.u32(1..10)), rng.choice(styles).unwrap());
            let whole = rng.u64(..most);
            let places = rng.u32(1..10);
            let text = grouped(whole, thousands);
            let expected = if has_one_group(&text, '.') { Err(AMBIGUOUS) } else { Ok(whole) };
            assert_eq!(count(text.as_bytes()), expected, "{text}");

            let fraction = rng.u64(..10_u64.pow(places));
            let text = format!("{text}{point}{fraction:0width$}", width = places as usize);
            let nanos = whole * SECOND + fraction * 10_u64.pow(9 - places);
            let expected = if has_one_group(&text, ',') { Err(AMBIGUOUS) } else { Ok(nanos) };
            assert_eq!(dollars(text.as_bytes(), Comma::Unknown), expected, "{text}");
        });
    }

    #[test]
    fn what_is_also_a_float_has_its_value() {
        let examples =
            ["1234.5", "0.000000001", "4.9E+04", "15e-1", "1,234.50", "1.234.567", "1h 5s"];
        mutate(&examples, 10_000, |text| {
            let _ = (count(text), seconds(text, Comma::Decimal, 1000));
            let float = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
            let (Ok(Some(ours)), Some(float)) = (billionths(text, Comma::Unknown), float) else {
                return false;
            };
            assert!((ours as f64 - float * 1e9).abs() <= 0.5 + float * 1e-6, "{ours}");
            true
        });
    }
}
