//! What a call used, as a program tells it: by counts, or by its provider's answer.

use pyo3::prelude::*;
use serde::Serialize;
use serde_json::Value;
use tokenweir::dollars;
use tokenweir::pricing::Bill;
use tokenweir_server::embedded;
use tokenweir_usage::{Meter, Operation, Report};

use crate::arguments::wrong_value;

/// The fields of the API's `settle`.
#[derive(Debug, Default, Serialize)]
pub struct Used {
    pub report: Report,
    /// The model to price by, if the request's is not the one.
    pub model: String,
    /// In nano-dollars.
    #[serde(serialize_with = "as_dollars")]
    pub cost: Option<u64>,
    /// False if no provider has served the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served: Option<bool>,
}

impl Used {
    /// What a call is charged that never tells.
    pub fn input(tokens: u64) -> Self {
        let usage = tokenweir_usage::Usage::new(tokens, 0);
        Self { report: Report { estimated: true, ..usage.into() }, ..Self::default() }
    }

    pub fn unserved() -> Self {
        Self { served: Some(false), ..Self::default() }
    }

    pub fn bill(&self) -> Bill<'_> {
        embedded::bill(&self.report, self.cost).model(&self.model)
    }
}

fn as_dollars<S: serde::Serializer>(cost: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    cost.map(dollars).serialize(serializer)
}

/// Reads an SDK's answer, the usage object within one, or either as a dict.
pub fn report_of(answer: &Bound<'_, PyAny>, input_estimate: u64) -> PyResult<Report> {
    let plain = answer.py().import("tokenweir._plain")?;
    let json: String = plain.call_method1("answer_as_json", (answer,))?.extract()?;
    let answer: Value =
        serde_json::from_str(&json).map_err(|error| wrong_value("answer", error))?;
    let read_usage =
        |usage| Report::from_usage_object(usage).map_err(|why| wrong_value("usage", why));
    if let Some(usage) =
        [&answer["usage"], &answer["usageMetadata"]].into_iter().find(|it| !it.is_null())
    {
        // The meter would put an estimate in the place of a wrong count.
        read_usage(usage)?;
    }
    let mut meter = Meter::new(operation_of(&answer), input_estimate, "application/json");
    meter.feed(json.as_bytes());
    meter.finish();
    let report = meter.report();
    let progress = meter.progress();
    if !report.estimated || progress.has_input_count || progress.shown_tokens > 0 {
        return Ok(report);
    }
    Report::from_usage_object(&answer).map_err(|why| match why {
        tokenweir_usage::UsageError::NoCounts => wrong_value("answer", "tells no usage"),
        _ => wrong_value("usage", why),
    })
}

/// The meter tells all others apart by their fields.
fn operation_of(answer: &Value) -> Operation {
    match answer["object"].as_str() {
        Some("list") => Operation::Embeddings,
        None if answer["data"].is_array() => Operation::Images,
        _ => Operation::Chat,
    }
}

/// The `report` of the API's `record`, as JSON.
#[pyfunction]
pub fn read_answer(answer: &Bound<'_, PyAny>) -> PyResult<String> {
    serde_json::to_string(&report_of(answer, 0)?).map_err(|error| wrong_value("answer", error))
}
