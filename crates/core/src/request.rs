//! What a caller asks for.

use std::time::Duration;

use crate::rules::scalar::keywords;
use crate::{Amounts, RATE_HOLD, Subjects, Usage};

keywords! {
    /// Which of the requests that wait for the same room go first.
    #[derive(Default)]
    Priority, "priority" {
        /// It has its fair share.
        #[default]
        Ordinary = "ordinary" | "normal",
        /// It is served only while no ordinary request waits.
        Background = "background",
    }
}

impl Priority {
    /// Every priority, from the first to be served on.
    pub const ALL: [Self; 2] = [Self::Ordinary, Self::Background];

    /// Whether it is the default.
    pub fn is_ordinary(&self) -> bool {
        *self == Self::Ordinary
    }
}

/// A request for admission.
///
/// ```
/// use tokenweir_core::{Request, Subjects};
///
/// let request = Request::new(Subjects::user_path("/team/alice")).tokens(1_200, 4_096);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    /// Who it is from and what it is for.
    pub subjects: Subjects<'a>,
    /// What it is expected to use.
    pub estimate: Estimate,
    /// How long it may wait for room instead of being refused.
    pub max_wait: Duration,
    /// How long it may wait when only other requests' holds are in its way, if that is longer.
    pub max_wait_for_holds: Duration,
    /// Whether it gives way to others that wait.
    pub priority: Priority,
}

/// What a request is expected to use. It is held until the request settles.
///
/// A `Service` fills in the costs by the request's model, unless they are stated here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    /// How many requests it counts as. Zero only checks that one would fit.
    pub requests: u64,
    /// The input tokens.
    pub input_tokens: u64,
    /// The most output tokens that it can produce.
    pub max_output_tokens: u64,
    /// The cost of the input in nano-dollars. `None` says that the model has no price, which a
    /// cost rule refuses.
    pub input_cost: Option<u64>,
    /// The most that the output can cost, in nano-dollars.
    pub max_output_cost: u64,
    /// Says that costs of zero are meant, and not just left out.
    pub is_free: bool,
    /// Says that the model costs nothing, whatever it uses. Such a request passes a spent cost cap.
    pub is_priced_at_zero: bool,
}

impl Default for Estimate {
    fn default() -> Self {
        Self {
            requests: 1,
            input_tokens: 0,
            max_output_tokens: 0,
            input_cost: Some(0),
            max_output_cost: 0,
            is_free: false,
            is_priced_at_zero: false,
        }
    }
}

impl Estimate {
    /// The same estimate with what its input costs and the most that its output can, in
    /// nano-dollars.
    #[must_use]
    #[inline]
    pub fn costing(self, input_cost: u64, max_output_cost: u64) -> Self {
        let is_free = input_cost == 0 && max_output_cost == 0;
        Self { input_cost: Some(input_cost), max_output_cost, is_free, ..self }
    }

    /// Whether it says what the request costs.
    #[inline]
    pub fn states_cost(&self) -> bool {
        self.input_cost.is_some_and(|input| input > 0 || self.max_output_cost > 0 || self.is_free)
    }

    /// What a request is charged if it never settles: the provider probably saw its input.
    pub fn abandoned(&self) -> Usage {
        Usage::tokens(self.input_tokens, 0).costing(self.input_cost.unwrap_or(0))
    }

    /// Whether a rate holds less than its bound on the output.
    #[inline]
    pub(crate) fn has_large_bound(&self) -> bool {
        self.max_output_tokens > RATE_HOLD
    }

    /// What the request uses for certain.
    #[inline]
    pub(crate) fn least(&self) -> Amounts {
        Usage { requests: self.requests, ..self.abandoned() }.amounts(true)
    }

    /// What it may use beyond that.
    #[inline]
    pub(crate) fn bound(&self) -> Amounts {
        Usage::tokens(0, self.max_output_tokens).costing(self.max_output_cost).amounts(true)
    }
}

impl<'a> Request<'a> {
    /// One request, with no estimate, that does not wait.
    pub fn new(subjects: Subjects<'a>) -> Self {
        Self {
            subjects,
            estimate: Estimate::default(),
            max_wait: Duration::ZERO,
            max_wait_for_holds: Duration::ZERO,
            priority: Priority::Ordinary,
        }
    }

    /// Sets the estimate of the input, and the bound on the output.
    #[must_use]
    pub fn tokens(self, input_tokens: u64, max_output_tokens: u64) -> Self {
        Self { estimate: Estimate { input_tokens, max_output_tokens, ..self.estimate }, ..self }
    }

    /// Sets what the input costs and the most that the output can, in nano-dollars, in place of
    /// the model's price.
    #[must_use]
    pub fn cost(self, input_cost: u64, max_output_cost: u64) -> Self {
        Self { estimate: self.estimate.costing(input_cost, max_output_cost), ..self }
    }

    /// Lets the request wait its turn for this long.
    #[must_use]
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// Sets the priority.
    #[must_use]
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }
}

impl<'a> From<Subjects<'a>> for Request<'a> {
    fn from(subjects: Subjects<'a>) -> Self {
        Self::new(subjects)
    }
}
