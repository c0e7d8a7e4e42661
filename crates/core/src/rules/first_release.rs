//! What release 0.1.0 makes of a rule. It may share the store during an upgrade.

use super::{Caps, Period, RuleSpec};

impl RuleSpec {
    /// A field that release 0.1.0 cannot read.
    #[doc(hidden)]
    pub fn field_unknown_to_first_release(&self) -> Option<&'static str> {
        let has_new_period =
            matches!(self.period, Some(Period::Quarter | Period::Year | Period::Total));
        let is_new_plan = |caps: &Caps| caps.weight.is_some() || caps.first_unlimited().is_some();
        let fields = [
            ("caller", self.caller.is_some()),
            ("period", has_new_period),
            ("billing_day", self.billing_day.is_some()),
            ("plans", self.plans.values().any(is_new_plan)),
            ("weights", !self.weights.is_empty()),
            ("except_model", !self.except_model.is_empty()),
            ("strict", self.strict),
            ("template_optional", self.template_optional),
            ("manager_path", self.manager_path.is_some()),
            ("alert_at", !self.alert_at.is_empty()),
        ];
        let new_field = fields.into_iter().find_map(|(field, is_set)| is_set.then_some(field));
        new_field.or(self.caps().first_unlimited())
    }
}
