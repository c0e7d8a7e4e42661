//! Steps that write, delete or reset a rule through the API.

use tokenweir::{Dimension, Error, Expected, Nanos, to_timestamp};
use tokio::time::sleep;

use super::budgets::{Budget, MODELS, Name};
use super::run::{LONGEST_STEP, Run, UNTIL_IN_STEP};
use super::versions::Edit;
use crate::world::{Instance, ms};

const RAISES_END_EVERY: Nanos = 2 * LONGEST_STEP;

impl Run {
    pub async fn change_by_hand(&mut self) {
        let before = self.versions.clone();
        let (process, instance) = self.some_instance();
        let name = self.some_name();
        self.note(format!("process {process} turns to {name:?}"));
        let is_in_force = self.versions.in_force(name).is_some();
        let lacks_template =
            matches!(name, Name::Override(budget, _) if !self.versions.is_template(budget));
        match self.random.u8(..20) {
            0..4 if is_in_force => self.delete(&instance, name).await,
            _ if lacks_template && is_in_force => self.delete(&instance, name).await,
            _ if lacks_template => {
                let refused = instance.put_rule(self.some_rule(name), Expected::Anything).await;
                assert!(matches!(refused, Err(Error::Invalid { .. })), "{refused:?}");
            }
            4..7 if is_in_force => self.reset(&instance, name).await,
            7..13 if is_in_force => self.patch(&instance, name).await,
            _ => self.put(&instance, name).await,
        }
        self.note_a_switch_of_per_child();
        let is_counted_alike = self.counts_as(&before);
        if is_counted_alike {
            // The other instances have yet to hear of the change.
            self.spend().await;
        }
        if is_counted_alike && self.random.bool() {
            self.cluster.assert_no_count_fell_or_doubled(&self.versions, &self.account);
            sleep(ms(self.random.u64(..1_500))).await;
        } else {
            self.bring_into_step(UNTIL_IN_STEP).await;
        }
    }

    /// Makes a child's override a plain rule and then an override again, while the child spends.
    pub async fn flip_an_override(&mut self) {
        let budget = self.pick(&[Budget::Members, Budget::Bots]);
        let spender = self.pick(&budget.spenders());
        let name = Name::Override(budget, spender);
        if self.versions.binding(budget, spender) != Some(name) || self.versions.is_raised(name) {
            return;
        }
        // A plain rule has a window in any case.
        let window = self.some_window();
        let (process, instance) = self.some_instance();
        self.note(format!("process {process} turns to {name:?}"));
        self.apply(&instance, name, window).await;
        for overrides in [false, true] {
            self.apply(&instance, name, Edit::Override(overrides)).await;
            for _ in 0..self.random.u8(..4) {
                let (process, instance) = self.some_instance();
                self.note(format!("process {process} charges {spender}"));
                self.charge(&instance, spender, MODELS[0]).await;
            }
            self.bring_into_step(UNTIL_IN_STEP).await;
            let shown = instance.status(name.id()).unwrap().used[Dimension::Requests];
            let spent = self.account.count(&self.versions, budget, spender);
            assert_eq!(shown, spent, "the own rule of {spender} of {budget:?}");
        }
    }

    async fn put(&mut self, instance: &Instance, name: Name) {
        let mut rule = self.some_rule(name);
        if let Some(in_force) = self.versions.in_force(name) {
            rule.per_child = in_force.per_child;
        }
        if self.random.bool() {
            let earliest = (self.world.now() + LONGEST_STEP).next_multiple_of(RAISES_END_EVERY);
            let end = earliest + self.random.u64(..2) * RAISES_END_EVERY;
            rule.expires_at = Some(to_timestamp(end));
        }
        self.note(format!("put {}", serde_json::json!(rule)));
        instance.put_rule(rule.clone(), Expected::Anything).await.unwrap();
        self.versions.put(name, rule);
    }

    async fn patch(&mut self, instance: &Instance, name: Name) {
        let can_switch = name == Name::Budget(Budget::Members) && !self.versions.is_raised(name);
        let edit = if can_switch && self.random.bool() {
            Edit::PerChild(!self.per_child)
        } else {
            self.some_edit(name)
        };
        self.apply(instance, name, edit).await;
    }

    async fn apply(&mut self, instance: &Instance, name: Name, edit: Edit) {
        self.note(format!("patch {}", edit.as_patch()));
        let patch = serde_json::from_value(edit.as_patch()).unwrap();
        instance.patch_rule(name.id(), patch, Expected::Anything).await.unwrap();
        self.versions.patch(name, &edit);
    }

    async fn delete(&mut self, instance: &Instance, name: Name) {
        self.note("delete".into());
        let outcome = instance.delete_rule(name.id()).await;
        if self.versions.delete(name) {
            outcome.unwrap();
        } else {
            assert!(matches!(outcome, Err(Error::ConfigRule)), "{outcome:?}");
        }
        if let (Name::Budget(budget), None) = (name, self.versions.in_force(name)) {
            self.account.clear(budget);
            self.allow_a_fall(budget);
        }
    }

    async fn reset(&mut self, instance: &Instance, name: Name) {
        let budget = name.budget();
        self.allow_a_fall(budget);
        if let Name::Override(_, spender) = name {
            self.note("reset".into());
            instance.reset_rule(name.id()).await.unwrap();
            self.account.clear_child(budget, spender);
        } else if self.versions.is_template(budget) && self.random.bool() {
            let spender = self.pick(&budget.spenders());
            self.note(format!("reset {spender}"));
            instance.reset_child(name.id(), spender).await.unwrap();
            self.account.clear_child(budget, spender);
        } else {
            self.note("reset".into());
            instance.reset_rule(name.id()).await.unwrap();
            self.account.clear(budget);
        }
    }
}
