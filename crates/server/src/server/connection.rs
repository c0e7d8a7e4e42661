//! One client's connection.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::dispatch::dispatch;
use super::eager::eagerly;
use crate::app::App;
use crate::instance::{Socket, tasks};

const MAX_HEAD_BYTES: usize = 64 << 10;
const LINGER_QUIET: Duration = Duration::from_millis(500);
const LINGER_MAX: Duration = Duration::from_secs(5);

pub async fn serve(app: Arc<App>, socket: Socket, peer: SocketAddr) {
    let service = service_fn(|request| dispatch(&app, request, peer).map(Ok::<_, Infallible>));
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(app.instance.config().server.read_timeout)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades();

    let stopping = &app.instance.stopping;
    let served = tasks::until(stopping, pin!(eagerly(&mut connection))).await;
    let outcome = match served {
        Some(outcome) => outcome,
        None => {
            Pin::new(&mut connection).graceful_shutdown();
            (&mut connection).await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!("the connection from {peer} ended: {error}");
        // Hyper has answered a head that it could not read.
        if !error.is_parse() {
            return;
        }
    }
    if let Some(socket) = connection.into_parts().map(|parts| parts.io.into_inner()) {
        stopping.run_until_cancelled(timeout(LINGER_MAX, discard_input(socket))).await;
    }
}

/// Closing a socket with unread input resets it, and a client that is still sending a body that we
/// refused would never see why.
async fn discard_input(mut socket: Socket) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(Ok(1..)) = timeout(LINGER_QUIET, socket.read(&mut buffer)).await {}
}
