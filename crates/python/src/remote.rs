//! Limits that a server keeps, and the leases that it gives out.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Shared, join_all};
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokenweir_server::embedded::ApiClient;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;
use tracing::{error, warn};

use crate::answer::Answer;
use crate::call::Ask;
use crate::lock;
use crate::used::Used;
use crate::watchdog::Watchdog;

/// How long the server may take over a decision, beyond any wait in its queue.
const PATIENCE: Duration = Duration::from_secs(10);
/// Long enough for a large report.
const CALL_PATIENCE: Duration = Duration::from_secs(120);
/// A server takes a late settle for this long.
const SETTLING_TIME: Duration = Duration::from_secs(3_600);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// How the first try to settle went. It fails only if the server found the usage wrong.
pub type Settling = oneshot::Receiver<Result<(), Answer>>;

#[derive(Debug)]
pub struct Remote {
    client: ApiClient,
    watchdog: Watchdog,
    runtime: Handle,
    /// The settles that the server has yet to take.
    settles: TaskTracker,
    /// The first tries to settle calls that were dropped, for which nobody waits.
    unawaited: Mutex<Vec<Shared<oneshot::Receiver<()>>>>,
}

impl Remote {
    pub fn new(client: ApiClient) -> Self {
        let runtime = Handle::current();
        Self {
            client,
            watchdog: Watchdog::default(),
            runtime,
            settles: TaskTracker::new(),
            unawaited: Mutex::default(),
        }
    }

    pub async fn call(&self, method: Method, call: &str, body: Bytes) -> Result<Bytes, Answer> {
        self.catch_up().await;
        self.send(method, call, body, CALL_PATIENCE).await
    }

    /// Returns no lease if there is nothing to settle.
    pub async fn acquire(self: &Arc<Self>, ask: &Ask) -> Result<Option<Arc<Lease>>, Answer> {
        self.catch_up().await;
        let wait = ask.max_wait.max(ask.max_wait_for_holds);
        let acquiring = self.clone().lease(fields_of(ask), ask.lease, wait);
        if !wait.is_zero() {
            return acquiring.await;
        }
        // The server has decided by the time of a cancel, so its lease must still be taken and freed.
        self.settles.spawn(acquiring).await.unwrap_or_else(|_| Err(Answer::closed()))
    }

    /// Waits until the server has taken every settle, or until `give_up`.
    pub async fn close(&self, give_up: Duration) -> Result<(), Answer> {
        self.settles.close();
        timeout(give_up, self.settles.wait()).await.map_err(|_| {
            let (count, url) = (self.settles.len(), self.client.url());
            let message = format!("{url} has not heard what {count} of the calls used");
            Answer::unavailable("unreachable", message)
        })
    }

    async fn lease(
        self: Arc<Self>,
        fields: Value,
        lasts: Duration,
        wait: Duration,
    ) -> Result<Option<Arc<Lease>>, Answer> {
        #[derive(Deserialize)]
        struct Acquired {
            #[serde(deserialize_with = "Option::deserialize")]
            reservation: Option<String>,
        }

        let body = self.post("acquire", &fields, wait + PATIENCE).await?;
        let Acquired { reservation } = serde_json::from_slice(&body).map_err(|_| {
            let message = format!("{} does not answer as tokenweir", self.client.url());
            Answer::unavailable("unreachable", message)
        })?;
        Ok(reservation.map(|token| {
            let lease = Arc::new(Lease {
                remote: self,
                token,
                if_dropped: Used::unserved().into(),
                is_settled: false.into(),
                renewing: Mutex::default(),
            });
            let renewing = tokio::spawn(keep_renewing(Arc::downgrade(&lease), lasts));
            *lock(&lease.renewing) = Some(renewing.abort_handle());
            lease
        }))
    }

    /// Lets the calls that were dropped free their slots before the next one asks.
    pub async fn catch_up(&self) {
        let unawaited = lock(&self.unawaited).clone();
        join_all(unawaited).await;
        lock(&self.unawaited).retain(|first_try| first_try.peek().is_none());
    }

    /// Tries until the server has answered. Only the first settle counts, so repeating one is safe.
    async fn settle(&self, fields: &Value, mut on_failure: impl FnMut()) -> Result<(), Answer> {
        let deadline = Instant::now() + SETTLING_TIME;
        let mut pause = FIRST_PAUSE;
        loop {
            match self.post("settle", fields, PATIENCE).await {
                Err(answer) if may_pass(answer.status) && Instant::now() < deadline => {
                    if pause == FIRST_PAUSE {
                        warn!("cannot tell {} what a call used; trying again", self.client.url());
                    }
                    on_failure();
                }
                outcome => return outcome.map(drop),
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn post(&self, call: &str, fields: &Value, patience: Duration) -> Result<Bytes, Answer> {
        self.send(Method::POST, call, fields.to_string().into(), patience).await
    }

    async fn send(
        &self,
        method: Method,
        call: &str,
        body: Bytes,
        patience: Duration,
    ) -> Result<Bytes, Answer> {
        let request = self.client.request(method, call).body(body.into());
        let request = request.map_err(|error| Answer::invalid("path", error))?;
        let response = tokio::select! {
            biased;
            response = self.client.send(request, patience) => response,
            () = self.watchdog.until_silent(&self.client) => Err(anyhow!("it does not answer")),
        };
        let response = response.map_err(|error| {
            let (url, cause) = (self.client.url(), error.root_cause());
            Answer::unavailable("unreachable", format!("cannot reach tokenweir at {url}: {cause}"))
        })?;
        Answer::from(response).into_result()
    }
}

/// An open lease, which renews itself. Dropping it settles it.
#[derive(Debug)]
pub struct Lease {
    remote: Arc<Remote>,
    token: String,
    if_dropped: Mutex<Used>,
    is_settled: AtomicBool,
    renewing: Mutex<Option<tokio::task::AbortHandle>>,
}

impl Lease {
    /// Says what it is charged if it is dropped unsettled, which at first is not even its request.
    pub fn charge_if_dropped(&self, used: Used) {
        *lock(&self.if_dropped) = used;
    }

    /// Does nothing if it has been settled.
    pub fn settle(self: &Arc<Self>, used: &Used) -> Option<Settling> {
        if self.is_settled.swap(true, SeqCst) {
            return None;
        }
        let fields = self.settlement(used);
        let (sender, settling) = oneshot::channel();
        let lease = self.clone();
        let settle = async move {
            // The answer is paid for, so the program does not wait out an outage for this.
            let mut sender = Some(sender);
            let outcome = lease.remote.settle(&fields, || drop(sender.take())).await;
            let outcome = outcome.or_else(|answer| lease.after_refusal(answer));
            drop(lease);
            if let Some(sender) = sender {
                let _ = sender.send(outcome);
            }
        };
        self.remote.settles.spawn_on(settle, &self.remote.runtime);
        Some(settling)
    }

    /// Usage that the server finds wrong can be told again.
    fn after_refusal(&self, answer: Answer) -> Result<(), Answer> {
        if answer.status == StatusCode::BAD_REQUEST {
            self.is_settled.store(false, SeqCst);
            return Err(answer);
        }
        error!(
            "what a call used is lost, as {} answers {}",
            self.remote.client.url(),
            answer.status
        );
        Ok(())
    }

    fn settlement(&self, used: &Used) -> Value {
        let mut fields = json!(used);
        fields["reservation"] = self.token.as_str().into();
        fields
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(renewing) = lock(&self.renewing).take() {
            renewing.abort();
        }
        if *self.is_settled.get_mut() {
            return;
        }
        let mut fields = self.settlement(&lock(&self.if_dropped));
        let (first_try, was_tried) = oneshot::channel::<()>();
        lock(&self.remote.unawaited).push(was_tried.shared());
        let remote = self.remote.clone();
        let abandon = async move {
            let mut first_try = Some(first_try);
            let mut on_failure = || drop(first_try.take());
            if remote.settle(&fields, &mut on_failure).await.is_err() {
                // It named no model, so it held no money and its estimate has no price.
                fields["cost"] = 0.into();
                let _ = remote.settle(&fields, &mut on_failure).await;
            }
        };
        self.remote.settles.spawn_on(abandon, &self.remote.runtime);
    }
}

/// Renews three times in each lease, so that one failure does not end it.
async fn keep_renewing(lease: Weak<Lease>, lasts: Duration) {
    let interval = lasts / 3;
    loop {
        sleep(interval).await;
        let Some((remote, token)) = lease.upgrade().map(|it| (it.remote.clone(), it.token.clone()))
        else {
            return;
        };
        let fields = json!({ "reservation": token, "lease_seconds": lasts.as_secs_f64() });
        let renewed = remote.post("renew", &fields, PATIENCE).await;
        if renewed.is_err_and(|answer| !may_pass(answer.status)) {
            return;
        }
    }
}

fn may_pass(failure: StatusCode) -> bool {
    failure.is_server_error() || matches!(failure.as_u16(), 408 | 429)
}

fn fields_of(ask: &Ask) -> Value {
    let subjects = ask.subjects.get();
    json!({
        "user_path": subjects.user_path,
        "provider": subjects.provider,
        "model": subjects.model,
        "category": subjects.category,
        "caller": subjects.caller,
        "plan": subjects.plan,
        "billing_day": subjects.billing_day,
        "input_tokens": ask.input_tokens,
        "max_output_tokens": ask.max_output_tokens,
        "lease_seconds": ask.lease.as_secs_f64(),
        "max_wait_seconds": ask.max_wait.as_secs_f64(),
        "max_wait_for_holds_seconds": ask.max_wait_for_holds.as_secs_f64(),
        "priority": ask.priority,
    })
}
