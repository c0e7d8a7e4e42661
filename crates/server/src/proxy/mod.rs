//! Takes every path that is not the API's. It forwards nothing yet.

use std::net::SocketAddr;
use std::sync::Arc;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use crate::app::App;
use crate::config::Config;

pub type Body = http_body_util::Empty<bytes::Bytes>;

#[derive(Debug)]
pub struct Proxy;

impl Proxy {
    pub fn new(_: &Config) -> anyhow::Result<Self> {
        Ok(Self)
    }
}

pub async fn handle(_: Arc<App>, _: Request<Incoming>, _: SocketAddr) -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NOT_FOUND;
    response
}
