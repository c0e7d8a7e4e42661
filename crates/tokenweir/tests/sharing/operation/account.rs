//! What each counter must hold: a list of charges, from which only a few events remove any.

use super::budgets::{Budget, Name, Spender};
use super::versions::Versions;

/// One for each request and budget that counted it.
#[derive(Debug, Default)]
pub struct Account(Vec<(Budget, Spender)>);

/// The budgets that count a request.
pub fn budgets_of(versions: &Versions, spender: Spender, model: &str) -> Vec<Budget> {
    let counts = |budget: &Budget| {
        let Some(rule) = versions.in_force(Name::Budget(*budget)) else { return false };
        let passes = rule.only_model.is_empty() || rule.only_model.iter().any(|only| only == model);
        passes && budget.spenders().contains(&spender)
    };
    Budget::ALL.into_iter().filter(counts).collect()
}

impl Account {
    pub fn charge(&mut self, budget: Budget, spender: Spender) {
        self.0.push((budget, spender));
    }

    pub fn refund(&mut self, budget: Budget, spender: Spender) {
        self.0.remove(self.0.iter().position(|charge| *charge == (budget, spender)).unwrap());
    }

    pub fn clear(&mut self, budget: Budget) {
        self.0.retain(|(charged, _)| *charged != budget);
    }

    pub fn clear_child(&mut self, budget: Budget, spender: Spender) {
        self.0.retain(|charge| *charge != (budget, spender));
    }

    /// What a spender's counter holds. Unless the budget is a template, all spenders share one.
    pub fn count(&self, versions: &Versions, budget: Budget, spender: Spender) -> u64 {
        let is_shared = !versions.is_template(budget);
        let charges = self.0.iter().filter(|(charged, _)| *charged == budget);
        charges.filter(|(_, who)| is_shared || *who == spender).count() as u64
    }
}
