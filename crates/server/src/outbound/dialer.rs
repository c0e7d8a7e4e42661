//! Opens TCP connections, through the proxy in `HTTPS_PROXY` if there is one.
//!
//! Only TLS goes through a proxy, which therefore sees no key and no prompt.

use std::error::Error;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower_service::Service;

/// Stands for an unset `NO_PROXY`.
const THIS_MACHINE: &str = "localhost,127.0.0.0/8,::1";

#[derive(Clone)]
pub enum Dialer {
    Direct(HttpConnector),
    Tunnel(Box<Tunnel<HttpConnector>>),
}

impl Dialer {
    pub fn to(url: &Uri, tcp: HttpConnector) -> anyhow::Result<Self> {
        let variable = |names: [&str; 2]| {
            let mut values = names.into_iter().filter_map(|name| std::env::var(name).ok());
            values.find(|value| !value.trim().is_empty())
        };
        let Some(proxy) = variable(["HTTPS_PROXY", "https_proxy"]) else {
            return Ok(Self::Direct(tcp));
        };
        let exempt = variable(["NO_PROXY", "no_proxy"]).unwrap_or_else(|| THIS_MACHINE.into());
        let through =
            |proxy: &str| Matcher::builder().https(proxy).no(&exempt).build_lossy().intercept(url);
        // A proxy that cannot be used is an error only for the providers that need it.
        if through("http://any").is_none() {
            return Ok(Self::Direct(tcp));
        }
        let proxy = through(proxy.trim()).filter(|proxy| proxy.uri().scheme_str() == Some("http"));
        let Some(proxy) = proxy else {
            anyhow::bail!(
                "HTTPS_PROXY must be http://HOST:PORT or http://USER:PASSWORD@HOST:PORT; \
                 to connect directly, list the provider's host in NO_PROXY"
            );
        };
        let host = url.host().unwrap_or_default();
        let via = proxy.uri().host().unwrap_or_default();
        tracing::info!("{host} is reached through {via}, as HTTPS_PROXY says");
        let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
        Ok(Self::Tunnel(Box::new(match proxy.basic_auth() {
            Some(credentials) => tunnel.with_auth(credentials.clone()),
            None => tunnel,
        })))
    }
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<TcpStream>;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        match self {
            Self::Direct(tcp) => tcp.call(url).err_into().boxed(),
            Self::Tunnel(tunnel) => tunnel.call(url).err_into().boxed(),
        }
    }
}
