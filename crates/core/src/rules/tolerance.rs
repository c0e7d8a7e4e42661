//! How far several instances may together pass a limit.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::scalar;

const MILLION: u32 = 1_000_000;

/// How far several instances may together pass a limit.
///
/// The less it is, the more requests wait for a round trip to the store. The default is 5%.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    /// This share of the limit.
    PartsPerMillion(u32),
    /// No request waits, and a burst on N instances can take N times the limit.
    Unbounded,
}

impl Tolerance {
    /// No overshoot at all.
    pub const EXACT: Self = Self::PartsPerMillion(0);

    /// So many hundredths of the limit.
    pub const fn percent(percent: u32) -> Self {
        Self::PartsPerMillion(percent.saturating_mul(MILLION / 100))
    }

    /// Whether its text can be read again.
    pub(super) fn is_valid(self) -> bool {
        !matches!(self, Self::PartsPerMillion(parts) if parts > MILLION)
    }

    /// The overshoot allowed on a limit, if it is bounded.
    pub(crate) fn of(self, limit: u64) -> Option<u64> {
        let Self::PartsPerMillion(parts) = self else { return None };
        Some(crate::windows::scale(limit, parts.into(), MILLION.into()))
    }
}

impl Default for Tolerance {
    fn default() -> Self {
        Self::percent(5)
    }
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("unbounded") {
            return Ok(Self::Unbounded);
        }
        let number = |text: &str| text.trim().parse::<f64>().ok();
        let share = match text.strip_suffix('%') {
            Some(percent) => number(percent).map(|percent| percent / 100.0),
            // A bare 5 could be five requests, 5% or 500%.
            None => number(text).filter(|share| *share < 1.0),
        };
        match share.filter(|share| (0.0..=1.0).contains(share)) {
            Some(share) => Ok(Self::PartsPerMillion((share * f64::from(MILLION)).round() as u32)),
            None => Err(format!(
                "invalid tolerance {text:.40?}; write 0, a share up to 100% such as 5%, or unbounded"
            )),
        }
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PartsPerMillion(parts) => write!(f, "{}%", f64::from(*parts) / 10_000.0),
            Self::Unbounded => f.write_str("unbounded"),
        }
    }
}

impl Serialize for Tolerance {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Tolerance {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar::parse(deserializer, "a tolerance such as 5%, 0 or unbounded")
    }
}
