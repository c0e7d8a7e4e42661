//! Starts an override with a `*` from its template's counts, by a scan of the store.

use tokenweir_core::{Ledger, RuleId};
use tokio::task::yield_now;
use tokio::time::sleep;

use super::{Backfiller, STEP};
use crate::service::connection::{BATCH, SLOW, patiently};
use crate::service::rules::DueBackfill;
use crate::store::StoreError;

impl Backfiller {
    pub(super) async fn start_from_templates(
        &self,
        id: RuleId,
        due: &DueBackfill,
    ) -> Result<(), StoreError> {
        let templates = self.engine.with_ledger(|ledger, _| ledger.templates_to_start_from(id));
        // A peer that had begun must first stop, and save what it has charged.
        if !templates.is_empty() {
            self.await_peers_counts().await;
        }
        for template in templates {
            let rule = template.id().to_string();
            let mut from = None::<String>;
            loop {
                let step = self.store.partitions_of(&rule, from.as_deref(), BATCH);
                let step = patiently(step).await?;
                let children: Vec<_> =
                    step.found.iter().filter_map(|key| template.child_of(key)).collect();
                self.start_children(id, due, &children).await?;
                from = step.next;
                if from.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn start_children(
        &self,
        id: RuleId,
        due: &DueBackfill,
        children: &[String],
    ) -> Result<(), StoreError> {
        for some in children.chunks(STEP) {
            while self.rules.is_backfill_due(id, due) && !self.try_to_start(id, due, some).await? {
                // Memory has room again once the counters before these have been saved.
                sleep(SLOW).await;
            }
            yield_now().await;
        }
        Ok(())
    }

    async fn try_to_start(
        &self,
        id: RuleId,
        due: &DueBackfill,
        children: &[String],
    ) -> Result<bool, StoreError> {
        let _fetched = self.fetch(|replica| replica.poll_read_of_children(id, children)).await?;
        let start = |ledger: &mut Ledger, now| ledger.start_children(id, children, due.since, now);
        Ok(self.engine.with_ledger(start))
    }
}
