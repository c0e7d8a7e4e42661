//! Reads from the store the counters that a report is about, where memory may not have them.

use std::sync::Arc;

use tokenweir_core::{Exchange, InputError, Refusal, Replica, RuleId, Status, Subjects};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::yield_now;
use tokio::time::timeout;

use super::connection::SLOW;
use super::{Engine, Service, wire};
use crate::store::Store;

/// The most reads for reports that are under way at once.
const MAX_READS: usize = 8;

/// Admission waits while so many statuses are looked up.
const RULES_A_FETCH: usize = 200;

pub(super) struct Fetcher {
    store: Arc<dyn Store>,
    engine: Arc<Engine>,
    turns: Semaphore,
}

/// Keeps counters that have been fetched in memory. Drop it as soon as they have been looked at.
#[derive(Debug)]
#[must_use = "the counters may be evicted again once this is dropped"]
pub struct Fetched<'a> {
    engine: &'a Engine,
    exchange: Exchange,
    _turn: SemaphorePermit<'a>,
}

impl Service {
    /// Brings these subjects' counters into memory, so that their statuses and a
    /// [`check`](Self::check) are right for as long as the answer is kept.
    ///
    /// It asks the store only about a rule that is past `max_keys` or still loading, and about slots
    /// and holds of other instances. It fails if a counter is missing and the store does not answer.
    pub async fn fetch(&self, subjects: Subjects<'_>) -> Result<Fetched<'_>, Refusal> {
        self.parts.fetcher.fetch(|replica| replica.poll_read(&subjects)).await
    }

    /// Like [`fetch`](Self::fetch), for the [`status`](Self::status) of each of these rules.
    pub async fn fetch_rules(&self, rules: &[RuleId]) -> Result<Fetched<'_>, Refusal> {
        self.parts.fetcher.fetch(|replica| Ok(replica.poll_read_of_rules(rules))).await
    }

    /// The [`status`](Self::status) of each of these rules that is in force, after fetching it.
    pub async fn fetch_statuses(&self, rules: &[RuleId]) -> Result<Vec<(RuleId, Status)>, Refusal> {
        let mut statuses = Vec::with_capacity(rules.len());
        for some in rules.chunks(RULES_A_FETCH) {
            let fetched = self.fetch_rules(some).await?;
            statuses.extend(some.iter().filter_map(|id| Some((*id, self.status(*id)?))));
            drop(fetched);
            yield_now().await;
        }
        Ok(statuses)
    }
}

impl Fetcher {
    pub fn new(store: Arc<dyn Store>, engine: Arc<Engine>) -> Self {
        Self { store, engine, turns: Semaphore::new(MAX_READS) }
    }

    pub async fn fetch(
        &self,
        begin: impl FnOnce(&mut Replica<'_>) -> Result<Exchange, InputError>,
    ) -> Result<Fetched<'_>, Refusal> {
        let engine = &*self.engine;
        let turn = self.turns.acquire().await.map_err(|_| Refusal::STOPPING)?;
        let fetched = Fetched { engine, exchange: engine.with_replica(begin)?, _turn: turn };
        let exchange = &fetched.exchange;
        if exchange.is_empty() {
            return Ok(fetched);
        }
        if engine.health().is_connected()
            && let counters = wire::counters_to_read(exchange)
            && let Ok(Ok(rows)) = timeout(4 * SLOW, self.store.exchange(&[], &counters)).await
        {
            let rows = wire::read_rows(&rows).rows;
            engine.with_replica(|replica| replica.handle_read(exchange, rows));
        }
        if engine.with_replica(|replica| replica.has_unread(exchange)) {
            return Err(Refusal::StoreOutage);
        }
        Ok(fetched)
    }
}

impl Drop for Fetched<'_> {
    fn drop(&mut self) {
        if !self.exchange.is_empty() {
            let exchange = std::mem::take(&mut self.exchange);
            self.engine.with_replica(|replica| replica.end_read(exchange));
        }
    }
}
