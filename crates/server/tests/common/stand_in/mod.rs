//! A stand-in for an AI provider, on loopback, over HTTP or TLS. It needs a Tokio runtime.

mod socket;
pub mod vendor;

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::{HeaderMap, Method, Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use tokenweir_testkit::Certificates;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A request or a WebSocket message that the stand-in received.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// One thing that the stand-in does while it answers.
#[derive(Clone, Debug)]
pub enum Step {
    Send(Bytes),
    Sleep(Duration),
    /// Waits until the token is cancelled.
    Await(CancellationToken),
    /// Closes the connection.
    Break,
}

impl Step {
    pub fn hang() -> Self {
        Self::Await(CancellationToken::new())
    }

    async fn take(self) -> io::Result<Bytes> {
        // Each piece leaves in a packet of its own.
        tokio::task::yield_now().await;
        match self {
            Self::Send(bytes) => return Ok(bytes),
            Self::Sleep(time) => tokio::time::sleep(time).await,
            Self::Await(token) => token.cancelled().await,
            Self::Break => return Err(io::ErrorKind::ConnectionAborted.into()),
        }
        Ok(Bytes::new())
    }
}

/// How to answer. A body of one piece has a length, and any other is chunked.
#[derive(Clone, Debug)]
pub struct Script {
    pub before_head: Option<Step>,
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub steps: Vec<Step>,
}

impl Script {
    pub fn new(
        status: u16,
        content_type: &str,
        pieces: impl IntoIterator<Item = impl Into<Bytes>>,
    ) -> Self {
        let steps = pieces.into_iter().map(|piece| Step::Send(piece.into())).collect();
        Self {
            before_head: None,
            status,
            headers: vec![("content-type", content_type.into())],
            steps,
        }
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::new(status, "application/json", [body.to_string()])
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    pub fn after(self, step: Step) -> Self {
        Self { before_head: Some(step), ..self }
    }

    /// Takes `step` once `sent` pieces are out.
    pub fn interrupted(mut self, sent: usize, step: Step) -> Self {
        self.steps.insert(sent, step);
        self
    }

    /// The whole body.
    pub fn bytes(&self) -> Vec<u8> {
        let piece =
            |step: &Step| if let Step::Send(bytes) = step { bytes.to_vec() } else { Vec::new() };
        self.steps.iter().flat_map(piece).collect()
    }

    async fn play(self) -> io::Result<Response<Body>> {
        if let Some(step) = self.before_head {
            step.take().await?;
        }
        let body = match &self.steps[..] {
            [Step::Send(whole)] => {
                Full::new(whole.clone()).map_err(io::Error::other).boxed_unsync()
            }
            _ => {
                let pieces = stream::iter(self.steps).then(Step::take);
                StreamBody::new(pieces.map(|piece| piece.map(Frame::data))).boxed_unsync()
            }
        };
        let head = Response::builder().status(self.status);
        let head =
            self.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
        head.body(body).map_err(io::Error::other)
    }
}

type Behaviour = Arc<dyn Fn(&Seen) -> Script + Send + Sync>;

struct State {
    behaviour: Mutex<Behaviour>,
    seen: Mutex<Vec<Seen>>,
    accepted: AtomicUsize,
    closed: AtomicUsize,
}

/// Until it is told otherwise, it answers as [`vendor::answer`] does.
pub struct StandIn {
    /// Scheme, address and port.
    pub url: String,
    state: Arc<State>,
    _server: AbortOnDropHandle<()>,
}

impl StandIn {
    pub fn start() -> Self {
        Self::listen(None)
    }

    pub fn start_tls(certificates: &Certificates) -> Self {
        let chain = vec![CertificateDer::from_pem_file(&certificates.certificate).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&certificates.key).unwrap();
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(crypto);
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        Self::listen(Some(Arc::new(config.with_single_cert(chain, key).unwrap()).into()))
    }

    fn listen(tls: Option<TlsAcceptor>) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let state = Arc::new(State {
            behaviour: Mutex::new(Arc::new(vendor::answer)),
            seen: Mutex::default(),
            accepted: AtomicUsize::new(0),
            closed: AtomicUsize::new(0),
        });
        let shared = state.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (state, tls) = (shared.clone(), tls.clone());
                stream.set_nodelay(true).unwrap();
                state.accepted.fetch_add(1, Ordering::SeqCst);
                connections.spawn(async move {
                    match tls {
                        None => serve(&state, stream).await,
                        Some(tls) => {
                            if let Ok(stream) = tls.accept(stream).await {
                                serve(&state, stream).await;
                            }
                        }
                    }
                    state.closed.fetch_add(1, Ordering::SeqCst);
                });
            }
        });
        Self { url, state, _server: AbortOnDropHandle::new(server) }
    }

    /// Sets how it answers from now on.
    pub fn behave(&self, behaviour: impl Fn(&Seen) -> Script + Send + Sync + 'static) {
        *self.state.behaviour.lock().unwrap() = Arc::new(behaviour);
    }

    pub fn always(&self, script: Script) {
        self.behave(move |_| script.clone());
    }

    /// How many requests and messages it has received.
    pub fn calls(&self) -> usize {
        self.state.seen.lock().unwrap().len()
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    pub fn last(&self) -> Seen {
        self.state.seen.lock().unwrap().last().expect("the provider was not called").clone()
    }

    pub fn connections_accepted(&self) -> usize {
        self.state.accepted.load(Ordering::SeqCst)
    }

    /// WebSockets are not counted.
    pub fn connections_open(&self) -> usize {
        let closed = self.state.closed.load(Ordering::SeqCst);
        self.connections_accepted() - closed
    }
}

async fn serve(state: &Arc<State>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
    let service = service_fn(|request| answer(state.clone(), request));
    let _ =
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}

async fn answer(state: Arc<State>, mut request: Request<Incoming>) -> io::Result<Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let seen =
        Seen { method: head.method, target: head.uri.to_string(), headers: head.headers, body };
    let behaviour = state.behaviour.lock().unwrap().clone();
    let script = behaviour(&seen);
    state.seen.lock().unwrap().push(seen.clone());
    if script.status == 101 {
        tokio::spawn(socket::converse(state, seen, upgrade));
    }
    script.play().await
}
