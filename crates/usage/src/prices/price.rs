//! A price that the user sets.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::PriceError;
use crate::Usage;

pub(super) const MILLION: u64 = 1_000_000;
/// A dollar for each token, far above any real price.
pub(super) const DOLLARS_MAX: f64 = 1e6;

/// A model's price in US dollars a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Price"))]
pub struct Price {
    /// Input that has no price of its own below.
    pub input: f64,
    /// Output, reasoning included.
    pub output: f64,
    /// Cache reads; `input` if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<f64>,
    /// Cache writes; `input` if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    /// Cache writes that last an hour; `cache_write` if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_1h: Option<f64>,
}

impl Price {
    /// A price with no separate cache rates.
    pub fn new(input: f64, output: f64) -> Self {
        Self { input, output, cache_read: None, cache_write: None, cache_write_1h: None }
    }

    pub(super) fn rates(&self) -> Result<Rates, PriceError> {
        let rate = |field: &'static str, dollars: f64| match dollars {
            0.0..=DOLLARS_MAX => Ok((dollars * 1e9).round() as u64),
            _ => Err(PriceError::Amount(field)),
        };
        let cache_write = self.cache_write.unwrap_or(self.input);
        Ok(Rates {
            input: rate("input", self.input)?,
            output: rate("output", self.output)?,
            cache_read: rate("cache_read", self.cache_read.unwrap_or(self.input))?,
            cache_write: rate("cache_write", cache_write)?,
            cache_write_1h: rate("cache_write_1h", self.cache_write_1h.unwrap_or(cache_write))?,
        })
    }
}

/// Checks the amounts, so that a parser can say where a wrong one stands.
impl<'de> Deserialize<'de> for Price {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let price = Self::deserialize(deserializer)?;
        price.rates().map(|_| price).map_err(de::Error::custom)
    }
}

impl Serialize for Price {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// A checked price, in nano-dollars a million tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Rates {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub cache_write_1h: u64,
}

impl Rates {
    /// Nano-dollars, rounded up so that a tiny call is not free.
    pub fn cost(&self, usage: &Usage) -> u64 {
        whole_nanos(self.millionths(usage) + u128::from(MILLION - 1))
    }

    /// The exact cost, in millionths of a nano-dollar.
    #[inline(always)]
    pub fn millionths(&self, usage: &Usage) -> u128 {
        let read = usage.cache_read_tokens.min(usage.input_tokens);
        let written = usage.cache_write_tokens.min(usage.input_tokens - read);
        let written_1h = usage.cache_write_1h_tokens.min(written);
        let part = |tokens: u64, rate: u64| u128::from(tokens) * u128::from(rate);
        part(usage.input_tokens - read - written, self.input)
            + part(read, self.cache_read)
            + part(written - written_1h, self.cache_write)
            + part(written_1h, self.cache_write_1h)
            + part(usage.output_tokens, self.output)
    }
}

/// Rounds millionths of a nano-dollar down.
#[inline(always)]
pub(super) fn whole_nanos(millionths: u128) -> u64 {
    // Nearly every sum fits 64 bits, which divide several times faster.
    match u64::try_from(millionths) {
        Ok(millionths) => millionths / MILLION,
        Err(_) => (millionths / u128::from(MILLION)).try_into().unwrap_or(u64::MAX),
    }
}
