//! Finds a rule's children and their statuses, in steps that do not hold up admission.

use std::collections::{HashMap, HashSet};

use tokenweir_core::{Amounts, Cursor, Health, Rule, RuleId, Status};

use super::{Lister, Ranker};
use crate::service::connection::{BATCH, patiently};
use crate::service::{Error, wire};
use crate::store::CounterKey;

/// How many children are looked at while admission waits.
const STEP: usize = 32;
/// How many records one call of a scan looks at.
const SCAN_STEP: usize = 4 * BATCH;

/// The counter that caps a child.
struct Counter<'a> {
    child: &'a str,
    rule: RuleId,
    key: &'a str,
    is_in_memory: bool,
}

impl Lister {
    pub(super) fn search_memory(&self, ranker: &mut Ranker) {
        let id = ranker.query().rule;
        let mut cursor = Cursor::default();
        let mut step = Vec::new();
        let mut has_more = true;
        while has_more {
            has_more = self.engine.with_ledger(|ledger, now| {
                ledger.walk_children(id, &mut cursor, now, |status| step.push(status))
            });
            step.drain(..).for_each(|status| ranker.add(status));
        }
    }

    pub(super) async fn search_store(
        &self,
        keeper: &Rule,
        ranker: &mut Ranker,
    ) -> Result<(), Error> {
        // These come first, or one that is saved meanwhile could be missed by the scan and here.
        let unsaved = self.unsaved_children(keeper.id());
        for children in Vec::from_iter(&unsaved).chunks(SCAN_STEP) {
            self.weigh(children, ranker).await?;
        }
        let rule = keeper.id().to_string();
        let mut from = None::<String>;
        loop {
            if self.engine.health() == Health::Closed {
                return Err(Error::Closed);
            }
            let step =
                patiently(self.store.partitions_of(&rule, from.as_deref(), SCAN_STEP)).await?;
            let children = step.found.iter().filter_map(|key| keeper.child_of(key));
            let children: Vec<_> = children.filter(|child| !unsaved.contains(child)).collect();
            self.weigh(&children, ranker).await?;
            from = step.next;
            if from.is_none() {
                return Ok(());
            }
        }
    }

    /// The statuses of those of these children that are the rule's, in order.
    pub(super) async fn statuses(
        &self,
        id: RuleId,
        children: &[&str],
    ) -> Result<Vec<Status>, Error> {
        self.read(&self.locate(id, children)).await
    }

    fn unsaved_children(&self, id: RuleId) -> HashSet<String> {
        let mut cursor = Cursor::default();
        let mut unsaved = Vec::new();
        while self
            .engine
            .with_ledger(|ledger, _| ledger.walk_unsaved(id, &mut cursor, &mut unsaved))
        {}
        unsaved.into_iter().collect()
    }

    /// Reads the rows of only those that match the search.
    async fn weigh(&self, children: &[impl AsRef<str>], ranker: &mut Ranker) -> Result<(), Error> {
        let mut counters = self.locate(ranker.query().rule, children);
        counters.retain(|counter| ranker.query().includes(counter.child));
        let all = counters.len();
        counters.retain(|counter| counter.child.contains(&ranker.query().search));
        ranker.pass_over(all - counters.len());
        let statuses = self.read(&counters).await?;
        statuses.into_iter().filter(has_counts).for_each(|status| ranker.add(status));
        Ok(())
    }

    fn locate<'a>(&self, id: RuleId, children: &'a [impl AsRef<str>]) -> Vec<Counter<'a>> {
        let mut counters = Vec::with_capacity(children.len());
        for step in children.chunks(STEP) {
            self.engine.with_ledger(|ledger, _| {
                counters.extend(step.iter().map(AsRef::as_ref).filter_map(|child| {
                    let (rule, key) = ledger.counter_of_child(id, child)?;
                    let is_in_memory = ledger.rule_stats(rule)?.is_whole;
                    Some(Counter { child, rule, key, is_in_memory })
                }));
            });
        }
        counters
    }

    async fn read(&self, counters: &[Counter<'_>]) -> Result<Vec<Status>, Error> {
        let mut statuses = Vec::with_capacity(counters.len());
        for batch in counters.chunks(BATCH) {
            let stored = batch.iter().filter(|counter| !counter.is_in_memory);
            let stored: Vec<_> = stored.map(Counter::in_store).collect();
            let mut rows = HashMap::<_, Vec<_>>::new();
            if !stored.is_empty() {
                let found = patiently(self.store.exchange(&[], &stored)).await?;
                for row in wire::read_rows(&found).rows {
                    rows.entry((row.rule, row.key.clone())).or_default().push(row);
                }
            }
            for step in batch.chunks(STEP) {
                self.engine.with_ledger(|ledger, now| {
                    statuses.extend(step.iter().filter_map(|&Counter { rule, key, .. }| {
                        let rows = rows.remove(&(rule, key.into())).unwrap_or_default();
                        ledger.status_of_rows(rule, key, rows, now)
                    }));
                });
            }
        }
        Ok(statuses)
    }
}

impl Counter<'_> {
    fn in_store(&self) -> CounterKey {
        CounterKey { rule: self.rule.to_string(), partition: self.key.into() }
    }
}

/// Rows stay in the store for a while after a reset, or after their windows.
fn has_counts(status: &Status) -> bool {
    [status.used, status.held, status.previous, status.credit] != [Amounts::ZERO; 4]
}
