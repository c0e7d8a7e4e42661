//! The base of Python's `Limits`, with the calls that have to be quick.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokenweir::{BillingDay, Priority, Subjects};
use tokenweir_server::embedded::{LEASES, Seconds, WAITS};

use crate::answer::Answer;
use crate::arguments::{self, Optional, name, optional_count, wrong_value};
use crate::call::{Ask, Call};
use crate::clock::ManualClock;
use crate::fork::PerProcess;
use crate::pending::{Pending, poll_now};
use crate::reservation::Admitted;
use crate::runtime;
use crate::session::Session;
use crate::settings::{self, Settings};

/// How long a server keeps the slots of a process that has died.
const DEFAULT_LEASE: Duration = Duration::from_secs(60);

#[pyclass(frozen, subclass, module = "tokenweir._native")]
#[derive(Debug)]
pub struct Handle {
    settings: Settings,
    session: PerProcess<Arc<Session>>,
    /// A process that is forked after a close inherits this.
    is_closed: AtomicBool,
}

#[pymethods]
impl Handle {
    /// Takes a `server`'s URL and token, a config `file`, or a config as `json`.
    #[new]
    #[pyo3(signature = (*, server=None, file=None, json=None, has_rules=false, store=None, clock=None))]
    fn new(
        server: Option<(Bound<'_, PyAny>, Bound<'_, PyAny>)>,
        file: Option<PathBuf>,
        json: Option<&str>,
        has_rules: bool,
        store: Optional,
        clock: Optional,
    ) -> PyResult<Self> {
        let clock = ManualClock::of(clock)?;
        let in_process = |config| Settings::of_process(config, store, clock);
        let settings = match (server, file, json) {
            (Some((url, token)), ..) => Settings::of_server(&url, &token)?,
            (_, Some(file), _) => in_process(settings::config_in_file(&file)?)?,
            (.., Some(json)) => in_process(settings::config_in_json(json, has_rules)?)?,
            _ => return Err(wrong_value("store", "is missing; use Limits.open or Limits.connect")),
        };
        let handle = Self { settings, session: PerProcess::new(), is_closed: false.into() };
        let session = handle.new_session()?;
        if let Some(clock) = clock {
            clock.drive(Arc::downgrade(session));
        }
        Ok(handle)
    }

    /// Admits a call and holds its estimate, or raises RateLimited. Use it in `with` or `async with`.
    ///
    /// `input_tokens` is the estimate of the input, and `max_output_tokens` the most output that
    /// the call can produce. With `max_wait_seconds` it queues for room before it is refused.
    #[pyo3(signature = (
        *, user_path=None, model=None, input_tokens=None, max_output_tokens=None, provider=None,
        category=None, caller=None, plan=None, billing_day=None, max_wait_seconds=None,
        max_wait_for_holds_seconds=None, priority=None, lease_seconds=None,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn reserve(
        &self,
        py: Python<'_>,
        user_path: Optional,
        model: Optional,
        input_tokens: Optional,
        max_output_tokens: Optional,
        provider: Optional,
        category: Optional,
        caller: Optional,
        plan: Optional,
        billing_day: Optional,
        max_wait_seconds: Optional,
        max_wait_for_holds_seconds: Optional,
        priority: Optional,
        lease_seconds: Optional,
    ) -> PyResult<Py<PyAny>> {
        let subjects = Subjects::user_path(name("user_path", user_path)?)
            .provider(name("provider", provider)?)
            .model(name("model", model)?)
            .category(name("category", category)?, name("caller", caller)?)
            .plan(name("plan", plan)?)
            .billing_day(billing_day.map(day_of_month).transpose()?);
        let ask = Ask {
            subjects: subjects.into(),
            input_tokens: optional_count("input_tokens", input_tokens)?.unwrap_or(0),
            max_output_tokens: optional_count("max_output_tokens", max_output_tokens)?.unwrap_or(0),
            max_wait: time("max_wait_seconds", max_wait_seconds, WAITS)?.unwrap_or_default(),
            max_wait_for_holds: time(
                "max_wait_for_holds_seconds",
                max_wait_for_holds_seconds,
                WAITS,
            )?
            .unwrap_or_default(),
            lease: time("lease_seconds", lease_seconds, LEASES)?.unwrap_or(DEFAULT_LEASE),
            priority: priority.map_or(Ok(Priority::Ordinary), priority_of)?,
        };
        self.admit(py, ask)
    }

    /// Opens the store.
    fn _start(&self) -> PyResult<Pending> {
        let session = self.session()?.clone();
        Ok(Pending::spawn(session.runtime, async move { session.backend().await.map(drop) }))
    }

    /// Makes a call of the API, which is named by what follows `/api/v1/`. It ends in the body.
    fn _call(&self, method: &str, call: String, body: Vec<u8>) -> PyResult<Pending> {
        let method: Method = method.parse().map_err(|error| wrong_value("method", error))?;
        let session = self.session()?.clone();
        Ok(Pending::spawn(session.runtime, async move {
            let answer = session.backend().await?.call(method, &call, Bytes::from(body)).await?;
            Ok(Vec::from(answer))
        }))
    }

    /// Returns what to wait for until the counts are saved.
    fn _close(&self) -> Option<Pending> {
        self.is_closed.store(true, Relaxed);
        let session = self.session.get()?;
        let closing = session.close();
        Some(Pending::spawn(session.runtime, async { closing.await.unwrap_or(Ok(())) }))
    }
}

impl Handle {
    #[inline]
    pub fn session(&self) -> PyResult<&Arc<Session>> {
        if self.is_closed.load(Relaxed) {
            return Err(Answer::closed().into());
        }
        match self.session.get() {
            Some(session) => Ok(session),
            None => self.settings.check_after_fork().and_then(|()| self.new_session()),
        }
    }

    #[cold]
    fn new_session(&self) -> PyResult<&Arc<Session>> {
        let runtime = runtime::get()?;
        Ok(self.session.get_or_init(|| Session::new(self.settings.clone(), runtime)))
    }

    fn admit(&self, py: Python<'_>, ask: Ask) -> PyResult<Py<PyAny>> {
        let session = self.session()?.clone();
        let runtime = session.runtime;
        let mut admitting = Box::pin(async move {
            let hold = session.backend().await?.acquire(&ask).await?;
            Ok::<_, Answer>(Admitted { session, call: Call::new(hold, &ask) })
        });
        if let Poll::Ready(admitted) = poll_now(runtime, admitting.as_mut()) {
            return admitted?.into_py_any(py);
        }
        let pending = Pending::spawn(runtime, admitting);
        Ok(py.import("tokenweir._waiting")?.call_method1("admission", (pending,))?.unbind())
    }
}

fn day_of_month(day: &Bound<'_, PyAny>) -> PyResult<BillingDay> {
    let day = u8::try_from(arguments::count("billing_day", day)?).ok().and_then(BillingDay::new);
    day.ok_or_else(|| wrong_value("billing_day", "must be a day of the month, from 1 to 31"))
}

fn priority_of(word: &Bound<'_, PyAny>) -> PyResult<Priority> {
    let priority = arguments::text("priority", word)?.parse();
    priority.map_err(|_| wrong_value("priority", "must be ordinary or background"))
}

#[inline]
fn time(field: &str, value: Optional, bounds: Seconds) -> PyResult<Option<Duration>> {
    let Some(value) = value else { return Ok(None) };
    let time = bounds.check(arguments::seconds(field, value)?);
    time.map(Some).ok_or_else(|| wrong_value(field, format!("must be {}", bounds.expected)))
}
