//! An admitted call, as Python holds it.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::StatusCode;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;
use tokenweir_server::embedded::DirectCall;
use tokenweir_server::embedded::used::Counts;

use crate::answer::Answer;
use crate::arguments::{self, Optional, optional_count, wrong_value};
use crate::call::Call;
use crate::estimate::Estimate;
use crate::fork::Own;
use crate::lock;
use crate::pending::Pending;
use crate::remote::Settling;
use crate::session::Session;
use crate::used::{self, Used};

/// A call that the limits have admitted. Tell it what the call used with `settle`.
///
/// If its `with` block ends first, or it is dropped, it is charged its input estimate.
#[pyclass(frozen, module = "tokenweir")]
pub struct Reservation(Own<Open>);

struct Open {
    session: Arc<Session>,
    state: Mutex<State>,
}

struct State {
    /// The session's key of the call, until its block ends.
    key: Option<usize>,
    /// Whether the program has settled or released it.
    was_told: bool,
    /// A settle that is on its way to a server, and that an event loop has yet to wait for.
    settling: Option<Settling>,
}

/// A call that becomes a [`Reservation`] when the program hears of it.
pub struct Admitted {
    pub session: Arc<Session>,
    pub call: Call,
}

impl<'py> IntoPyObject<'py> for Admitted {
    type Target = Reservation;
    type Output = Bound<'py, Reservation>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let Self { session, mut call } = self;
        call.begin();
        let state =
            Mutex::new(State { key: Some(session.keep(call)?), was_told: false, settling: None });
        Bound::new(py, Reservation(Own::new(Open { session, state })))
    }
}

#[pymethods]
impl Reservation {
    /// Charges what the call used, and frees its slot and its hold. Only the first time counts.
    ///
    /// Give the answer of an OpenAI, Anthropic or Gemini SDK, its usage object, either as a dict,
    /// or the counts. `cost` is in US dollars, and takes the place of the price of the tokens.
    #[pyo3(signature = (
        answer=None, *, input_tokens=None, output_tokens=None, cache_read_tokens=None,
        cache_write_tokens=None, cache_write_1h_tokens=None, service_tier=None, model=None, cost=None,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn settle(
        &self,
        py: Python<'_>,
        answer: Optional,
        input_tokens: Optional,
        output_tokens: Optional,
        cache_read_tokens: Optional,
        cache_write_tokens: Optional,
        cache_write_1h_tokens: Optional,
        service_tier: Optional,
        model: Optional,
        cost: Optional,
    ) -> PyResult<()> {
        let counts = Counts {
            input: optional_count("input_tokens", input_tokens)?,
            output: optional_count("output_tokens", output_tokens)?,
            cache_read: optional_count("cache_read_tokens", cache_read_tokens)?,
            cache_write: optional_count("cache_write_tokens", cache_write_tokens)?,
            cache_write_1h: optional_count("cache_write_1h_tokens", cache_write_1h_tokens)?,
        };
        let cost = cost.map(|cost| arguments::dollars("cost", cost)).transpose()?;
        let mut report = match answer {
            None if counts == Counts::default() && cost.is_none() => {
                return Err(wrong_value(
                    "answer",
                    "is missing; give it or counts, or call release()",
                ));
            }
            None => counts.report().map_err(Answer::from)?,
            Some(answer) if counts == Counts::default() => {
                let input_estimate = self.open()?.with_call(|call| call.input_estimate);
                used::report_of(answer, input_estimate.unwrap_or(0))?
            }
            Some(_) => return Err(wrong_value("answer", "takes the place of counts; give one")),
        };
        if let Some(tier) = service_tier {
            report.service_tier = Some(arguments::text("service_tier", tier)?.to_owned());
        }
        if self.open()?.has_lapsed() {
            return Err(PyRuntimeError::new_err(
                "this call was charged its input estimate when its block ended or its limits \
                 closed; settle it before that",
            ));
        }
        let model = arguments::name("model", model)?.to_owned();
        let mut used = Used { report, model, cost, served: None };
        self.end_with(py, |call| {
            call.choose_model(&mut used);
            call.settle(&used)
        })
    }

    /// Ends a call that used no tokens, such as one that its provider refused.
    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.end_with(py, |call| call.settle(&Used::default()))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __exit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        self._leave().map_or(Ok(()), |pending| pending.wait(kind.py()).map(drop))
    }

    fn __aenter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static AT_ONCE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        AT_ONCE.import(this.py(), "tokenweir._waiting", "at_once")?.call1((this,))
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::__aenter__(this)?.call_method0("__await__")
    }

    fn __aexit__<'py>(
        &self,
        kind: &Bound<'py, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static OUTCOME_OF: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        OUTCOME_OF.import(kind.py(), "tokenweir._waiting", "outcome_of")?.call1((self._leave(),))
    }

    /// Ends the call. Returns what to wait for until a server knows that.
    fn _leave(&self) -> Option<Pending> {
        let open = self.0.get()?;
        let settling = open.leave();
        let remote = open.session.remote()?.clone();
        Some(Pending::spawn(open.session.runtime, async move {
            let settled = settled(settling).await;
            remote.catch_up().await;
            settled
        }))
    }

    // The rest is for the calls of a wrapped client, which end in `_leave`.

    /// Notes that the request goes to its provider now.
    fn _send(&self, estimate: &Estimate) -> PyResult<()> {
        let mut direct = estimate.take_call();
        direct.iter_mut().for_each(|direct| direct.start());
        self.open()?.with_call(|call| call.direct = direct);
        Ok(())
    }

    fn _open_answer(&self, content_type: &str) -> PyResult<()> {
        self.open()?.with_call(|call| call.direct.as_mut().map(|direct| direct.open(content_type)));
        Ok(())
    }

    fn _pass<'py>(&self, data: &Bound<'py, PyBytes>) -> PyResult<Bound<'py, PyBytes>> {
        let passed =
            self.open()?.with_call(|call| call.pass(Bytes::copy_from_slice(data.as_bytes())));
        Ok(passed.map_or_else(|| data.clone(), |passed| PyBytes::new(data.py(), &passed)))
    }

    /// Charges an answer that has come whole, and returns its last bytes.
    fn _end_answer(&self) -> PyResult<Vec<u8>> {
        let mut rest = Bytes::new();
        self.open()?.end_with(|call| {
            rest = call.direct.as_mut().map(|direct| direct.finish()).unwrap_or_default();
            call.conclude()
        })?;
        Ok(rest.into())
    }

    /// Ends a call that used no tokens. It has no `status` if it never reached its provider.
    fn _fail(&self, status: Option<u16>) -> PyResult<()> {
        let status = status.and_then(|status| StatusCode::from_u16(status).ok());
        self.open()?.end_with(|call| match status.is_some_and(DirectCall::was_served) {
            true => call.settle(&Used::default()),
            false => call.release_unserved(),
        })?;
        Ok(())
    }
}

impl Reservation {
    fn open(&self) -> PyResult<&Open> {
        let inherited =
            || PyRuntimeError::new_err("only the process that reserved a call can end it");
        self.0.get().ok_or_else(inherited)
    }

    /// Waits until a server has heard of the end. In an event loop that is left to the block's exit.
    fn end_with(
        &self,
        py: Python<'_>,
        end: impl FnOnce(&mut Call) -> Result<Option<Settling>, Answer>,
    ) -> PyResult<()> {
        let open = self.open()?;
        let is_on_its_way = open.end_with(end)?;
        if is_on_its_way && !crate::pending::is_in_event_loop(py)? {
            let settling = lock(&open.state).settling.take();
            Pending::spawn(open.session.runtime, settled(settling)).wait(py)?;
        }
        Ok(())
    }
}

impl Open {
    fn with_call<R>(&self, act: impl FnOnce(&mut Call) -> R) -> Option<R> {
        self.session.with_call(lock(&self.state).key?, act)
    }

    /// Returns whether a settle is now on its way to a server.
    fn end_with(
        &self,
        end: impl FnOnce(&mut Call) -> Result<Option<Settling>, Answer>,
    ) -> Result<bool, Answer> {
        let Some(settling) = self.with_call(end).transpose()? else { return Ok(false) };
        let mut state = lock(&self.state);
        state.was_told = true;
        let is_on_its_way = settling.is_some();
        state.settling = settling.or(state.settling.take());
        Ok(is_on_its_way)
    }

    /// Whether the call has ended with nobody telling what it used.
    fn has_lapsed(&self) -> bool {
        let state = lock(&self.state);
        !state.was_told && (state.key.is_none() || self.session.is_closed())
    }

    fn leave(&self) -> Option<Settling> {
        let mut state = lock(&self.state);
        if let Some(key) = state.key.take() {
            self.session.end_call(key);
        }
        state.settling.take()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.leave();
    }
}

async fn settled(settling: Option<Settling>) -> Result<Option<()>, Answer> {
    if let Some(settling) = settling {
        settling.await.unwrap_or(Ok(()))?;
    }
    Ok(None)
}
