//! Connections to Redis.

use std::collections::VecDeque;

use parking_lot::Mutex;
use redis::aio::{ConnectionManager, MultiplexedConnection};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, FromRedisValue,
    IntoConnectionInfo, RedisError, ScriptInvocation, TlsCertificates,
};
use tokio::sync::Semaphore;

use crate::store::StoreError;
use crate::store::network::{CONNECT_TIMEOUT, CONNECTIONS, ServerUrl};

pub(super) enum Link {
    Own(Box<Pool>),
    Application(ConnectionManager),
}

/// Gives each call a connection, so that a large reply holds up no other.
///
/// Only a call that succeeds puts its connection back. After a failure or a drop, the server may
/// be gone without a word, or no longer the primary.
pub(super) struct Pool {
    client: Client,
    idle: Mutex<VecDeque<MultiplexedConnection>>,
    turns: Semaphore,
}

impl Link {
    pub(super) fn from_url(url: &str) -> Result<Self, StoreError> {
        let idle = Mutex::default();
        let turns = Semaphore::new(CONNECTIONS);
        Ok(Self::Own(Box::new(Pool { client: client(url)?, idle, turns })))
    }

    /// Runs a script, which the driver loads again whenever the server has forgotten it.
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, StoreError> {
        Ok(match self {
            Self::Own(pool) => pool.run(script).await?,
            Self::Application(connection) => script.invoke_async(&mut connection.clone()).await?,
        })
    }

    pub(super) fn disconnect(&self) {
        if let Self::Own(pool) = self {
            pool.idle.lock().clear();
        }
    }
}

impl Pool {
    async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, RedisError> {
        let _turn = self.turns.acquire().await;
        let idle = self.idle.lock().pop_front();
        if let Some(connection) = idle {
            match self.run_on(connection, script).await {
                // This connection may have broken long ago, and the other idle ones with it.
                Err(error) if error.is_connection_dropped() => self.idle.lock().clear(),
                outcome => return outcome,
            }
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(None);
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        self.run_on(connection, script).await
    }

    async fn run_on<T: FromRedisValue>(
        &self,
        mut connection: MultiplexedConnection,
        script: &ScriptInvocation<'_>,
    ) -> Result<T, RedisError> {
        let reply = script.invoke_async(&mut connection).await?;
        self.idle.lock().push_back(connection);
        Ok(reply)
    }
}

fn client(url: &str) -> Result<Client, StoreError> {
    let invalid = |cause: &str| StoreError::InvalidUrl(cause.to_owned());
    let mut url = ServerUrl::new(url);
    let mut read = |option| {
        let unreadable = |cause| invalid(&format!("cannot read the file in {option}: {cause}"));
        url.take(option).map(|path| std::fs::read(path).map_err(unreadable)).transpose()
    };
    let root_cert = read("ssl_ca_certs")?;
    let client_tls = match (read("ssl_certfile")?, read("ssl_keyfile")?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => return Err(invalid("ssl_certfile and ssl_keyfile go together")),
    };
    let url = url.for_driver();
    // The driver would ignore unknown options, and `ssl=true` would then connect in the clear.
    if url.contains('?') {
        return Err(invalid(
            "the only Redis options are ssl_ca_certs, ssl_certfile and ssl_keyfile",
        ));
    }

    // The driver would say only that the URL did not parse.
    let url = url::Url::parse(&url).map_err(|cause| invalid(&cause.to_string()))?;
    let info = url.into_connection_info().map_err(|error| invalid(&error.to_string()))?;
    let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        // The driver uses the process's provider, and panics if none was chosen among several.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
    let client = match (root_cert, client_tls) {
        (None, None) => Client::open(info),
        (root_cert, client_tls) => {
            Client::build_with_tls(info, TlsCertificates { client_tls, root_cert })
        }
    };
    client.map_err(|error| invalid(&error.to_string()))
}

impl From<RedisError> for StoreError {
    fn from(error: RedisError) -> Self {
        // Before Redis 7, a script's error buries the code in its text.
        match error.to_string() {
            cause if cause.contains("WRONGTYPE") => Self::Damaged(cause),
            cause => Self::Unavailable(cause),
        }
    }
}
