//! Envoy's rate limit service, v3, over gRPC on a port of its own.

mod answer;
mod decide;
mod hit;
mod messages;

use std::convert::Infallible;
use std::io::Cursor;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokenweir::Service;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tonic::server::{Grpc, UnaryService};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

use crate::config::Config;
use crate::identity::forwarded;
use crate::identity::tokens::Role;
use crate::instance::{self, Instance, Socket};
use crate::sinks::FrontErrors;
use messages::{RateLimitRequest, RateLimitResponse};

const METHOD: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
/// What a client of HTTP/2 sends first is this long.
const PREFACE_BYTES: usize = 24;
const MESSAGE_BYTES_MAX: usize = 4 << 20;
/// How often a silent peer is asked whether it is still there.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// No call waits for room, so those in flight at a stop end well within this.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Envoy {
    pub service: Service,
    pub instance: Arc<Instance>,
    pub errors: Arc<FrontErrors>,
}

/// Takes the port, if the config names one.
pub async fn bind(config: &Config) -> anyhow::Result<Option<TcpListener>> {
    let Some(envoy) = &config.server.envoy else { return Ok(None) };
    let cannot_listen = || format!("cannot listen for Envoy on {}", envoy.listen.as_str());
    let listener = instance::bind(&envoy.listen).await.with_context(cannot_listen)?;
    tracing::info!("Envoy's rate limit service is at grpc://{}", listener.local_addr()?);
    Ok(Some(listener))
}

/// Answers calls until the server stops.
pub async fn serve(envoy: Arc<Envoy>, listener: TcpListener) {
    let converse = |socket, peer| converse(envoy.clone(), socket, peer);
    let accepting = instance::accept_all(&envoy.instance, listener, converse);
    envoy.instance.stopping.run_until_cancelled(accepting).await;
}

async fn converse(envoy: Arc<Envoy>, socket: Socket, peer: SocketAddr) {
    let stopping = envoy.instance.stopping.child_token();
    // Hyper would wait for the preface for ever, as its pings begin only after that.
    let (mut input, output) = tokio::io::split(socket);
    let mut preface = [0; PREFACE_BYTES];
    let greeting =
        timeout(envoy.instance.config().server.read_timeout, input.read_exact(&mut preface));
    let Some(Ok(Ok(_))) = stopping.run_until_cancelled(greeting).await else { return };
    let stream = tokio::io::join(Cursor::new(preface).chain(input), output);
    let service = service_fn(move |request| {
        handle(envoy.clone(), request, peer.ip()).map(Ok::<_, Infallible>)
    });
    let mut connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .serve_connection(TokioIo::new(stream), service);
    match stopping.run_until_cancelled(&mut connection).await {
        Some(Ok(())) => {}
        Some(Err(error)) => tracing::debug!("the gRPC connection from {peer} ended: {error}"),
        None => {
            Pin::new(&mut connection).graceful_shutdown();
            let _ = timeout(DRAIN, connection).await;
        }
    }
}

async fn handle(
    envoy: Arc<Envoy>,
    request: http::Request<Incoming>,
    peer: IpAddr,
) -> http::Response<tonic::body::Body> {
    if !is_welcome(&envoy, request.headers(), peer) {
        let why = format!("{peer} is not in envoy.peers, and did not send the service token");
        envoy.errors.count_bad_call(&why, envoy.service.now());
        return Status::unauthenticated(why).into_http();
    }
    if request.uri().path() != METHOD {
        return Status::unimplemented(format!("the only method is {METHOD}")).into_http();
    }
    let patience = envoy.instance.peek_config().server.read_timeout;
    let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MESSAGE_BYTES_MAX);
    let answer = timeout(patience, grpc.unary(ShouldRateLimit(envoy), request)).await;
    answer.unwrap_or_else(|_| Status::deadline_exceeded("the call came too slowly").into_http())
}

fn is_welcome(envoy: &Envoy, headers: &http::HeaderMap, peer: IpAddr) -> bool {
    let server = &envoy.instance.peek_config().server;
    server.envoy.as_ref().is_some_and(|section| forwarded::is_among(&section.peers, peer))
        || Role::of(headers, server) >= Role::Service
}

struct ShouldRateLimit(Arc<Envoy>);

impl UnaryService<RateLimitRequest> for ShouldRateLimit {
    type Response = RateLimitResponse;
    type Future = BoxFuture<'static, Result<Response<RateLimitResponse>, Status>>;

    fn call(&mut self, request: Request<RateLimitRequest>) -> Self::Future {
        let envoy = self.0.clone();
        Box::pin(async move {
            let config = envoy.instance.config();
            let section = config.server.envoy.as_ref();
            let section =
                section.ok_or_else(|| Status::unavailable("the config has no envoy section"))?;
            let outcomes = decide::decide(&envoy, section, request.get_ref()).await;
            Ok(Response::new(answer::response(&outcomes)))
        })
    }
}
