//! A price that the user sets.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::PriceError;
use crate::Usage;

/// A dollar for each token, far above any real price.
const DOLLARS_MAX: f64 = 1e6;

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
#[derive(Debug, Clone, Copy)]
pub(super) struct Rates {
    input: u64,
    output: u64,
    cache_read: u64,
    cache_write: u64,
    cache_write_1h: u64,
}

impl Rates {
    /// Nano-dollars, rounded up so that a tiny call is not free.
    pub fn cost(&self, usage: &Usage) -> u64 {
        let read = usage.cache_read_tokens.min(usage.input_tokens);
        let written = usage.cache_write_tokens.min(usage.input_tokens - read);
        let written_1h = usage.cache_write_1h_tokens.min(written);
        let parts = [
            (usage.input_tokens - read - written, self.input),
            (read, self.cache_read),
            (written - written_1h, self.cache_write),
            (written_1h, self.cache_write_1h),
            (usage.output_tokens, self.output),
        ];
        let sum: u128 =
            parts.into_iter().map(|(tokens, rate)| u128::from(tokens) * u128::from(rate)).sum();
        sum.div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
    }
}
