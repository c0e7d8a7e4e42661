//! Responses that a provider keeps: whose they are, and what background ones still owe.
//!
//! All callers share the provider's key, so the provider would show any of them any response. This
//! instance remembers who made the latest ones. Background responses go to the store too, since
//! their usage comes later, perhaps to another instance.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokenweir::route::{Route, Target};
use tokenweir::{Nanos, SECOND, Usage};
use tokenweir_usage::{Endpoint, Meter, Operation, Report, Request};
use tokio::task::JoinHandle;

use super::call::{Call, Visit};
use super::caller::Caller;
use super::failure::Failure;
use super::relay::Billing;
use super::upstream::{Outgoing, forwarded_query};
use super::{directory, forward, intake};
use crate::app::App;

const DOCUMENT_PREFIX: &str = "response/";
const DOCUMENT_LIFE: Nanos = 24 * 3600 * SECOND;
const GENERATION_SIZE: usize = 50_000;
const POLL_INTERVAL: Duration = Duration::from_secs(15);
const POLL_TIME_MAX: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Record {
    caller: Arc<Caller>,
    provider: String,
    model: String,
    created: Nanos,
    open: Option<Box<OpenBill>>,
}

/// What is known of a background response until its final usage is.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct OpenBill {
    paid: Usage,
    /// The path and query that fetch it.
    location: String,
}

/// The latest responses by id, in two generations of which the older is dropped whole.
#[derive(Debug, Default)]
pub struct Recent(Mutex<[HashMap<String, Record>; 2]>);

impl Recent {
    fn insert(&self, id: String, record: Record) {
        let mut generations = self.0.lock();
        let [young, old] = &mut *generations;
        if young.len() >= GENERATION_SIZE {
            let oldest = std::mem::replace(old, std::mem::take(young));
            tokio::task::spawn_blocking(|| drop(oldest));
        }
        young.insert(id, record);
    }

    fn get(&self, id: &str) -> Option<Record> {
        self.0.lock().iter().find_map(|generation| generation.get(id)).cloned()
    }
}

/// A call that creates a response.
#[derive(Debug, Default)]
pub struct Creation {
    /// For a background response, the path and the query that created it.
    background: Option<(String, String)>,
    is_remembered: bool,
}

impl Creation {
    pub fn new(outgoing: &Outgoing) -> Self {
        let uri = &outgoing.head.uri;
        let place = || (uri.path().to_owned(), forwarded_query(uri).collect::<Vec<_>>().join("&"));
        Self { background: outgoing.request.background.then(place), is_remembered: false }
    }

    /// Lets the owner fetch or cancel a response as soon as its stream has told the id.
    pub fn watch(&mut self, call: &Call, meter: &Meter) {
        if !self.is_remembered
            && let Some(id) = meter.report().response_id
        {
            self.is_remembered = true;
            call.visit.app.lasting.responses.insert(id, Record::new(call));
        }
    }

    pub fn finish(self, call: &Call, report: &Report, paid: Usage) -> Option<JoinHandle<()>> {
        let (id, mut record) = (report.response_id.clone()?, Record::new(call));
        let app = &call.visit.app;
        let Some((path, query)) = self.background else {
            app.lasting.responses.insert(id, record);
            return None;
        };
        if report.estimated {
            let location = format!("{path}/{id}?{query}").trim_end_matches('?').to_owned();
            record.open = Some(Box::new(OpenBill { paid, location }));
        }
        Some(app.tasks.spawn(record.save(app.clone(), id)))
    }
}

impl Record {
    fn new(call: &Call) -> Self {
        Self {
            caller: call.visit.caller.clone(),
            provider: call.target.provider().to_owned(),
            model: call.target.model().to_owned(),
            created: call.visit.app.service.now(),
            open: None,
        }
    }

    /// Fails if the response is known to be another caller's.
    fn find_own(visit: &Visit, id: &str) -> Result<Option<Self>, Failure> {
        let saved = visit.app.service.document(&format!("{DOCUMENT_PREFIX}{id}"));
        let saved = saved.and_then(|text| serde_json::from_str(&text).ok());
        match saved.or_else(|| visit.app.lasting.responses.get(id)) {
            Some(record) if record.caller.user_path != visit.caller.user_path => Err(not_found(id)),
            record => Ok(record),
        }
    }

    async fn save(self, app: Arc<App>, id: String) {
        let (key, text) = (format!("{DOCUMENT_PREFIX}{id}"), serde_json::to_string(&self).ok());
        app.lasting.responses.insert(id, self);
        if let Err(error) = app.service.put_document(&key, text.as_deref()).await {
            tracing::warn!("a background response is known to this instance only: {error}");
        }
    }

    fn visit(&self, app: Arc<App>) -> (Visit, Target) {
        let visit = Visit { settings: app.settings(), app, caller: self.caller.clone() };
        (visit, Target::new(&self.provider, &self.model))
    }
}

/// Finds where to send a fetch or a cancel, if the response is the caller's.
pub fn follow(
    visit: &Visit,
    endpoint: &Endpoint,
    head: &Parts,
) -> Result<(Arc<Route>, Billing), Failure> {
    let id = endpoint.response_id.clone().unwrap_or_default();
    match Record::find_own(visit, &id)? {
        Some(record) => {
            let route = directory::only(&record.provider, &record.model);
            Ok((route, Billing::Repeats(record.open.is_some().then_some(Debt { id, record }))))
        }
        None => {
            let route = visit.settings.proxy.directory.listing(endpoint.api, head);
            Ok((route.map_err(|_| not_found(&id))?, Billing::Repeats(None)))
        }
    }
}

/// Keeps a conversation at the provider that has its earlier part.
pub fn continuing(
    visit: &Visit,
    route: Arc<Route>,
    request: &Request,
) -> Result<Arc<Route>, Failure> {
    let Some(id) = &request.previous_response_id else { return Ok(route) };
    let Some(record) = Record::find_own(visit, id)? else { return Ok(route) };
    let there: Vec<_> =
        route.targets().filter(|target| target.provider() == record.provider).cloned().collect();
    Ok(if there.is_empty() { route } else { Arc::new(Route::ordered(there)) })
}

fn not_found(id: &str) -> Failure {
    let message = format!("no response with the id {id:.100?} is known for this caller");
    Failure::new(StatusCode::NOT_FOUND, "response_not_found", message)
}

/// A background response whose final usage has not been charged.
#[derive(Debug)]
pub struct Debt {
    id: String,
    record: Record,
}

impl Debt {
    /// Charges what goes beyond the estimate, once among all fetches on all instances.
    pub async fn pay(self, app: Arc<App>, report: Report) {
        let Self { id, mut record } = self;
        let Some(open) = record.open.take() else { return };
        let (visit, target) = record.visit(app.clone());
        let owed = visit.price(&target, &report).beyond(open.paid);
        let key = format!("{DOCUMENT_PREFIX}{id}");
        match app.service.record_once(&key, visit.subjects(&target), owed).await {
            Ok(()) => {
                visit.account(&target, Operation::FetchResponse, &report, &owed);
                record.save(app, id).await;
            }
            Err(error) => tracing::warn!("a background response is not charged yet: {error}"),
        }
    }

    /// Asks the provider, and returns the usage if the response has ended.
    async fn poll(&self, app: &Arc<App>) -> Option<Report> {
        let open = self.record.open.as_ref()?;
        let (head, ()) = http::Request::get(&open.location).body(()).ok()?.into_parts();
        let endpoint = Endpoint::classify("GET", &open.location).ok()?;
        let outgoing = intake::inspect(endpoint, head, Bytes::new()).ok()?;
        let (visit, target) = self.record.visit(app.clone());
        let (head, mut reply) = forward::send(&visit, &target, &outgoing).await.ok()?.into_parts();
        let mut meter = Meter::new(Operation::FetchResponse, open.paid.input_tokens, "");
        while reply.end().is_none() {
            meter.feed(&reply.read().await);
        }
        meter.finish();
        let report = match head.status {
            // The provider has dropped it, so the estimate stands.
            StatusCode::NOT_FOUND => Report::default(),
            status if status.is_success() && reply.end()?.is_ok() => meter.report(),
            _ => return None,
        };
        (!report.is_pending()).then_some(report)
    }
}

/// Charges the background responses that nobody fetches, and forgets old ones. It never returns.
pub async fn collect_background_usage(app: Arc<App>) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        for (key, text) in app.service.documents(DOCUMENT_PREFIX) {
            let Ok(record) = serde_json::from_str::<Record>(&text) else { continue };
            if app.service.now().saturating_sub(record.created) > DOCUMENT_LIFE {
                // If this fails, the next round tries again.
                let _ = app.service.put_document(&key, None).await;
            } else if record.open.is_some() {
                let debt = Debt { id: key[DOCUMENT_PREFIX.len()..].to_owned(), record };
                if let Ok(Some(report)) = tokio::time::timeout(POLL_TIME_MAX, debt.poll(&app)).await
                {
                    debt.pay(app.clone(), report).await;
                }
            }
        }
    }
}
