//! OpenAI's WebSockets: the handshake that starts a session.

mod link;
mod realtime;
mod responses;
mod wire;

use bytes::Bytes;
use http::header::UPGRADE;
use http::request::Parts;
use http::{Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use tokenweir_usage::{Endpoint, Operation};
use tokio_tungstenite::tungstenite::protocol::Role;

use super::call::Visit;
use super::failure::Failure;
use super::relay::{self, Billing};
use super::upstream::{Reply, UpstreamError, forwarded_query};
use super::{Body, forward, headers, intake};
use link::{Link, Socket, socket};

/// Whether the client asks for a WebSocket, on a connection that can become one.
pub fn is_handshake(head: &Parts) -> bool {
    headers::text(&head.headers, &UPGRADE).eq_ignore_ascii_case("websocket")
        && head.extensions.get::<OnUpgrade>().is_some()
}

/// Forwards a handshake, so that the client gets the provider's own answer to it.
pub async fn open(
    visit: Visit,
    endpoint: Endpoint,
    mut head: Parts,
) -> Result<Response<Body>, Failure> {
    let Some(client) = head.extensions.remove::<OnUpgrade>() else { return Err(not_a_handshake()) };
    let outgoing = intake::inspect(endpoint, head, Bytes::new())?;
    let (endpoint, directory) = (&outgoing.endpoint, &visit.settings.proxy.directory);
    let is_realtime = endpoint.operation == Operation::Realtime;
    let only_transcribes =
        || forwarded_query(&outgoing.head.uri).any(|pair| pair == "intent=transcription");
    let route = match endpoint.model.as_deref() {
        None if !is_realtime || only_transcribes() => directory.first(endpoint.api, "")?,
        model => directory.route(endpoint, model)?,
    };
    let (mut call, answer) = forward::forward(&visit, &route, &outgoing).await?;
    if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(relay::relay(call, answer, &outgoing, Billing::Plain).await);
    }
    let (mut head, provider) = match upgrade(&visit, answer).await {
        Ok(upgraded) => upgraded,
        Err(error) => return Err(forward::unanswered(call, &error)),
    };
    relay::prepare_head(&mut head, &call, &outgoing);
    headers::set_upgrade(&mut head.headers);
    if !is_realtime {
        call.release();
    }
    visit.app.clone().spawn(async move {
        let Ok(client) = client.await else { return };
        let client = socket(&visit, client, Role::Server).await;
        let mut link = Link { client, provider, timeouts: visit.config().timeouts };
        let ending = match is_realtime {
            true => realtime::run(&mut link, call).await,
            false => responses::run(&mut link, visit, call.target.clone(), outgoing).await,
        };
        link.close(ending).await;
    });
    Ok(Response::from_parts(head, Body::default()))
}

pub fn not_a_handshake() -> Failure {
    let message = "this endpoint is a WebSocket, which is opened over HTTP/1.1";
    Failure::new(StatusCode::UPGRADE_REQUIRED, "upgrade_required", message)
}

async fn upgrade(
    visit: &Visit,
    mut answer: Response<Reply>,
) -> Result<(http::response::Parts, Socket), UpstreamError> {
    let upgrade = hyper::upgrade::on(&mut answer);
    let (head, reply) = answer.into_parts();
    Ok((head, socket(visit, reply.upgrade(upgrade).await?, Role::Client).await))
}
