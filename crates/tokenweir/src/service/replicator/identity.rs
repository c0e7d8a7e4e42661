//! Chooses the id under which this instance saves.
//!
//! It carries on in the rows of a writer that has closed or died, if there is one. So the store
//! holds the rows of as many ids as ever ran at once, however often they restart or crash.

use std::sync::atomic::Ordering::Relaxed;

use tokenweir_core::{Health, Length, Sighting};
use tokio::time::sleep;

use super::join::WATCH_INTERVAL;
use super::{Replicator, Rounds};
use crate::service::{Error, random, wire};
use crate::store::{StoreError, Survey, WriterRecord};

/// How long the record of an id that may be given up unused outlives its last beat.
pub(super) const BRIEF_RECORD_LIFE: Length = Length::seconds(30);
/// The peers read within this time that such an id was given up.
const LAST_NOTICE: Length = Length::seconds(3);

impl Replicator {
    pub(super) async fn take_an_id(
        &self,
        rounds: &mut Rounds,
        survey: &Survey,
    ) -> Result<(), Error> {
        if self.engine.health() == Health::Idle {
            if self.take_a_closed_id(survey).await? {
                return Ok(());
            }
            self.join_as(self.engine.options.writer_id.map_or_else(random, u64::from), None);
        }
        if self.engine.options.is_periodic() {
            self.take_a_dead_id(rounds).await?;
        }
        Ok(())
    }

    async fn take_a_closed_id(&self, survey: &Survey) -> Result<bool, StoreError> {
        let now = self.engine.now();
        let soon = wire::seconds(now + BRIEF_RECORD_LIFE);
        for record in survey.writers.iter().filter(|record| record.expires_at > soon) {
            let old = wire::sighting(record);
            if old.is_closed() && self.claim(record, &old.reopened(now)).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Waits to see who is dead, under an id of its own, so that the live make room meanwhile.
    async fn take_a_dead_id(&self, rounds: &mut Rounds) -> Result<(), Error> {
        let (survey, vacant) = loop {
            let survey = self.beat(rounds).await?;
            self.rules.follow_log(survey.head).await?;
            match self.engine.with_cluster(|cluster, _| cluster.vacant_ids()) {
                Some(vacant) => break (survey, vacant),
                None => sleep(WATCH_INTERVAL).await,
            }
        };
        let record_of = |writer| survey.writers.iter().find(|record| record.writer == writer);
        let farewell = self.engine.with_cluster(|cluster, now| {
            cluster.poll_announcement(now, rounds.skew.ahead).into_closed()
        });
        for record in vacant.into_iter().filter_map(record_of) {
            let claim = wire::sighting(record).fenced(self.engine.now(), rounds.skew.ahead);
            if self.claim(record, &claim).await? {
                let expires_at = wire::seconds(self.engine.now() + LAST_NOTICE);
                let farewell = wire::writer_record(&farewell, expires_at);
                // Without this the peers only take a little longer to give the unused id up.
                _ = self.connection.call(self.connection.store.announce(&farewell)).await;
                break;
            }
        }
        Ok(())
    }

    /// Goes on under the record's id, unless the record has changed since it was read.
    async fn claim(&self, record: &WriterRecord, claim: &Sighting) -> Result<bool, StoreError> {
        let claimed = wire::writer_record(claim, record.expires_at);
        let before = self.connection.call(self.connection.store.announce(&claimed)).await?;
        let has_won = before == Some(record.beat);
        if has_won {
            self.rows_expire_at.store(record.expires_at, Relaxed);
            self.join_as(record.writer, Some(claim));
        }
        Ok(has_won)
    }

    fn join_as(&self, writer: u64, claim: Option<&Sighting>) {
        let is_periodic = self.engine.options.is_periodic();
        self.engine.with_cluster(|cluster, _| cluster.join(writer, claim, is_periodic));
    }
}
