//! JSON Schemas of the types whose written form is not that of their fields.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{Period, Rule, RuleSpec, Tolerance};

impl JsonSchema for Rule {
    fn schema_name() -> Cow<'static, str> {
        "Rule".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        RuleSpec::json_schema(generator)
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "integer"],
            "minimum": 0,
            "description": "A named period, a number of seconds, or a duration such as 5m.",
            "examples": ["minute", "second", "hour", "day", "week", "month", "concurrent", 300],
        })
    }
}

impl JsonSchema for Tolerance {
    fn schema_name() -> Cow<'static, str> {
        "Tolerance".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "number"],
            "minimum": 0,
            "exclusiveMaximum": 1,
            "description": "How far several instances may together pass a limit.",
            "examples": ["5%", 0, "unbounded"],
        })
    }
}
