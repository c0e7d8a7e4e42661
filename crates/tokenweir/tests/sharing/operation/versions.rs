//! Which version of each rule must be in force, given the live files and what was written by hand.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokenweir::{Nanos, RuleSpec, Source, Window, from_timestamp};

use super::budgets::{Budget, Name, Spender};

pub type File = BTreeMap<Name, RuleSpec>;

/// What a patch changes.
#[derive(Clone, Debug)]
pub enum Edit {
    Cap(u64),
    Zone(&'static str),
    /// Sliding, or a bucket.
    Window(Window),
    Filter(Vec<String>),
    PerChild(bool),
    Override(bool),
}

impl Edit {
    pub fn apply_to(&self, rule: &mut RuleSpec) {
        match self {
            Self::Cap(cap) => rule.max_requests = Some(*cap),
            Self::Zone(zone) => {
                rule.window = Some(Window::Calendar);
                rule.time_zone = Some((*zone).into());
            }
            Self::Window(window) => {
                rule.window = Some(*window);
                rule.time_zone = None;
            }
            Self::Filter(models) => rule.only_model.clone_from(models),
            Self::PerChild(per_child) => rule.per_child = *per_child,
            Self::Override(overrides) => rule.overrides = *overrides,
        }
    }

    pub fn as_patch(&self) -> Value {
        match self {
            Self::Cap(cap) => json!({ "max_requests": cap }),
            Self::Zone(zone) => json!({ "time_zone": zone }),
            Self::Window(window) => json!({ "window": window }),
            Self::Filter(models) if models.is_empty() => json!({ "only_model": null }),
            Self::Filter(models) => json!({ "only_model": models }),
            Self::PerChild(per_child) => json!({ "per_child": per_child }),
            Self::Override(overrides) => json!({ "override": overrides }),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Versions {
    /// In the order in which the store first saw them.
    pub files: Vec<File>,
    config: File,
    lasting: File,
    temporary: File,
}

impl Versions {
    /// Returns the file's place in `files`.
    pub fn see(&mut self, file: File) -> usize {
        self.files.iter().position(|seen| *seen == file).unwrap_or_else(|| {
            self.files.push(file);
            self.files.len() - 1
        })
    }

    pub fn set_live_files(&mut self, mut live: Vec<usize>) {
        if live.is_empty() {
            return;
        }
        live.sort_unstable();
        let config: File = live.iter().flat_map(|file| self.files[*file].clone()).collect();
        // A raise keeps what it took from a config rule that goes.
        for name in self.raises_left_alone_by(&live) {
            self.temporary.insert(name, self.in_force(name).unwrap());
        }
        self.config = config;
    }

    /// The raises that lie over a config rule which none of these files has.
    pub fn raises_left_alone_by(&self, live: &[usize]) -> Vec<Name> {
        let is_left_alone = |name: &Name| {
            self.config.contains_key(name)
                && !self.lasting.contains_key(name)
                && live.iter().all(|file| !self.files[*file].contains_key(name))
        };
        self.temporary.keys().copied().filter(is_left_alone).collect()
    }

    pub fn put(&mut self, name: Name, rule: RuleSpec) {
        match rule.expires_at {
            Some(_) => self.temporary.insert(name, rule),
            None => self.lasting.insert(name, rule),
        };
    }

    pub fn patch(&mut self, name: Name, edit: &Edit) {
        let mut rule = self.under_a_raise(name).unwrap_or_else(|| self.temporary[&name].clone());
        edit.apply_to(&mut rule);
        self.put(name, rule);
    }

    /// Removes the top version, and says whether there was a manual one.
    pub fn delete(&mut self, name: Name) -> bool {
        self.temporary.remove(&name).or_else(|| self.lasting.remove(&name)).is_some()
    }

    pub fn is_raised(&self, name: Name) -> bool {
        self.temporary.contains_key(&name)
    }

    pub fn next_end(&self) -> Option<Nanos> {
        self.temporary.values().filter_map(|rule| rule.expires_at).map(from_timestamp).min()
    }

    pub fn end_raises(&mut self, now: Nanos) {
        self.temporary.retain(|_, rule| rule.expires_at.map(from_timestamp) > Some(now));
    }

    pub fn all_in_force(&self) -> File {
        let names = self.config.keys().chain(self.lasting.keys()).chain(self.temporary.keys());
        names.filter_map(|name| Some((*name, self.in_force(*name)?))).collect()
    }

    pub fn buckets(&self) -> Vec<Name> {
        let mut rules = self.all_in_force();
        rules.retain(|_, rule| rule.window == Some(Window::Bucket));
        rules.into_keys().collect()
    }

    pub fn in_force(&self, name: Name) -> Option<RuleSpec> {
        let under = self.under_a_raise(name);
        let Some(raise) = self.temporary.get(&name) else { return under };
        let mut rule = RuleSpec { source: Some(Source::Manual), ..raise.clone() };
        if let Some(under) = under {
            rule.per_child = under.per_child;
            if rule.window.is_none() {
                rule.window = under.window;
                rule.time_zone = under.time_zone;
            }
            if rule.only_model.is_empty() {
                rule.only_model = under.only_model;
            }
        }
        Some(rule)
    }

    fn under_a_raise(&self, name: Name) -> Option<RuleSpec> {
        let from = |rules: &File, source| {
            Some(RuleSpec { source: Some(source), ..rules.get(&name)?.clone() })
        };
        from(&self.lasting, Source::Manual).or_else(|| from(&self.config, Source::Config))
    }

    /// Whether the budget is in force, with a counter for each spender.
    pub fn is_template(&self, budget: Budget) -> bool {
        let is_keyed = |rule: RuleSpec| match budget {
            Budget::Members | Budget::Total => rule.per_child,
            Budget::Bots | Budget::Callers => true,
        };
        self.in_force(Name::Budget(budget)).is_some_and(is_keyed)
    }

    /// Whether the spender has an override with no template.
    pub fn stands_alone(&self, spender: Spender) -> bool {
        Budget::ALL.into_iter().any(|budget| {
            self.in_force(Name::Override(budget, spender)).is_some() && !self.is_template(budget)
        })
    }

    /// The rule whose cap must bind a spender, unless that is an override with no template.
    pub fn binding(&self, budget: Budget, spender: Spender) -> Option<Name> {
        let own = Name::Override(budget, spender);
        let name = match self.in_force(own) {
            Some(rule) if rule.overrides && self.is_template(budget) => own,
            _ => Name::Budget(budget),
        };
        self.in_force(name).map(|_| name)
    }
}
