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

use super::account::Billing;
use super::context::RequestContext;
use super::failure::Failure;
use super::upstream::{Reply, UpstreamError, forwarded_query};
use super::{ProxyBody, admit_and_send, forward, headers, intake, relay};
use link::{SocketPair, WebSocket, socket};

/// Whether the client asks for a WebSocket, on a connection that can become one.
pub fn is_handshake(head: &Parts) -> bool {
    headers::text(&head.headers, &UPGRADE).eq_ignore_ascii_case("websocket")
        && head.extensions.get::<OnUpgrade>().is_some()
}

/// Forwards a handshake, so that the client gets the provider's own answer to it.
pub async fn open(
    context: RequestContext,
    endpoint: Endpoint,
    mut head: Parts,
) -> Result<Response<ProxyBody>, Failure> {
    let Some(client) = head.extensions.remove::<OnUpgrade>() else { return Err(not_a_handshake()) };
    let outgoing = intake::inspect(endpoint, head, Bytes::new())?;
    let endpoint = &outgoing.endpoint;
    let directory = &context.settings.directory;
    let is_realtime = endpoint.operation == Operation::Realtime;
    let only_transcribes =
        || forwarded_query(&outgoing.head.uri).any(|pair| pair == "intent=transcription");
    let route = match endpoint.model.as_deref() {
        None if !is_realtime || only_transcribes() => directory.first(endpoint.api, "")?,
        model => directory.route(endpoint, model)?,
    };
    let (call, answer) = admit_and_send(&context, &route, &outgoing).await?;
    if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Ok(relay::relay(call, answer, &outgoing, Billing::Plain).await);
    }
    let (mut head, provider) = match upgrade(&context, answer).await {
        Ok(upgraded) => upgraded,
        Err(error) => return Err(forward::unanswered(call, &error)),
    };
    relay::prepare_head(&mut head, &call, &outgoing);
    headers::set_upgrade(&mut head.headers);
    context.proxy.instance.clone().spawn(async move {
        let Ok(client) = client.await else { return };
        let client = socket(&context, client, Role::Server).await;
        let mut link = SocketPair::new(&context, client, provider);
        let closing = match is_realtime {
            true => realtime::run(&mut link, call).await,
            false => responses::run(&mut link, context, call.target.clone(), outgoing).await,
        };
        link.close(closing).await;
    });
    Ok(Response::from_parts(head, ProxyBody::default()))
}

pub fn not_a_handshake() -> Failure {
    let message = "this endpoint is a WebSocket, which is opened over HTTP/1.1";
    Failure::new(StatusCode::UPGRADE_REQUIRED, "upgrade_required", message)
}

async fn upgrade(
    context: &RequestContext,
    mut answer: Response<Reply>,
) -> Result<(http::response::Parts, WebSocket), UpstreamError> {
    let upgrade = hyper::upgrade::on(&mut answer);
    let (head, reply) = answer.into_parts();
    Ok((head, socket(context, reply.upgrade(upgrade).await?, Role::Client).await))
}
