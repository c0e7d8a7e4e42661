//! The enforcing proxy.
//!
//! A request goes one way: identify ([`caller`]), estimate ([`intake`]), pick a route
//! ([`directory`]), acquire and forward ([`forward`]), meter ([`relay`], [`socket`]) and settle
//! ([`call`]).

mod body;
mod call;
mod caller;
mod directory;
mod egress;
mod failure;
mod forward;
mod headers;
mod intake;
mod other_models;
mod own_usage;
mod pacing;
mod query;
mod relay;
mod secrets;
mod socket;
mod stored;
mod upstream;

use std::net::SocketAddr;
use std::sync::Arc;

use http::request::Parts;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use tokenweir_usage::{Api, Endpoint, OddPath, Operation};

pub use body::Body;
use call::Visit;
use caller::Callers;
use directory::Directory;
use failure::Failure;
pub use own_usage::OwnUsage;
use relay::Billing;
pub use stored::{collect_background_usage, save_background_debts};
pub use upstream::Trust;

use crate::app::App;
use crate::config::Config;

/// The callers, providers and routes of one config.
#[derive(Debug)]
pub struct Proxy {
    callers: Callers,
    directory: Directory,
}

impl Proxy {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self { callers: Callers::new(&config.proxy), directory: Directory::new(&config.proxy)? })
    }
}

/// What the proxy keeps when the config is reloaded.
#[derive(Debug, Default)]
pub struct Lasting {
    body_memory: intake::BodyMemory,
    responses: stored::Records,
}

/// Answers a request for any path that is not the server's own.
pub async fn handle(
    app: &Arc<App>,
    request: Request<&mut Incoming>,
    peer: SocketAddr,
) -> Response<Body> {
    let (head, body) = request.into_parts();
    let endpoint = classify(&head);
    let api = api_of(endpoint.as_ref().ok(), &head);
    let answer = async {
        let settings = app.settings();
        let (caller, key) = settings.proxy.callers.identify(&app.service, &head, peer.ip())?;
        if head.method == Method::GET && head.uri.path() == "/v1/usage" {
            return own_usage::answer(&app.service, &caller);
        }
        let (mut head, mut endpoint) = (head, endpoint?);
        if let Some(uri) = query::cleaned(&head.uri, key.as_deref(), endpoint.operation) {
            head.uri = uri;
            endpoint = classify(&head)?;
        }
        endpoint.api = api;
        if endpoint.operation.is_websocket() && !socket::is_handshake(&head) {
            return Err(socket::not_a_handshake());
        }
        headers::keep_for_provider(&mut head.headers, key.as_deref(), endpoint.operation);
        serve(Visit { app: app.clone(), settings, caller }, endpoint, head, body).await
    };
    answer.await.unwrap_or_else(|failure| failure.into_response(api, app.service.now()))
}

fn classify(head: &Parts) -> Result<Endpoint, OddPath> {
    let path_and_query = head.uri.path_and_query().map_or("", |target| target.as_str());
    Endpoint::classify(head.method.as_str(), path_and_query)
}

async fn serve(
    visit: Visit,
    endpoint: Endpoint,
    head: Parts,
    body: &mut Incoming,
) -> Result<Response<Body>, Failure> {
    let directory = &visit.settings.proxy.directory;
    let (known_route, billing) = match endpoint.operation {
        Operation::Realtime | Operation::ResponsesSocket => {
            return Box::pin(socket::open(visit, endpoint, head)).await;
        }
        Operation::Unmeterable => {
            let route = directory.listing(endpoint.api, &head)?;
            stored::check_path(&visit, head.uri.path())?;
            (Some(route), Billing::Plain)
        }
        Operation::FetchResponse | Operation::CancelResponse => {
            let (route, billing) = stored::follow(&visit, &endpoint, &head)?;
            (Some(route), billing)
        }
        _ => (None, Billing::Plain),
    };
    let (outgoing, _memory) = intake::read(&visit, endpoint, head, body).await?;
    let route = match known_route {
        Some(route) => route,
        None => directory.route(&outgoing.endpoint, outgoing.request.model.as_deref())?,
    };
    if outgoing.request.model.is_none() {
        other_models::check_default(&visit, &route, outgoing.endpoint.operation)?;
    }
    let route = stored::continuing(&visit, route, &outgoing.request)?;
    let billing = match outgoing.endpoint.operation {
        Operation::Responses => Billing::Creates(stored::Creation::new(&outgoing)),
        _ => billing,
    };
    let (call, answer) = forward::forward(&visit, &route, &outgoing).await?;
    Ok(relay::relay(call, answer, &outgoing, billing).await)
}

/// Where several APIs share a path, the headers that their SDKs send tell them apart.
fn api_of(endpoint: Option<&Endpoint>, head: &Parts) -> Api {
    match endpoint {
        Some(Endpoint { api: Api::OpenAi, operation, .. })
            if matches!(operation, Operation::ListModels | Operation::Unmeterable)
                && !head.uri.path().contains("/openai/") => {}
        Some(endpoint) => return endpoint.api,
        None => {}
    }
    if head.headers.contains_key("anthropic-version") {
        Api::Anthropic
    } else if head.headers.contains_key(&headers::GOOGLE_KEY) || caller::query_key(head).is_some() {
        Api::Gemini
    } else {
        Api::OpenAi
    }
}
