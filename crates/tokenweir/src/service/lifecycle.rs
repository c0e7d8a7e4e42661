//! Starting, flushing and closing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokenweir_core::{Health, Refusal, SECOND, Sighting, Skew};
use tokio::time::sleep;

use super::calls::patiently;
use super::journal::Changes;
use super::sync::Rounds;
use super::{Error, Inner, Service, lease, random, wire};
use crate::store::{StoreError, Survey};

/// How often the last save is tried before its counts are given up.
const CLOSE_ATTEMPTS: usize = 3;

impl Service {
    /// Loads what every writer has saved, and from then on saves and loads by itself.
    ///
    /// It returns once the peers have made room for this instance: at once if there are none, in
    /// about a second if there are, and in five after one has crashed. Calling it again does nothing.
    /// If it fails, nothing is saved until a later call succeeds.
    pub async fn start(&self) -> Result<(), Error> {
        let service = self.clone();
        to_the_end(async move {
            let inner = &service.inner;
            let mut rounds = inner.rounds.lock().await;
            if inner.health() == Health::Closed {
                return Err(Error::Closed);
            }
            if !rounds.is_started {
                inner.join(&mut rounds).await?;
                rounds.is_started = true;
                let mut tasks = service.tasks.lock();
                tasks.spawn(Arc::clone(inner).run_early_syncs());
                tasks.spawn(Arc::clone(inner).run_rounds());
            }
            Ok(())
        })
        .await
    }

    /// Saves and loads now, and drops what has expired. Before `start` it does nothing.
    pub async fn flush(&self) -> Result<(), Error> {
        let inner = Arc::clone(&self.inner);
        to_the_end(async move {
            let mut rounds = inner.rounds.lock().await;
            if inner.health() == Health::Closed {
                return Err(Error::Closed);
            }
            if rounds.is_started {
                rounds.collect_at = 0;
                inner.round(&mut rounds, true).await?;
                inner.sweep().await;
            }
            Ok(())
        })
        .await
    }

    /// Refuses from now on, ends open leases and, if the service was started, saves what is left.
    ///
    /// Settle reservations first: what is charged later is not saved. The store stays open, since
    /// another service may be using it. Calling it again does nothing.
    pub async fn close(&self) -> Result<(), Error> {
        let service = self.clone();
        to_the_end(async move {
            let outcome = service.inner.leave().await;
            service.inner.subscribers.deliver_queued();
            service.tasks.lock().abort_all();
            outcome
        })
        .await
    }
}

/// Runs work that must not be cut off midway when the caller stops waiting for it.
async fn to_the_end(
    work: impl Future<Output = Result<(), Error>> + Send + 'static,
) -> Result<(), Error> {
    tokio::spawn(work).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Err(Error::Closed),
    })
}

impl Inner {
    async fn join(self: &Arc<Self>, rounds: &mut Rounds) -> Result<(), Error> {
        self.edit(|journal| {
            let secret = journal.get(lease::SECRET).cloned().unwrap_or_else(lease::new_secret);
            Ok(Changes::from([(lease::SECRET.to_owned(), Some(secret))]))
        })
        .await?;
        if self.health() == Health::Idle {
            let (survey, sightings) = self.agree_on_time(rounds).await?;
            if let Some(last) =
                self.with_cluster(|cluster, now| cluster.compare_time(&sightings, now))
            {
                let last_seen = tokenweir_core::to_timestamp(last);
                tracing::warn!(%last_seen, "the clock is behind the last time that the store has seen");
            }
            let taken_over = self.take_over(&survey, &sightings).await?;
            let fresh = || self.options.writer_id.map_or_else(random, u64::from);
            let writer = taken_over.as_ref().map_or_else(fresh, |old| old.writer);
            rounds.own_cursor = taken_over.as_ref().map(|_| 0);
            self.with_ledger(|ledger, now| {
                ledger.open_outbox();
                let is_periodic = !self.options.flush_interval.is_zero();
                ledger.cluster(now).join(writer, taken_over.as_ref(), is_periodic);
            });
            self.touch_all().await;
        }
        if let Some(mut cursor) = rounds.own_cursor {
            let writer = self.with_cluster(|cluster, _| cluster.writer());
            let loaded = self.load(rounds, writer, &mut cursor).await;
            rounds.own_cursor = loaded.is_err().then_some(cursor);
            loaded?;
        }
        self.round(rounds, false).await?;
        loop {
            self.round(rounds, true).await?;
            match self.with_cluster(|cluster, now| (cluster.health(), cluster.next_round_in(now))) {
                (Health::Joining, Some(wait)) => sleep(Duration::from_nanos(wait)).await,
                _ => return Ok(()),
            }
        }
    }

    /// Sets the time before any rule is read by it, since a clock that is ahead would end raises.
    pub(super) async fn guess_the_time(&self) -> Result<(), StoreError> {
        let survey = patiently(self.store.survey()).await?;
        if let Some(reading) = self.reading(&survey, self.options.clock.now()) {
            let sightings: Vec<_> = survey.writers.iter().map(wire::sighting).collect();
            let mut skew = Skew::default();
            skew.adopt(reading, &sightings, &sightings);
            self.offset.store(skew.offset, Relaxed);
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
            let (earlier, before) =
                (first_sightings.get_or_insert_with(|| sightings.clone()), rounds.skew.offset);
            let is_sure =
                reading.is_none_or(|reading| rounds.skew.adopt(reading, &sightings, earlier));
            self.offset.store(rounds.skew.offset, Relaxed);
            let is_alone = self.with_ledger(|ledger, now| {
                ledger.set_time(now);
                let cluster = ledger.cluster(now);
                if rounds.skew.offset.abs_diff(before) > SECOND {
                    cluster.forget_peers();
                }
                cluster.surveyed(&sightings, now);
                !sightings.iter().any(|sighting| cluster.is_alive(sighting.writer))
            });
            if is_sure || is_alone {
                return Ok((survey, sightings));
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Claims a closed writer's id and rows, so that restarts do not multiply the rows of a budget.
    async fn take_over(
        &self,
        survey: &Survey,
        sightings: &[Sighting],
    ) -> Result<Option<Sighting>, StoreError> {
        for (record, old) in survey.writers.iter().zip(sightings).filter(|(_, old)| old.is_closed())
        {
            let claim = old.reopened();
            let before = self
                .call(self.store.announce(&wire::writer_record(&claim, record.expires_at)))
                .await?;
            if before == Some(old.beat) {
                self.rows_expire_at.store(record.expires_at, Relaxed);
                return Ok(Some(claim));
            }
        }
        Ok(None)
    }

    async fn leave(self: &Arc<Self>) -> Result<(), Error> {
        let mut rounds = self.rounds.lock().await;
        let _early_syncs = self.early_syncs.lock().await;
        let before = self.with_state(|state, now| {
            let before = state.ledger.cluster(now).health();
            state.ledger.cluster(now).close();
            state.ledger.dismiss_waiters(&Refusal::STOPPING);
            state.end_all_leases(now);
            before
        });
        if matches!(before, Health::Idle | Health::Closed) {
            return Ok(());
        }
        let mut outcome = self.say_goodbye(&mut rounds).await;
        for _ in 1..CLOSE_ATTEMPTS {
            if outcome.is_err() {
                sleep(Duration::from_millis(200)).await;
                outcome = self.say_goodbye(&mut rounds).await;
            }
        }
        outcome
    }

    async fn say_goodbye(self: &Arc<Self>, rounds: &mut Rounds) -> Result<(), Error> {
        if rounds.is_started {
            self.save(None).await?;
            // Evicted counters get their saved counts back, and peers get their notices.
            self.early_sync().await?;
            while self.with_state(|state, _| {
                state.ledger.wants_early_sync() || state.leases.has_urgent_claims()
            }) {
                self.early_sync().await?;
            }
            self.save(None).await?;
            self.save_resets().await?;
            self.save_again_if_lost(rounds).await?;
            // Even if what follows seems to fail, a newcomer may take over this writer's rows.
            rounds.is_started = false;
        }
        self.announce(rounds).await?;
        Ok(())
    }

    /// No later round would notice a store that was emptied since the last.
    async fn save_again_if_lost(self: &Arc<Self>, rounds: &mut Rounds) -> Result<(), Error> {
        let survey = self.call(self.store.survey()).await?;
        let writer = self.with_cluster(|cluster, _| cluster.writer());
        let record = survey.writers.iter().find(|record| record.writer == writer);
        if self.has_lost_data(record.map(|record| record.beat)).await? {
            self.begin_restoring(rounds).await;
            self.save(None).await?;
            self.restore_lost(rounds).await?;
            self.follow_log(survey.head).await?;
        }
        Ok(())
    }
}
