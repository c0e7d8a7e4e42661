//! Joining the cluster: agreeing on the time, taking an id, and loading the counts.

use std::time::Duration;

use tokenweir_core::{Cursor, Health, SECOND, Sighting, Skew, to_timestamp};
use tokio::task::yield_now;
use tokio::time::sleep;

use super::{Replicator, Rounds};
use crate::service::connection::patiently;
use crate::service::{Error, wire};
use crate::store::{StoreError, Survey};

/// How often an instance looks at the peers that it waits to hear from.
pub(super) const WATCH_INTERVAL: Duration = Duration::from_millis(50);

impl Replicator {
    pub(super) async fn join(
        &self,
        rounds: &mut Rounds,
        loading_time: Option<Duration>,
    ) -> Result<(), Error> {
        self.rules.ensure_lease_secret().await?;
        if !rounds.has_id {
            self.become_a_writer(rounds).await?;
        }
        self.continue_full_load(rounds, loading_time).await?;
        self.round(rounds, false).await?;
        loop {
            self.round(rounds, true).await?;
            match self
                .engine
                .with_cluster(|cluster, now| (cluster.health(), cluster.poll_timeout(now)))
            {
                (Health::Joining, Some(wait)) => sleep(wait.into()).await,
                _ => return Ok(()),
            }
        }
    }

    async fn become_a_writer(&self, rounds: &mut Rounds) -> Result<(), Error> {
        let (survey, sightings) = self.agree_on_time(rounds).await?;
        let set_back_from =
            self.engine.with_cluster(|cluster, now| cluster.compare_time(&sightings, now));
        if let Some(last_seen) = set_back_from.map(|last| to_timestamp(last.as_nanos())) {
            tracing::warn!(%last_seen, "the clock is behind the last time that the store has seen");
        }
        // A row is taken in only if its rule is known.
        self.rules.follow_log(survey.head).await?;
        self.take_an_id(rounds, &survey).await?;
        rounds.has_id = true;
        self.engine.with_ledger(|ledger, now| {
            ledger.replica(now).start_saving();
            rounds.full_load = Some(ledger.replica(now).begin_full_load());
        });
        let mut cursor = Cursor::default();
        while self.engine.with_replica(|replica| replica.mark_all_unread(&mut cursor)) {
            yield_now().await;
        }
        Ok(())
    }

    /// Sets the time before any rule is read by it, since a clock that is ahead would end raises.
    pub async fn guess_the_time(&self) -> Result<(), StoreError> {
        let survey = patiently(self.connection.store.survey()).await?;
        if let Some(reading) = self.reading(&survey, self.engine.clock_time()) {
            let sightings: Vec<_> = survey.writers.iter().map(wire::sighting).collect();
            let mut skew = Skew::default();
            skew.adopt(reading, &sightings, &sightings);
            self.engine.set_offset(skew.offset);
        }
        Ok(())
    }

    /// Sets the time before any row is read by it. Peers whose records leave it in doubt are
    /// watched until one speaks or all are found dead.
    async fn agree_on_time(
        &self,
        rounds: &mut Rounds,
    ) -> Result<(Survey, Vec<Sighting>), StoreError> {
        let mut first_sightings = None;
        loop {
            let (survey, sightings, reading) = self.survey().await?;
            let earlier = first_sightings.get_or_insert_with(|| sightings.clone());
            let offset_before = rounds.skew.offset;
            let is_sure =
                reading.is_none_or(|reading| rounds.skew.adopt(reading, &sightings, earlier));
            self.engine.set_offset(rounds.skew.offset);
            let is_alone = self.engine.with_ledger(|ledger, now| {
                ledger.set_time(now);
                let cluster = ledger.cluster(now);
                if rounds.skew.offset.abs_diff(offset_before) > SECOND {
                    cluster.forget_peers();
                }
                cluster.handle_survey(&sightings, now);
                !sightings.iter().any(|sighting| cluster.is_alive(sighting.writer))
            });
            if is_sure || is_alone {
                return Ok((survey, sightings));
            }
            sleep(WATCH_INTERVAL).await;
        }
    }
}
