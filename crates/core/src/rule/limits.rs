//! A rule's caps, in the form that admission reads.

use super::{Caps, Period, Window};
use crate::{Amounts, Dimension, InputError, MAX_COUNT, nano_dollars};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cap {
    pub dimension: Dimension,
    /// What may be in use at once: the cap, or a bucket's burst.
    pub capacity: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Limits {
    pub caps: Vec<Cap>,
    /// What each period allows, and zero where there is no cap.
    pub per_period: Amounts,
}

impl Limits {
    pub(super) fn new(
        caps: Caps,
        period: Period,
        window: Option<Window>,
    ) -> Result<Self, InputError> {
        let cost = caps.max_cost.map(|dollars| nano_dollars(dollars).unwrap_or(0));
        if cost == Some(0) {
            let problem = "must be a positive number of US dollars, up to nine billion";
            return Err(InputError::new("max_cost", problem));
        }
        let written = [
            ("max_requests", Dimension::Requests, caps.max_requests),
            ("max_tokens", Dimension::Tokens, caps.max_tokens),
            ("max_input_tokens", Dimension::InputTokens, caps.max_input_tokens),
            ("max_output_tokens", Dimension::OutputTokens, caps.max_output_tokens),
            ("max_cost", Dimension::Cost, cost),
        ];

        let mut limits = Self::default();
        for (field, dimension, capacity) in written {
            let Some(capacity) = capacity else { continue };
            if dimension != Dimension::Cost {
                check_count(field, capacity)?;
            }
            let dimension = match (period, dimension) {
                (Period::Concurrent, Dimension::Requests) => Dimension::Concurrency,
                (Period::Concurrent, _) => {
                    return Err(InputError::new(field, "a concurrent rule has max_requests only"));
                }
                _ => dimension,
            };
            limits.caps.push(Cap { dimension, capacity });
            limits.per_period[dimension] = capacity;
        }
        if limits.caps.is_empty() {
            let problem = "a rule needs at least one cap: max_requests, max_tokens, \
                           max_input_tokens, max_output_tokens or max_cost";
            return Err(InputError::new("max_requests", problem));
        }
        if let Some(burst) = caps.burst {
            limits.set_burst(burst, window)?;
        }
        Ok(limits)
    }

    fn set_burst(&mut self, burst: u64, window: Option<Window>) -> Result<(), InputError> {
        check_count("burst", burst)?;
        if window != Some(Window::Bucket) {
            return Err(InputError::new("burst", "applies only with window: bucket"));
        }
        match self.caps.as_mut_slice() {
            [cap, ..] if cap.dimension == Dimension::Requests => cap.capacity = burst,
            [cap] if cap.dimension.is_tokens() => cap.capacity = burst,
            _ => {
                return Err(InputError::new("burst", "needs max_requests, or one token cap alone"));
            }
        }
        Ok(())
    }
}

fn check_count(field: &'static str, count: u64) -> Result<(), InputError> {
    match count {
        0 => Err(InputError::new(field, "must be positive; leave it out for no limit")),
        1..=MAX_COUNT => Ok(()),
        _ => Err(InputError::new(field, "must be at most 2^53")),
    }
}
