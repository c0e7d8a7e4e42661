//! Works out from history what each counter of a new rule has used.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use tokenweir_core::{Rule, RuleId, SECOND, Scope, Spent, Time};
use tokio::task::yield_now;

use super::{Backfiller, STEP, Spending, Targets};
use crate::history::{ANONYMOUS, Field, Names, Selection, Totals};
use crate::service::History;
use crate::store::StoreError;

/// What has been read for all the rules whose windows began at one time.
pub(super) struct Reading {
    window_start: Time,
    rules: HashMap<RuleId, Targets>,
    groups: Vec<(Names, Totals)>,
}

impl Reading {
    pub fn all_for(targets: &Targets) -> Vec<Self> {
        let mut by_start = BTreeMap::<Time, HashMap<_, Targets>>::new();
        for target in targets {
            let alike = by_start.entry(target.backfill.window_start).or_default();
            alike.entry(target.backfill.rule).or_default().push(target.clone());
        }
        let unread = |(window_start, rules)| Self { window_start, rules, groups: Vec::new() };
        by_start.into_iter().map(unread).collect()
    }

    /// Reads the window's hours that begin in a range of Unix seconds.
    pub async fn add(&mut self, history: &History, hours: Range<u64>) -> Result<(), StoreError> {
        let from = hours.start.max(self.window_start.as_nanos() / SECOND);
        let selection = selection_for(self.rules.values().flatten().map(|it| &*it.cause));
        self.groups.extend(history.totals_in(from..hours.end, &selection).await?);
        Ok(())
    }
}

impl Backfiller {
    /// Reads all that history has by now, with this instance's own latest calls.
    pub(super) async fn read(&self, targets: &Targets) -> Result<Spending, StoreError> {
        let Some(history) = &self.history else { return Ok(Spending::new()) };
        let mut readings = Reading::all_for(targets);
        for reading in &mut readings {
            history.save_before_reading().await;
            reading.add(history, 0..u64::MAX).await?;
        }
        Ok(self.spending(readings).await)
    }

    pub(super) async fn spending(&self, readings: Vec<Reading>) -> Spending {
        let mut spending = Spending::new();
        for Reading { rules, groups, .. } in readings {
            let mut by_rule = HashMap::<RuleId, HashMap<String, (Totals, Vec<String>)>>::new();
            for some in groups.chunks(STEP) {
                self.engine.with_ledger(|ledger, _| {
                    for (names, totals) in some {
                        let subjects = names.as_subjects();
                        ledger.visit_counters_of(&subjects, |id, key| {
                            // Anonymous callers have a counter each, and history has only their sum.
                            if rules.contains_key(&id) && key.rsplit('/').next() != Some(ANONYMOUS)
                            {
                                let by_key = by_rule.entry(id).or_default();
                                let (sum, plans) = by_key.entry(key.into()).or_default();
                                *sum += *totals;
                                if plans.iter().all(|plan| plan != subjects.plan) {
                                    plans.push(subjects.plan.into());
                                }
                            }
                        });
                    }
                });
                yield_now().await;
            }
            for (id, mut by_key) in by_rule {
                let targets = &rules[&id];
                by_key.retain(|key, _| targets.iter().any(|target| target.has_key(key)));
                let used = by_key.into_iter().map(|(key, (totals, plans))| Spent {
                    key,
                    usage: totals.as_usage(),
                    plans,
                });
                spending.push((targets[0].backfill, used.collect()));
            }
        }
        spending
    }
}

/// The least of history that tells what each of these rules' counters has used.
fn selection_for<'a>(rules: impl Iterator<Item = &'a Rule>) -> Selection {
    let mut group_by = vec![Field::UserPath, Field::Provider, Field::Model, Field::Plan];
    let mut shared: Option<Vec<&str>> = None;
    let mut depth = 1;
    let mut has_category = false;
    for rule in rules {
        let path = if rule.scope() == Scope::UserPath { rule.subject() } else { "" };
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        depth = depth.max(segments.len() + usize::from(rule.spec().per_child));
        let shared = shared.get_or_insert_with(|| segments.clone());
        let same = shared.iter().zip(&segments).take_while(|(a, b)| a == b && **a != "*");
        shared.truncate(same.count());
        has_category |= rule.scope() == Scope::Category;
    }
    if has_category {
        group_by.extend([Field::Category, Field::Caller]);
    }
    let subtree = shared.filter(|shared| !shared.is_empty()).map(|it| format!("/{}", it.join("/")));
    // One segment more tells whether an override with children of its own took the request.
    Selection { subtree, filters: Vec::new(), group_by, depth: Some(depth + 1) }
}
