//! Says which instance gives each new rule its start, from history or from a template.
//!
//! The instance that makes a rule takes that on, in the same edit. If it never finishes, another does.

use tokenweir_core::{Backfill, Length, Overlap, ReturnScan, RuleId};

use super::Rules;
use super::record::DueBackfill;
use crate::service::Error;

/// Whoever has not renewed a backfill for this long is thought to have stopped.
const ABANDONED_AFTER: Length = Length::seconds(30);
const RENEW_AFTER: Length = Length::seconds(15);

impl Rules {
    pub fn has_backfills(&self) -> bool {
        !self.rulebook.read().backfills.is_empty()
    }

    pub fn is_backfill_due(&self, id: RuleId, due: &DueBackfill) -> bool {
        self.rulebook.read().backfills.get(&id).is_some_and(|stored| stored.is_same_as(due))
    }

    /// Whether the whole rule was reset in that window, which history would undo.
    pub fn was_reset_during(&self, backfill: Backfill) -> bool {
        let reset_at = self.stored_record(backfill.rule).ok().and_then(|record| record.reset_at);
        reset_at.is_some_and(|at| at >= backfill.window_start)
    }

    pub fn backfills(&self) -> Vec<(RuleId, DueBackfill)> {
        self.backfills_where(|_| true)
    }

    /// The backfills that this instance has taken on.
    pub fn own_backfills(&self) -> Vec<(RuleId, DueBackfill)> {
        self.backfills_where(|due| due.by == self.instance)
    }

    /// Takes on those that others have left, and renews its own before they would seem so.
    pub async fn adopt_backfills(&self) -> Result<(), Error> {
        let now = self.engine.now();
        let is_alone = !self.engine.with_cluster(|cluster, _| cluster.has_peers());
        let is_due = |due: &DueBackfill| match due.by == self.instance {
            true => now.since(due.renewed_at) > RENEW_AFTER,
            false => now.since(due.renewed_at) > ABANDONED_AFTER || is_alone,
        };
        let take_on = |due| match is_due(&due) {
            true => Some(DueBackfill { by: self.instance, renewed_at: now, ..due }),
            false => Some(due),
        };
        let mut due = self.backfills_where(is_due);
        due.retain(|(id, _)| self.can_backfill(*id));
        self.change_backfills(&due, take_on).await
    }

    fn can_backfill(&self, id: RuleId) -> bool {
        self.engine.options.history.is_some()
            || self.engine.with_ledger(|ledger, _| ledger.rule_to_return(id).is_some())
            || self.engine.with_ledger(|ledger, _| !ledger.templates_to_start_from(id).is_empty())
    }

    /// Notes that a scan has returned all of an override's stored counts.
    pub async fn finish_return_scan(&self, id: RuleId, due: &DueBackfill) -> Result<(), Error> {
        self.write_draft(|draft| {
            draft.revise(id, |record| {
                if record.backfill.is_some_and(|stored| stored.is_same_as(due)) {
                    let scan = &mut record.basis.carryover.return_scan;
                    *scan = scan.and(Some(ReturnScan::Done));
                }
                Ok(())
            })
        })
        .await
    }

    pub async fn note_overlap(&self, backfill: Backfill, overlap: &Overlap) -> Result<(), Error> {
        if overlap.is_empty() {
            return Ok(());
        }
        self.write_draft(|draft| {
            draft.revise(backfill.rule, |record| {
                overlap.add_to(&mut record.basis, backfill);
                Ok(())
            })
        })
        .await
    }

    pub async fn finish_backfills(&self, done: &[(RuleId, DueBackfill)]) -> Result<(), Error> {
        self.change_backfills(done, |_| None).await
    }

    fn backfills_where(&self, is_so: impl Fn(&DueBackfill) -> bool) -> Vec<(RuleId, DueBackfill)> {
        let rulebook = self.rulebook.read();
        let all = rulebook.backfills.iter().map(|(id, due)| (*id, *due));
        all.filter(|(_, due)| is_so(due)).collect()
    }

    /// Leaves alone any that has ended or changed hands since it was read.
    async fn change_backfills(
        &self,
        read: &[(RuleId, DueBackfill)],
        change: impl Fn(DueBackfill) -> Option<DueBackfill>,
    ) -> Result<(), Error> {
        if read.is_empty() {
            return Ok(());
        }
        self.write_draft(|draft| {
            read.iter().try_for_each(|(id, due)| {
                draft.revise(*id, |record| {
                    if let Some(stored) = record.backfill.filter(|stored| stored.is_same_as(due)) {
                        record.backfill = change(stored);
                    }
                    Ok(())
                })
            })
        })
        .await
    }
}
