//! What has been sent to a target, in all.
//!
//! An answer tells what was left when its call arrived, which may be long ago. These running totals
//! say how much has gone out since.

use std::ops::{Add, Sub};

use tokenweir_core::{Estimate, Length, RATE_HOLD, Time};
use tokenweir_usage::LimitUnit;

/// Calls that leave within this time of each other may arrive in any order.
pub(super) const JITTER: Length = Length::millis(50);
/// A call that has not left so long after it was admitted has been given up.
const UNSENT_FOR_GOOD: Length = Length::SECOND;

/// The size of some calls, by their estimates.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    requests: f64,
    input_tokens: f64,
    output_tokens: f64,
}

impl Load {
    pub fn of(estimate: &Estimate) -> Self {
        Self {
            requests: estimate.requests as f64,
            input_tokens: estimate.input_tokens as f64,
            output_tokens: estimate.max_output_tokens.min(RATE_HOLD) as f64,
        }
    }

    pub fn of_unit(self, unit: LimitUnit) -> f64 {
        match unit {
            LimitUnit::Requests => self.requests,
            LimitUnit::InputTokens => self.input_tokens,
            LimitUnit::OutputTokens => self.output_tokens,
            LimitUnit::Tokens | LimitUnit::ProjectTokens => self.input_tokens + self.output_tokens,
        }
    }

    fn combine(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            requests: join(self.requests, other.requests),
            input_tokens: join(self.input_tokens, other.input_tokens),
            output_tokens: join(self.output_tokens, other.output_tokens),
        }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, f64::add)
    }
}

/// No part becomes negative.
impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, |own, taken| (own - taken).max(0.0))
    }
}

#[derive(Debug, Default)]
pub(super) struct Departures {
    sent: Load,
    /// What has been admitted, and is about to leave.
    unsent: Load,
    last_admitted_at: Time,
    /// What has left since `burst_began_at`.
    burst: Load,
    burst_began_at: Time,
}

/// One call, and the totals as it left.
#[derive(Clone, Copy, Debug)]
pub(super) struct Departure {
    pub at: Time,
    pub load: Load,
    /// All that had been sent, with this call.
    pub sent: Load,
    /// What left just before it, and may have arrived after it.
    pub just_before: Load,
}

impl Departures {
    pub fn admit(&mut self, load: Load, now: Time) {
        if now.since(self.last_admitted_at) > UNSENT_FOR_GOOD {
            self.unsent = Load::default();
        }
        self.unsent = self.unsent + load;
        self.last_admitted_at = now;
    }

    pub fn send(&mut self, load: Load, now: Time) -> Departure {
        if now.since(self.burst_began_at) > JITTER {
            self.burst = Load::default();
            self.burst_began_at = now;
        }
        let just_before = self.burst;
        self.burst = self.burst + load;
        self.unsent = self.unsent - load;
        self.sent = self.sent + load;
        Departure { at: now, load, sent: self.sent, just_before }
    }

    /// What has been admitted after a call.
    pub fn after(&self, departure: &Departure) -> Load {
        self.sent + self.unsent - departure.sent
    }
}
