//! The running instances, and the checks of what they show.

use std::collections::BTreeMap;

use tokenweir::{Dimension, RuleId, RuleSpec, Status};

use super::account::Account;
use super::budgets::{Budget, MODELS, Name, Spender, subjects};
use super::versions::Versions;
use crate::world::Instance;

type Counts = BTreeMap<(Budget, Spender), u64>;

pub struct Node {
    pub instance: Instance,
    /// Tells it from every other of the run.
    pub process: usize,
    /// Its file's place in [`Versions::files`].
    pub file: Option<usize>,
    /// The most that it has shown of each count since that last had a reason to fall.
    highest: Counts,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    /// The counts when the instances were last in step.
    agreed: Counts,
    budget_ids: BTreeMap<Budget, RuleId>,
    processes: usize,
}

impl Cluster {
    pub fn new() -> Self {
        let budget_ids = Budget::ALL.map(|budget| (budget, Name::Budget(budget).id())).into();
        Self { nodes: Vec::new(), agreed: Counts::new(), budget_ids, processes: 0 }
    }

    pub fn add(&mut self, instance: Instance, file: Option<usize>) {
        let highest = self.agreed.clone();
        self.nodes.push(Node { instance, process: self.processes, file, highest });
        self.processes += 1;
    }

    pub fn live_files(&self) -> Vec<usize> {
        self.nodes.iter().filter_map(|node| node.file).collect()
    }

    pub fn allow_a_fall(&mut self, budget: Budget) {
        let highest = self.nodes.iter_mut().map(|node| &mut node.highest);
        for counts in highest.chain([&mut self.agreed]) {
            counts.retain(|(counted, _), _| *counted != budget);
        }
    }

    /// What must hold at any moment, also while news is on its way.
    pub fn assert_no_count_fell_or_doubled(&mut self, versions: &Versions, account: &Account) {
        let is_bound =
            |&(budget, spender): &(Budget, Spender)| versions.binding(budget, spender).is_some();
        for (budget, spender) in Budget::with_spenders().filter(is_bound) {
            let spent = account.count(versions, budget, spender);
            for node in &mut self.nodes {
                let status = counter(&node.instance, self.budget_ids[&budget], spender);
                let Some(status) = status else { continue };
                let shown = status.used[Dimension::Requests];
                let mut highest = node.highest.insert((budget, spender), shown).unwrap_or(0);
                // A new counter of an override's own is given unreported spending a round later.
                if status.template.is_some() && status.rule.spec().window.is_some() {
                    highest = self.agreed.get(&(budget, spender)).copied().unwrap_or(0);
                }
                assert!(
                    (highest..=spent).contains(&shown),
                    "process {} shows {shown} for {spender} of {budget:?}, who spent {spent}, \
                     and had shown {highest}",
                    node.process
                );
            }
        }
    }

    pub fn assert_in_step(&mut self, versions: &Versions, account: &Account) {
        let in_force = versions.all_in_force();
        let rules: BTreeMap<_, _> =
            in_force.iter().map(|(name, rule)| (name.id(), gist(rule))).collect();
        for Node { instance, process, .. } in &self.nodes {
            let listed = instance.rules();
            let listed: BTreeMap<_, _> =
                listed.iter().map(|rule| (rule.id(), gist(rule.spec()))).collect();
            assert_eq!(listed, rules, "the rules of process {process}");

            for (budget, spender) in Budget::with_spenders() {
                let Some(name) = versions.binding(budget, spender) else { continue };
                let spent = account.count(versions, budget, spender);
                let status = counter(instance, self.budget_ids[&budget], spender).unwrap();
                assert_eq!(
                    (status.used[Dimension::Requests], status.limit(Dimension::Requests)),
                    (spent, in_force[&name].max_requests),
                    "the count and cap of {spender} of {budget:?} in process {process}"
                );
                self.agreed.insert((budget, spender), spent);
            }
        }
        for node in &mut self.nodes {
            node.highest.clone_from(&self.agreed);
        }
    }
}

/// A spender's counter under a budget, or under its override of that budget.
fn counter(instance: &Instance, budget: RuleId, spender: Spender) -> Option<Status> {
    let statuses = instance.statuses_matching(subjects(spender, MODELS[0])).unwrap();
    let overridden = statuses.iter().find(|status| status.template == Some(budget));
    overridden.or_else(|| statuses.iter().find(|status| status.rule.id() == budget)).cloned()
}

/// The fields that a run writes.
fn gist(rule: &RuleSpec) -> String {
    let RuleSpec { source, max_requests, window, time_zone, only_model, .. } = rule;
    let RuleSpec { per_child, expires_at, .. } = rule;
    format!("{:?}", (source, max_requests, window, time_zone, only_model, per_child, expires_at))
}
