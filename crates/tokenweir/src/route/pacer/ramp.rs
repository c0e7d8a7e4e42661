//! Spreads a burst over a moment, so that few calls are on their way when the first 429 comes back.

use tokenweir_core::{Length, Time};

use super::{length, seconds};

/// About as long as a provider takes to refuse a call. A *stride* is the calls that leave in it.
const STEP: Length = Length::millis(100);
const FIRST_STRIDE: f64 = 16.0;
const STRIDE_MIN: f64 = 2.0;
/// Each call lengthens the stride by this much, which is also the share of a burst that overshoots.
const GROWTH: f64 = 1.0 / 32.0;
/// So many calls may leave together, or a quarter of a stride if that is more.
const TOGETHER: f64 = 8.0;

#[derive(Debug)]
pub(super) struct Ramp {
    /// The stride while no limit is known.
    blind_stride: f64,
    /// How many calls could leave at `as_of`.
    credit: f64,
    as_of: Time,
}

impl Default for Ramp {
    fn default() -> Self {
        Self { blind_stride: FIRST_STRIDE, credit: TOGETHER, as_of: Time::EPOCH }
    }
}

impl Ramp {
    /// The stride under a known limit. It shortens as room runs out, since others may be taking the
    /// same room, but stays at three times the limit's own pace.
    pub fn stride_for(calls_left: f64, time_for_call: Length) -> f64 {
        STRIDE_MIN + calls_left / 8.0 + 3.0 * seconds(STEP) / seconds(time_for_call)
    }

    pub fn wait(&self, known_stride: Option<f64>, now: Time) -> Length {
        let stride = known_stride.unwrap_or(self.blind_stride);
        length((1.0 - self.credit_at(stride, now)) / stride * seconds(STEP))
    }

    pub fn admit(&mut self, known_stride: Option<f64>, now: Time) {
        let stride = known_stride.unwrap_or(self.blind_stride);
        self.credit = (self.credit_at(stride, now) - 1.0).max(0.0);
        self.as_of = now;
        self.blind_stride += GROWTH;
    }

    /// A call that was not refused makes way for another, so a quick provider is never held back.
    pub fn hear_answer(&mut self) {
        self.credit += 1.0;
    }

    pub fn slow_down(&mut self) {
        self.blind_stride = (self.blind_stride / 2.0).max(STRIDE_MIN);
    }

    fn credit_at(&self, stride: f64, now: Time) -> f64 {
        let earned = stride * seconds(now.since(self.as_of)) / seconds(STEP);
        (self.credit + earned).min(stride.min(TOGETHER).max(stride / 4.0))
    }
}
