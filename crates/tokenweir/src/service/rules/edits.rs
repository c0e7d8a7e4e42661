//! Writing and deleting manual rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value};
use tokenweir_core::{InputError, Rule, RuleId, RuleSpec};

use super::Expected;
use super::check::{MAX_RULES, bounded, check_overrides, check_rules, too_many};
use super::draft::Draft;
use crate::service::blocking::run_blocking;
use crate::service::{Error, Service, random};

impl Service {
    /// Creates or replaces manual rules, all of them or none. Their counts stay, unless `per_child`
    /// is switched.
    ///
    /// A rule with `expires_at` lies over the lasting one, and takes from it what it leaves out. A
    /// rule without is the lasting one, and a temporary rule over it stays until its end.
    pub async fn upsert_rules(
        &self,
        specs: impl IntoIterator<Item = RuleSpec>,
    ) -> Result<Vec<Arc<Rule>>, Error> {
        run_blocking(self.clone().upsert(bounded(specs), Expected::Anything)).await
    }

    /// Like [`upsert_rules`](Self::upsert_rules) for one rule, if the stored one is as expected.
    pub async fn put_rule(&self, spec: RuleSpec, expected: Expected) -> Result<Arc<Rule>, Error> {
        run_blocking(self.clone().upsert(vec![spec], expected)).await?.pop().ok_or(Error::NotFound)
    }

    /// Changes the fields that a JSON merge patch names, and removes those that it sets to null.
    ///
    /// It edits the lasting rule, so that the edit outlives a raise. A patch that names `expires_at`
    /// edits the rule on top instead, and says when that ends.
    pub async fn patch_rule(
        &self,
        id: RuleId,
        patch: Map<String, Value>,
        expected: Expected,
    ) -> Result<Arc<Rule>, Error> {
        run_blocking(self.clone().patch(id, patch, expected)).await
    }

    /// Deletes the manual rule on top. If it covered another, that applies again on the same counts.
    pub async fn delete_rule(&self, id: RuleId) -> Result<(), Error> {
        self.delete_rule_if(id, Expected::Anything).await
    }

    /// Like [`delete_rule`](Self::delete_rule), if the stored rule is as expected.
    pub async fn delete_rule_if(&self, id: RuleId, expected: Expected) -> Result<(), Error> {
        run_blocking(self.clone().delete(id, expected)).await
    }

    async fn upsert(
        self,
        specs: Vec<RuleSpec>,
        expected: Expected,
    ) -> Result<Vec<Arc<Rule>>, Error> {
        let rules = check_rules(specs)?;
        self.check_writable(&rules)?;
        let added = rules.iter().filter(|rule| self.rule(rule.id()).is_none()).count();
        if self.rule_count() + added > MAX_RULES {
            return Err(too_many(0));
        }
        // In the order of their documents, each rule finds its part of the journal in the cache.
        let mut in_order = Vec::from_iter(&rules);
        in_order.sort_by_cached_key(|rule| rule.id());
        self.write(|draft| {
            let now = draft.now;
            let mut raised = BTreeSet::new();
            for &rule in &in_order {
                draft.revise(rule.id(), |record| {
                    if expected != Expected::Anything {
                        expected.check(record.revision())?;
                    }
                    record.set_manual(rule.clone(), now);
                    raised.extend(record.temporary.is_some().then_some(rule.id()));
                    Ok(())
                })?;
            }
            self.check_in_force(draft, &rules, &raised)
        })
        .await?;
        Ok(rules.iter().filter_map(|rule| self.rule(rule.id())).collect())
    }

    async fn patch(
        self,
        id: RuleId,
        patch: Map<String, Value>,
        expected: Expected,
    ) -> Result<Arc<Rule>, Error> {
        self.write(|draft| {
            let now = draft.now;
            let mut written = Vec::new();
            draft.revise(id, |record| {
                expected.check(Some(record.revision().ok_or(Error::NotFound)?))?;
                let rule = record.patch(&patch, now);
                written.push(rule.map_err(|source| Error::Invalid { index: 0, source })?);
                self.check_writable(&written)
            })?;
            self.check_in_force(draft, &written, &BTreeSet::from([id]))
        })
        .await?;
        self.rule(id).ok_or(Error::NotFound)
    }

    async fn delete(self, id: RuleId, expected: Expected) -> Result<(), Error> {
        self.write(|draft| {
            let now = draft.now;
            let has_credit = draft.has_had_credit(id);
            draft.revise(id, |record| {
                expected.check(Some(record.revision().ok_or(Error::NotFound)?))?;
                let deleted = record.temporary.take().or_else(|| record.manual.take());
                let deleted = deleted.ok_or(Error::ConfigRule)?;
                if has_credit && record.top().is_none() {
                    record.keep_only_credit(deleted, random(), now);
                }
                Ok(())
            })
        })
        .await
    }

    async fn write(
        &self,
        plan: impl FnMut(&mut Draft<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.check_open()?;
        self.parts.rules.write_draft(plan).await?;
        self.await_backfills().await;
        self.parts.rules.after_edit().await;
        Ok(())
    }

    /// Checks what depends on this service: its state, its options and its time.
    pub(super) fn check_writable(&self, rules: &[Rule]) -> Result<(), Error> {
        self.check_open()?;
        if !self.parts.engine.options.templates && rules.iter().any(|rule| rule.spec().per_child) {
            return Err(Error::TemplatesDisabled);
        }
        let now = self.parts.engine.now();
        match rules.iter().position(|rule| rule.ends_at().is_some_and(|end| end <= now)) {
            Some(index) => Err(Error::Invalid {
                index,
                source: InputError::new("expires_at", "is in the past"),
            }),
            None => Ok(()),
        }
    }

    /// Checks that the rules which these versions put in force are whole, have their templates, and
    /// hold on every instance. Unless it may be `raised`, a written rule is the one in force.
    fn check_in_force(
        &self,
        draft: &Draft<'_>,
        written: &[Rule],
        raised: &BTreeSet<RuleId>,
    ) -> Result<(), Error> {
        let mut raises = BTreeMap::new();
        for (index, rule) in written.iter().enumerate().filter(|(_, it)| raised.contains(&it.id()))
        {
            let in_force = draft.record(rule.id())?.in_force();
            let in_force = in_force.map_err(|source| Error::Invalid { index, source })?;
            raises.insert(index, in_force.ok_or(Error::NotFound)?);
        }
        let in_force = |(index, rule)| raises.get(&index).unwrap_or(rule);
        let rules: Vec<_> = written.iter().enumerate().map(in_force).collect();
        let templates_of =
            |own: &Rule| self.parts.engine.with_ledger(|ledger, _| ledger.templates_of(own));
        let is_stored = |own: &Rule| self.rule(own.id()).is_some_and(|rule| rule.spec().overrides);
        check_overrides(&rules, templates_of, is_stored)?;
        self.parts.rules.check_peers_can_follow(draft, written)
    }
}
