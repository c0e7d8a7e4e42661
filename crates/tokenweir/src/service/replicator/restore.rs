//! Gives a store back what it has lost, as when it was emptied or restored from a backup.

use std::collections::{BTreeMap, BTreeSet};

use tokenweir_core::Cursor;
use tokio::task::yield_now;

use super::Replicator;
use super::rounds::{RECORD_LIFE, Rounds};
use crate::service::connection::BATCH;
use crate::service::{Error, wire};
use crate::store::{Row, StoreError};

impl Replicator {
    /// Has this instance's own counters saved again, and notes whose rows nobody else will save.
    pub(super) async fn begin_restoring(&self, rounds: &mut Rounds) {
        let departed = self.engine.with_cluster(|cluster, _| cluster.departed());
        rounds.lost_writers.get_or_insert_default().extend(departed);
        self.mark_all_dirty().await;
    }

    /// Saves the rules, and the rows of writers that have stopped, as this instance last read them.
    /// A row keeps its sequence number, so every instance may do this, and none replaces a later one.
    pub(super) async fn restore_lost(&self, rounds: &mut Rounds) -> Result<(), Error> {
        let Some(lost) = rounds.lost_writers.clone() else { return Ok(()) };
        self.rules.restore_log_if_forked().await?;
        let writers: BTreeSet<_> = lost.iter().map(|sighting| sighting.writer).collect();
        let mut expiries = BTreeMap::new();
        let mut cursor = Cursor::default();
        let mut rows = Vec::new();
        let mut has_more = !writers.is_empty();
        while has_more {
            has_more = self
                .engine
                .with_replica(|replica| replica.poll_rows_of(&writers, &mut cursor, &mut rows));
            if rows.len() >= BATCH || !has_more {
                let batch = rows.drain(..).map(wire::counter_row).collect();
                self.restore_rows(batch, &mut expiries).await?;
                self.beat_if_due(rounds).await?;
            }
            yield_now().await;
        }
        // A writer's record comes last, since it tells readers how far its rows go.
        for sighting in &lost {
            let Some(expires_at) = expiries.get(&sighting.writer) else { continue };
            let expires_at = wire::seconds(self.engine.now() + RECORD_LIFE).max(*expires_at);
            self.connection
                .call(self.connection.store.announce(&wire::writer_record(sighting, expires_at)))
                .await?;
        }
        rounds.lost_writers = None;
        Ok(())
    }

    async fn restore_rows(
        &self,
        mut rows: Vec<Row>,
        expiries: &mut BTreeMap<u64, u64>,
    ) -> Result<(), StoreError> {
        // A walk may come by a counter twice, and a store takes one writer's rows at a time.
        rows.sort_by_key(|row| (row.writer, row.seq));
        rows.dedup_by_key(|row| (row.writer, row.seq));
        for of_one_writer in rows.chunk_by(|a, b| a.writer == b.writer) {
            self.connection.call(self.connection.store.exchange(of_one_writer, &[])).await?;
        }
        for row in rows {
            let latest = expiries.entry(row.writer).or_default();
            *latest = row.expires_at.max(*latest);
        }
        Ok(())
    }
}
