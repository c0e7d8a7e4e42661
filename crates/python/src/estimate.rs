//! What a wrapped client's request is likely to use.

use std::sync::{LazyLock, Mutex};

use bytes::Bytes;
use pyo3::prelude::*;
use tokenweir_server::embedded::{DirectCall, DirectRequest};
use tokenweir_usage::Prices;

use crate::answer::Answer;
use crate::limits::Handle;
use crate::lock;

#[pyclass(frozen, module = "tokenweir._native")]
#[derive(Debug)]
pub struct Estimate {
    #[pyo3(get)]
    model: String,
    #[pyo3(get)]
    input_tokens: u64,
    #[pyo3(get)]
    max_output_tokens: u64,
    /// What to send in place of the request's body, if that has to differ.
    #[pyo3(get)]
    body: Option<Vec<u8>>,
    /// Until a reservation takes it.
    call: Mutex<Option<Box<DirectCall>>>,
}

#[pymethods]
impl Estimate {
    /// Reads a POST that costs tokens.
    #[new]
    fn new(
        limits: &Bound<'_, Handle>,
        user_path: &str,
        provider: &str,
        endpoint: &Endpoint,
        content_type: &str,
        body: &[u8],
        asks_for_usage: bool,
    ) -> PyResult<Self> {
        let recent = limits.get().session()?.recent.clone();
        let endpoint = endpoint.0.clone();
        let read = || {
            let body = Bytes::copy_from_slice(body);
            let request =
                DirectRequest { user_path, provider, endpoint, content_type, body, asks_for_usage };
            DirectCall::new(recent, request)
        };
        let (call, body) = limits.py().detach(read).map_err(Answer::from)?;
        Ok(Self {
            model: call.model().to_owned(),
            input_tokens: call.input_tokens(),
            max_output_tokens: call.output_bound(),
            body,
            call: Mutex::new(Some(call.into())),
        })
    }
}

impl Estimate {
    pub fn take_call(&self) -> Option<Box<DirectCall>> {
        lock(&self.call).take()
    }
}

/// What a request's path tells of it.
#[pyclass(frozen, module = "tokenweir._native")]
#[derive(Debug)]
pub struct Endpoint(tokenweir_usage::Endpoint);

/// None for a request that costs no tokens. Raises ValueError if they could not be counted.
#[pyfunction]
pub fn paid_endpoint(method: &str, path: &str) -> PyResult<Option<Endpoint>> {
    Ok(DirectRequest::classify(method, path).map_err(Answer::from)?.map(Endpoint))
}

/// The name of the provider at this address, if the price table knows it.
#[pyfunction]
pub fn provider_at(url: &str) -> Option<&'static str> {
    static PRICES: LazyLock<Prices> = LazyLock::new(Prices::default);
    PRICES.provider_at(url)
}
