//! Steps that charge requests, or take one back.

use tokenweir::Usage;

use super::account::budgets_of;
use super::budgets::{Budget, MODELS, Name, Spender, subjects};
use super::run::{Run, UNTIL_IN_STEP};
use crate::world::Instance;

impl Run {
    fn some_spender(&mut self) -> Spender {
        let budget = self.pick(&Budget::ALL);
        self.pick(&budget.spenders())
    }

    /// What an override counts while it stands alone belongs to no budget, so nobody spends then.
    pub async fn spend(&mut self) {
        for _ in 0..self.random.usize(1..12) {
            let (process, instance) = self.some_instance();
            let spender = self.some_spender();
            let model = self.pick(&MODELS);
            if !self.versions.stands_alone(spender) {
                self.note(format!("process {process} charges {spender} for {model}"));
                self.charge(&instance, spender, model).await;
            }
        }
    }

    pub async fn charge(&mut self, instance: &Instance, spender: Spender, model: &'static str) {
        drop(instance.acquire(&subjects(spender, model).into()).await.unwrap());
        for budget in budgets_of(&self.versions, spender, model) {
            self.account.charge(budget, spender);
        }
    }

    /// Takes back a request that every instance has seen, through another if there is one.
    pub async fn refund(&mut self) {
        let (process, instance) = self.some_instance();
        let spender = self.some_spender();
        let concerns_spender = |name: &Name| name.budget().spenders().contains(&spender);
        let has_bucket = self.versions.buckets().iter().any(concerns_spender);
        if self.versions.stands_alone(spender) || has_bucket {
            return;
        }
        self.note(format!("process {process} charges {spender}"));
        self.charge(&instance, spender, MODELS[0]).await;
        self.bring_into_step(UNTIL_IN_STEP).await;
        let usage = Usage { requests: 1, ..Usage::default() };
        let other = self.cluster.nodes.iter().find(|node| node.process != process);
        let (process, instance) =
            other.map_or((process, instance), |it| (it.process, it.instance.clone()));
        self.note(format!("process {process} refunds it"));
        instance.refund(subjects(spender, MODELS[0]), usage).unwrap();
        for budget in budgets_of(&self.versions, spender, MODELS[0]) {
            self.account.refund(budget, spender);
            self.allow_a_fall(budget);
        }
        self.bring_into_step(UNTIL_IN_STEP).await;
    }
}
