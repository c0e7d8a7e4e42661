//! The few rules and spenders of a run.

use tokenweir::{Period, Rule, RuleId, RuleSpec, Subjects};

/// Every filter lets the first one through.
pub const MODELS: [&str; 2] = ["gpt-4o", "o3"];

/// A rule that has counters, in whichever version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Budget {
    /// For each child of `/team`, until `per_child` is switched.
    Members,
    /// For all of `/team` together.
    Total,
    /// For each match of a `*`.
    Bots,
    /// For each caller of a category.
    Callers,
}

/// A path or a caller.
pub type Spender = &'static str;

/// A rule's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Budget(Budget),
    Override(Budget, Spender),
}

impl Budget {
    pub const ALL: [Self; 4] = [Self::Members, Self::Total, Self::Bots, Self::Callers];

    pub fn spenders(self) -> [Spender; 2] {
        match self {
            Self::Members | Self::Total => ["/team/ann", "/team/bob"],
            Self::Bots => ["/orgs/acme/bots", "/orgs/beta/bots"],
            Self::Callers => ["u:1", "u:2"],
        }
    }

    /// Each budget with each of its spenders.
    pub fn with_spenders() -> impl Iterator<Item = (Self, Spender)> {
        Self::ALL.into_iter().flat_map(|budget| budget.spenders().map(|spender| (budget, spender)))
    }
}

impl Name {
    /// The rule with no cap, window or filter.
    pub fn bare_rule(self) -> RuleSpec {
        let rule = match self {
            Self::Budget(Budget::Members) => RuleSpec::user_path("/team").per_child(),
            Self::Budget(Budget::Total) => RuleSpec::user_path("/team").named("total"),
            Self::Budget(Budget::Bots) => RuleSpec::user_path("/orgs/*/bots"),
            Self::Budget(Budget::Callers) => RuleSpec::category("ai"),
            Self::Override(Budget::Callers, who) => {
                RuleSpec::category("ai").caller(who).overriding()
            }
            Self::Override(_, path) => RuleSpec::user_path(path).overriding(),
        };
        rule.per(Period::Month)
    }

    pub fn budget(self) -> Budget {
        let (Self::Budget(budget) | Self::Override(budget, _)) = self;
        budget
    }

    pub fn id(self) -> RuleId {
        Rule::new(self.bare_rule().max_requests(1)).unwrap().id()
    }
}

pub fn subjects(spender: Spender, model: &'static str) -> Subjects<'static> {
    if spender.starts_with('/') {
        Subjects::user_path(spender).model(model)
    } else {
        Subjects { category: "ai", caller: spender, model, ..Subjects::default() }
    }
}
