//! Reads Python's arguments, with errors that name the one at fault.

use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};
use tokenweir::{MAX_COUNT, nano_dollars};

/// An argument that may be left out, or be `None`.
pub type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

#[inline]
pub fn text<'a>(field: &str, value: &'a Bound<'_, PyAny>) -> PyResult<&'a str> {
    let text = value.cast::<PyString>().map_err(|_| wrong_type(field, "a str", value))?;
    text.to_str().map_err(|_| wrong_value(field, "must be valid Unicode"))
}

/// A name that is left out is empty.
#[inline]
pub fn name<'a>(field: &str, value: Optional<'a, '_>) -> PyResult<&'a str> {
    value.map_or(Ok(""), |value| text(field, value))
}

/// A whole number, also when it is written as `100.0`.
#[inline]
pub fn count(field: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
    let count = match value.extract::<u64>() {
        Ok(count) if !value.is_instance_of::<PyBool>() => Some(count),
        _ => Some(number(field, value)?)
            .filter(|it| *it >= 0.0 && it.fract() == 0.0)
            .map(|it| it as u64),
    };
    let count = count.filter(|count| *count <= MAX_COUNT);
    count.ok_or_else(|| wrong_value(field, "must be a whole number from 0 to 2^53"))
}

#[inline]
pub fn optional_count(field: &str, value: Optional) -> PyResult<Option<u64>> {
    value.map(|value| count(field, value)).transpose()
}

/// US dollars, as nano-dollars.
pub fn dollars(field: &str, value: &Bound<'_, PyAny>) -> PyResult<u64> {
    nano_dollars(number(field, value)?)
        .ok_or_else(|| wrong_value(field, "must be US dollars, from 0 to 9 billion"))
}

/// A number of seconds, or a `timedelta`.
pub fn seconds(field: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    number(field, &value.call_method0("total_seconds").unwrap_or_else(|_| value.clone()))
}

pub fn duration(field: &str, value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds(field, value)?)
        .map_err(|_| wrong_value(field, "must be a finite number of seconds, and not negative"))
}

fn number(field: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    match value.extract::<f64>() {
        Ok(number) if !value.is_instance_of::<PyBool>() => Ok(number),
        Err(error) if !error.is_instance_of::<PyTypeError>(value.py()) => Ok(f64::INFINITY),
        _ => Err(wrong_type(field, "a number", value)),
    }
}

#[cold]
pub fn wrong_type(field: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    let found = value.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("{field}: must be {expected}, not {found}"))
}

#[cold]
pub fn wrong_value(field: &str, problem: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!("{field}: {problem}"))
}
