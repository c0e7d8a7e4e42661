//! How long a call to the store may take, and what follows when it fails.

use std::sync::Arc;
use std::time::Duration;

use tokenweir_core::Health;
use tokio::time::timeout;

use super::Engine;
use crate::store::{Store, StoreError};

/// An instance whose call takes longer than this stops waiting for the store.
pub(super) const SLOW: Duration = Duration::from_millis(250);
/// The call itself gets this much longer, so that a store which is merely slow is still kept up.
pub(super) const GIVE_UP: Duration = Duration::from_secs(5);
/// For a call that no request waits for, and that may carry every rule.
const PATIENCE: Duration = Duration::from_secs(30);
/// Rows a call, so that one takes a few milliseconds.
pub(super) const BATCH: usize = 500;

/// Makes a call, and gives it up after so long.
pub(super) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let no_answer = |_| StoreError::Unavailable(format!("no answer in {} s", limit.as_secs()));
    timeout(limit, call).await.map_err(no_answer)?
}

/// Makes a call whose slowness says nothing about the store's health.
pub(super) async fn patiently<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    within(PATIENCE, call).await
}

/// The store, for the calls whose outcome says whether it is healthy.
#[derive(Clone)]
pub(super) struct Connection {
    pub store: Arc<dyn Store>,
    engine: Arc<Engine>,
}

impl Connection {
    pub fn new(store: Arc<dyn Store>, engine: Arc<Engine>) -> Self {
        Self { store, engine }
    }

    /// Makes a call, and has the instance go on without the store if it is slow or fails.
    pub async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let mut call = std::pin::pin!(call);
        let outcome = match timeout(SLOW, &mut call).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.report_failure(&"a call took over 250 ms");
                within(GIVE_UP, call).await
            }
        };
        outcome.inspect_err(|error| self.report_failure(error))
    }

    pub fn report_failure(&self, cause: &dyn std::fmt::Display) {
        let before = self.engine.with_ledger(|ledger, now| {
            let before = ledger.cluster(now).health();
            ledger.replica(now).handle_store_failure();
            before
        });
        if before == Health::Healthy {
            tracing::warn!(%cause, "degraded: going on without the store");
        }
    }
}
