//! One connection, to a server or to a whole cluster.

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{AsyncConnectionConfig, Client, RedisError, RedisResult, ScriptInvocation, Value};
use tokio::time::timeout;

use crate::store::StoreError;
use crate::store::network::CONNECT_TIMEOUT;

/// Makes connections that lead to the primary.
pub(super) enum Connector {
    Server(Box<Client>),
    Cluster(Box<ClusterClient>),
}

pub(super) enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connector {
    pub(super) async fn connect(&self) -> RedisResult<Connection> {
        match self {
            Self::Server(client) => connect(client).await.map(Connection::Server),
            Self::Cluster(client) => client.get_async_connection().await.map(Connection::Cluster),
        }
    }
}

impl Connection {
    /// Runs a script, which the driver loads again whenever the server has forgotten it.
    pub(super) async fn run(&mut self, script: &ScriptInvocation<'_>) -> RedisResult<Value> {
        match self {
            Self::Server(connection) => script.invoke_async(connection).await,
            Self::Cluster(connection) => script.invoke_async(connection).await,
        }
    }
}

/// Connects to one server. Whoever makes a call decides how long to wait for its answer.
pub(super) async fn connect(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

/// Bounds a step in finding the primary.
pub(super) async fn in_time<T>(
    step: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let too_late = |_| Err(StoreError::Unavailable("timed out connecting to Redis".into()));
    timeout(CONNECT_TIMEOUT, step).await.unwrap_or_else(too_late)
}

impl From<RedisError> for StoreError {
    fn from(error: RedisError) -> Self {
        // Before Redis 7, a script's error buries the code in its text.
        match error.to_string() {
            cause if cause.contains("WRONGTYPE") => Self::Damaged(cause),
            _ if matches!(error.code(), Some("TRYAGAIN" | "ASK")) => {
                Self::Unavailable("the cluster is moving the store's slot to another node".into())
            }
            cause => Self::Unavailable(cause),
        }
    }
}
