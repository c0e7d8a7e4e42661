//! One counter, written for plainness: a list of events, and the rule that it counts by.

use jiff::ToSpan;
use jiff::tz::TimeZone;
use tokenweir_core::{Nanos, Period, RuleSpec, SECOND, Window, from_timestamp, to_timestamp};

use crate::inheriting::{limits, schedule};

/// Requests, tokens, input tokens, output tokens and cost.
pub type Counts = [u64; 5];

/// What a counter counts by.
#[derive(Clone, Debug)]
pub struct Terms {
    pub rule: RuleSpec,
    /// The template, or the rule itself. A bucket goes on counting by its caps where those are lifted.
    pub usual: RuleSpec,
    /// False for a template that only goes on counting beside an override.
    pub binds: bool,
}

#[derive(Clone, Debug)]
pub struct Counter {
    pub terms: Terms,
    /// That of its latest request, which sets a bucket's pace.
    pub plan: String,
    events: Vec<(Nanos, Counts)>,
    /// What a bucket has yet to refill, times the period, as of `drained_at`.
    lack: [u128; 5],
    drained_at: Nanos,
}

impl Counter {
    pub fn new(terms: Terms) -> Self {
        Self { terms, plan: String::new(), events: Vec::new(), lack: [0; 5], drained_at: 0 }
    }

    pub fn clear(&mut self) {
        self.events.clear();
        self.lack = [0; 5];
    }

    pub fn is_untouched(&self) -> bool {
        self.events.iter().all(|(_, counts)| *counts == [0; 5])
    }

    pub fn charge(&mut self, counts: Counts, now: Nanos) {
        self.refill(now);
        self.events.push((now, counts));
        let period = u128::from(self.period());
        for (lack, count) in self.lack.iter_mut().zip(counts) {
            *lack += u128::from(count) * period;
        }
    }

    pub fn set_plan(&mut self, plan: &str, now: Nanos) {
        self.refill(now);
        self.plan =
            if self.terms.rule.plans.contains_key(plan) { plan.into() } else { String::new() };
    }

    /// With another window or zone, what is used now is all put in the new present window.
    pub fn set_terms(&mut self, terms: Terms, now: Nanos) {
        self.refill(now);
        let used = self.used(now);
        let is_rescheduled = schedule(&terms.rule) != schedule(&self.terms.rule);
        self.terms = terms;
        self.set_plan(&self.plan.clone(), now);
        if is_rescheduled {
            self.clear();
            self.charge(used, now);
        }
    }

    /// Takes over what another counter has used. From windows like its own it takes those whole.
    pub fn start_from(&mut self, other: &Self, now: Nanos) {
        let windows = schedule(&self.terms.rule);
        if windows == schedule(&other.terms.rule) && windows.0 != Window::Bucket {
            self.events.clone_from(&other.events);
        } else {
            self.charge(other.used(now), now);
        }
    }

    pub fn used(&self, now: Nanos) -> Counts {
        let period = self.period();
        let between = |from: Nanos, to: Nanos| {
            let events = self.events.iter().filter(|(at, _)| (from..to).contains(at));
            sum(events.map(|(_, counts)| *counts))
        };
        match schedule(&self.terms.rule) {
            _ if self.is_concurrent() => [0; 5],
            (Window::Bucket, _) => self.lack(now).map(|lack| lack.div_ceil(period.into()) as u64),
            (Window::Calendar, zone) => between(self.calendar_start(zone, now), Nanos::MAX),
            (Window::Sliding, _) => {
                let start = now - now % period;
                let (previous, current) = (between(start - period, start), between(start, now + 1));
                let weight = u128::from(period - (now - start));
                let faded = |count: u64| (u128::from(count) * weight / u128::from(period)) as u64;
                std::array::from_fn(|d| faded(previous[d]) + current[d])
            }
        }
    }

    pub fn is_concurrent(&self) -> bool {
        self.terms.rule.period == Some(Period::Concurrent)
    }

    fn period(&self) -> Nanos {
        self.terms.rule.period.unwrap().seconds() * SECOND
    }

    fn refill(&mut self, now: Nanos) {
        self.lack = self.lack(now);
        self.drained_at = now;
    }

    /// A dimension with no cap refills at once. One whose cap is lifted lacks no more than that cap.
    fn lack(&self, now: Nanos) -> [u128; 5] {
        let Terms { rule, usual, binds } = &self.terms;
        let candidates = [limits(rule, &self.plan), limits(usual, &self.plan), limits(usual, "")];
        let elapsed = u128::from(now - self.drained_at);
        let lack = |d: usize| {
            let place = candidates.iter().position(|(pace, _)| pace[d].is_some())?;
            let (pace, capacity) = candidates[place];
            let is_lifted = place > 0 || !binds;
            let full = u128::from(capacity[d]?) * u128::from(self.period());
            let lack = if is_lifted { self.lack[d].min(full) } else { self.lack[d] };
            Some(lack.saturating_sub(u128::from(pace[d]?) * elapsed))
        };
        std::array::from_fn(|d| lack(d).unwrap_or(0))
    }

    fn calendar_start(&self, zone: &str, now: Nanos) -> Nanos {
        let zone = TimeZone::get(zone).unwrap();
        let today = zone.to_datetime(to_timestamp(now)).date();
        let first = match self.terms.rule.period.unwrap() {
            Period::Month => today.first_of_month(),
            Period::Week => today - today.weekday().to_monday_zero_offset().days(),
            _ => today,
        };
        from_timestamp(zone.to_timestamp(first.at(0, 0, 0, 0)).unwrap())
    }
}

pub fn sum(all: impl Iterator<Item = Counts>) -> Counts {
    all.fold([0; 5], |sum, counts| std::array::from_fn(|d| sum[d] + counts[d]))
}
