//! Learns how fast one target takes calls. It does no I/O and reads no clock.
//!
//! | Part | Goes by | Has a call wait until |
//! |---|---|---|
//! | [`Allowance`] | A limit that answers state | That limit has room for it |
//! | [`Backoff`] | 429s alone | The pause is over, a probe has passed, and the last call is far enough back |
//! | [`Ramp`] | How much is known to be left | A burst is thin enough for the first 429 to stop it |

mod allowance;
mod backoff;
mod load;
mod ramp;
mod refill;

use tokenweir_core::{Estimate, Length, SECOND, Time};
use tokenweir_usage::{Feedback, LimitUnit, Outcome};

use super::LearnedLimit;
use allowance::{Allowance, Reading};
use backoff::Backoff;
pub(super) use backoff::DEFAULT_PAUSE;
use load::{Departure, Departures, Load};
use ramp::Ramp;

/// What a call counts for in the fair order while no limit is known.
const TIME_UNKNOWN: Length = Length::millis(10);

#[derive(Debug, Default)]
pub(super) struct Pacer {
    /// In the order of [`LimitUnit::ALL`].
    allowances: [Option<Allowance>; LimitUnit::ALL.len()],
    backoff: Backoff,
    ramp: Ramp,
    departures: Departures,
}

/// A call that is on its way, as its answer must be told.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    number: u64,
    departure: Departure,
}

impl Pacer {
    /// How long the target has no room for a call.
    pub fn wait_for_room(&self, estimate: &Estimate, now: Time) -> Length {
        let waits = self.in_force(estimate, now).map(|(allowance, size)| allowance.wait(size, now));
        waits.fold(self.backoff.wait(now), Length::max)
    }

    /// How long a call must wait so that calls do not come all at once. It is a few milliseconds.
    pub fn wait_in_burst(&self, estimate: &Estimate, now: Time) -> Length {
        self.ramp.wait(self.stride(estimate, now), now)
    }

    /// How much of the target's time a call takes up, at the limit that it weighs most on.
    pub fn time_for(&self, estimate: &Estimate) -> Length {
        let load = Load::of(estimate);
        let times = self.known().map(|(unit, allowance)| allowance.time_for(load.of_unit(unit)));
        times.max().unwrap_or(TIME_UNKNOWN)
    }

    /// Takes room for a call that has been admitted, whether or not there was any.
    pub fn admit(&mut self, estimate: &Estimate, now: Time) {
        let load = Load::of(estimate);
        self.ramp.admit(self.stride(estimate, now), now);
        self.backoff.admit(now);
        self.departures.admit(load, now);
        for (unit, allowance) in LimitUnit::ALL.into_iter().zip(&mut self.allowances) {
            if let Some(allowance) = allowance {
                allowance.take(load.of_unit(unit), now);
            }
        }
    }

    /// Notes that an admitted call leaves now.
    pub fn send(&mut self, estimate: &Estimate, now: Time) -> Flight {
        let departure = self.departures.send(Load::of(estimate), now);
        Flight { number: self.backoff.send(), departure }
    }

    /// Learns from a call's answer. Returns whether that has told of a new limit.
    pub fn hear(&mut self, flight: &Flight, feedback: &Feedback, now: Time) -> bool {
        let mut has_new_limit = false;
        for (unit, known) in LimitUnit::ALL.into_iter().zip(&mut self.allowances) {
            if let Some(allowance) = known.as_mut().filter(|_| feedback.outcome != Outcome::Served)
            {
                allowance.note_unserved(flight.departure.load.of_unit(unit));
            }
            let Some(stated) = feedback.limit(unit) else { continue };
            let reading = Reading::new(stated, unit, &flight.departure, &self.departures, now);
            match known {
                Some(allowance) if allowance.is_newer_than(&reading) => {}
                Some(allowance) if allowance.limit() == stated.limit => {
                    allowance.read(reading, now)
                }
                _ => {
                    *known = Some(Allowance::new(unit, reading, now));
                    has_new_limit = true;
                }
            }
        }
        match feedback.outcome {
            Outcome::Throttled(hint) => {
                self.allowances.iter_mut().flatten().for_each(Allowance::note_refusal);
                if self.backoff.hear_refusal(flight.number, hint, now) {
                    self.ramp.slow_down();
                }
            }
            outcome => {
                self.backoff.hear_other(flight.number, outcome == Outcome::Served, now);
                self.ramp.hear_answer();
            }
        }
        has_new_limit
    }

    /// Until when the target has asked to be left alone.
    pub fn paused_until(&self) -> Time {
        self.backoff.paused_until()
    }

    /// The calls a minute to which 429s have slowed the target, if they have.
    pub fn pace(&self, now: Time) -> Option<f64> {
        self.backoff.spacing(now).map(|spacing| 60.0 / seconds(spacing))
    }

    pub fn limits(&self, now: Time) -> Vec<LearnedLimit> {
        self.known().map(|(unit, allowance)| allowance.describe(unit, now)).collect()
    }

    /// How many such calls may leave in one step of the ramp, if limits are known.
    fn stride(&self, estimate: &Estimate, now: Time) -> Option<f64> {
        let strides = self.in_force(estimate, now).map(|(allowance, size)| {
            Ramp::stride_for(allowance.calls_left(size, now), allowance.time_for(size))
        });
        strides.reduce(f64::min)
    }

    /// The limits that are still believed and that count this call, with its size under each.
    fn in_force(&self, estimate: &Estimate, now: Time) -> impl Iterator<Item = (&Allowance, f64)> {
        let load = Load::of(estimate);
        let sized = self.known().map(move |(unit, allowance)| (allowance, load.of_unit(unit)));
        sized.filter(move |(allowance, size)| *size > 0.0 && allowance.is_believed(now))
    }

    fn known(&self) -> impl Iterator<Item = (LimitUnit, &Allowance)> {
        let all = LimitUnit::ALL.into_iter().zip(&self.allowances);
        all.filter_map(|(unit, allowance)| Some((unit, allowance.as_ref()?)))
    }
}

fn seconds(length: Length) -> f64 {
    length.as_nanos() as f64 / SECOND as f64
}

/// It is rounded up, so that room has come by the end of a wait. Less than nothing is nothing.
fn length(seconds: f64) -> Length {
    Length::from_nanos((seconds * SECOND as f64).ceil() as u64)
}
