//! Listing, writing, deleting and resetting rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokenweir_core::{Health, InputError, Nanos, Rule, RuleId, RuleSpec, Source, from_timestamp};

use super::journal::{Changes, Journal};
use super::rulebook::{RULES, Record, Resets, Version};
use super::{Error, Inner, Service, random, wire};

/// The most rules that a service holds.
pub const MAX_RULES: usize = 1_000_000;

/// Checks a list of rules as a service would, without a store.
pub fn check_rules(specs: impl IntoIterator<Item = RuleSpec>) -> Result<Vec<Rule>, Error> {
    let mut places = BTreeMap::new();
    let check = |(index, spec): (usize, RuleSpec)| {
        let invalid = |source| Error::Invalid { index, source };
        let rule = Rule::new(spec).map_err(invalid)?;
        if let Some(first) = places.insert(rule.id(), index) {
            let problem = format!(
                "rule {} is also for {rule}; give one of them a name, or join their caps",
                first + 1
            );
            return Err(invalid(InputError::new("name", problem)));
        }
        if index >= MAX_RULES {
            return Err(too_many(index));
        }
        Ok(rule)
    };
    specs.into_iter().enumerate().map(check).collect()
}

fn too_many(index: usize) -> Error {
    let source = InputError::new("rules", format!("there can be at most {MAX_RULES}"));
    Error::Invalid { index, source }
}

impl Service {
    /// Every rule, by scope, subject, period and name.
    pub fn rules(&self) -> Vec<Arc<Rule>> {
        self.rules_page(None, usize::MAX)
    }

    /// The rules that follow `after` in that order.
    pub fn rules_page(&self, after: Option<&Rule>, limit: usize) -> Vec<Arc<Rule>> {
        self.inner.rulebook.read().after(after).take(limit).cloned().collect()
    }

    /// How many rules there are.
    pub fn rule_count(&self) -> usize {
        self.inner.rulebook.read().by_id.len()
    }

    /// One rule.
    pub fn rule(&self, id: RuleId) -> Option<Arc<Rule>> {
        self.inner.rulebook.read().by_id.get(&id).cloned()
    }

    /// Creates or edits manual rules, all of them or none. An edit of caps keeps the counts.
    pub async fn upsert_rules(
        &self,
        specs: impl IntoIterator<Item = RuleSpec>,
    ) -> Result<Vec<Arc<Rule>>, Error> {
        let now = self.now();
        let rules =
            self.admissible(specs, |expires_at| (expires_at <= now).then_some("is in the past"))?;
        let added = rules.iter().filter(|rule| self.rule(rule.id()).is_none()).count();
        if self.rule_count() + added > MAX_RULES {
            return Err(too_many(0));
        }
        self.write(|journal, now| {
            let upsert = |rule: &Rule| {
                revise(journal, rule.id(), now, |record| {
                    record.set_manual(Version { rule: rule.clone(), updated_at: now });
                    Ok(())
                })
            };
            rules.iter().map(upsert).collect()
        })
        .await?;
        Ok(rules.iter().filter_map(|rule| self.rule(rule.id())).collect())
    }

    /// Replaces the rules that came from the config, and leaves manual ones alone.
    ///
    /// Returns the manual rules that win over one of these.
    pub async fn replace_config_rules(
        &self,
        specs: impl IntoIterator<Item = RuleSpec>,
    ) -> Result<Vec<Arc<Rule>>, Error> {
        let rules = self.admissible(specs, |_| {
            Some("is for manual rules; a config rule ends when it is removed")
        })?;
        let rules: BTreeMap<_, _> = rules.into_iter().map(|rule| (rule.id(), rule)).collect();
        self.write(|journal, now| {
            let stored =
                journal.with_prefix(RULES).filter_map(|(key, _)| key[RULES.len()..].parse().ok());
            let ids = stored.filter(|id| !rules.contains_key(id)).chain(rules.keys().copied());
            let replace = |id| {
                revise(journal, id, now, |record| {
                    let (old, new) = (record.config.as_ref().map(|old| &old.rule), rules.get(&id));
                    if old.map(Rule::spec) != new.map(Rule::spec) {
                        record.config =
                            new.map(|rule| Version { rule: rule.clone(), updated_at: now });
                    }
                    Ok(())
                })
            };
            ids.map(replace).collect()
        })
        .await?;
        let in_force = rules.keys().filter_map(|id| self.rule(*id));
        Ok(in_force.filter(|rule| rule.source() == Some(Source::Manual)).collect())
    }

    /// Deletes a manual rule. If it covered another, that applies again.
    pub async fn delete_rule(&self, id: RuleId) -> Result<(), Error> {
        self.write(|journal, now| {
            let revised = revise(journal, id, now, |record| match record.in_force(now) {
                None => Err(Error::NotFound),
                Some((Source::Config, _)) => Err(Error::ConfigRule),
                Some((Source::Manual, _)) => {
                    record.delete_manual(now);
                    Ok(())
                }
            });
            Ok(Changes::from([revised?]))
        })
        .await
    }

    /// Clears a rule's counts on every instance. Slots and holds stay with their requests.
    ///
    /// It takes effect here even if the store fails, and is then saved once the store is back.
    pub async fn reset_rule(&self, id: RuleId) -> Result<(), Error> {
        self.find_rule(id).await?;
        self.reset([id], Resets::add_all).await
    }

    /// Clears every rule's counts, as [`reset_rule`](Self::reset_rule) does one's.
    pub async fn reset_all(&self) -> Result<(), Error> {
        let ids: Vec<_> = self.inner.rulebook.read().by_id.keys().copied().collect();
        self.reset(ids, Resets::add_all).await
    }

    /// Clears the counts of one child or caller, as [`reset_rule`](Self::reset_rule) does a rule's.
    pub async fn reset_child(&self, id: RuleId, child: &str) -> Result<(), Error> {
        let key = self.find_rule(id).await?.key_of(child);
        let key = key.map_err(|source| Error::Invalid { index: 0, source })?;
        let at = {
            let mut rulebook = self.inner.rulebook.write();
            rulebook.last_reset_at = self.now().max(rulebook.last_reset_at + 1);
            rulebook.last_reset_at
        };
        self.reset([id], |resets| resets.add_child(&key, at)).await
    }

    /// Reads the rules now. A started service also does so by itself, every second.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.inner.load_rules().await
    }

    /// Has `notify` called after each write of rules from now on, resets included, for example to
    /// make other instances [`refresh`](Self::refresh) at once.
    pub fn set_change_notifier(&self, notify: impl Fn() + Send + Sync + 'static) {
        *self.inner.notifier.lock() = Some(Arc::new(notify));
    }

    fn admissible(
        &self,
        specs: impl IntoIterator<Item = RuleSpec>,
        fault_of_ending: impl Fn(Nanos) -> Option<&'static str>,
    ) -> Result<Vec<Rule>, Error> {
        let rules = check_rules(specs)?;
        for (index, rule) in rules.iter().enumerate() {
            if rule.spec().per_child && !self.inner.options.templates {
                return Err(Error::TemplatesDisabled);
            }
            if let Some(problem) =
                rule.spec().expires_at.map(from_timestamp).and_then(&fault_of_ending)
            {
                return Err(Error::Invalid {
                    index,
                    source: InputError::new("expires_at", problem),
                });
            }
        }
        Ok(rules)
    }

    async fn find_rule(&self, id: RuleId) -> Result<Arc<Rule>, Error> {
        if self.rule(id).is_none() {
            // Another instance may have created it a moment ago.
            self.refresh().await?;
        }
        self.rule(id).ok_or(Error::NotFound)
    }

    async fn reset(
        &self,
        ids: impl IntoIterator<Item = RuleId>,
        add: impl Fn(&mut Resets),
    ) -> Result<(), Error> {
        self.check_open()?;
        for id in ids {
            let mut rulebook = self.inner.rulebook.write();
            add(rulebook.unsaved_resets.entry(id).or_default());
            self.inner.install_rule(&mut rulebook, id);
        }
        self.inner.save_resets().await
    }

    fn check_open(&self) -> Result<(), Error> {
        if self.inner.health() == Health::Closed { Err(Error::Closed) } else { Ok(()) }
    }

    async fn write(
        &self,
        plan: impl Fn(&Journal, Nanos) -> Result<Changes, Error>,
    ) -> Result<(), Error> {
        self.check_open()?;
        self.inner.write_rules(plan).await
    }
}

impl Inner {
    /// Tells the store of the resets that so far hold only here.
    pub(super) async fn save_resets(&self) -> Result<(), Error> {
        let resets = self.rulebook.read().unsaved_resets.clone();
        if resets.is_empty() {
            return Ok(());
        }
        self.write_rules(|journal, now| {
            let reset = |(id, resets): (&RuleId, &Resets)| {
                revise(journal, *id, now, |record| {
                    resets.apply_to(record);
                    Ok(())
                })
            };
            resets.iter().map(reset).collect()
        })
        .await?;
        for (id, saved) in resets {
            let mut rulebook = self.rulebook.write();
            if rulebook.unsaved_resets.get(&id) == Some(&saved) {
                rulebook.unsaved_resets.remove(&id);
                self.install_rule(&mut rulebook, id);
            }
        }
        Ok(())
    }

    async fn write_rules(
        &self,
        plan: impl Fn(&Journal, Nanos) -> Result<Changes, Error>,
    ) -> Result<(), Error> {
        self.edit(|journal| plan(journal, self.now())).await?;
        let notifier = self.notifier.lock().clone();
        notifier.iter().for_each(|notify| notify());
        Ok(())
    }
}

/// The document of a rule after `change`, with a new epoch if that changes what is counted.
fn revise(
    journal: &Journal,
    id: RuleId,
    now: Nanos,
    change: impl FnOnce(&mut Record) -> Result<(), Error>,
) -> Result<(String, Option<Arc<str>>), Error> {
    let mut record = Record::read(journal, id)?.unwrap_or_default();
    let shape = |record: &Record| record.in_force(now).map(|(_, version)| version.rule.shape());
    let before = shape(&record);
    change(&mut record)?;
    let after = shape(&record);
    if before.is_none() {
        record.created_at = now;
    }
    if before != after {
        (record.epoch, record.child_resets) = (random(), BTreeMap::new());
    }
    if let Some((_, Version { rule, .. })) = record.in_force(now) {
        let memory = rule.forgets(0);
        record.child_resets.retain(|_, at| now < at.saturating_add(memory).saturating_add(memory));
    }
    Ok((Record::key(id), after.map(|_| wire::to_json(&record).into())))
}
