//! Which counters a backfill fills in.

use std::sync::Arc;

use tokenweir_core::{Backfill, Rule, RuleId};

use super::Backfiller;
use crate::service::rules::DueBackfill;

pub(super) type Targets = Vec<Target>;

/// Some or all of one rule's counters, in one window.
#[derive(Clone)]
pub(super) struct Target {
    pub backfill: Backfill,
    rule: Arc<Rule>,
    /// The rule whose backfill is due: the same one, or an override that names the children.
    pub cause: Arc<Rule>,
}

impl Target {
    pub fn is_of_template(&self) -> bool {
        self.rule.id() != self.cause.id()
    }

    pub fn has_key(&self, key: &str) -> bool {
        let is_named = |child: String| self.cause.key_if_child(&child).is_some();
        !self.is_of_template() || self.rule.child_of(key).is_some_and(is_named)
    }
}

impl Backfiller {
    pub(super) fn targets(&self, due: &[(RuleId, DueBackfill)]) -> Targets {
        due.iter().filter_map(|(id, due)| self.targets_of(*id, due)).flatten().collect()
    }

    fn targets_of(&self, id: RuleId, due: &DueBackfill) -> Option<Targets> {
        let mut targets = self.engine.with_ledger(|ledger, now| {
            let cause = ledger.stored(id)?.rule;
            let mut backfills = ledger.backfills_of(id, now);
            if due.is_of_template {
                backfills.extend(ledger.backfills_of_templates(id, now));
            }
            let target = |backfill: Backfill| {
                let rule = ledger.stored(backfill.rule)?.rule;
                Some(Target { backfill, rule, cause: Arc::clone(&cause) })
            };
            backfills.into_iter().map(target).collect::<Option<Targets>>()
        })?;
        // These are asked second, so that a reset in between ends a backfill one way or the other.
        targets.retain(|it| !it.is_of_template() || !self.rules.was_reset_during(it.backfill));
        self.rules.is_backfill_due(id, due).then_some(targets)
    }
}
