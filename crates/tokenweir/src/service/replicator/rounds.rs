//! Rounds: each saves, gives a sign of life, and loads what the other instances have changed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokenweir_core::{
    Cursor, FullLoad, HEARTBEAT, Health, Lane, Length, Reading, SECOND, Sighting, Skew, Time,
};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use super::Replicator;
use super::identity::BRIEF_RECORD_LIFE;
use crate::service::connection::{BATCH, GIVE_UP, SLOW};
use crate::service::{Error, wire};
use crate::store::{StoreError, Survey};

const COLLECT_EVERY: Length = Length::seconds(5);
const COMPLAIN_EVERY: Length = Length::MINUTE;
/// A writer's record outlives its rows, and its last beat by this much.
pub(super) const RECORD_LIFE: Length = Length::HOUR;

/// What one round leaves for the next.
#[derive(Debug, Default)]
pub(super) struct Rounds {
    /// Whether it has chosen the id under which it saves.
    pub has_id: bool,
    pub is_started: bool,
    pub full_load: Option<FullLoad>,
    pub skew: Skew,
    /// The stopped writers whose rows the store has lost, and has yet to get back from here.
    pub lost_writers: Option<Vec<Sighting>>,
    beat_at: Time,
    saved_at: Time,
    collect_at: Time,
    complain_at: Time,
    reported_outages: u64,
}

impl Rounds {
    /// Has the next round delete what has expired.
    pub fn collect_soon(&mut self) {
        self.collect_at = Time::EPOCH;
    }
}

impl Replicator {
    /// Saves and loads until the service closes. With no flush interval, it only recovers from outages.
    pub async fn run_rounds(self: Arc<Self>) {
        let flush_interval = Length::from(self.engine.options.flush_interval);
        let is_periodic = self.engine.options.is_periodic();
        let heartbeat =
            Duration::from(if is_periodic { flush_interval.min(HEARTBEAT) } else { HEARTBEAT });
        let mut began = Instant::now();
        loop {
            let sooner = self.engine.with_cluster(|cluster, now| cluster.poll_timeout(now));
            let usual = heartbeat.saturating_sub(began.elapsed());
            sleep(sooner.map_or(usual, Duration::from).min(usual)).await;
            began = Instant::now();

            let mut rounds = self.rounds.lock().await;
            match self.engine.health() {
                Health::Closed => return,
                Health::Healthy if !is_periodic => continue,
                _ => {}
            }
            // A flush that would be overdue by the next heartbeat is made now.
            let is_due = self.engine.now() + HEARTBEAT > rounds.saved_at + flush_interval;
            let saves = is_due || self.engine.with_cluster(|cluster, _| cluster.owes_a_save());
            if let Err(error) = self.round(&mut rounds, saves).await {
                self.connection.report_failure(&error);
                // What began an outage, such as a slow call, may not be what keeps it going.
                if self.engine.now() >= rounds.complain_at {
                    rounds.complain_at = self.engine.now() + COMPLAIN_EVERY;
                    tracing::warn!(%error, "cannot sync with the store, and will keep trying");
                }
                // A store that is full refuses at once, and has room again only after this.
                if began.elapsed() < SLOW {
                    self.collect(&mut rounds).await;
                }
            } else {
                let time_left = heartbeat.saturating_sub(began.elapsed()).max(heartbeat / 2);
                if let Err(error) = self.continue_full_load(&mut rounds, Some(time_left)).await {
                    tracing::warn!(%error, "cannot load the saved counts, and will keep trying");
                }
            }
        }
    }

    /// Saves what changed here, and then loads what changed elsewhere, rules included.
    pub(super) async fn round(&self, rounds: &mut Rounds, saves: bool) -> Result<(), Error> {
        if self.engine.with_cluster(|cluster, _| cluster.is_moving()) {
            drop(self.calls.write().await);
            self.finish_move(rounds).await?;
        }
        let may_seem_dead = self.engine.with_cluster(|cluster, now| cluster.may_seem_dead(now));
        if may_seem_dead || self.engine.health() == Health::Degraded {
            self.beat(rounds).await?;
        }
        let mut round = self.engine.with_cluster(|cluster, _| cluster.begin_round(saves));
        if self.engine.with_cluster(|cluster, _| cluster.owes_a_save()) {
            self.save_over_late_rows(rounds).await?;
            self.finish_calls(rounds).await?;
        }
        if saves {
            rounds.saved_at = self.engine.now();
            self.save(Some(&mut *rounds)).await?;
        }
        let head = self.beat(rounds).await?.head;
        self.restore_lost(rounds).await?;
        self.engine.with_cluster(|cluster, now| cluster.plan_loads(&mut round, now));
        self.rules.follow_log(head).await?;
        for load in round.loads() {
            self.load(rounds, load).await?;
        }
        self.finish_full_load(rounds).await;
        let status = self.engine.with_cluster(|cluster, now| {
            cluster.finish_round(round, now);
            cluster.status()
        });
        if status.health == Health::Healthy && rounds.reported_outages < status.outages {
            rounds.reported_outages = status.outages;
            tracing::info!("recovered: in step with the store again");
        }
        if status.health.is_connected() {
            self.engine.request_early_sync();
            self.engine.wake_timer_for_alerts();
            self.rules.keep_up().await?;
            self.collect(rounds).await;
        }
        Ok(())
    }

    /// Prepares for a save of which the peers will be told that it was of everything. Counters
    /// must be read before they are saved, and a lane may be writing others.
    async fn finish_calls(&self, rounds: &mut Rounds) -> Result<(), StoreError> {
        for _ in 0..self.engine.with_replica(|replica| replica.fetches_due()) {
            self.call_now(Lane::Fetch).await?;
            self.beat_if_due(rounds).await?;
        }
        drop(self.calls.write().await);
        Ok(())
    }

    pub(super) async fn beat_if_due(&self, rounds: &mut Rounds) -> Result<(), StoreError> {
        if self.engine.now().since(rounds.beat_at) >= HEARTBEAT {
            self.beat(rounds).await?;
        }
        Ok(())
    }

    /// Gives a sign of life, and then looks for everyone else's.
    pub(super) async fn beat(&self, rounds: &mut Rounds) -> Result<Survey, StoreError> {
        let (sighting, before) = self.announce(rounds).await?;
        self.check_id(before)?;
        let has_lost_data = self.has_lost_data(before).await?;
        self.engine.with_cluster(|cluster, _| cluster.handle_announced(&sighting));
        if has_lost_data {
            let cause = "it has lost data, or may have; rules and counts are being saved again, \
                         but what it has lost of history and alerts is gone";
            self.connection.report_failure(&cause);
            self.begin_restoring(rounds).await;
        }
        let (survey, sightings, reading) = self.survey().await?;
        if let Some(reading) = reading {
            rounds.skew.follow(reading);
            self.engine.set_offset(rounds.skew.offset);
        }
        self.engine.with_cluster(|cluster, now| cluster.handle_survey(&sightings, now));
        Ok(survey)
    }

    /// Returns what was announced, and the beat that the store held before.
    pub(super) async fn announce(
        &self,
        rounds: &mut Rounds,
    ) -> Result<(Sighting, Option<u64>), StoreError> {
        rounds.beat_at = self.engine.now();
        let sighting = self
            .engine
            .with_cluster(|cluster, now| cluster.poll_announcement(now, rounds.skew.ahead));
        let life = if rounds.has_id { RECORD_LIFE } else { BRIEF_RECORD_LIFE };
        let expires_at =
            wire::seconds(rounds.beat_at + life).max(self.rows_expire_at.load(Relaxed));
        let before = self
            .connection
            .call(self.connection.store.announce(&wire::writer_record(&sighting, expires_at)))
            .await?;
        Ok((sighting, before))
    }

    /// Whether a store that holds this beat of ours has lost what was saved.
    pub(super) async fn has_lost_data(&self, beat: Option<u64>) -> Result<bool, StoreError> {
        let losses = self.connection.store.losses();
        if self.known_losses.swap(losses, Relaxed) < losses {
            return Ok(true);
        }
        let Some(stored) = self.engine.with_cluster(|cluster, _| cluster.stored()) else {
            return Ok(false);
        };
        if beat <= Some(stored.beat) {
            return Ok(beat < Some(stored.beat));
        }
        let writer = self.engine.with_cluster(|cluster, _| cluster.writer());
        // The answer that would have told us was lost. An older row shows at least that the store
        // was not emptied. Saving everything after each timeout would keep a slow store down.
        let oldest = self.connection.call(self.connection.store.rows_after(writer, 0, 1)).await?;
        Ok(oldest.first().is_none_or(|row| row.seq > stored.seq))
    }

    /// Reads the writers, and the time to steer by if there is one.
    pub(super) async fn survey(
        &self,
    ) -> Result<(Survey, Vec<Sighting>, Option<Reading>), StoreError> {
        let sent = self.engine.clock_time();
        let survey = self.connection.call(self.connection.store.survey()).await?;
        let reading = self.reading(&survey, sent);
        let sightings = survey.writers.iter().map(wire::sighting).collect();
        Ok((survey, sightings, reading))
    }

    /// The time to steer by, from a survey that has just been answered.
    pub(super) fn reading(&self, survey: &Survey, sent: Time) -> Option<Reading> {
        let store_time = survey.time_ms.map(|ms| Length::millis(ms).as_nanos());
        let store = Time::from_nanos(self.engine.options.clock.reference(store_time)?);
        Some(Reading { store, sent, received: self.engine.clock_time() })
    }

    pub(super) async fn mark_all_dirty(&self) {
        let mut cursor = Cursor::default();
        while self.engine.with_replica(|replica| replica.mark_all_dirty(&mut cursor)) {
            yield_now().await;
        }
    }

    /// Deletes what has expired, for half a heartbeat at the most.
    async fn collect(&self, rounds: &mut Rounds) {
        let began = self.engine.now();
        while rounds.collect_at <= began && self.engine.now().since(began) < HEARTBEAT / 2 {
            let collecting = self.connection.store.collect(began.as_nanos() / SECOND, BATCH);
            let has_more = timeout(GIVE_UP, collecting).await;
            if let Ok(Err(error)) = &has_more
                && self.engine.health().is_connected()
            {
                tracing::warn!(%error, "could not delete expired rows");
            }
            if !matches!(has_more, Ok(Ok(true))) {
                rounds.collect_at = began + COLLECT_EVERY;
            }
        }
    }
}
