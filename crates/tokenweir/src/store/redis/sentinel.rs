//! Finds the primary through Sentinel.

use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{Client, ConnectionAddr, RedisError, TlsMode};
use tokio::sync::Mutex;

use super::url::{RedisUrl, SentinelOptions, invalid, tcp_settings};
use crate::store::StoreError;

pub(super) struct Sentinels(Box<Mutex<SentinelClient>>);

impl Sentinels {
    pub(super) fn new(url: &RedisUrl, options: &SentinelOptions) -> Result<Self, StoreError> {
        let addresses = url.hosts.iter().map(|host| host.get_connection_info().addr().clone());
        let first = url.hosts[0].get_connection_info();
        let login = first.redis_settings();
        let mut builder =
            SentinelClientBuilder::new(addresses, &options.name, SentinelServerType::Master)
                .map_err(invalid)?
                .set_client_to_redis_db(login.db())
                .set_client_to_redis_tcp_settings(tcp_settings());
        if matches!(first.addr(), ConnectionAddr::TcpTls { .. }) {
            builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
        }
        if let Some(certificates) = &url.certificates {
            builder = builder.set_client_to_redis_certificates(certificates.clone());
        }
        if let Some(username) = login.username() {
            builder = builder.set_client_to_redis_username(username);
        }
        if let Some(password) = login.password() {
            builder = builder.set_client_to_redis_password(password);
        }
        if let Some(username) = &options.username {
            builder = builder.set_client_to_sentinel_username(username);
        }
        if let Some(password) = &options.password {
            builder = builder.set_client_to_sentinel_password(password);
        }
        Ok(Self(Box::new(Mutex::new(builder.build().map_err(invalid)?))))
    }

    /// Returns a server that a Sentinel names, and that itself says it is the primary.
    pub(super) async fn find_primary(&self) -> Result<Client, StoreError> {
        self.0.lock().await.async_get_client().await.map_err(not_found)
    }
}

/// The driver does not say whether a Sentinel or the primary has refused.
fn not_found(error: RedisError) -> StoreError {
    let hint = match error.kind() {
        redis::ErrorKind::MasterNameNotFoundBySentinel => {
            "; the name after the hosts is wrong, or that primary is down"
        }
        kind if kind == redis::ErrorKind::AuthenticationFailed
            || error.code() == Some("NOAUTH") =>
        {
            "; the Sentinels get sentinel_password, and the primary gets the password before the @"
        }
        _ => "",
    };
    StoreError::Unavailable(format!("cannot find the primary through Sentinel: {error}{hint}"))
}
