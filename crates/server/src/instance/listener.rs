//! Takes a port, and accepts its connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Instance, Socket};
use crate::config::{Config, Listen};

/// Deep enough for a fleet of clients that connect at once.
const BACKLOG: u32 = 4096;
/// For the store, logs and the like.
const FILES_OF_OUR_OWN: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// Keeps load balancers from forgetting a client while a model thinks, and finds one that vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Takes the port. Clients that connect wait until [`accept_all`] runs.
pub async fn bind(listen: &Listen) -> io::Result<TcpListener> {
    let addresses = lookup_host(listen.as_str()).await?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let two servers share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    // Accepted connections inherit it.
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
    SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Runs `converse` for each connection, as work that a stop waits for. It never returns.
pub async fn accept_all<F: Future<Output = ()> + Send + 'static>(
    instance: &Instance,
    listener: TcpListener,
    converse: impl Fn(Socket, SocketAddr) -> F,
) {
    let room = Arc::new(Semaphore::new(places(&instance.config())));
    while let Ok(place) = room.clone().acquire_owned().await {
        let (stream, peer) = accept(&listener).await;
        let socket = Socket::new(stream, instance.peek_config().proxy.timeouts.client, place);
        instance.spawn(converse(socket, peer));
    }
}

/// A call of the proxy takes a second file, for its provider. Clients that took all would fail
/// each other's calls and cut off the store, so there may be fewer places than `max_connections`.
fn places(config: &Config) -> usize {
    let wanted = config.server.max_connections.get().min(Semaphore::MAX_PERMITS);
    let files =
        rlimit::increase_nofile_limit(u64::MAX).ok().and_then(|limit| usize::try_from(limit).ok());
    match files.map(|files| (files.saturating_sub(FILES_OF_OUR_OWN) / 2).max(1)) {
        Some(fitting) if fitting < wanted && !config.proxy.providers.is_empty() => {
            info!("the limit on open files leaves room for {fitting} connections at once");
            fitting
        }
        _ => wanted,
    }
}

/// Waits out errors, such as a lack of file descriptors, which pass as connections close.
async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let mut has_warned = false;
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    warn!("cannot accept connections for now: {error}");
                }
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
