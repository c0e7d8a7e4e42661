//! What the stored rules need from time to time, without anybody asking for it.

use std::sync::Arc;

use tokenweir_core::Health;

use crate::service::aside::aside;
use crate::service::{Error, Inner};

impl Inner {
    /// Runs at the end of a round, when every writer's counts have been loaded.
    pub(in crate::service) async fn keep_up_rules(self: &Arc<Self>) -> Result<(), Error> {
        self.save_resets().await?;
        if self.health() != Health::Healthy {
            return Ok(());
        }
        self.follow_files().await?;
        let is_due = !self.rulebook.read().ids_to_save(self.now()).is_empty()
            || self.with_ledger(|ledger, _| ledger.has_handovers_due());
        if is_due {
            let inner = Arc::clone(self);
            aside(async move { inner.tidy_records().await.and(inner.hand_over().await) }).await?;
        }
        Ok(())
    }

    /// Moves counts between overrides and their templates, where an edit calls for that.
    pub(super) async fn hand_over(&self) -> Result<(), Error> {
        let is_due = self.with_ledger(|ledger, _| ledger.has_handovers_due());
        // A reset that the store has yet to hear of would be stored twice.
        if !is_due || self.health() != Health::Healthy || self.rulebook.read().has_unsaved_resets()
        {
            return Ok(());
        }
        let mut last_proposal = None;
        self.write_draft(|draft| {
            let proposal =
                last_proposal.insert(self.with_ledger(|ledger, now| ledger.propose_handovers(now)));
            proposal.bases.iter().try_for_each(|(id, basis)| {
                draft.revise(*id, |record| {
                    record.basis.clone_from(basis);
                    Ok(())
                })
            })
        })
        .await?;
        self.with_ledger(|ledger, _| ledger.finish_handovers(last_proposal.unwrap_or_default()));
        Ok(())
    }

    /// Drops the retired rules whose counts have expired, and stores upgraded records.
    async fn tidy_records(&self) -> Result<(), Error> {
        let ids = self.rulebook.read().ids_to_save(self.now());
        if ids.is_empty() {
            return Ok(());
        }
        self.write_draft(|draft| ids.iter().try_for_each(|id| draft.revise(*id, |_| Ok(())))).await
    }
}
