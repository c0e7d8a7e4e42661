//! Connections to PostgreSQL.

use std::error::Error;
use std::iter::successors;

use deadpool_postgres::{Manager, Object, Pool, PoolError, Runtime};
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;
use crate::store::StoreError;
use crate::store::network::{CONNECT_TIMEOUT, CONNECTIONS, ServerUrl};

pub(super) fn from_url(url: &str) -> Result<Pool, StoreError> {
    let mut url = ServerUrl::new(url);
    let (ssl_mode, tls) = tls::configure(&mut url)?;
    let mut config: Config =
        url.for_driver().parse().map_err(|error| StoreError::InvalidUrl(causes(&error)))?;
    // A standby would answer reads with stale rows.
    config.ssl_mode(ssl_mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
    if config.get_application_name().is_none() {
        config.application_name("tokenweir");
    }
    // Leaves time for the next host of several when one does not answer.
    let each_host = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT / 2);
    config.connect_timeout(each_host);
    Pool::builder(Manager::new(config, MakeRustlsConnect::new(tls)))
        .max_size(CONNECTIONS)
        .runtime(Runtime::Tokio1)
        .create_timeout(Some(CONNECT_TIMEOUT.max(each_host)))
        .build()
        .map_err(|error| StoreError::InvalidUrl(causes(&error)))
}

/// Runs `work` on a pooled connection.
///
/// If it fails or is dropped, the connection is closed: its server may be gone without a word, or
/// no longer the primary.
pub(super) async fn with_client<T>(
    pool: &Pool,
    work: impl AsyncFnOnce(&mut Client) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let mut lease = Lease(None);
    let client = lease.0.insert(pool.get().await.map_err(|error| match error {
        PoolError::Backend(error) => error.into(),
        error => StoreError::Unavailable(format!("cannot connect to PostgreSQL: {error}")),
    })?);
    let outcome = work(client).await?;
    lease.0 = None;
    Ok(outcome)
}

struct Lease(Option<Object>);

impl Drop for Lease {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

/// The driver's own message names only the kind of error.
fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        // The detail that follows the server's message can quote a whole record.
        let message = error.as_db_error().map(|error| error.message().to_owned());
        Self::Unavailable(message.unwrap_or_else(|| causes(&error)))
    }
}
