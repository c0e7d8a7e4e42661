//! Saves and reads back, between rounds, what requests are waiting for.

use std::sync::Arc;
use std::time::Duration;

use tokenweir_core::{Exchange, Time};
use tokio::time::sleep;

use super::Replicator;
use crate::service::engine::State;
use crate::service::lease::Outgoing;
use crate::service::wire;
use crate::store::{Row, StoreError};

/// What one early sync sends.
struct EarlySync {
    exchange: Exchange,
    notice_row: Option<Row>,
    outgoing: Outgoing,
    has_waiters: bool,
}

impl EarlySync {
    fn begin(state: &mut State, now: Time) -> Self {
        let mut exchange = state.ledger.replica(now).poll_early_sync();
        let outgoing = state.leases.take_outgoing();
        let notice_row = (!outgoing.notices.is_empty()).then(|| {
            let seq = state.ledger.replica(now).reserve_seq(&mut exchange);
            wire::notice_row(&outgoing.notices, state.ledger.cluster(now).writer(), seq, now)
        });
        Self { exchange, notice_row, outgoing, has_waiters: !state.waiters.is_empty() }
    }
}

impl Replicator {
    /// Syncs the counters and settles that cannot wait for a round, until the service closes.
    pub async fn run_early_syncs(self: Arc<Self>) {
        loop {
            self.engine.early_sync_requested().await;
            let _syncing = self.early_syncs.lock().await;
            // Not through `with_state`, which would wake this task again.
            let health =
                self.engine.lock_without_timers().ledger.cluster(self.engine.now()).health();
            if health.is_connected()
                && let Err(error) = self.early_sync().await
            {
                tracing::debug!(%error, "an early sync failed");
            }
        }
    }

    pub(super) async fn early_sync(&self) -> Result<(), StoreError> {
        if self.engine.lock_without_timers().leases.has_urgent_claims() {
            self.claims.ask_store().await?;
        }
        let EarlySync { exchange, notice_row, outgoing, has_waiters } =
            self.engine.with_state(EarlySync::begin);
        let is_only_looking = notice_row.is_none() && exchange.rows.is_empty() && has_waiters;
        let outcome = self.exchange(exchange, Vec::from_iter(notice_row)).await;
        let notices = outgoing.finish();
        if outcome.is_err() {
            self.engine.lock_without_timers().leases.send_again(notices);
        } else if is_only_looking {
            // Requests here stand back for a peer's, whose answer takes it a round trip.
            sleep(Duration::from_millis(1)).await;
        }
        outcome
    }
}
