//! Connections to another tokenweir's API.

use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, Response, request};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::timeout;

use super::Trust;
use crate::config::Secret;
use crate::config::proxy::BaseUrl;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// Less than the server's default `read_timeout`, so that no call meets a connection as it closes.
const IDLE_TIME: Duration = Duration::from_secs(20);

type Pool = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

#[derive(Debug)]
pub struct ApiClient {
    url: String,
    token: Secret,
    pool: Pool,
    /// A server whose connections are all taken by waiting calls still answers on this one.
    pool_of_probes: Pool,
}

impl ApiClient {
    pub fn new(url: &BaseUrl, token: Secret) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_PATIENCE));
        let tls = HttpsConnectorBuilder::new()
            .with_tls_config(Trust::default().config_for(&url.0, None)?);
        let connector = tls.https_or_http().enable_http1().wrap_connector(tcp);
        let mut pools = legacy::Client::builder(TokioExecutor::new());
        pools.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIME);
        let (pool, pool_of_probes) = (pools.build(connector.clone()), pools.build(connector));
        let url = url.0.to_string();
        let url = url.trim_end_matches('/').trim_end_matches("/api/v1").to_owned();
        Ok(Self { url, token, pool, pool_of_probes })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Begins a request for a call, which is named by what follows `/api/v1/`.
    pub fn request(&self, method: Method, call: &str) -> request::Builder {
        Request::builder()
            .method(method)
            .uri(format!("{}/api/v1/{call}", self.url))
            .header(AUTHORIZATION, format!("Bearer {}", self.token.expose()))
            .header(CONTENT_TYPE, "application/json")
    }

    /// Whether the server lets a health check go unanswered for this long. One that refuses it may
    /// be finishing its calls before it stops.
    pub async fn is_silent_for(&self, patience: Duration) -> bool {
        let probe = async {
            let response = self.pool_of_probes.get(format!("{}/healthz", self.url).parse().ok()?);
            response.await.ok()?.into_body().collect().await.ok()
        };
        timeout(patience, probe).await.is_err()
    }

    pub async fn send(
        &self,
        request: Request<Full<Bytes>>,
        patience: Duration,
    ) -> anyhow::Result<Response<Bytes>> {
        let answer = timeout(patience, async {
            let (head, body) = self.pool.request(request).await?.into_parts();
            Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
        });
        answer.await.unwrap_or_else(|_| Err(anyhow!("it does not answer")))
    }
}
