//! What happens in a run.

use fastrand::Rng;
use tokenweir::{Period, Policy, RuleSpec, Tolerance, Window};

use crate::link::{Cut, Faults};

/// The path of each kind of rule. All lie under a rule that counts everything and never refuses.
pub const PATHS: [&str; 6] = ["/day", "/sliding", "/bucket", "/slots", "/tokens", "/each"];
/// The period of the rules whose windows end during a run.
pub const SHORT: u64 = 4;
/// After so many milliseconds, no share is kept for an instance that is cut off.
pub const LONG_ABSENCE: u64 = 20_000;
/// The model of every call.
pub const MODEL: &str = "gpt-4o";
/// No day ends during a run in any of these. With no zone, a day slides.
const ZONES: [Option<&str>; 4] = [None, None, Some("Asia/Tokyo"), Some("America/New_York")];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weather {
    /// Every instance reaches the store, if slowly at times.
    Calm,
    /// Calls fail, instances are cut off or crash, and the store goes away.
    Stormy,
    /// The same instances run throughout, while calls fail and the store loses all its data.
    Forgetful,
}

impl Weather {
    /// Whether instances may lose the store.
    pub fn has_outages(self) -> bool {
        matches!(self, Self::Stormy | Self::Forgetful)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// So many requests at once on one path, through one instance or spread over all.
    Burst {
        path: usize,
        requests: u64,
        only_on: Option<usize>,
    },
    Join,
    /// A newcomer that crashes after so many calls to the store.
    FailedJoin(u32),
    Close(usize),
    Crash(usize),
    CutOff {
        instance: Option<usize>,
        cut: Cut,
        millis: u64,
    },
    /// Of the daily rule.
    Reset,
    /// Changes caps, windows, zones and a filter, and adds or removes an override.
    Edit,
    StepStoreClock(i64),
    EmptyStore,
}

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub weather: Weather,
    /// Whether the tables are too small for the keys.
    pub is_crowded: bool,
    pub instances: usize,
    pub limit: u64,
    pub tolerance_percent: u32,
    pub faults: Faults,
    /// Each comes so many milliseconds after the one before.
    pub events: Vec<(u64, Event)>,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let weather = match random.u8(..10) {
            0..5 => Weather::Calm,
            5..9 => Weather::Stormy,
            _ => Weather::Forgetful,
        };
        // What has been evicted cannot be given back to a store that forgets it.
        let is_crowded = weather != Weather::Forgetful && random.u8(..3) == 0;
        let instances = match random.u8(..200) {
            0 => random.usize(17..=64),
            1..10 => random.usize(7..=16),
            _ => random.usize(1..=6),
        };
        let limit = random.choice([1, 3, 10, 40, 100, 250]).unwrap();
        let mut chance = |most: u32| if random.bool() { random.u32(..=most) } else { 0 };
        let mut faults = Faults { slow: chance(30), repeated: chance(100), ..Faults::default() };
        if weather.has_outages() {
            (faults.failed, faults.reply_lost) = (chance(20), chance(20));
        }
        let tolerance_percent = random.choice([0, 5, 5, 20]).unwrap();
        // A few paths a run, so that each of them fills.
        let paths = [(); 2].map(|()| random.usize(..PATHS.len()));
        let paths = if is_crowded { [5, paths[1]] } else { paths };
        let mut events: Vec<_> = (0..random.usize(8..24))
            .map(|_| {
                let pause = if random.bool() { random.u64(..20) } else { random.u64(..2_000) };
                (pause, Event::new(&mut random, weather, paths, limit))
            })
            .collect();
        if weather == Weather::Stormy && random.u8(..16) == 0 {
            let instance = Some(random.usize(..64));
            let millis = LONG_ABSENCE + 10_000;
            events[0].1 = Event::CutOff { instance, cut: Cut::Refusing, millis };
            events[1].0 = LONG_ABSENCE;
        }
        if weather == Weather::Stormy && random.u8(..3) == 0 {
            let place = random.usize(..events.len());
            events.splice(place..place, Event::replacement(&mut random, paths, limit));
        }
        Self { seed, weather, is_crowded, instances, limit, tolerance_percent, faults, events }
    }

    pub fn policy(&self) -> Policy {
        let tolerance = Tolerance::percent(self.tolerance_percent);
        let max_keys = if self.is_crowded { 1 + self.seed as usize % 4 } else { 1_000 };
        Policy { tolerance, max_keys, ..Policy::default() }
    }

    pub fn children(&self) -> u64 {
        if self.is_crowded { 12 } else { 2 }
    }

    /// How many edits give the override a counter of its own, or take that away.
    pub fn moves_of_the_override(&self) -> u64 {
        let has_own_counter = |edits: usize| {
            let rules = self.rules(edits as u64);
            let template = rules.iter().find(|rule| rule.per_child).unwrap();
            let has_other_zone =
                |rule: &RuleSpec| rule.time_zone.is_some() && rule.time_zone != template.time_zone;
            rules.iter().filter(|rule| rule.overrides).any(has_other_zone)
        };
        let edits = self.events.iter().filter(|(_, event)| matches!(event, Event::Edit)).count();
        (0..edits).filter(|edit| has_own_counter(*edit) != has_own_counter(edit + 1)).count() as u64
    }

    /// The rules after so many edits. None of those changes which requests are counted, or how
    /// many fit, so every count must hold right through them.
    pub fn rules(&self, edits: u64) -> Vec<RuleSpec> {
        let mut random = Rng::with_seed(self.seed << 8 | edits);
        let out_of_reach = 1_000_000 + edits;
        let only_model = if random.bool() { vec![MODEL.into()] } else { Vec::new() };
        let has_override = random.bool();
        let mut daily = |path| {
            let rule = RuleSpec::user_path(path).per(Period::DAY);
            match random.choice(ZONES).unwrap() {
                Some(zone) => rule.time_zone(zone),
                None => rule,
            }
        };
        let limited = |path, period| RuleSpec::user_path(path).per(period).max_requests(self.limit);
        let short = Period::Seconds(SHORT);
        let mut rules = vec![
            daily("/day").max_requests(self.limit).max_tokens(out_of_reach),
            limited("/sliding", short),
            limited("/bucket", short).window(Window::Bucket).max_tokens(out_of_reach),
            limited("/slots", Period::Concurrent),
            RuleSpec { only_model, ..daily("/tokens").max_tokens(self.limit * 10) },
            daily("/each").per_child().max_requests(self.limit),
            daily("/").max_requests(out_of_reach),
        ];
        if has_override {
            rules.push(daily("/each/0").overriding().max_tokens(out_of_reach));
        }
        rules
    }
}

impl Event {
    /// A busy instance crashes or is cut off, and a newcomer takes its id over and is busy too.
    fn replacement(random: &mut Rng, paths: [usize; 2], limit: u64) -> Vec<(u64, Self)> {
        let instance = random.usize(..64);
        let cut = random.choice([Cut::Refusing, Cut::Frozen, Cut::Delaying]).unwrap();
        let loss = match random.u8(..4) {
            0 => Self::Crash(instance),
            _ => Self::CutOff { instance: Some(instance), cut, millis: random.u64(5_000..10_000) },
        };
        let requests = random.u64(1..=limit.div_ceil(4));
        let burst = |path, only_on| Self::Burst { path: paths[path], requests, only_on };
        let mut events = vec![
            (0, burst(0, Some(instance))),
            (random.u64(..1_500), burst(1, Some(instance))),
            (random.u64(..500), loss),
            (0, burst(0, Some(instance))),
        ];
        if random.u8(..4) == 0 {
            events.push((5_000, Self::FailedJoin(random.u32(..60))));
        }
        events.push((random.u64(..1_000), Self::Join));
        events.push((random.u64(5_000..7_000), burst(0, None)));
        events
    }

    fn new(random: &mut Rng, weather: Weather, paths: [usize; 2], limit: u64) -> Self {
        let (instance, is_stormy) = (random.usize(..64), weather == Weather::Stormy);
        let cut = if random.bool() { Cut::Refusing } else { Cut::Frozen };
        match random.u8(..32) {
            0..5 if weather == Weather::Forgetful => Self::EmptyStore,
            0 | 1 => Self::Join,
            2 | 3 => Self::Close(instance),
            4 => Self::Reset,
            5 | 13 | 14 => Self::Edit,
            // In a storm no peer may be there to tell a newcomer that the clock has stepped.
            6 if !weather.has_outages() => Self::StepStoreClock(random.i64(-100_000..100_000)),
            7 | 8 if is_stormy => Self::Crash(instance),
            9..13 if weather.has_outages() => Self::CutOff {
                instance: random.bool().then_some(instance),
                cut,
                millis: random.u64(100..9_000),
            },
            _ => Self::Burst {
                path: paths[random.usize(..2)],
                requests: random.u64(1..=limit + 8),
                only_on: (random.u8(..3) == 0).then_some(instance),
            },
        }
    }
}
