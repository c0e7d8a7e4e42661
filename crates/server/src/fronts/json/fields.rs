//! Kinds of field that several calls share.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde::de::{Deserializer, Error};
use tokenweir::{MAX_COUNT, MAX_LEASE, nano_dollars};

use crate::call::{DEFAULT_LEASE, LEASES, Seconds, WAITS};

/// Text that is borrowed from the body unless it has escapes. Serde copies an `Option<Cow>`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A name that is left out is empty.
pub fn text<'a>(field: &'a Option<Text>) -> &'a str {
    field.as_ref().map_or("", |text| &text.0)
}

/// Defines a call's fields after the subjects. Serde's `flatten` would let unknown fields through.
macro_rules! with_subjects {
    ($(#[$meta:meta])* struct $name:ident<$life:lifetime> { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
        pub(super) struct $name<$life> {
            /// Who is calling, such as `/team/alpha/alice`.
            user_path: Option<$crate::fronts::json::fields::Text<$life>>,
            /// The provider that serves the call.
            provider: Option<$crate::fronts::json::fields::Text<$life>>,
            /// `model` or `provider/model`.
            model: Option<$crate::fronts::json::fields::Text<$life>>,
            /// The kind of request. It needs a `caller`.
            category: Option<$crate::fronts::json::fields::Text<$life>>,
            /// Whose counters a category rule uses.
            caller: Option<$crate::fronts::json::fields::Text<$life>>,
            /// Picks other caps in the rules that name it.
            plan: Option<$crate::fronts::json::fields::Text<$life>>,
            /// The day on which the customer's monthly windows begin.
            billing_day: Option<tokenweir::BillingDay>,
            $($fields)*
        }

        impl $name<'_> {
            fn subjects(&self) -> tokenweir::Subjects<'_> {
                use $crate::fronts::json::fields::text;
                tokenweir::Subjects {
                    user_path: text(&self.user_path),
                    provider: text(&self.provider),
                    model: text(&self.model),
                    category: text(&self.category),
                    caller: text(&self.caller),
                    plan: text(&self.plan),
                    billing_day: self.billing_day,
                    key: "",
                }
            }
        }
    };
}
pub(crate) use with_subjects;

/// Reads a number that `convert` accepts. Null, as many clients write an unset field, is none.
fn number<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    convert: impl FnOnce(serde_json::Number) -> Option<T>,
) -> Result<Option<T>, D::Error> {
    let number = Option::<serde_json::Number>::deserialize(deserializer)?;
    let refuse = || Error::custom(format!("must be {expected}"));
    number.map(|number| convert(number).ok_or_else(refuse)).transpose()
}

/// A count from 0 to 2^53, also when it is written as `100.0`.
pub fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    optional_count(deserializer).map(Option::unwrap_or_default)
}

/// The same, where a count that is left out differs from zero.
pub fn optional_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    number(deserializer, "a whole number from 0 to 2^53", |number| {
        let whole = || number.as_f64().filter(|float| *float >= 0.0 && float.fract() == 0.0);
        number.as_u64().or_else(|| Some(whole()? as u64)).filter(|count| *count <= MAX_COUNT)
    })
}

/// US dollars, as nano-dollars.
pub fn dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    number(deserializer, "US dollars, from 0 to 9 billion", |number| nano_dollars(number.as_f64()?))
}

pub fn wait<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    seconds(deserializer, WAITS).map(Option::unwrap_or_default)
}

pub fn lease<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Ok(seconds(deserializer, LEASES)?.unwrap_or(DEFAULT_LEASE))
}

pub fn default_lease() -> Duration {
    DEFAULT_LEASE
}

pub fn describe_wait(schema: &mut Schema) {
    describe_seconds(schema, "minimum", Duration::ZERO);
}

pub fn describe_lease(schema: &mut Schema) {
    describe_seconds(schema, "exclusiveMinimum", DEFAULT_LEASE);
}

fn describe_seconds(schema: &mut Schema, floor: &str, default: Duration) {
    for (keyword, time) in [(floor, Duration::ZERO), ("maximum", MAX_LEASE), ("default", default)] {
        schema.insert(keyword.into(), time.as_secs().into());
    }
}

fn seconds<'de, D: Deserializer<'de>>(
    input: D,
    bounds: Seconds,
) -> Result<Option<Duration>, D::Error> {
    number(input, bounds.expected, |number| bounds.check(number.as_f64()?))
}
