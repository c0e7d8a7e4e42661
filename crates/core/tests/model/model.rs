//! The rules and their counting, written for plainness: a list of rules and a map of counters.

use std::collections::{BTreeMap, BTreeSet};

use tokenweir_core::{
    Dimension, Nanos, Request, RuleSpec, SECOND, Subjects, Usage, Window, from_timestamp,
};

use crate::counter::{Counter, Counts, Terms, sum};
use crate::inheriting::{has_same_filter, limits, overriding};
use crate::matching::{Kind, Meeting, in_force, is_for, kind, meetings, templates_of};

/// A rule's place in the list, and the child or caller.
pub type Place = (usize, String);

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// Those in force. A temporary one has what it takes from the lasting one.
    pub rules: Vec<Option<RuleSpec>>,
    /// What applies again when a temporary rule ends.
    pub lasting: BTreeMap<usize, RuleSpec>,
    /// The overrides whose requests were last counted by their template, and not by a pool.
    on_a_template: BTreeSet<usize>,
    counters: BTreeMap<Place, Counter>,
    flights: Vec<Flight>,
}

#[derive(Clone, Debug)]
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
    /// Whether only other requests in flight are in the way.
    pub is_held: bool,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    /// With the least that is left of any cap on requests, and of any on tokens.
    Admitted(Option<u64>, Option<u64>),
    Denied,
    Blocked(Vec<Block>),
}

/// Requests.
impl Model {
    pub fn acquire(&mut self, request: &Request<'_>, now: Nanos) -> Answer {
        let mut met = meetings(&self.rules, &request.subjects);
        if met.iter().any(|meeting| meeting.terms.deny && !meeting.terms.shadow) {
            return Answer::Denied;
        }
        met.retain(|meeting| !meeting.terms.deny);
        let plan = request.subjects.plan;
        met.iter().for_each(|meeting| self.counter(meeting).set_plan(plan, now));

        let blocks = |meeting: &Meeting| self.blocks(meeting, request, now);
        let is_live = |meeting: &&Meeting| meeting.binds && !meeting.terms.shadow;
        let live_blocks: Vec<_> = met.iter().filter(is_live).flat_map(blocks).collect();
        if !live_blocks.is_empty() {
            return Answer::Blocked(live_blocks);
        }
        met.retain(|meeting| !meeting.binds || blocks(meeting).is_empty());
        met.iter().for_each(|meeting| self.counter(meeting).charge([1, 0, 0, 0, 0], now));
        let (least, bound) = demand(request);
        let places = met.iter().map(|meeting| meeting.place.clone()).collect();
        self.flights.push(Flight { places, hold: sum([least, bound].into_iter()) });

        met.retain(|meeting| is_live(&meeting) && !self.counters[&meeting.place].is_concurrent());
        let least_left = |dimensions: std::ops::Range<usize>| {
            let left = |Meeting { place, terms, .. }: &Meeting, d: usize| {
                let held = if d == 0 { 0 } else { self.held(place)[d] };
                Some(limits(terms, plan).1[d]?.saturating_sub(self.used(place, now)[d] + held))
            };
            met.iter().flat_map(|met| dimensions.clone().filter_map(|d| left(met, d))).min()
        };
        Answer::Admitted(least_left(0..1), least_left(1..4))
    }

    /// How long until no count is in a request's way, though temporary rules end meanwhile.
    pub fn time_to_fit(&self, request: &Request<'_>, now: Nanos) -> Option<Nanos> {
        let mut later = self.clone();
        let wait = match later.acquire(request, now) {
            Answer::Admitted(..) => Some(0),
            Answer::Denied => None,
            Answer::Blocked(blocks) => (blocks.iter().filter(|block| !block.is_held))
                .try_fold(0, |longest, block| Some(block.wait?.max(longest))),
        };
        match self.next_end() {
            Some((end, _)) if wait.is_none_or(|wait| now + wait >= end) => {
                later.end_temporary_rules(end);
                Some(end - now + later.time_to_fit(request, end)?)
            }
            _ => wait,
        }
    }

    /// Ends the flight at this place in the order of admission.
    pub fn settle(&mut self, flight: usize, usage: Usage, now: Nanos) {
        for place in self.flights.remove(flight).places {
            charge_usage(self.counters.get_mut(&place).unwrap(), usage, now);
        }
    }

    pub fn record(&mut self, subjects: &Subjects<'_>, usage: Usage, now: Nanos) {
        for meeting in meetings(&self.rules, subjects).iter().filter(|met| !met.terms.deny) {
            let counter = self.counter(meeting);
            counter.set_plan(subjects.plan, now);
            charge_usage(counter, usage, now);
        }
    }

    pub fn held(&self, place: &Place) -> Counts {
        let flights = self.flights.iter().filter(|flight| flight.places.contains(place));
        sum(flights.map(|flight| flight.hold))
    }

    pub fn used(&self, place: &Place, now: Nanos) -> Counts {
        self.counters.get(place).map_or([0; 5], |counter| counter.used(now))
    }

    fn counter(&mut self, meeting: &Meeting) -> &mut Counter {
        let new = Counter::new(self.terms_of(&meeting.place).unwrap());
        self.counters.entry(meeting.place.clone()).or_insert(new)
    }

    fn blocks(&self, meeting: &Meeting, request: &Request<'_>, now: Nanos) -> Vec<Block> {
        let counter = &self.counters[&meeting.place];
        let capacities = limits(&meeting.terms, request.subjects.plan).1;
        let (used, held) = (counter.used(now), self.held(&meeting.place));
        let (least, bound) = demand(request);
        let block = |d: usize| {
            let limit = capacities[d]?;
            let input = least[d].max(1);
            let may_be_cached = matches!(d, 1 | 2) && meeting.terms.count_cached == Some(false);
            let certain = if may_be_cached { 1 } else { input };
            let needed = certain + if meeting.terms.strict { bound[d] } else { 0 };
            let dimension = Dimension::COUNTED[d];
            let never = Block { rule: meeting.rule, dimension, limit, wait: None, is_held: false };
            let by_holds = Block { wait: Some(SECOND), is_held: true, ..never };
            if counter.is_concurrent() {
                (held[0] >= limit)
                    .then_some(Block { dimension: Dimension::Concurrency, ..by_holds })
            } else if needed > limit {
                Some(never)
            } else if used[d] + needed > limit {
                let fits = |wait| counter.used(now + wait)[d] + needed <= limit;
                Some(Block { wait: Some(first_that(fits)), ..never })
            } else {
                let is_crowded = held[d] > 0 && used[d] + held[d] + input + bound[d] > limit;
                (d > 0 && is_crowded).then_some(by_holds)
            }
        };
        (0..5).filter_map(block).collect()
    }
}

/// Changes of rules.
impl Model {
    /// Puts a rule in force, or with `None` takes it out. No count is lost either way.
    pub fn set_rule(&mut self, index: usize, rule: Option<RuleSpec>, now: Nanos) {
        let before = self.clone();
        self.rules.resize(self.rules.len().max(index + 1), None);
        self.rules[index] = rule;
        for place in self.counters.keys().cloned().collect::<Vec<_>>() {
            if let Some(terms) = self.terms_of(&place) {
                self.counters.get_mut(&place).unwrap().set_terms(terms, now);
            }
        }
        for own in 0..self.rules.len() {
            match self.standing(own) {
                Some((_, Kind::OnTheTemplate)) => {
                    self.reset(own);
                    self.on_a_template.insert(own);
                }
                Some((template, Kind::Beside)) => {
                    if before.standing(own) != self.standing(own) {
                        self.start_from_the_template(own, template, &before, now);
                    }
                    self.on_a_template.insert(own);
                }
                Some((template, Kind::Pool)) if before.on_a_template.contains(&own) => {
                    self.start_from_the_template(own, template, &before, now);
                    self.on_a_template.remove(&own);
                }
                None if self.rules[own].is_some() => {
                    if let Some((template, Kind::OnTheTemplate)) = before.standing(own) {
                        self.start_from_the_template(own, template, &before, now);
                    }
                }
                _ => {}
            }
        }
    }

    pub fn end_temporary_rules(&mut self, now: Nanos) {
        while let Some((end, index)) = self.next_end().filter(|(end, _)| *end <= now) {
            let lasting = self.lasting.remove(&index);
            self.set_rule(index, lasting, end);
        }
    }

    /// When the next temporary rule ends, and which that is.
    pub fn next_end(&self) -> Option<(Nanos, usize)> {
        let end =
            |(index, rule): (usize, &RuleSpec)| Some((from_timestamp(rule.expires_at?), index));
        in_force(&self.rules).filter_map(end).min()
    }

    /// Whether each temporary rule has the windows and filter of the rule under it. Across the end
    /// of any other, a retry time is only an estimate.
    pub fn endings_change_only_caps(&self) -> bool {
        self.lasting.iter().all(|(index, lasting)| {
            let raise = self.rules[*index].as_ref().unwrap();
            (raise.window, &raise.time_zone) == (lasting.window, &lasting.time_zone)
                && has_same_filter(raise, lasting)
        })
    }

    pub fn reset(&mut self, rule: usize) {
        let counters = self.counters.iter_mut().filter(|(place, _)| place.0 == rule);
        counters.for_each(|(_, counter)| counter.clear());
    }

    /// The rule that a counter counts by. One that is out of force goes on by its last.
    fn terms_of(&self, (index, child): &Place) -> Option<Terms> {
        let written = self.rules[*index].as_ref()?;
        let mut terms = Terms { rule: written.clone(), usual: written.clone(), binds: true };
        if let Some((_, template)) = templates_of(&self.rules, written).first() {
            terms.rule = overriding(written, template);
            terms.usual = (*template).clone();
        }
        for (own, rule) in in_force(&self.rules).filter(|(_, rule)| is_for(rule, child)) {
            match self.standing(own).filter(|(template, _)| template == index) {
                Some((_, Kind::OnTheTemplate)) => terms.rule = overriding(rule, written),
                Some((_, Kind::Beside)) => terms.binds = rule.shadow && !written.shadow,
                _ => {}
            }
        }
        Some(terms)
    }

    /// An override's template and where it counts, if both are in force.
    pub fn standing(&self, own: usize) -> Option<(usize, Kind)> {
        let own = self.rules.get(own)?.as_ref()?;
        let (index, template) = *templates_of(&self.rules, own).first()?;
        Some((index, kind(own, template)))
    }

    /// Whether this is an override with a bucket for a counter of its own.
    pub fn is_overrides_bucket(&self, own: usize) -> bool {
        let is_bucket =
            |terms: Terms| terms.rule.overrides && terms.rule.window == Some(Window::Bucket);
        let has_own_counter = !matches!(self.standing(own), Some((_, Kind::OnTheTemplate)));
        has_own_counter && self.terms_of(&(own, String::new())).is_some_and(is_bucket)
    }

    pub fn has_counted(&self, rule: usize) -> bool {
        self.counters.iter().any(|(place, counter)| place.0 == rule && !counter.is_untouched())
    }

    fn start_from_the_template(&mut self, own: usize, template: usize, before: &Self, now: Nanos) {
        self.reset(own);
        let rule = self.rules[own].clone().unwrap();
        for ((index, child), counter) in before.counters.clone() {
            if index == template && is_for(&rule, &child) && !rule.per_child {
                let place = (own, child);
                let new = Counter::new(self.terms_of(&place).unwrap());
                self.counters.entry(place).or_insert(new).start_from(&counter, now);
            }
        }
    }
}

/// What a request uses for certain, and what it may use beyond that.
fn demand(request: &Request<'_>) -> (Counts, Counts) {
    let estimate = request.estimate;
    let (input, output) = (estimate.input_tokens, estimate.max_output_tokens);
    let least = [1, input, input, 0, estimate.input_cost.unwrap()];
    (least, [0, output, 0, output, estimate.max_output_cost])
}

fn charge_usage(counter: &mut Counter, usage: Usage, now: Nanos) {
    let counts_cached = counter.terms.rule.count_cached != Some(false);
    let input = usage.input_tokens - if counts_cached { 0 } else { usage.cached_tokens };
    let output = usage.output_tokens;
    counter.charge([usage.requests, input + output, input, output, usage.cost], now);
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
