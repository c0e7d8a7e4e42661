//! What a call used, as its caller tells it.

use tokenweir_core::{Money, OwnedSubjects, Usage};
use tokenweir_usage::Report;

/// What a call used, with whatever else bears on its price.
///
/// A plain [`Usage`] converts into one. So does a [`Report`], whose cache writes, audio, tier and
/// served model are then priced too, and whose stated cost is taken.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Bill<'a> {
    /// What rules count.
    pub usage: Usage,
    /// The details of that usage.
    pub report: Option<&'a Report>,
    /// The model to price by, in place of the request's. It changes nothing about which rules
    /// count the call.
    pub model: &'a str,
    /// Whether the cost in `usage` rests on a guessed price.
    pub(crate) is_guess: bool,
}

/// What a bill comes to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub amount: Money,
    /// Whether it rests on a guessed price.
    pub is_guess: bool,
}

impl From<Money> for Cost {
    fn from(amount: Money) -> Self {
        Self { amount, is_guess: false }
    }
}

impl<'a> Bill<'a> {
    /// Sets the model to price by.
    #[must_use]
    pub fn model(self, model: &'a str) -> Self {
        Self { model, ..self }
    }

    /// Sets what rules count, and keeps the details.
    #[must_use]
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    /// A call that used nothing costs nothing, though some models have a fee for each request.
    #[inline]
    pub(crate) fn needs_price(&self) -> bool {
        let has_details = |report: &Report| {
            report.stated_cost.is_some() || report.usage != tokenweir_usage::Usage::default()
        };
        !self.usage.states_cost()
            && (self.usage.total_tokens() > 0 || self.report.is_some_and(has_details))
    }

    /// Writes in the cost, if there is one, and returns whether there is.
    #[inline(always)]
    pub(crate) fn set_cost(&mut self, cost: Option<Cost>) -> bool {
        if let Some(Cost { amount, is_guess }) = cost {
            self.usage = self.usage.costing(amount.as_nanos());
            self.is_guess = is_guess;
        }
        cost.is_some()
    }

    /// The cost that the provider states, for a model that has no other price.
    pub(crate) fn stated_cost(&self) -> Option<Cost> {
        Some(Money::from_nanos(self.report?.stated_cost?).into())
    }

    /// The call's subjects, with the model that it is priced by.
    pub(crate) fn subjects(&self, asked: OwnedSubjects) -> OwnedSubjects {
        if self.model.is_empty() { asked } else { asked.get().model(self.model).into() }
    }
}

impl From<Usage> for Bill<'_> {
    #[inline]
    fn from(usage: Usage) -> Self {
        Self { usage, report: None, model: "", is_guess: false }
    }
}

impl<'a> From<&'a Report> for Bill<'a> {
    fn from(report: &'a Report) -> Self {
        let counts = &report.usage;
        let tokens = Usage::tokens(counts.input_tokens, counts.output_tokens);
        let usage = Usage { cached_tokens: counts.cache_read_tokens, ..tokens };
        Self { usage, report: Some(report), model: "", is_guess: false }
    }
}
