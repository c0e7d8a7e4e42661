//! What 429s alone teach: to pause, to send one probe first, and how far apart to keep calls.
//!
//! A *bout* is a run of 429s with no call served between them. The target had no room at the start
//! of either of two bouts, so what it served in between is its pace. Calls resume a little below
//! that pace, and speed up until the next bout.

use std::time::Duration;

use tokenweir_core::{Length, Time};

use super::{length, seconds};

/// The pause after a 429 that names none. It doubles with each probe that is refused.
pub(in crate::route) const DEFAULT_PAUSE: Length = Length::SECOND;
/// The same, as the least of a pause that is named.
const PAUSE_MIN: Length = Length::millis(20);
const DOUBLINGS_MAX: u32 = 3;
/// A probe that has not been refused for this long is being served.
const PROBE_PATIENCE: Length = Length::seconds(2);
/// Bouts that are further apart say nothing of a pace.
const MEMORY: Length = Length::seconds(120);
/// The share of the measured pace at which calls resume.
const RESUMING_PACE: f64 = 0.9;
/// After this long calls go at about twice that pace, and after thrice as long at ten times.
const SPEED_UP: Length = Length::seconds(20);

#[derive(Debug, Default)]
pub(super) struct Backoff {
    /// How many calls have been sent. It numbers them.
    sent: u64,
    last_admitted_at: Time,
    /// When the latest bout began.
    bout_began_at: Option<Time>,
    /// The calls that have been sent since then and not turned down.
    taken: u64,
    /// The calls up to this number were on their way at the last refusal, and tell nothing newer.
    sent_at_refusal: u64,
    refused_probes: u32,
    pause: Length,
    paused_until: Time,
    probe: Probe,
    /// The calls and the seconds between recent bouts. Older ones count for less.
    measured_calls: f64,
    measured_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Probe {
    #[default]
    NotNeeded,
    /// The first call after the pause will be one.
    Due,
    /// Other calls wait for it until this time.
    Out(Time),
}

impl Backoff {
    pub fn wait(&self, now: Time) -> Length {
        let spaced_until = self.spacing(now).map(|spacing| self.last_admitted_at + spacing);
        let wait = self.paused_until.max(spaced_until.unwrap_or(Time::EPOCH)).since(now);
        match self.probe {
            // Its answer may come at any moment, so no call is to take this for a long wait.
            Probe::Out(until) => wait.max(until.since(now).min(PAUSE_MIN)),
            _ => wait,
        }
    }

    pub fn paused_until(&self) -> Time {
        self.paused_until
    }

    /// The least time between two calls.
    pub fn spacing(&self, now: Time) -> Option<Length> {
        if self.measured_calls == 0.0 || now.since(self.paused_until) > MEMORY {
            return None;
        }
        // 429s that have nothing to do with our pace would otherwise slow it without end.
        let longest = seconds(self.pause.min(DEFAULT_PAUSE));
        let measured = (self.measured_seconds / self.measured_calls).min(longest);
        let resumed_for = seconds(self.last_admitted_at.since(self.paused_until));
        let pace = RESUMING_PACE + (resumed_for / seconds(SPEED_UP)).powi(2);
        Some(length(measured / pace).max(Length::NANOSECOND))
    }

    pub fn admit(&mut self, now: Time) {
        self.last_admitted_at = now;
        if self.probe == Probe::Due && now >= self.paused_until {
            self.probe = Probe::Out(now + PROBE_PATIENCE);
        }
    }

    /// Returns the call's number.
    pub fn send(&mut self) -> u64 {
        self.taken += 1;
        self.sent += 1;
        self.sent
    }

    /// Takes in a 429. Returns whether it begins a bout.
    pub fn hear_refusal(&mut self, number: u64, hint: Option<Duration>, now: Time) -> bool {
        let is_news = number > self.sent_at_refusal;
        self.taken = self.taken.saturating_sub(1);
        let begins_bout = is_news && (self.taken > 0 || self.bout_began_at.is_none());
        if begins_bout {
            self.begin_bout(now);
        } else if is_news {
            self.refused_probes += 1;
        }
        if is_news {
            self.sent_at_refusal = self.sent;
        }
        let doubled = |pause: Length| pause * (1 << self.refused_probes.min(DOUBLINGS_MAX));
        let pause = match hint {
            Some(hint) => doubled(PAUSE_MIN).max(hint.into()),
            None => doubled(DEFAULT_PAUSE),
        };
        if is_news || now + pause > self.paused_until {
            self.pause = pause;
            self.paused_until = now + pause;
            self.probe = Probe::Due;
        }
        begins_bout
    }

    /// Takes in any other answer. A call that is served shows that the pause is over.
    pub fn hear_other(&mut self, number: u64, is_served: bool, now: Time) {
        if number <= self.sent_at_refusal {
            return;
        }
        if is_served {
            self.paused_until = self.paused_until.min(now);
            self.probe = Probe::NotNeeded;
            return;
        }
        self.taken = self.taken.saturating_sub(1);
        if matches!(self.probe, Probe::Out(until) if now < until) {
            self.probe = Probe::Due;
        }
    }

    fn begin_bout(&mut self, now: Time) {
        let since_last = self.bout_began_at.map(|began_at| now.since(began_at));
        if let Some(time) = since_last.filter(|time| *time <= MEMORY) {
            self.measured_calls = self.measured_calls / 2.0 + self.taken as f64;
            self.measured_seconds = self.measured_seconds / 2.0 + seconds(time);
        } else {
            self.measured_calls = 0.0;
            self.measured_seconds = 0.0;
        }
        self.bout_began_at = Some(now);
        self.taken = 0;
        self.refused_probes = 0;
    }
}
