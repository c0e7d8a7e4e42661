//! Caps as they are written: a number, or `unlimited`.

use std::fmt;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Weight;

/// Lifts a cap on requests or tokens, in an override or a plan. For `max_cost` use [`f64::INFINITY`].
pub const UNLIMITED: u64 = u64::MAX;

const UNLIMITED_WORD: &str = "unlimited";

/// The caps of a plan. Those that it leaves out are the rule's own.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Caps {
    /// Caps requests in the period, or in flight.
    #[serde(with = "count")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Count>"))]
    pub max_requests: Option<u64>,
    /// Caps input and output tokens together.
    #[serde(with = "count")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Count>"))]
    pub max_tokens: Option<u64>,
    /// Caps input tokens.
    #[serde(with = "count")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Count>"))]
    pub max_input_tokens: Option<u64>,
    /// Caps output tokens.
    #[serde(with = "count")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Count>"))]
    pub max_output_tokens: Option<u64>,
    /// Caps spending, in US dollars.
    #[serde(with = "dollars")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Dollars>"))]
    pub max_cost: Option<f64>,
    /// A bucket's capacity.
    pub burst: Option<u64>,
    /// The share of a caller on this plan among its siblings, while they wait. The default is 1.
    pub weight: Option<Weight>,
}

impl Caps {
    /// These caps, with those of `base` where they leave one out.
    pub(super) fn or(self, base: Self) -> Self {
        // A burst belongs to the cap on requests, and must not move to another once that is lifted.
        let keeps_burst = self.max_requests != Some(UNLIMITED) || base.max_requests.is_none();
        Self {
            max_requests: self.max_requests.or(base.max_requests),
            max_tokens: self.max_tokens.or(base.max_tokens),
            max_input_tokens: self.max_input_tokens.or(base.max_input_tokens),
            max_output_tokens: self.max_output_tokens.or(base.max_output_tokens),
            max_cost: self.max_cost.or(base.max_cost),
            burst: self.burst.or(base.burst.filter(|_| keeps_burst)),
            weight: self.weight.or(base.weight),
        }
    }

    /// The four counts, each with its field's name.
    pub(super) fn counts(&self) -> [(&'static str, Option<u64>); 4] {
        [
            ("max_requests", self.max_requests),
            ("max_tokens", self.max_tokens),
            ("max_input_tokens", self.max_input_tokens),
            ("max_output_tokens", self.max_output_tokens),
        ]
    }

    /// The first field that says `unlimited`.
    pub(super) fn first_unlimited(&self) -> Option<&'static str> {
        let count = self.counts().into_iter().find(|(_, count)| *count == Some(UNLIMITED));
        let cost = (self.max_cost == Some(f64::INFINITY)).then_some("max_cost");
        count.map(|(field, _)| field).or(cost)
    }
}

/// Lists the caps for a log, such as `max_requests 5, max_cost 2.5`.
impl fmt::Display for Caps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show =
            |number: String, is_lifted| if is_lifted { UNLIMITED_WORD.into() } else { number };
        let weight = self.weight.map(|weight| weight.get().into());
        let counts = self.counts().into_iter().chain([("burst", self.burst), ("weight", weight)]);
        let counts = counts.map(|(field, count)| {
            (field, count.map(|count| show(count.to_string(), count == UNLIMITED)))
        });
        let cost = self.max_cost.map(|cost| show(cost.to_string(), cost.is_infinite()));
        let caps = counts.chain([("max_cost", cost)]);
        let caps: Vec<_> =
            caps.filter_map(|(field, cap)| Some(format!("{field} {}", cap?))).collect();
        f.write_str(&caps.join(", "))
    }
}

/// A cap on requests or tokens. A format that spells numbers in its own ways knows it by this name.
pub(crate) struct Count(u64);

/// A cap on cost. A format that spells numbers in its own ways knows it by this name.
pub(crate) struct Dollars(f64);

fn is_unlimited(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case(UNLIMITED_WORD)
}

struct CountVisitor;

impl<'de> Visitor<'de> for CountVisitor {
    type Value = Count;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a positive whole number, or unlimited")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, input: D) -> Result<Count, D::Error> {
        input.deserialize_any(self)
    }

    fn visit_u64<E: Error>(self, count: u64) -> Result<Count, E> {
        // The largest number is too large a cap, and is refused as such.
        Ok(Count(count.min(UNLIMITED - 1)))
    }

    fn visit_i64<E: Error>(self, count: i64) -> Result<Count, E> {
        let negative = |_| E::invalid_value(Unexpected::Signed(count), &self);
        u64::try_from(count).map(Count).map_err(negative)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Count, E> {
        let wrong = || E::invalid_type(Unexpected::Str(text), &self);
        is_unlimited(text).then_some(Count(UNLIMITED)).ok_or_else(wrong)
    }
}

struct DollarsVisitor;

impl<'de> Visitor<'de> for DollarsVisitor {
    type Value = Dollars;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a positive number of US dollars, or unlimited")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, input: D) -> Result<Dollars, D::Error> {
        input.deserialize_any(self)
    }

    fn visit_f64<E: Error>(self, dollars: f64) -> Result<Dollars, E> {
        Ok(Dollars(dollars))
    }

    fn visit_u64<E: Error>(self, dollars: u64) -> Result<Dollars, E> {
        Ok(Dollars(dollars as f64))
    }

    fn visit_i64<E: Error>(self, dollars: i64) -> Result<Dollars, E> {
        Ok(Dollars(dollars as f64))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Dollars, E> {
        let wrong = || E::invalid_type(Unexpected::Str(text), &self);
        is_unlimited(text).then_some(Dollars(f64::INFINITY)).ok_or_else(wrong)
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_newtype_struct("Count", CountVisitor)
    }
}

impl<'de> Deserialize<'de> for Dollars {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_newtype_struct("Dollars", DollarsVisitor)
    }
}

pub(super) mod count {
    use super::*;

    pub fn serialize<S: Serializer>(cap: &Option<u64>, output: S) -> Result<S::Ok, S::Error> {
        match cap {
            Some(UNLIMITED) => output.serialize_str(UNLIMITED_WORD),
            _ => cap.serialize(output),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
        Ok(Option::deserialize(input)?.map(|Count(count)| count))
    }
}

pub(super) mod dollars {
    use super::*;

    pub fn serialize<S: Serializer>(cap: &Option<f64>, output: S) -> Result<S::Ok, S::Error> {
        match cap {
            Some(f64::INFINITY) => output.serialize_str(UNLIMITED_WORD),
            _ => cap.serialize(output),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
        Ok(Option::deserialize(input)?.map(|Dollars(dollars)| dollars))
    }
}
