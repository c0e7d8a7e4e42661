//! The rules on providers and models.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use hashbrown::Equivalent;
use smallvec::SmallVec;

use super::names::Names;
use super::{Map, RuleHandle};
use crate::{Rule, Scope, is_same_text};

/// Callers choose the names, so the answers that are remembered must have a bound.
const MAX_ANSWERS: usize = 1024;

type Handles = SmallVec<[RuleHandle; 4]>;
type ByName = Map<CompactString, Handles>;

#[derive(Debug, Default)]
pub(super) struct Targets {
    providers: ByName,
    models: ByName,
    /// Model rules that end in `*`, by the length of what comes before it.
    families: BTreeMap<usize, ByName>,
    /// What matches a provider and a model, as requests spell them. Few pairs make all the traffic.
    answers: Map<(CompactString, CompactString), usize>,
    answer_handles: Vec<Handles>,
}

#[derive(Hash)]
struct Pair<'a>(&'a str, &'a str);

impl Equivalent<(CompactString, CompactString)> for Pair<'_> {
    #[inline(always)]
    fn equivalent(&self, (provider, model): &(CompactString, CompactString)) -> bool {
        is_same_text(self.0, provider) && is_same_text(self.1, model)
    }
}

impl Targets {
    pub fn insert(&mut self, handle: RuleHandle, rule: &Rule) {
        let (rules, name) = self.edit(rule);
        rules.entry(name.into()).or_default().push(handle);
    }

    pub fn remove(&mut self, handle: RuleHandle, rule: &Rule) {
        let (rules, name) = self.edit(rule);
        if let Some(handles) = rules.get_mut(name) {
            handles.retain(|other| *other != handle);
            if handles.is_empty() {
                rules.remove(name);
            }
        }
        self.families.retain(|_, rules| !rules.is_empty());
    }

    fn edit<'r>(&mut self, rule: &'r Rule) -> (&mut ByName, &'r str) {
        self.forget_answers();
        let name = rule.subject();
        match name.strip_suffix('*') {
            _ if rule.scope() == Scope::Provider => (&mut self.providers, name),
            None => (&mut self.models, name),
            Some(stem) => (self.families.entry(stem.len()).or_default(), stem),
        }
    }

    fn forget_answers(&mut self) {
        self.answers.clear();
        self.answer_handles.clear();
    }

    /// The handle of each matching rule, once. `scratch` saves an allocation.
    #[inline(always)]
    pub fn find(&mut self, provider: &str, model: &str, scratch: &mut String) -> &[RuleHandle] {
        if self.providers.is_empty() && self.models.is_empty() && self.families.is_empty() {
            return &[];
        }
        let answer = match self.answers.get(&Pair(provider, model)) {
            Some(answer) => *answer,
            None => self.work_out(provider, model, scratch),
        };
        &self.answer_handles[answer]
    }

    #[cold]
    fn work_out(&mut self, provider: &str, model: &str, scratch: &mut String) -> usize {
        let names = Names::new(provider, model, scratch);
        let mut handles = Handles::new();
        let mut add =
            |rules: &ByName, name| handles.extend(rules.get(name).into_iter().flatten().copied());
        add(&self.providers, names.provider);
        names.spellings().for_each(|spelling| add(&self.models, spelling));
        for (length, rules) in &self.families {
            let stems = names.spellings().filter_map(|spelling| spelling.get(..*length));
            stems.filter(|stem| names.is_in_family(stem)).for_each(|stem| add(rules, stem));
        }
        // Several spellings may lead to one rule.
        let mut seen = BTreeSet::new();
        handles.retain(|handle| seen.insert(*handle));
        if self.answer_handles.len() == MAX_ANSWERS {
            self.forget_answers();
        }
        self.answers.insert((provider.into(), model.into()), self.answer_handles.len());
        self.answer_handles.push(handles);
        self.answer_handles.len() - 1
    }
}
