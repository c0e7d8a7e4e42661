//! A server in front of a stand-in provider, and a client that can leave at any moment.

use bytes::Bytes;
use http::request::Builder;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use crate::common::stand_in::StandIn;
use crate::common::{Client, Server, eventually};

pub const CHAT: &str = "/v1/chat/completions";
pub const MESSAGES: &str = "/v1/messages";
pub const RESPONSES: &str = "/v1/responses";
pub const GENERATE: &str = "/v1beta/models/gemini-2.5-flash:generateContent";

pub const ALICE: &str = "key-of-alice";
pub const BOB: &str = "key-of-bob";

const PROVIDERS: &str = "
providers:
  - { name: openai, api: openai, url: $URL/v1, key: secret-openai }
  - { name: anthropic, api: anthropic, url: $URL, key: secret-anthropic }
  - { name: gemini, api: gemini, url: $URL, key: secret-gemini }
";
const KEYS: &str = "
keys:
  - { key: key-of-alice, user_path: /team/alice }
  - { key: key-of-bob, user_path: /team/bob }
";
const COUNT_ALL: &str =
    "  - { user_path: /, name: all, period: $LONG, max_requests: 1000000, max_tokens: 1000000000 }";

pub struct Gateway {
    pub server: Server,
    pub provider: StandIn,
}

/// A call by Alice.
pub fn post(path: &str) -> Builder {
    call("POST", path, ALICE).header("content-type", "application/json")
}

pub fn call(method: &str, path: &str, key: &str) -> Builder {
    keyless(method, path).header("authorization", format!("Bearer {key}"))
}

pub fn keyless(method: &str, path: &str) -> Builder {
    Request::builder().method(method).uri(path).header("host", "gateway")
}

/// A small request that every API takes, with `more` on top.
pub fn prompt(more: Value) -> Value {
    let mut body = json!({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

pub fn hello() -> String {
    prompt(json!({})).to_string()
}

impl Gateway {
    pub fn start(config: &str) -> Self {
        Self::before(StandIn::start(), config)
    }

    /// The config gets a provider for each API and the keys of Alice and Bob, unless it has its
    /// own, and a rule named `all`. `$URL` is the stand-in, and `$LONG` a period that never ends.
    pub fn before(provider: StandIn, config: &str) -> Self {
        let mut config = format!("\n{config}\n");
        for (field, default) in
            [("\nproviders:", PROVIDERS), ("\nkeys:", KEYS), ("\nrules:", "rules:\n")]
        {
            if !config.contains(field) {
                config += default;
            }
        }
        let config = config.replace("\nrules:", &format!("\nrules:\n{COUNT_ALL}"));
        let config = config.replace("$URL", &provider.url).replace("$LONG", "315360000");
        Self { server: Server::start_with_env(&config, &[("TOKENWEIR_LOG", "trace")]), provider }
    }

    /// Sends a request on a connection of its own, and returns once the head is in.
    pub async fn open(&self, request: Builder, body: impl Into<Bytes>) -> Open {
        let stream = TcpStream::connect(self.server.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.unwrap();
        let connection = AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) }));
        let request = request.body(Full::new(body.into())).unwrap();
        Open {
            response: sender.send_request(request).await.unwrap(),
            connection,
            server: self.server.admin.clone(),
        }
    }

    pub async fn send(&self, request: Builder, body: impl Into<Bytes>) -> Answer {
        self.open(request, body).await.finish().await
    }

    /// Alice sends the small request with `more` on top.
    pub async fn ask(&self, path: &str, more: Value) -> Answer {
        self.send(post(path), prompt(more).to_string()).await
    }

    /// The status of the rule with this name.
    pub async fn status(&self, name: &str) -> Value {
        let all = self.server.admin.get("status").await.ok();
        let mut statuses = all["statuses"].as_array().unwrap().iter();
        statuses.find(|status| status["rule"]["name"] == name).expect(name).clone()
    }

    /// The requests and tokens that a rule has counted, once nothing is in flight.
    pub async fn used(&self, name: &str) -> (u64, u64) {
        let is_quiet = |status: Value| status["in_flight"] == 0 && status["tokens_held"] == 0;
        eventually("every call is settled", async || is_quiet(self.status(name).await)).await;
        let status = self.status(name).await;
        (status["requests_used"].as_u64().unwrap(), status["tokens_used"].as_u64().unwrap())
    }

    pub async fn tokens(&self) -> u64 {
        self.used("all").await.1
    }
}

/// An answer that is still coming. Dropping it closes the connection.
pub struct Open {
    pub response: Response<Incoming>,
    connection: AbortOnDropHandle<()>,
    server: Client,
}

impl Open {
    /// Reads until `text` has come.
    pub async fn read_past(&mut self, text: &str) {
        let mut read = Vec::new();
        while !String::from_utf8_lossy(&read).contains(text) {
            let frame = self.response.frame().await.expect(text).unwrap();
            read.extend_from_slice(frame.data_ref().unwrap());
        }
    }

    /// Closes the connection, and returns once the server has answered a later call.
    pub async fn leave(self) {
        self.connection.abort();
        let _ = self.connection.await;
        self.server.get("status").await.ok();
    }

    pub async fn finish(self) -> Answer {
        let (head, mut rest) = self.response.into_parts();
        let (mut body, mut is_whole) = (Vec::new(), true);
        while is_whole && let Some(frame) = rest.frame().await {
            is_whole = frame.map(|frame| body.extend_from_slice(frame.data_ref().unwrap())).is_ok();
        }
        Answer { status: head.status.as_u16(), headers: head.headers, body, is_whole }
    }
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The connection did not break before the body's end.
    pub is_whole: bool,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text());
        self
    }
}
