//! Responses that a provider keeps: whose they are, and what background ones still owe.
//!
//! All callers share the provider's key, so the provider would show any of them any response.

mod background;
mod marks;
mod orphans;
mod records;
mod running;

use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use tokenweir::Usage;
use tokenweir::route::Route;
use tokenweir_usage::{Endpoint, Meter, Report, Request};
use tokio::task::JoinHandle;

use super::account::Billing;
use super::call::{AnswerEnd, Call};
use super::context::RequestContext;
use super::directory;
use super::failure::Failure;
use super::upstream::{Outgoing, forwarded_query};
pub use background::{UnchargedResponse, collect_background_usage};
use marks::Owner;
pub use marks::{UnsavedMarks, save_marks, save_marks_after_outages};
pub use orphans::adopt_orphans;
use records::{PendingUsage, StoredResponse};
pub use records::{StoredResponses, save_background_responses};
pub use running::RunningResponses;

/// A call that creates a response.
#[derive(Debug, Default)]
pub struct Creation {
    /// For a background response, the path and the query that created it.
    background: Option<(String, String)>,
    is_remembered: bool,
    /// The task that tells the store whose the response is.
    marking: Option<JoinHandle<()>>,
}

impl Creation {
    pub fn new(outgoing: &Outgoing) -> Self {
        let uri = &outgoing.head.uri;
        let place = || (uri.path().to_owned(), forwarded_query(uri).collect::<Vec<_>>().join("&"));
        Self { background: outgoing.request.background.then(place), ..Self::default() }
    }

    /// Lets the owner fetch or cancel a response as soon as its stream has told the id.
    pub fn watch(&mut self, call: &Call, meter: &Meter) {
        if !self.is_remembered
            && let Some(id) = meter.report().response_id
        {
            self.is_remembered = true;
            self.marking = marks::leave(call, &id);
            // A background response runs on, and is billed, even if this instance crashes.
            let record = self.record(call, &id, Some(call.price(&meter.report())));
            self.save(call, id, record);
        }
    }

    /// Notes whose a response is. Returns the task that tells the store, if there is one.
    pub fn note_owner(self, call: &Call, report: &Report) -> Option<JoinHandle<()>> {
        let id = report.response_id.clone()?;
        let marking = (!self.is_remembered).then(|| marks::leave(call, &id)).flatten();
        let record = self.record(call, &id, report.estimated.then(|| call.price(report)));
        self.save(call, id, record).or(marking).or(self.marking)
    }

    /// Ends the call, unless its response runs on. Returns the task that tells the store.
    pub fn finish(self, mut call: Call, report: Report, end: AnswerEnd) -> Option<JoinHandle<()>> {
        let Some(id) = report.response_id.clone().filter(|_| self.background.is_some()) else {
            let saving = self.note_owner(&call, &report);
            call.settle(report, end);
            return saving;
        };
        let proxy = call.context.proxy.clone();
        let saved = proxy.responses.find(&proxy.service, &id).filter(|_| self.is_remembered);
        match saved {
            // A fetch has charged it meanwhile.
            Some(record) if record.open.is_none() => {
                call.release();
                None
            }
            // A fetch may be about to, so the record decides.
            Some(record) if !report.estimated => {
                proxy.running.add(id.clone(), call);
                UnchargedResponse { id, record }.fetched(&proxy, report, end)
            }
            _ => {
                let saving = self.note_owner(&call, &report);
                if report.estimated {
                    background::hold_until_it_ends(call, id);
                } else {
                    call.settle(report, end);
                }
                saving
            }
        }
    }

    /// A response's record. With its usage `so_far`, that of a background one is left open.
    fn record(&self, call: &Call, id: &str, so_far: Option<Usage>) -> StoredResponse {
        let Call { context, target, estimate, .. } = call;
        let provider = context.settings.directory.provider(target.provider());
        let pending = |((path, query), so_far): (&(String, String), Usage)| PendingUsage {
            paid: Usage::default(),
            estimate: so_far,
            address_digest: provider.map(|provider| provider.address_digest()).unwrap_or_default(),
            location: format!("{path}/{id}?{query}").trim_end_matches('?').to_owned(),
            holder: context.service().cluster().writer,
            output_bound: context.proxy.recent.output_bound(target, estimate),
        };
        let open = self.background.as_ref().zip(so_far).map(pending).map(Box::new);
        StoredResponse { open, ..StoredResponse::new(call) }
    }

    /// Only the record of a background response goes to the store.
    fn save(&self, call: &Call, id: String, record: StoredResponse) -> Option<JoinHandle<()>> {
        let proxy = &call.context.proxy;
        if self.background.is_none() {
            proxy.responses.remember(id, record);
            return None;
        }
        proxy.responses.keep(id.clone(), record);
        Some(proxy.instance.tasks.spawn(records::save(proxy.clone(), id)))
    }
}

/// Finds where to send a fetch or a cancel, if the response is the caller's.
pub async fn follow(
    context: &RequestContext,
    endpoint: &Endpoint,
    head: &Parts,
) -> Result<(Arc<Route>, Billing), Failure> {
    let id = endpoint.response_id.clone().unwrap_or_default();
    match find_own(context, &id).await? {
        Some(record) => {
            let provider = record.provider_in(&context.settings.directory);
            let provider = provider.map_or(&record.provider, |provider| &provider.name);
            let route = directory::only(provider, &record.model);
            Ok((
                route,
                Billing::Repeats(record.open.is_some().then_some(UnchargedResponse { id, record })),
            ))
        }
        None => {
            let route = context.settings.directory.listing(endpoint.api, head);
            Ok((route.map_err(|_| not_found(&id))?, Billing::Repeats(None)))
        }
    }
}

/// Keeps other callers from a response's unmetered calls, such as its input items.
pub async fn check_path(context: &RequestContext, path: &str) -> Result<(), Failure> {
    let mut segments = path.split('/');
    let is_collection = |segment: &str| {
        segment.eq_ignore_ascii_case("responses") || segment.eq_ignore_ascii_case("interactions")
    };
    if segments.any(is_collection)
        && let Some(id) = segments.next()
    {
        find_own(context, id).await?;
    }
    Ok(())
}

/// Keeps a conversation at the provider that has its earlier part.
pub async fn continuing(
    context: &RequestContext,
    route: Arc<Route>,
    request: &Request,
) -> Result<Arc<Route>, Failure> {
    let Some(id) = &request.previous_response_id else { return Ok(route) };
    let Some(record) = find_own(context, id).await? else { return Ok(route) };
    let there: Vec<_> =
        route.targets().filter(|target| target.provider() == record.provider).cloned().collect();
    Ok(if there.is_empty() { route } else { Arc::new(Route::ordered(there)) })
}

/// Fails if the response is known to be another caller's.
async fn find_own(context: &RequestContext, id: &str) -> Result<Option<StoredResponse>, Failure> {
    match context.proxy.responses.find(context.service(), id) {
        Some(record) if record.caller.user_path == context.caller.user_path => Ok(Some(record)),
        Some(_) => Err(not_found(id)),
        None => match marks::owner(context, id).await? {
            Owner::Caller { provider } => Ok(Some(StoredResponse::at(context, provider, ""))),
            Owner::Another => Err(not_found(id)),
            Owner::Unknown => Ok(None),
        },
    }
}

fn not_found(id: &str) -> Failure {
    let message = format!("no response with the id {id:.100?} is known for this caller");
    Failure::new(StatusCode::NOT_FOUND, "response_not_found", message)
}
