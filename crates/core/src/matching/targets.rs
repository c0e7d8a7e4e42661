//! The rules on providers and models.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use hashbrown::Equivalent;
use smallvec::SmallVec;

use super::Map;
use super::names::Names;
use crate::{Rule, Scope, Text};

/// Callers choose the names, so the answers that are remembered must have a bound.
const MAX_ANSWERS: usize = 1024;

type Slots = SmallVec<[usize; 4]>;
type ByName = Map<CompactString, Slots>;

#[derive(Debug, Default)]
pub(super) struct Targets {
    providers: ByName,
    models: ByName,
    /// Model rules that end in `*`, by the length of what comes before it.
    families: BTreeMap<usize, ByName>,
    /// What matches a provider and a model, as requests spell them. Few pairs make all the traffic.
    answers: Map<(CompactString, CompactString), usize>,
    answer_slots: Vec<Slots>,
}

#[derive(Hash)]
struct Pair<'a>(&'a str, &'a str);

impl Equivalent<(CompactString, CompactString)> for Pair<'_> {
    #[inline(always)]
    fn equivalent(&self, (provider, model): &(CompactString, CompactString)) -> bool {
        Text(self.0).equivalent(provider) && Text(self.1).equivalent(model)
    }
}

impl Targets {
    pub fn insert(&mut self, slot: usize, rule: &Rule) {
        let (rules, name) = self.edit(rule);
        rules.entry(name.into()).or_default().push(slot);
    }

    pub fn remove(&mut self, slot: usize, rule: &Rule) {
        let (rules, name) = self.edit(rule);
        if let Some(slots) = rules.get_mut(name) {
            slots.retain(|other| *other != slot);
            if slots.is_empty() {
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
        self.answer_slots.clear();
    }

    /// The slot of each matching rule, once. `scratch` saves an allocation.
    #[inline(always)]
    pub fn find(&mut self, provider: &str, model: &str, scratch: &mut String) -> &[usize] {
        if self.providers.is_empty() && self.models.is_empty() && self.families.is_empty() {
            return &[];
        }
        let answer = match self.answers.get(&Pair(provider, model)) {
            Some(answer) => *answer,
            None => self.work_out(provider, model, scratch),
        };
        &self.answer_slots[answer]
    }

    #[cold]
    fn work_out(&mut self, provider: &str, model: &str, scratch: &mut String) -> usize {
        let (names, mut slots) = (Names::new(provider, model, scratch), Slots::new());
        let mut add =
            |rules: &ByName, name| slots.extend(rules.get(name).into_iter().flatten().copied());
        add(&self.providers, names.provider);
        names.spellings().for_each(|spelling| add(&self.models, spelling));
        for (length, rules) in &self.families {
            let stems = names.spellings().filter_map(|spelling| spelling.get(..*length));
            stems.filter(|stem| names.is_in_family(stem)).for_each(|stem| add(rules, stem));
        }
        // Several spellings may lead to one rule.
        let mut seen = BTreeSet::new();
        slots.retain(|slot| seen.insert(*slot));
        if self.answer_slots.len() == MAX_ANSWERS {
            self.forget_answers();
        }
        self.answers.insert((provider.into(), model.into()), self.answer_slots.len());
        self.answer_slots.push(slots);
        self.answer_slots.len() - 1
    }
}
