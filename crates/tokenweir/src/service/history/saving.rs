//! Sends what has been recorded to the store, in batches that are safe to repeat.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokenweir_core::{Nanos, Subjects};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::History;
use super::recorder::Unsaved;
use crate::history::Totals;
use crate::service::blocking::run_blocking;
use crate::service::connection::{BATCH, SLOW};
use crate::service::{Service, random};
use crate::store::{Batch, StoreError};

/// Reports are promised to be fresh, however seldom the counts are saved.
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// How long a close waits for a batch that the store does not take.
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Outbox {
    /// This process. It is not its id as a writer of counts, which another process may take over.
    writer: u64,
    last_seq: u64,
    /// A batch stays here until the store has taken it.
    batches: VecDeque<Batch>,
    /// Until then a peer may be reading history as it was at a cut.
    quiet_until: Option<Instant>,
}

impl Outbox {
    pub fn new() -> Self {
        Self { writer: random(), last_seq: 0, batches: VecDeque::new(), quiet_until: None }
    }

    fn fill(&mut self, unsaved: Unsaved) {
        for (hour, records) in unsaved {
            let mut records = Vec::from_iter(records);
            records.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            let mut records = records.into_iter().peekable();
            while records.peek().is_some() {
                self.last_seq += 1;
                let additions = records.by_ref().take(BATCH).collect();
                self.batches.push_back(Batch {
                    writer: self.writer,
                    seq: self.last_seq,
                    hour,
                    additions,
                });
            }
        }
    }
}

impl History {
    pub(super) async fn keep_saving(self: Arc<Self>) {
        let interval = self.engine.options.flush_interval.min(LONGEST_INTERVAL);
        loop {
            let next = Instant::now() + interval;
            self.save_or_log().await;
            sleep_until(next).await;
        }
    }

    /// Returns whether all was saved. Only a change between failing and working is logged.
    pub(super) async fn save_or_log(self: &Arc<Self>) -> bool {
        let history = Arc::clone(self);
        let outcome = run_blocking(async move { Ok(history.save().await?) }).await;
        match (&outcome, self.is_failing.swap(outcome.is_err(), Relaxed)) {
            (Err(error), false) => {
                tracing::warn!(%error, "cannot save history, and will keep trying")
            }
            (Ok(()), true) => tracing::info!("history is being saved again"),
            _ => {}
        }
        outcome.is_ok()
    }

    /// Saves all that has been recorded by now. It may be dropped at any point.
    async fn save(&self) -> Result<(), StoreError> {
        let mut outbox = self.empty_outbox().await?;
        outbox.fill(self.recorder.take_unsaved());
        self.send(&mut outbox).await
    }

    /// Saves all that was recorded before `note_counts` ran. Nothing more is saved until the answer
    /// has been dropped, and `quiet_until` has come.
    pub async fn cut(
        &self,
        quiet_until: Option<Instant>,
        note_counts: impl Future<Output = ()>,
    ) -> Result<impl Send, StoreError> {
        let mut outbox = self.empty_outbox().await?;
        let unsaved = self.recorder.take_unsaved();
        outbox.quiet_until = quiet_until;
        let fill = async { outbox.fill(unsaved) };
        // The counts must be noted at once, and a close that drops this must not lose the records.
        tokio::join!(biased; note_counts, fill);
        self.send(&mut outbox).await?;
        Ok(outbox)
    }

    async fn empty_outbox(&self) -> Result<MutexGuard<'_, Outbox>, StoreError> {
        let mut outbox = self.outbox.lock().await;
        self.send(&mut outbox).await?;
        if let Some(end) = outbox.quiet_until.filter(|end| Instant::now() < *end) {
            sleep_until(end).await;
        }
        Ok(outbox)
    }

    async fn send(&self, outbox: &mut Outbox) -> Result<(), StoreError> {
        while let Some(batch) = outbox.batches.front() {
            self.archive.call(|store| store.add(batch)).await?;
            outbox.batches.pop_front();
        }
        Ok(())
    }

    /// Lets a reader find this instance's own latest calls, unless that would take long.
    pub async fn save_before_reading(&self) {
        if !self.is_started.load(Relaxed) {
            return;
        }
        let save = async {
            if self.engine.health().is_connected() {
                // A lease is told of only once its claim has won.
                let claims = Arc::clone(&self.claims);
                let _ = tokio::spawn(async move { claims.ask_store().await }).await;
            }
            self.save().await
        };
        let _ = timeout(4 * SLOW, save).await;
    }

    /// Saves what is left. If the service's own store has just been given up, so is history on it.
    pub async fn close(&self, has_own_store: bool) {
        if !self.is_started.swap(false, Relaxed) {
            return;
        }
        let is_hopeless = !has_own_store && self.options.store.is_none();
        let mut last_progress = None;
        let mut keeps_trying = !is_hopeless;
        while keeps_trying {
            let keep_trying = async {
                while self.save().await.is_err() {
                    sleep(SLOW).await;
                }
            };
            if timeout(CLOSE_PATIENCE, keep_trying).await.is_ok() {
                return;
            }
            let next = self.outbox.lock().await.batches.front().map(|batch| batch.seq);
            let has_progressed = last_progress.replace(next) != Some(next);
            keeps_trying = has_progressed && !self.is_failing.load(Relaxed);
        }
        tracing::error!("the latest history is lost, as its store does not take it");
    }
}

impl Service {
    /// Adds to history as if calls had ended then, and charges no rule. It is for demos and benchmarks.
    #[doc(hidden)]
    pub fn add_to_history(&self, subjects: Subjects<'_>, totals: Totals, at: Nanos) {
        if let Some(history) = &self.parts.history {
            history.recorder.add(subjects, totals, at);
        }
    }
}
