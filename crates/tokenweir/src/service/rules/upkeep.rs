//! What the stored rules need from time to time, without anybody asking for it.

use std::sync::Arc;

use tokenweir_core::Health;

use super::{DueBackfill, Rules};
use crate::service::Error;
use crate::service::blocking::run_blocking;

impl Rules {
    /// Runs at the end of a round, when the peers' latest counts have been loaded.
    pub async fn keep_up(self: &Arc<Self>) -> Result<(), Error> {
        self.save_resets().await?;
        self.fence_billing_days().await?;
        if self.engine.health() != Health::Healthy {
            return Ok(());
        }
        self.follow_files().await?;
        let is_due = !self.rulebook.read().ids_to_save(self.engine.now()).is_empty()
            || self.engine.with_ledger(|ledger, _| ledger.has_handovers_due());
        if is_due {
            let rules = Arc::clone(self);
            run_blocking(async move { rules.tidy_records().await.and(rules.hand_over().await) })
                .await?;
        }
        Ok(())
    }

    /// Moves counts between overrides and their templates, where an edit calls for that.
    pub(in crate::service) async fn hand_over(&self) -> Result<(), Error> {
        let is_due = self.engine.with_ledger(|ledger, _| ledger.has_handovers_due());
        // A reset that the store has yet to hear of would be stored twice.
        if !is_due
            || self.engine.health() != Health::Healthy
            || self.rulebook.read().has_unsaved_resets()
        {
            return Ok(());
        }
        // A handover whose counters could not be read is left for the next round.
        let _fetched = self.fetcher.fetch(|replica| Ok(replica.poll_read_for_handovers())).await;
        let mut last_proposal = None;
        self.write_draft(|draft| {
            let proposal = last_proposal
                .insert(self.engine.with_ledger(|ledger, now| ledger.propose_handovers(now)));
            let due = DueBackfill::new(self.instance, draft.now);
            proposal.bases.iter().try_for_each(|(id, basis)| {
                draft.revise(*id, |record| {
                    record.basis.clone_from(basis);
                    if proposal.with_stored_children.contains(id) {
                        let is_of_template = record.backfill.is_some_and(|it| it.is_of_template);
                        record.backfill = Some(DueBackfill { is_of_template, ..due });
                    }
                    Ok(())
                })
            })
        })
        .await?;
        self.engine
            .with_ledger(|ledger, _| ledger.finish_handovers(last_proposal.unwrap_or_default()));
        Ok(())
    }

    /// Drops the retired rules whose counts have expired, and stores upgraded records.
    async fn tidy_records(&self) -> Result<(), Error> {
        let ids = self.rulebook.read().ids_to_save(self.engine.now());
        if ids.is_empty() {
            return Ok(());
        }
        self.write_draft(|draft| ids.iter().try_for_each(|id| draft.revise(*id, |_| Ok(())))).await
    }
}
