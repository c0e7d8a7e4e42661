//! A small HTTP client for the API.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Client {
    pub address: SocketAddr,
    token: Option<String>,
    pool: legacy::Client<HttpConnector, Full<Bytes>>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null if the body is not JSON.
    pub json: Value,
    pub text: String,
}

impl Client {
    pub fn new(address: SocketAddr, token: Option<&str>) -> Self {
        let pool = legacy::Client::builder(TokioExecutor::new()).build_http();
        Self { address, token: token.map(str::to_owned), pool }
    }

    pub async fn send(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Reply {
        self.send_with(method, path, &[], body).await
    }

    pub async fn send_with(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Reply {
        let mut request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let answer = self.pool.request(request.body(Full::new(body.into())).unwrap()).await;
        let (head, body) = answer.unwrap().into_parts();
        Reply::new(head, &body.collect().await.unwrap().to_bytes())
    }

    /// Gets `/api/v1/{call}`.
    pub async fn get(&self, call: &str) -> Reply {
        self.send("GET", &format!("/api/v1/{call}"), "").await
    }

    /// Posts to `/api/v1/{call}`.
    pub async fn post(&self, call: &str, body: Value) -> Reply {
        self.send("POST", &format!("/api/v1/{call}"), body.to_string()).await
    }

    pub async fn put_rules(&self, rules: Value) -> Reply {
        self.send("PUT", "/api/v1/rules", rules.to_string()).await
    }

    /// Writes one rule, which must succeed, and returns its id.
    pub async fn put_rule(&self, rule: Value) -> String {
        self.put_rules(rule).await.ok()["rules"][0]["id"].as_str().unwrap().to_owned()
    }

    pub async fn patch_rule(&self, id: &str, fields: Value) -> Reply {
        self.send("PATCH", &format!("/api/v1/rules/{id}"), fields.to_string()).await
    }

    /// The status of the one rule that a query such as `user_path=/team` finds.
    pub async fn status(&self, query: &str) -> Value {
        let statuses = self.get(&format!("status?{query}")).await.ok()["statuses"].take();
        assert_eq!(statuses.as_array().map(Vec::len), Some(1), "{statuses}");
        statuses[0].clone()
    }
}

impl Reply {
    pub fn new(head: http::response::Parts, body: &[u8]) -> Self {
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            json: serde_json::from_slice(body).unwrap_or_default(),
            text: String::from_utf8_lossy(body).into_owned(),
        }
    }

    /// The body of a 200.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.json);
        self.json
    }

    /// The `error` of an answer with this status, which must have the usual shape.
    #[track_caller]
    pub fn error(&self, status: u16) -> &Value {
        assert_eq!(self.status, status, "{}", self.json);
        let error = &self.json["error"];
        assert!(
            ["type", "code", "message"].iter().all(|field| error[field].is_string()),
            "{error}"
        );
        error
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}
