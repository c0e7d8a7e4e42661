//! What is left of one limit that a provider states.
//!
//! It is counted down by our calls' estimates, and set right by each answer. The answers also show
//! the *markup*: how much the limit loses for each unit that we estimate. That covers both the
//! provider's own way of counting, and whoever else uses the account, so instances share nothing.

use tokenweir_core::{Length, Time};
use tokenweir_usage::{LimitUnit, StatedLimit};

use super::load::{Departure, Departures, JITTER};
use super::refill::Refill;
use super::{length, seconds};
use crate::route::LearnedLimit;

/// A limit that no answer has stated for this long holds no call back, since it may have changed.
const BELIEVED_FOR: Length = Length::seconds(300);
/// The share of a bucket that is left for errors, or of a minute's refill if that is less. It is not
/// lost, as the bucket keeps refilling.
const RESERVE: f64 = 0.02;
const MARKUP_MAX: f64 = 8.0;
/// Cached input and unused output may count for next to nothing.
const TOKEN_MARKUP_MIN: f64 = 0.02;
/// What the past counts for in the markup, at each answer.
const MARKUP_DECAY: f64 = 0.98;
/// So many calls in a row that are served with nothing left, and no 429 ever, show a stuck header.
const EMPTY_READINGS_MAX: u32 = 4;

#[derive(Debug)]
pub(super) struct Allowance {
    /// What was left at `as_of`.
    left: f64,
    as_of: Time,
    refill: Refill,
    /// When all of it comes back next, if it is a window.
    window_end: Option<Time>,
    markup: Markup,
    last: Reading,
    heard_at: Time,
    /// How many answers in a row have said that nothing is left.
    empty_readings: u32,
    has_refused: bool,
}

/// What one answer states, beside what we had sent in the same unit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    stated: StatedLimit,
    /// When its call got to the provider.
    at: Time,
    size: f64,
    /// All that we had sent, with that call.
    sent: f64,
    just_before: f64,
    sent_after: f64,
}

#[derive(Debug)]
struct Markup {
    least: f64,
    /// What the limit has lost lately, and what we estimated for the same time.
    lost: f64,
    estimated: f64,
    /// What was sent but not served, and is yet to be left out of `estimated`.
    unserved: f64,
}

impl Allowance {
    pub fn new(unit: LimitUnit, reading: Reading, now: Time) -> Self {
        let used = (reading.stated.limit - reading.stated.remaining) as f64;
        let markup = Markup {
            least: if unit == LimitUnit::Requests { 1.0 } else { TOKEN_MARKUP_MIN },
            lost: used.min(reading.size),
            estimated: reading.size,
            unserved: 0.0,
        };
        let mut allowance = Self {
            left: 0.0,
            as_of: now,
            refill: Refill::default(),
            window_end: None,
            markup,
            last: reading,
            heard_at: now,
            empty_readings: 0,
            has_refused: false,
        };
        allowance.refill.read(&reading.stated, reading.at);
        allowance.left = allowance.left_by(&reading, now);
        allowance
    }

    pub fn limit(&self) -> u64 {
        self.last.stated.limit
    }

    pub fn is_believed(&self, now: Time) -> bool {
        let is_stuck = self.empty_readings >= EMPTY_READINGS_MAX && !self.has_refused;
        now.since(self.heard_at) <= BELIEVED_FOR && !is_stuck
    }

    /// Whether the answer to a later call has been read already.
    pub fn is_newer_than(&self, reading: &Reading) -> bool {
        self.last.sent > reading.sent
    }

    pub fn wait(&self, size: f64, now: Time) -> Length {
        let cost = size * self.markup.get();
        let left = self.left_at(now);
        match self.window_end {
            Some(_) if left >= cost.min(self.whole()) => Length::ZERO,
            Some(end) => self.end_after(end, now).since(now),
            None => {
                let reserve = RESERVE * self.whole().min(self.rate() * seconds(Length::MINUTE));
                let wanted = (cost + reserve.floor()).min(self.whole());
                length((wanted - left) / self.rate())
            }
        }
    }

    pub fn calls_left(&self, size: f64, now: Time) -> f64 {
        self.left_at(now) / (size * self.markup.get())
    }

    /// The time in which the limit allows for one call of this size.
    pub fn time_for(&self, size: f64) -> Length {
        length(size * self.markup.get() / self.rate())
    }

    pub fn take(&mut self, size: f64, now: Time) {
        self.advance(now);
        self.left = (self.left - size * self.markup.get()).max(0.0);
    }

    pub fn note_refusal(&mut self) {
        self.has_refused = true;
    }

    pub fn note_unserved(&mut self, size: f64) {
        self.markup.unserved += size;
    }

    pub fn read(&mut self, reading: Reading, now: Time) {
        self.advance(now);
        let lost = self.left_without_calls(reading.at) - reading.stated.remaining as f64;
        self.markup.add(lost, reading.sent - self.last.sent);
        self.refill.read(&reading.stated, reading.at);
        self.last = reading;
        self.heard_at = now;
        let is_empty = reading.stated.remaining == 0;
        self.empty_readings = if is_empty { self.empty_readings.saturating_add(1) } else { 0 };

        let period = self.refill.period;
        let is_current = match self.refill.is_window {
            true => now < self.full_at(),
            false => now < self.full_at() || now.since(reading.at) < period / 2,
        };
        if is_current {
            // Calls that left together arrive in any order, so a rise may be only seeming.
            let stated = self.left_by(&reading, now);
            let certain = stated - reading.just_before * self.markup.get();
            self.left = stated.min(self.left.max(certain));
        }
        // Some servers count the reset from their answer, so the window may end that much later.
        let end = self.full_at() + now.since(reading.at).min(period / 20);
        self.window_end = self.refill.is_window.then(|| match self.window_end {
            Some(known) if !is_current => known,
            _ => self.end_after(end, now),
        });
    }

    pub fn describe(&self, unit: LimitUnit, now: Time) -> LearnedLimit {
        LearnedLimit {
            unit,
            limit: self.limit(),
            remaining: self.left_at(now) as u64,
            period: self.refill.period.into(),
            stated_at: self.heard_at.as_nanos(),
        }
    }

    fn advance(&mut self, now: Time) {
        self.left = self.left_at(now);
        self.window_end = self.window_end.map(|end| self.end_after(end, now));
        self.as_of = self.as_of.max(now);
    }

    fn left_at(&self, now: Time) -> f64 {
        match self.window_end {
            Some(end) if now >= end => self.whole(),
            _ => (self.left + self.refilled(self.as_of, now)).min(self.whole()),
        }
    }

    /// What is left now, going by this reading and our calls since.
    fn left_by(&self, reading: &Reading, now: Time) -> f64 {
        let spent = reading.sent_after * self.markup.get();
        let left = reading.stated.remaining as f64 + self.refilled(reading.at, now) - spent;
        left.clamp(0.0, self.whole())
    }

    /// What would be left at `then` if nothing had been taken since the last reading.
    fn left_without_calls(&self, then: Time) -> f64 {
        if self.refill.is_window && then >= self.full_at() {
            return self.whole();
        }
        (self.last.stated.remaining as f64 + self.refilled(self.last.at, then)).min(self.whole())
    }

    /// When the limit is whole again, by the last reading.
    fn full_at(&self) -> Time {
        let StatedLimit { limit, remaining, reset, .. } = self.last.stated;
        let by_rate = || length((limit - remaining) as f64 / self.rate());
        self.last.at + reset.map_or_else(by_rate, Length::from)
    }

    /// The first end of a window after `now`, given any one end.
    fn end_after(&self, end: Time, now: Time) -> Time {
        if now < end {
            return end;
        }
        let period = self.refill.period;
        end + period * (now.since(end).as_nanos() / period.as_nanos() + 1)
    }

    fn refilled(&self, from: Time, to: Time) -> f64 {
        if self.refill.is_window { 0.0 } else { seconds(to.since(from)) * self.rate() }
    }

    fn rate(&self) -> f64 {
        self.whole() / seconds(self.refill.period)
    }

    fn whole(&self) -> f64 {
        self.limit() as f64
    }
}

impl Reading {
    pub fn new(
        stated: StatedLimit,
        unit: LimitUnit,
        departure: &Departure,
        departures: &Departures,
        now: Time,
    ) -> Self {
        Self {
            stated,
            at: now.min(departure.at + JITTER),
            size: departure.load.of_unit(unit),
            sent: departure.sent.of_unit(unit),
            just_before: departure.just_before.of_unit(unit),
            sent_after: departures.after(departure).of_unit(unit),
        }
    }
}

impl Markup {
    fn get(&self) -> f64 {
        if self.estimated > 0.0 {
            (self.lost / self.estimated).clamp(self.least, MARKUP_MAX)
        } else {
            1.0
        }
    }

    fn add(&mut self, lost: f64, sent: f64) {
        let unserved = self.unserved.min(sent);
        self.unserved -= unserved;
        // A refused probe shows that the limit refills later than we thought, not that calls cost more.
        if unserved == sent {
            return;
        }
        self.lost = self.lost * MARKUP_DECAY + lost;
        self.estimated = self.estimated * MARKUP_DECAY + sent - unserved;
    }
}
