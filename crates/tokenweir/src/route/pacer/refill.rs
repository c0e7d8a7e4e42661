//! Tells how a provider's limit refills, from the resets that its answers state.
//!
//! Each call puts off the time at which a bucket is full again. A window ends when it ends.

use tokenweir_core::{Length, SECOND, Time};
use tokenweir_usage::StatedLimit;

use super::{length, seconds};

/// The periods that providers use, from the likeliest on.
const USUAL_PERIODS: [Length; 5] =
    [Length::MINUTE, Length::SECOND, Length::seconds(10), Length::HOUR, Length::DAY];

#[derive(Debug)]
pub(super) struct Refill {
    /// Whether all of the limit comes back at once.
    pub is_window: bool,
    pub period: Length,
    longest_reset: Length,
    /// The reset that later ones are compared with.
    baseline: Option<Reset>,
}

/// At `at`, so much was used, and would be back `after` that.
#[derive(Clone, Copy, Debug)]
struct Reset {
    at: Time,
    used: f64,
    after: Length,
}

impl Default for Refill {
    fn default() -> Self {
        Self {
            is_window: false,
            period: Length::MINUTE,
            longest_reset: Length::ZERO,
            baseline: None,
        }
    }
}

impl Refill {
    pub fn read(&mut self, stated: &StatedLimit, at: Time) {
        let limit = stated.limit as f64;
        let used = (stated.limit - stated.remaining) as f64;
        let period = stated.period.map(Length::from);
        if let Some(after) = stated.reset.filter(|after| !after.is_zero() && used > 0.0) {
            let reset = Reset { at, used, after: after.into() };
            self.compare(reset, period.map(|period| seconds(period) / limit));
            self.longest_reset = self.longest_reset.max(length(after.as_secs_f64().ceil()));
            self.period = if self.is_window { self.longest_reset } else { reset.period(limit) };
        }
        self.period = period.unwrap_or(self.period);
    }

    /// Decides on the kind, once a bucket's reset would have moved by more than rounding can hide.
    fn compare(&mut self, reset: Reset, stated_seconds_a_unit: Option<f64>) {
        let Some(baseline) = self.baseline.filter(|baseline| reset.at < baseline.end()) else {
            self.baseline = Some(reset);
            return;
        };
        let implied = seconds(baseline.after) / baseline.used;
        let seconds_a_unit = stated_seconds_a_unit.map_or(implied, |stated| stated.min(implied));
        let elapsed = seconds(reset.at.since(baseline.at));
        let bucket_moves = (reset.used - baseline.used) * seconds_a_unit + elapsed;
        if bucket_moves >= if reset.is_coarse() { 2.0 } else { 0.2 } {
            self.is_window = seconds(reset.end().since(baseline.end())) < bucket_moves / 2.0;
            self.baseline = Some(reset);
        }
    }
}

impl Reset {
    fn end(&self) -> Time {
        self.at + self.after
    }

    /// Whether it may have been rounded up to whole seconds.
    fn is_coarse(&self) -> bool {
        self.after.as_nanos().is_multiple_of(SECOND)
    }

    /// The period of a bucket that refills at this pace: a usual one, if rounding allows for it.
    fn period(&self, limit: f64) -> Length {
        let after = seconds(self.after);
        let least_after = if self.is_coarse() { after - 1.0 } else { after * 0.97 - 0.001 };
        let least_used = (self.used - 1.0).max(self.used / 2.0);
        let shortest = length(limit * least_after / self.used);
        let longest = length(limit * after * 1.03 / least_used);
        let usual = USUAL_PERIODS.into_iter().find(|usual| shortest < *usual && *usual <= longest);
        usual
            .unwrap_or_else(|| length(limit * after / self.used).clamp(Length::SECOND, Length::DAY))
    }
}
