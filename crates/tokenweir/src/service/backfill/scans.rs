//! Moves counts between an override with a `*` and its template, by a scan of the store.

use tokenweir_core::{Ledger, Rule, RuleId, Time};
use tokio::task::yield_now;
use tokio::time::sleep;

use super::{Backfiller, PEERS_SYNC, STEP};
use crate::service::Error;
use crate::service::connection::{BATCH, SLOW, patiently};
use crate::service::rules::DueBackfill;
use crate::store::StoreError;

impl Backfiller {
    pub(super) async fn start_from_templates(
        &self,
        id: RuleId,
        due: &DueBackfill,
    ) -> Result<(), StoreError> {
        let start = |ledger: &mut Ledger, children: &[String], now| {
            Some(ledger.start_children(id, children, due.since, now))
        };
        for template in self.engine.with_ledger(|ledger, _| ledger.templates_to_start_from(id)) {
            self.scan(&template, id, due, start).await?;
        }
        Ok(())
    }

    pub(super) async fn return_to_templates(
        &self,
        id: RuleId,
        due: &DueBackfill,
    ) -> Result<(), Error> {
        let Some(own) = self.engine.with_ledger(|ledger, _| ledger.rule_to_return(id)) else {
            return Ok(());
        };
        let give_back = |ledger: &mut Ledger, children: &[String], now| {
            ledger.return_children(id, children, now)
        };
        if self.scan(&own, id, due, give_back).await? {
            // Handovers begin again only once nobody goes by counts from before the scan.
            sleep(self.engine.options.flush_interval.min(PEERS_SYNC) + SLOW).await;
            self.await_peers_counts().await;
            self.rules.finish_return_scan(id, due).await?;
        }
        Ok(())
    }

    /// Reads the stored children of `scanned` under the override `id` and its template, a few at a
    /// time, and has `step` act on them. That says whether it could, or ends the scan with `None`.
    /// Returns whether the scan came to every child.
    async fn scan(
        &self,
        scanned: &Rule,
        id: RuleId,
        due: &DueBackfill,
        step: impl Fn(&mut Ledger, &[String], Time) -> Option<bool>,
    ) -> Result<bool, StoreError> {
        // A peer that had begun must first stop, and save what it has charged.
        self.await_peers_counts().await;
        let rule = scanned.id().to_string();
        let mut from = None::<String>;
        loop {
            let page = patiently(self.store.partitions_of(&rule, from.as_deref(), BATCH)).await?;
            let children: Vec<_> =
                page.found.iter().filter_map(|key| scanned.child_of(key)).collect();
            for some in children.chunks(STEP) {
                loop {
                    match self.try_step(id, due, some, &step).await? {
                        Some(true) => break,
                        // Memory has room again once the counters before these have been saved.
                        Some(false) => sleep(SLOW).await,
                        None => return Ok(false),
                    }
                }
                yield_now().await;
            }
            from = page.next;
            if from.is_none() {
                return Ok(true);
            }
        }
    }

    async fn try_step(
        &self,
        id: RuleId,
        due: &DueBackfill,
        children: &[String],
        step: impl Fn(&mut Ledger, &[String], Time) -> Option<bool>,
    ) -> Result<Option<bool>, StoreError> {
        let _fetched = self.fetch(|replica| replica.poll_read_of_children(id, children)).await?;
        if !self.rules.is_backfill_due(id, due) {
            return Ok(None);
        }
        Ok(self.engine.with_ledger(|ledger, now| step(ledger, children, now)))
    }
}
