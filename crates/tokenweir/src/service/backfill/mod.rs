//! Starts each new calendar rule from what history says was spent in its window.
//!
//! A pass raises the rule's counters to history's totals, so it can be repeated. The first is made at
//! once. The second waits for what the peers had yet to save. Later ones find the calls that were in
//! flight, which the rule had not admitted, and those that steady traffic hid from the first two.

mod cuts;
mod reading;
mod scans;
mod targets;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokenweir_core::{Backfill, Compare, Exchange, Health, Overlap, Replica, RuleId, Spent};
use tokio::sync::Mutex as AsyncMutex;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use super::blocking::{run_blocking, to_the_end};
use super::connection::SLOW;
use super::rules::DueBackfill;
use super::{Engine, Error, Fetched, Fetcher, History, Rules, Service};
use crate::store::{Store, StoreError};
use cuts::Watched;
use targets::Targets;

/// How long an edit waits for the first pass, which then goes on without it.
const EDIT_PATIENCE: Duration = Duration::from_secs(2);
/// By then every instance has saved to history what it charged before it knew of the rule.
const PEERS_SAVE: Duration = Duration::from_millis(1_500);
/// The least that is waited for the counts of every call that was found in history.
const PEERS_SYNC: Duration = Duration::from_millis(2_500);
/// How many counters or groups are gone through while admission waits.
const STEP: usize = 100;

/// What each counter of a rule has used, by its key.
type Spending = Vec<(Backfill, Vec<Spent>)>;

pub(super) struct Backfiller {
    store: Arc<dyn Store>,
    engine: Arc<Engine>,
    fetcher: Arc<Fetcher>,
    rules: Arc<Rules>,
    history: Option<Arc<History>>,
    is_started: AtomicBool,
    /// The rules that have had their first pass. It is locked during one, which other edits wait for.
    begun: AsyncMutex<HashMap<RuleId, DueBackfill>>,
    watched: Mutex<HashMap<RuleId, Watched>>,
}

impl Service {
    /// Waits a little for the first pass of the rules that this instance has just made.
    pub(super) async fn await_backfills(&self) {
        let backfiller = Arc::clone(&self.parts.backfiller);
        let is_running = backfiller.is_started.load(Relaxed) && backfiller.history.is_some();
        if is_running && backfiller.rules.has_backfills() {
            // While history is down, no edit waits for it.
            let patience = if self.is_history_failing() { Duration::ZERO } else { EDIT_PATIENCE };
            let _ = timeout(patience, to_the_end(run_blocking(backfiller.first_pass()))).await;
        }
    }
}

impl Backfiller {
    pub fn new(
        store: &Arc<dyn Store>,
        engine: &Arc<Engine>,
        fetcher: &Arc<Fetcher>,
        rules: &Arc<Rules>,
        history: Option<Arc<History>>,
    ) -> Self {
        Self {
            store: Arc::clone(store),
            engine: Arc::clone(engine),
            fetcher: Arc::clone(fetcher),
            rules: Arc::clone(rules),
            history,
            is_started: AtomicBool::new(false),
            begun: AsyncMutex::default(),
            watched: Mutex::default(),
        }
    }

    pub fn start(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        self.is_started.store(true, Relaxed);
        tasks.spawn(Arc::clone(self).keep_adopting());
        tasks.spawn(Arc::clone(self).keep_finishing());
        if let Some(history) = &self.history {
            tasks.spawn(Arc::clone(self).keep_cutting(Arc::clone(history)));
        }
    }

    async fn keep_adopting(self: Arc<Self>) {
        loop {
            sleep(PEERS_SAVE).await;
            if self.is_worth_trying() {
                let rules = Arc::clone(&self.rules);
                // Only the service's own store can fail this, which its rounds report.
                let _ = run_blocking(async move { rules.adopt_backfills().await }).await;
            }
        }
    }

    async fn keep_finishing(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            sleep(PEERS_SAVE / 3).await;
            if !self.is_worth_trying() {
                continue;
            }
            let outcome = run_blocking(Arc::clone(&self).second_pass()).await;
            if let (Err(error), false) = (&outcome, was_failing) {
                tracing::warn!(%error, "new rules do not have their window's earlier spending yet");
            }
            was_failing = outcome.is_err();
        }
    }

    fn is_worth_trying(&self) -> bool {
        self.rules.has_backfills() && self.engine.health() == Health::Healthy
    }

    async fn first_pass(self: Arc<Self>) -> Result<(), Error> {
        let mut begun = self.begun.lock().await;
        self.rules.adopt_backfills().await?;
        let own = self.rules.own_backfills();
        let is_new = |(id, due): &&(_, _)| !begun.get(id).is_some_and(|it| it.is_same_as(due));
        let new: Vec<_> = own.iter().filter(is_new).copied().collect();
        // If this fails, the second pass stands in for it.
        *begun = own.into_iter().collect();
        let mut targets = self.targets(&new);
        // History may have calls that peers have counted under a template, and have yet to tell of.
        if self.engine.with_cluster(|cluster, _| cluster.has_peers()) {
            targets.retain(|target| !target.is_of_template());
        }
        self.raise(self.read(&targets).await?, Compare::Now).await
    }

    async fn second_pass(self: Arc<Self>) -> Result<(), Error> {
        let due = self.rules.own_backfills();
        if due.is_empty() {
            return Ok(());
        }
        sleep(PEERS_SAVE).await;
        for (id, due) in &due {
            self.return_to_templates(*id, due).await?;
            self.start_from_templates(*id, due).await?;
        }
        if self.history.is_some() {
            self.pass_among_peers(&self.targets(&due)).await?;
            for &(id, due) in &due {
                self.repeat_later(id, due, self.targets(&[(id, due)]));
            }
        }
        // The counts must be saved before the mark goes, or a crash would lose both.
        sleep(self.engine.options.flush_interval.min(PEERS_SYNC) + SLOW).await;
        self.rules.finish_backfills(&due).await
    }

    async fn pass_among_peers(&self, targets: &Targets) -> Result<(), Error> {
        let spending = self.read(targets).await?;
        self.await_peers_counts().await;
        self.raise(spending, Compare::Now).await
    }

    async fn await_peers_counts(&self) {
        if self.engine.with_cluster(|cluster, _| cluster.has_peers()) {
            // A peer's round saves them, and one of ours loads them.
            sleep(PEERS_SYNC.max(self.engine.options.flush_interval.saturating_mul(2) + SLOW))
                .await;
        }
    }

    async fn raise(&self, spending: Spending, compare: Compare) -> Result<(), Error> {
        // History has what an override is about to add to its template, so that must come first.
        if !spending.is_empty() {
            self.rules.hand_over().await?;
        }
        for (backfill, by_key) in spending {
            let mut overlap = Overlap::default();
            for some in by_key.chunks(STEP) {
                while !self.raise_some(backfill, some, compare, &mut overlap).await? {
                    // Memory has room again once the counters before these have been saved.
                    sleep(SLOW).await;
                }
                yield_now().await;
            }
            self.rules.note_overlap(backfill, &overlap).await?;
        }
        Ok(())
    }

    async fn raise_some(
        &self,
        backfill: Backfill,
        some: &[Spent],
        compare: Compare,
        overlap: &mut Overlap,
    ) -> Result<bool, Error> {
        let keys = some.iter().map(|spent| spent.key.as_str());
        let _fetched = self.fetch(|replica| replica.poll_read_of_keys(backfill.rule, keys)).await?;
        Ok(self
            .engine
            .with_ledger(|ledger, now| ledger.backfill(backfill, some, compare, overlap, now)))
    }

    async fn fetch(
        &self,
        begin: impl FnOnce(&mut Replica<'_>) -> Exchange,
    ) -> Result<Fetched<'_>, StoreError> {
        if !self.engine.health().is_connected() {
            return Err(StoreError::Unavailable("it is out of reach".into()));
        }
        let fetched = self.fetcher.fetch(|replica| Ok(begin(replica))).await;
        fetched.map_err(|cause| StoreError::Unavailable(cause.to_string()))
    }
}
