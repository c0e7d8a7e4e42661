//! The idle connections to one provider.
//!
//! This stands in for hyper-util's client, which gives each connection a task of its own, so that
//! every event of a stream crosses between tasks. With that client, a burst of 2,000 events took
//! 4.4 times the CPU even when they were gathered again, and a 1 KB request 66% more.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Once};
use std::time::Duration;

use http::{Request, Response, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::time::Instant;
use tower_service::Service;

use super::connection::{Connection, Pieces, SendError, UpstreamError};
use super::reply::Reply;
use crate::config::proxy::Timeouts;
use crate::outbound::Dialer;

/// Connections are closed after one to two times this.
const IDLE_TIME: Duration = Duration::from_secs(25);
/// Keeps address translators from forgetting a connection while a model thinks.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub struct Pool {
    url: Uri,
    connector: HttpsConnector<Dialer>,
    timeouts: Timeouts,
    /// The connection that came back last is at the back.
    idle: Mutex<VecDeque<Idle>>,
    sweeper: Once,
    /// The longest that a connection has taken to open, since all were last closed as idle.
    pub connect_time: Mutex<Duration>,
}

struct Idle {
    connection: Connection,
    since: Instant,
}

impl Pool {
    pub fn new(url: Uri, tls: ClientConfig, timeouts: Timeouts) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_connect_timeout(Some(timeouts.connect));
        let connector = HttpsConnector::from((Dialer::to(&url, tcp)?, tls));
        Ok(Self {
            url,
            connector,
            timeouts,
            idle: Mutex::default(),
            sweeper: Once::new(),
            connect_time: Mutex::default(),
        })
    }

    /// Sends a request at most once, since a provider bills for each that it reads.
    ///
    /// The request moves to another connection only if hyper hands it back unwritten.
    pub async fn send(
        self: &Arc<Self>,
        mut request: Request<Pieces>,
    ) -> Result<Response<Reply>, UpstreamError> {
        while let Some(connection) = self.take_idle() {
            match self.send_on(connection, request).await {
                Ok(answer) => return Ok(answer),
                Err(SendError::Unsent(unsent, _)) => request = *unsent,
                Err(SendError::Failed(error)) => return Err(error),
            }
        }
        let connection = Box::pin(self.connect()).await.map_err(UpstreamError::Unreachable)?;
        self.send_on(connection, request).await.map_err(|error| match error {
            SendError::Unsent(_, cause) => UpstreamError::Unreachable(cause.into()),
            SendError::Failed(error) => error,
        })
    }

    async fn send_on(
        self: &Arc<Self>,
        mut connection: Connection,
        request: Request<Pieces>,
    ) -> Result<Response<Reply>, SendError> {
        let answer = connection.send(request).await?;
        Ok(answer.map(|body| Reply::new(body, connection, self.clone())))
    }

    /// Keeps a connection whose answer has been read, unless it has closed.
    pub fn put_back(&self, mut connection: Connection) {
        if connection.is_ready() {
            self.idle.lock().push_back(Idle { connection, since: Instant::now() });
        }
    }

    fn take_idle(&self) -> Option<Connection> {
        loop {
            let mut connection = self.idle.lock().pop_back()?.connection;
            if connection.is_ready() {
                return Some(connection);
            }
        }
    }

    async fn connect(
        self: &Arc<Self>,
    ) -> Result<Connection, Box<dyn std::error::Error + Send + Sync>> {
        self.sweeper.call_once(|| self.start_sweeping());
        let start = Instant::now();
        let connecting = self.connector.clone().call(self.url.clone());
        let io = tokio::time::timeout(self.timeouts.connect, connecting).await??;
        self.note_connect_time(start.elapsed());
        Ok(Connection::over(io, self.timeouts.provider).await?)
    }

    fn note_connect_time(&self, time: Duration) {
        let mut longest = self.connect_time.lock();
        *longest = time.max(*longest);
    }

    fn start_sweeping(self: &Arc<Self>) {
        let pool = Arc::downgrade(self);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(IDLE_TIME).await;
                let Some(pool) = pool.upgrade() else { return };
                pool.close_old_connections();
            }
        });
    }

    fn close_old_connections(&self) {
        let mut idle = self.idle.lock();
        let old = idle.partition_point(|idle| idle.since.elapsed() >= IDLE_TIME);
        if old > 0 && old == idle.len() {
            *self.connect_time.lock() = Duration::ZERO;
        }
        let closing: Vec<_> = idle.drain(..old).collect();
        // Closing sockets takes a while, so the lock goes first.
        drop(idle);
        drop(closing);
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}
