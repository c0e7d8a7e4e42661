//! Changes to rules that are stored all together, or not at all.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokenweir_core::{Basis, Rule, RuleId, Time, Window};

use super::Rules;
use super::journal::{Changes, Journal};
use super::record::{DueBackfill, RULES, Record};
use crate::service::{Error, random};

/// The plans that a rule has ever named have an empty document each.
pub(super) const PLANS: &str = "plan/";

/// The documents as they will be once the changes so far are stored.
pub(super) struct Draft<'a> {
    journal: &'a Journal,
    pub now: Time,
    changes: Changes,
    /// What a new calendar rule is marked with, if there is history.
    backfill: Option<DueBackfill>,
    /// Whether an instance of release 0.1.0 uses the store.
    pub has_older_peers: bool,
}

impl Draft<'_> {
    pub fn get(&self, key: &str) -> Option<&Arc<str>> {
        self.changes.get(key).map_or_else(|| self.journal.get(key), Option::as_ref)
    }

    pub fn put(&mut self, key: String, text: Option<Arc<str>>) {
        self.changes.insert(key, text);
    }

    /// The ids that had a record before these changes.
    pub fn stored_ids(&self) -> Vec<RuleId> {
        self.journal.with_prefix(RULES).filter_map(|(key, _)| Record::id_in(key)).collect()
    }

    /// The keys with a prefix that had a document before these changes.
    pub fn stored_keys(&self, prefix: &str) -> Vec<String> {
        self.journal.with_prefix(prefix).map(|(key, _)| key.clone()).collect()
    }

    pub fn record(&self, id: RuleId) -> Result<Record, Error> {
        let record = self.get(&Record::key(id)).map(|text| Record::parse(id, text, self.now));
        Ok(record.transpose()?.unwrap_or_default())
    }

    /// Changes a record. The counts stay, unless the rule is new or switches `per_child`.
    pub fn revise(
        &mut self,
        id: RuleId,
        change: impl FnOnce(&mut Record) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let now = self.now;
        let mut record = self.record(id)?;
        let had_filed_resets = record.has_filed_resets();
        if record.forgotten_at().is_some_and(|at| at <= now) && !self.has_had_credit(id) {
            record = Record::default();
        }
        let before = record.clone().into_stored().map(|stored| stored.rule);
        let was_retired = record.in_force_or_lasting().is_none();
        let mut plans = plan_names(&record);
        change(&mut record)?;
        plans.extend(plan_names(&record));

        let in_force = record.in_force_or_lasting();
        if let Some(rule) = &in_force {
            if before.is_none() {
                record.created_at = now;
                record.basis = Basis::new(rule);
            }
            let was_per_child = before.as_ref().map(|before| before.spec().per_child);
            if was_per_child != Some(rule.spec().per_child) {
                record.begin_counts(rule, random());
                record.reset_at = None;
                record.backfill = self.backfill.filter(|_| may_start_from_history(rule));
            }
            // A rule that returns has missed what was spent meanwhile. History would undo a reset.
            let was_reset = record.reset_at.is_some_and(|at| at >= rule.window_start(now));
            if was_retired && !was_reset && may_start_from_history(rule) {
                record.backfill = self.backfill;
            }
            // A pool cannot always return its counts, as when they were its children's.
            if before.is_some_and(|before| may_leave_its_pool(&before, rule)) {
                record.backfill = self.backfill.map(DueBackfill::of_template).or(record.backfill);
            }
            record.retired = None;
            record.basis.follow(rule, now);
            record.basis.forget_the_past(rule, now);
        }
        if had_filed_resets && !record.has_filed_resets() {
            self.retain_filed_resets(id, |_| false);
        }
        if let Some(rule) = &in_force {
            self.file_resets(rule, &mut record.basis);
        }
        for plan in plans {
            self.put(format!("{PLANS}{plan}"), Some("".into()));
        }
        if record.field_misread_by_first_release().is_some() {
            self.put_fence();
        }
        self.put(Record::key(id), record.into_text());
        Ok(())
    }
}

/// An override that is a pool of its own may take a calendar window from its template.
fn may_start_from_history(rule: &Rule) -> bool {
    rule.spec().window.map_or(may_be_pool(rule), |window| window == Window::Calendar)
}

fn may_be_pool(rule: &Rule) -> bool {
    rule.spec().overrides && (rule.spec().per_child || rule.has_filter())
}

fn may_leave_its_pool(before: &Rule, after: &Rule) -> bool {
    may_be_pool(before) && after.spec().overrides && !may_be_pool(after)
}

fn plan_names(record: &Record) -> BTreeSet<String> {
    let plans = record.versions().flat_map(|version| version.rule.spec().plans.keys());
    plans.map(|name| name.to_ascii_lowercase()).collect()
}

impl Rules {
    /// Stores what `plan` drafts. It is run again if another instance gets an edit in first.
    pub(super) async fn write_draft(
        &self,
        mut plan: impl FnMut(&mut Draft<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.edit(|journal| {
            let now = self.engine.now();
            let has_history = self.engine.options.history.is_some();
            let backfill = has_history.then_some(DueBackfill::new(self.instance, now));
            let has_older_peers = self.engine.with_cluster(|cluster, _| cluster.has_older_peers());
            let mut draft =
                Draft { journal, now, changes: Changes::new(), backfill, has_older_peers };
            plan(&mut draft)?;
            Ok(draft.changes)
        })
        .await
    }

    /// Does what follows an edit that somebody asked for.
    pub(super) async fn after_edit(&self) {
        // The edit is stored, and the next round tries the rest again.
        if let Err(error) = self.hand_over().await {
            tracing::warn!(%error, "could not yet give an override its template's count");
        }
        let notifier = self.notifier.lock().clone();
        notifier.iter().for_each(|notify| notify());
    }
}
