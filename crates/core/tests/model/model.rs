//! The rules and their counting, written for plainness: a list of rules and lists of events.

use jiff::ToSpan;
use jiff::tz::TimeZone;
use tokenweir_core::{
    Dimension, Nanos, Period, Request, RuleSpec, SECOND, Subjects, Usage, Window, from_timestamp,
    to_timestamp,
};

use crate::matching::matches;

/// Requests, tokens, input tokens, output tokens and cost.
pub type Counts = [u64; 5];

/// A rule's place in the list, and the child or caller.
pub type Place = (usize, String);

#[derive(Debug, Default)]
pub struct Model {
    pub rules: Vec<RuleSpec>,
    counters: std::collections::BTreeMap<Place, Counter>,
    flights: Vec<Flight>,
}

#[derive(Clone, Debug, Default)]
struct Counter {
    events: Vec<(Nanos, Counts)>,
    /// What a bucket has yet to refill, times the period, as of `drained_at`.
    lack: [u128; 5],
    drained_at: Nanos,
    plan: String,
}

#[derive(Debug)]
struct Flight {
    places: Vec<Place>,
    hold: Counts,
}

/// A cap that has no room. With no wait, it never will.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub rule: usize,
    pub dimension: Dimension,
    pub limit: u64,
    pub wait: Option<Nanos>,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    /// With the least that is left of any cap on requests, and of any on tokens.
    Admitted(Option<u64>, Option<u64>),
    Denied,
    Blocked(Vec<Block>),
}

impl Model {
    pub fn acquire(&mut self, request: &Request<'_>, now: Nanos) -> Answer {
        let (plan, estimate) = (request.subjects.plan, request.estimate);
        let (input, output) = (estimate.input_tokens, estimate.max_output_tokens);
        let least = [1, input, input, 0, estimate.input_cost.unwrap()];
        let bound = [0, output, 0, output, estimate.max_output_cost];
        let mut places = matches(&self.rules, &request.subjects);
        if places.iter().any(|(rule, _)| self.rules[*rule].deny && !self.rules[*rule].shadow) {
            return Answer::Denied;
        }
        places.retain(|(rule, _)| !self.rules[*rule].deny);
        places.iter().for_each(|place| self.touch(place, Some(plan), now));

        let blocks = |place: &Place| self.blocks(place, least, bound, now);
        let is_live = |place: &&Place| !self.rules[place.0].shadow;
        let live_blocks: Vec<_> = places.iter().filter(is_live).flat_map(blocks).collect();
        if !live_blocks.is_empty() {
            return Answer::Blocked(live_blocks);
        }
        places.retain(|place| blocks(place).is_empty());
        places.iter().for_each(|place| self.charge(place, [1, 0, 0, 0, 0], now));
        let hold = std::array::from_fn(|d| least[d] + bound[d]);
        self.flights.push(Flight { places: places.clone(), hold });

        places.retain(|(rule, _)| !self.rules[*rule].shadow && !self.is_concurrent(*rule));
        let least_left = |dimensions: std::ops::Range<usize>| {
            let left = |place: &Place, d: usize| {
                let held = if d == 0 { 0 } else { self.held(place)[d] };
                let capacity = caps(&self.rules[place.0], plan).1[d]?;
                Some(capacity.saturating_sub(self.used(place, now)[d] + held))
            };
            places.iter().flat_map(|place| dimensions.clone().filter_map(|d| left(place, d))).min()
        };
        Answer::Admitted(least_left(0..1), least_left(1..4))
    }

    /// Ends the flight at this place in the order of admission.
    pub fn settle(&mut self, flight: usize, usage: Usage, now: Nanos) {
        for place in self.flights.remove(flight).places {
            self.touch(&place, None, now);
            self.charge_usage(&place, usage, now);
        }
    }

    pub fn record(&mut self, subjects: &Subjects<'_>, usage: Usage, now: Nanos) {
        for place in matches(&self.rules, subjects) {
            if !self.rules[place.0].deny {
                self.touch(&place, Some(subjects.plan), now);
                self.charge_usage(&place, usage, now);
            }
        }
    }

    pub fn edit(&mut self, rule: usize, spec: RuleSpec, now: Nanos) {
        let places: Vec<_> = self.counters.keys().filter(|key| key.0 == rule).cloned().collect();
        places.iter().for_each(|place| self.touch(place, None, now));
        self.rules[rule] = spec;
        places.iter().for_each(|place| self.touch(place, None, now));
    }

    pub fn reset(&mut self, rule: usize) {
        for (_, counter) in self.counters.iter_mut().filter(|(place, _)| place.0 == rule) {
            (counter.events, counter.lack) = Default::default();
        }
    }

    pub fn held(&self, place: &Place) -> Counts {
        let flights = self.flights.iter().filter(|flight| flight.places.contains(place));
        sum(flights.map(|flight| flight.hold))
    }

    pub fn used(&self, place: &Place, now: Nanos) -> Counts {
        let rule = &self.rules[place.0];
        let Some(counter) = self.counters.get(place).filter(|_| !self.is_concurrent(place.0))
        else {
            return [0; 5];
        };
        let period = rule.period.unwrap().seconds() * SECOND;
        let between = |from: Nanos, to: Nanos| {
            let events = counter.events.iter().filter(|(at, _)| (from..to).contains(at));
            sum(events.map(|(_, counts)| *counts))
        };
        match rule.window.unwrap() {
            Window::Bucket => {
                lack(rule, counter, now).map(|lack| lack.div_ceil(period.into()) as u64)
            }
            Window::Calendar => between(calendar_start(rule, now), Nanos::MAX),
            Window::Sliding => {
                let start = now - now % period;
                let (previous, current) = (between(start - period, start), between(start, now + 1));
                let weight = u128::from(period - (now - start));
                let faded = |count: u64| (u128::from(count) * weight / u128::from(period)) as u64;
                std::array::from_fn(|d| faded(previous[d]) + current[d])
            }
        }
    }

    pub fn is_concurrent(&self, rule: usize) -> bool {
        self.rules[rule].period == Some(Period::Concurrent)
    }

    fn blocks(&self, place: &Place, least: Counts, bound: Counts, now: Nanos) -> Vec<Block> {
        let capacities = caps(&self.rules[place.0], &self.counters[place].plan).1;
        let (used, held) = (self.used(place, now), self.held(place));
        let block = |d: usize| {
            let (limit, input) = (capacities[d]?, least[d].max(1));
            let block = |dimension, wait| Some(Block { rule: place.0, dimension, limit, wait });
            let dimension = Dimension::COUNTED[d];
            if self.is_concurrent(place.0) {
                block(Dimension::Concurrency, Some(SECOND)).filter(|_| held[0] >= limit)
            } else if input > limit {
                block(dimension, None)
            } else if used[d] + input > limit {
                let fits = |wait| self.used(place, now + wait)[d] + input <= limit;
                block(dimension, Some(first_that(fits)))
            } else if d > 0 && held[d] > 0 && used[d] + held[d] + input + bound[d] > limit {
                block(dimension, Some(SECOND))
            } else {
                None
            }
        };
        (0..5).filter_map(block).collect()
    }

    /// Refills a bucket up to now, and from there on at the pace of `plan`.
    fn touch(&mut self, place: &Place, plan: Option<&str>, now: Nanos) {
        let counter = self.counters.entry(place.clone()).or_default();
        (counter.lack, counter.drained_at) = (lack(&self.rules[place.0], counter, now), now);
        let plan = self.rules[place.0].plans.get_key_value(plan.unwrap_or(&counter.plan));
        counter.plan = plan.map(|(name, _)| name.clone()).unwrap_or_default();
    }

    fn charge_usage(&mut self, place: &Place, usage: Usage, now: Nanos) {
        let counts_cached = self.rules[place.0].count_cached != Some(false);
        let input = usage.input_tokens - if counts_cached { 0 } else { usage.cached_tokens };
        let output = usage.output_tokens;
        self.charge(place, [usage.requests, input + output, input, output, usage.cost], now);
    }

    fn charge(&mut self, place: &Place, counts: Counts, now: Nanos) {
        let period = self.rules[place.0].period.unwrap().seconds() * SECOND;
        let counter = self.counters.get_mut(place).unwrap();
        counter.events.push((now, counts));
        for (lack, count) in counter.lack.iter_mut().zip(counts) {
            *lack += u128::from(count) * u128::from(period);
        }
    }
}

/// What each period allows under a plan, and how much may be in use at once.
fn caps(rule: &RuleSpec, plan: &str) -> ([Option<u64>; 5], [Option<u64>; 5]) {
    let plan = rule.plans.get(plan).copied().unwrap_or_default();
    let per_period = [
        plan.max_requests.or(rule.max_requests),
        plan.max_tokens.or(rule.max_tokens),
        plan.max_input_tokens.or(rule.max_input_tokens),
        plan.max_output_tokens.or(rule.max_output_tokens),
        plan.max_cost.or(rule.max_cost).map(|dollars| (dollars * 1e9).round() as u64),
    ];
    let mut capacity = per_period;
    if let Some(first) = capacity.iter_mut().flatten().next() {
        *first = plan.burst.or(rule.burst).unwrap_or(*first);
    }
    (per_period, capacity)
}

/// A dimension with no cap refills at once.
fn lack(rule: &RuleSpec, counter: &Counter, now: Nanos) -> [u128; 5] {
    let (pace, elapsed) = (caps(rule, &counter.plan).0, u128::from(now - counter.drained_at));
    std::array::from_fn(|d| {
        pace[d].map_or(0, |pace| counter.lack[d].saturating_sub(u128::from(pace) * elapsed))
    })
}

fn calendar_start(rule: &RuleSpec, now: Nanos) -> Nanos {
    let zone = rule.time_zone.as_deref().map_or(TimeZone::UTC, |name| TimeZone::get(name).unwrap());
    let today = zone.to_datetime(to_timestamp(now)).date();
    let first = match rule.period.unwrap() {
        Period::Month => today.first_of_month(),
        Period::Week => today - today.weekday().to_monday_zero_offset().days(),
        _ => today,
    };
    from_timestamp(zone.to_timestamp(first.at(0, 0, 0, 0)).unwrap())
}

fn sum(all: impl Iterator<Item = Counts>) -> Counts {
    all.fold([0; 5], |sum, counts| std::array::from_fn(|d| sum[d] + counts[d]))
}

/// The shortest wait that `fits`, by bisection.
fn first_that(fits: impl Fn(Nanos) -> bool) -> Nanos {
    let (mut too_short, mut enough) = (0, 1 << 62);
    while enough - too_short > 1 {
        let middle = u64::midpoint(too_short, enough);
        *if fits(middle) { &mut enough } else { &mut too_short } = middle;
    }
    enough
}
