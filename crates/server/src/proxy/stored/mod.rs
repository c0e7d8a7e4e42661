//! Responses that a provider keeps: whose they are, and what background ones still owe.
//!
//! All callers share the provider's key, so the provider would show any of them any response.

mod background;
mod records;

use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use tokenweir::route::Route;
use tokenweir_usage::{Endpoint, Meter, Report, Request};
use tokio::task::JoinHandle;

use super::call::{Call, Visit};
use super::directory;
use super::failure::Failure;
use super::relay::Billing;
use super::upstream::{Outgoing, forwarded_query};
pub use background::{Debt, collect_background_usage};
use records::{OpenBill, Record};
pub use records::{Records, save_background_debts};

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
            call.visit.app.lasting.responses.remember(id, Record::new(call));
        }
    }

    pub fn finish(self, call: &Call, report: &Report) -> Option<JoinHandle<()>> {
        let (id, mut record) = (report.response_id.clone()?, Record::new(call));
        let app = &call.visit.app;
        let Some((path, query)) = self.background else {
            app.lasting.responses.remember(id, record);
            return None;
        };
        if report.estimated {
            let location = format!("{path}/{id}?{query}").trim_end_matches('?').to_owned();
            record.open = Some(Box::new(OpenBill { paid: call.price(report), location }));
        }
        app.lasting.responses.keep(id.clone(), record);
        Some(app.tasks.spawn(records::save(app.clone(), id)))
    }
}

/// Finds where to send a fetch or a cancel, if the response is the caller's.
pub fn follow(
    visit: &Visit,
    endpoint: &Endpoint,
    head: &Parts,
) -> Result<(Arc<Route>, Billing), Failure> {
    let id = endpoint.response_id.clone().unwrap_or_default();
    match find_own(visit, &id)? {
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

/// Keeps other callers from a response's unmetered calls, such as its input items.
pub fn check_path(visit: &Visit, path: &str) -> Result<(), Failure> {
    path.split('/').try_for_each(|segment| find_own(visit, segment).map(drop))
}

/// Keeps a conversation at the provider that has its earlier part.
pub fn continuing(
    visit: &Visit,
    route: Arc<Route>,
    request: &Request,
) -> Result<Arc<Route>, Failure> {
    let Some(id) = &request.previous_response_id else { return Ok(route) };
    let Some(record) = find_own(visit, id)? else { return Ok(route) };
    let there: Vec<_> =
        route.targets().filter(|target| target.provider() == record.provider).cloned().collect();
    Ok(if there.is_empty() { route } else { Arc::new(Route::ordered(there)) })
}

/// Fails if the response is known to be another caller's.
fn find_own(visit: &Visit, id: &str) -> Result<Option<Record>, Failure> {
    match visit.app.lasting.responses.find(&visit.app.service, id) {
        Some(record) if record.caller.user_path != visit.caller.user_path => Err(not_found(id)),
        record => Ok(record),
    }
}

fn not_found(id: &str) -> Failure {
    let message = format!("no response with the id {id:.100?} is known for this caller");
    Failure::new(StatusCode::NOT_FOUND, "response_not_found", message)
}
