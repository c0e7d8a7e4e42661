//! Carries on under a new id, after a newcomer has taken this instance for dead and its id over.

use tokenweir_core::LostId;
use tokio::time::sleep;

use super::join::WATCH_INTERVAL;
use super::{Replicator, Rounds};
use crate::service::connection::BATCH;
use crate::service::wire;
use crate::store::StoreError;

impl Replicator {
    /// Begins a move and fails, if the beat that the store has under this instance's id is another's.
    pub(super) fn check_id(&self, stored_beat: Option<u64>) -> Result<(), StoreError> {
        let lost = self.engine.with_cluster(|cluster, _| {
            cluster.has_lost_its_id(stored_beat).then(|| cluster.writer())
        });
        let Some(writer) = lost else { return Ok(()) };
        // Each holder of an id has its own range of beats, so no other process comes to this id.
        let beat = self.engine.with_cluster(|cluster, _| cluster.beat());
        let new_id = wire::digest(&format!("{writer} {beat}")) >> 12;
        self.engine.with_replica(|replica| replica.begin_move(new_id));
        tracing::warn!(writer, new_id, "another instance took this one for dead, and has its id");
        Err(StoreError::Unavailable("another instance has taken over this one's id".into()))
    }

    /// Ends the move that is under way, if any. No call of a lane may be under way.
    pub(super) async fn finish_move(&self, rounds: &mut Rounds) -> Result<(), StoreError> {
        if !self.engine.with_cluster(|cluster, _| cluster.is_moving()) {
            return Ok(());
        }
        self.beat(rounds).await?;
        while !self.engine.with_cluster(|cluster, now| cluster.may_move(now)) {
            sleep(WATCH_INTERVAL).await;
            self.beat(rounds).await?;
        }
        loop {
            self.beat_if_due(rounds).await?;
            let Some(names) = self.engine.with_replica(|replica| replica.poll_move()) else {
                return Ok(());
            };
            let counters = wire::counter_keys(&names);
            let rows = self.connection.call(self.connection.store.exchange(&[], &counters)).await?;
            let (_, sightings, _) = self.survey().await?;
            let rows = wire::read_rows(&rows).rows;
            self.engine.with_replica(|replica| replica.handle_move(rows, &sightings));
        }
    }

    /// Has the last rows of this id's earlier holders saved over, for those that have come back.
    pub(super) async fn save_over_late_rows(&self, rounds: &mut Rounds) -> Result<(), StoreError> {
        for lost in self.engine.with_replica(|replica| replica.earlier_holders()) {
            let LostId { writer, mut after, up_to } = lost;
            while after < up_to {
                let page = self.connection.store.rows_after(writer, after, BATCH);
                let mut page = self.connection.call(page).await?;
                after = page.last().filter(|_| page.len() == BATCH).map_or(up_to, |last| last.seq);
                page.retain(|row| row.seq <= up_to);
                let rows = wire::read_rows(&page).rows;
                self.engine
                    .with_replica(|replica| rows.iter().for_each(|row| replica.save_over(row)));
                self.beat_if_due(rounds).await?;
            }
        }
        Ok(())
    }
}
