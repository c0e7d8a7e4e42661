//! Rounds: each saves, gives a sign of life, and loads what the other instances have changed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokenweir_core::{Cursor, HEARTBEAT, Health, Nanos, Reading, SECOND, Sighting, Skew, nanos};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use super::calls::{BATCH, GIVE_UP, SLOW};
use super::{Error, Inner, wire};
use crate::store::{StoreError, Survey};

const COLLECT_EVERY: Nanos = 5 * SECOND;
const COMPLAIN_EVERY: Nanos = 60 * SECOND;
/// A writer's record outlives its rows, and its last beat by this much.
pub(super) const RECORD_LIFE: Nanos = 3_600 * SECOND;

/// What one round leaves for the next.
#[derive(Debug, Default)]
pub(super) struct Rounds {
    pub is_started: bool,
    /// How far this writer's own saved rows have been loaded, until they all are.
    pub own_cursor: Option<u64>,
    pub skew: Skew,
    /// The stopped writers whose rows the store has lost, and has yet to get back from here.
    pub lost_writers: Option<Vec<Sighting>>,
    beat_at: Nanos,
    saved_at: Nanos,
    pub collect_at: Nanos,
    complain_at: Nanos,
    reported_outages: u64,
}

impl Inner {
    pub(super) fn health(&self) -> Health {
        self.with_cluster(|cluster, _| cluster.health())
    }

    /// Saves and loads until the service closes. With no flush interval, it only recovers from outages.
    pub(super) async fn run_rounds(self: Arc<Self>) {
        let flush_interval = nanos(self.options.flush_interval);
        let is_periodic = flush_interval > 0;
        let heartbeat = Duration::from_nanos(if is_periodic {
            flush_interval.min(HEARTBEAT)
        } else {
            HEARTBEAT
        });
        let mut began = Instant::now();
        loop {
            let sooner = self.with_cluster(|cluster, now| cluster.next_round_in(now));
            let usual = heartbeat.saturating_sub(began.elapsed());
            sleep(sooner.map_or(usual, Duration::from_nanos).min(usual)).await;
            began = Instant::now();

            let mut rounds = self.rounds.lock().await;
            match self.health() {
                Health::Closed => return,
                Health::Healthy if !is_periodic => continue,
                _ => {}
            }
            // A flush that would be overdue by the next heartbeat is made now.
            let is_due = self.now() + HEARTBEAT > rounds.saved_at.saturating_add(flush_interval);
            let saves = is_due || self.with_cluster(|cluster, _| cluster.owes_a_save());
            if let Err(error) = self.round(&mut rounds, saves).await {
                self.store_failed(&error);
                // What began an outage, such as a slow call, may not be what keeps it going.
                if self.now() >= rounds.complain_at {
                    rounds.complain_at = self.now() + COMPLAIN_EVERY;
                    tracing::warn!(%error, "cannot sync with the store, and will keep trying");
                }
                // A store that is full refuses at once, and has room again only after this.
                if began.elapsed() < SLOW {
                    self.collect(&mut rounds).await;
                }
            }
        }
    }

    /// Saves what changed here, and then loads what changed elsewhere, rules included.
    pub(super) async fn round(
        self: &Arc<Self>,
        rounds: &mut Rounds,
        saves: bool,
    ) -> Result<(), Error> {
        if self.health() == Health::Degraded {
            self.beat(rounds).await?;
        }
        let (mut round, is_owed) =
            self.with_cluster(|cluster, _| (cluster.begin_round(saves), cluster.owes_a_save()));
        if is_owed {
            // The peers will be told that everything is saved, also what an early sync is writing.
            drop(self.early_syncs.lock().await);
        }
        if saves {
            rounds.saved_at = self.now();
            self.save(Some(&mut *rounds)).await?;
        }
        let head = self.beat(rounds).await?.head;
        self.restore_lost(rounds).await?;
        self.with_cluster(|cluster, now| cluster.plan_loads(&mut round, now));
        self.follow_log(head).await?;
        for load in round.loads() {
            self.load(rounds, load.writer, &mut { load.after }).await?;
        }
        let status = self.with_cluster(|cluster, now| {
            cluster.finish_round(round, now);
            cluster.status()
        });
        if status.health == Health::Healthy
            && std::mem::replace(&mut rounds.reported_outages, status.outages) < status.outages
        {
            tracing::info!("recovered: in step with the store again");
        }
        if status.health.is_connected() {
            self.early_sync_wanted.notify_one();
            self.keep_up_rules().await?;
            self.collect(rounds).await;
        }
        Ok(())
    }

    pub(super) async fn beat_if_due(&self, rounds: &mut Rounds) -> Result<(), StoreError> {
        if self.now().saturating_sub(rounds.beat_at) >= HEARTBEAT {
            self.beat(rounds).await?;
        }
        Ok(())
    }

    /// Gives a sign of life, and then looks for everyone else's.
    async fn beat(&self, rounds: &mut Rounds) -> Result<Survey, StoreError> {
        let (sighting, before) = self.announce(rounds).await?;
        let has_lost_data = self.has_lost_data(before).await?;
        self.with_cluster(|cluster, _| cluster.announced(&sighting));
        if has_lost_data {
            self.store_failed(&"it has lost data, which is being saved again");
            self.begin_restoring(rounds).await;
        }
        let (survey, sightings, reading) = self.survey().await?;
        if let Some(reading) = reading {
            rounds.skew.follow(reading);
            self.offset.store(rounds.skew.offset, Relaxed);
        }
        self.with_cluster(|cluster, now| cluster.surveyed(&sightings, now));
        Ok(survey)
    }

    /// Returns what was announced, and the beat that the store held before.
    pub(super) async fn announce(
        &self,
        rounds: &mut Rounds,
    ) -> Result<(Sighting, Option<u64>), StoreError> {
        rounds.beat_at = self.now();
        let sighting = self.with_cluster(|cluster, now| cluster.announce(now, rounds.skew.ahead));
        let expires_at =
            wire::seconds(rounds.beat_at + RECORD_LIFE).max(self.rows_expire_at.load(Relaxed));
        let before =
            self.call(self.store.announce(&wire::writer_record(&sighting, expires_at))).await?;
        Ok((sighting, before))
    }

    /// Whether a store that holds this beat of ours has lost what was saved.
    pub(super) async fn has_lost_data(&self, beat: Option<u64>) -> Result<bool, StoreError> {
        let (writer, stored) = self.with_cluster(|cluster, _| (cluster.writer(), cluster.stored()));
        let Some((stored_beat, stored_seq)) = stored else { return Ok(false) };
        if beat <= Some(stored_beat) {
            return Ok(beat < Some(stored_beat));
        }
        // The answer that would have told us was lost. An older row shows at least that the store
        // was not emptied. Saving everything after each timeout would keep a slow store down.
        let oldest = self.call(self.store.rows_after(writer, 0, 1)).await?;
        Ok(oldest.first().is_none_or(|row| row.seq > stored_seq))
    }

    /// Reads the writers, and the time to steer by if there is one.
    pub(super) async fn survey(
        &self,
    ) -> Result<(Survey, Vec<Sighting>, Option<Reading>), StoreError> {
        let sent = self.options.clock.now();
        let survey = self.call(self.store.survey()).await?;
        let reading = self.reading(&survey, sent);
        let sightings = survey.writers.iter().map(wire::sighting).collect();
        Ok((survey, sightings, reading))
    }

    /// The time to steer by, from a survey that has just been answered.
    pub(super) fn reading(&self, survey: &Survey, sent: Nanos) -> Option<Reading> {
        let clock = &self.options.clock;
        let store = clock.reference(survey.time_ms.map(|ms| ms.saturating_mul(1_000_000)))?;
        Some(Reading { store, sent, received: clock.now() })
    }

    pub(super) async fn touch_all(&self) {
        let mut cursor = Cursor::default();
        while self.with_ledger(|ledger, _| ledger.touch_all(&mut cursor)) {
            yield_now().await;
        }
    }

    /// Deletes what has expired, for half a heartbeat at the most.
    async fn collect(&self, rounds: &mut Rounds) {
        let began = self.now();
        while rounds.collect_at <= began && self.now().saturating_sub(began) < HEARTBEAT / 2 {
            let has_more = timeout(GIVE_UP, self.store.collect(began / SECOND, BATCH)).await;
            if let Ok(Err(error)) = &has_more
                && self.health().is_connected()
            {
                tracing::warn!(%error, "could not delete expired rows");
            }
            if !matches!(has_more, Ok(Ok(true))) {
                rounds.collect_at = began + COLLECT_EVERY;
            }
        }
    }
}
