//! Compares the engine with a plain model, on random rules and traffic.
//!
//! `TOKENWEIR_MODEL_RUNS` sets the number of runs, each of which has its number as its seed.

mod changes;
mod counter;
mod inheriting;
mod matching;
mod model;
mod random;
mod waiting;
mod ways;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use inheriting::limits;
use matching::{kind, meetings};
use model::{Answer, Block, Model};
use tokenweir_core::{
    Cause, Dimension, Exceeded, Hold, Ledger, Manner, Nanos, Period, Policy, Refusal, Request,
    RuleId, RuleSpec, Subjects, Time, Usage, nanos,
};

const STEPS: usize = 200;
/// Runs in which a bucket is past a cap just as that is lifted, or applies again. Few are.
const RARE_SEEDS: [u64; 4] = [6_579, 14_103, 17_569, 19_303];

/// How often each kind of answer was compared.
type Seen = BTreeMap<&'static str, usize>;

#[test]
fn the_engine_agrees_with_a_plain_model() {
    let runs = std::env::var("TOKENWEIR_MODEL_RUNS").map_or(400, |runs| runs.parse().unwrap());
    let mut seen = Seen::new();
    for seed in RARE_SEEDS.into_iter().chain(0..runs) {
        let mut run = Run::new(seed, &mut seen);
        (0..STEPS).for_each(|_| run.step());
    }
    println!("{seen:?}");
    for kind in ["admitted", "denied", "too large", "spent", "slots", "held", "retried"] {
        assert!(seen.get(kind) > Some(&(runs as usize)), "too few were {kind}: {seen:?}");
    }
    for kind in ["on the template", "beside it", "in a pool", "past an end"] {
        assert!(seen.get(kind) > Some(&(runs as usize / 4)), "too few were {kind}: {seen:?}");
    }
}

struct Run<'a> {
    rng: Rng,
    now: Nanos,
    /// When a rule was last changed.
    changed_at: Nanos,
    longest_pause: u64,
    model: Model,
    ledger: Ledger,
    /// Each of the model's rules.
    rules: Vec<Written>,
    /// The plans that any rule has ever named.
    plans: BTreeSet<String>,
    grants: Vec<Hold>,
    history: Vec<String>,
    seen: &'a mut Seen,
}

/// A rule as it was last written with no end.
struct Written {
    id: RuleId,
    epoch: u64,
    spec: RuleSpec,
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.history.join("\n"));
        }
    }
}

impl<'a> Run<'a> {
    fn new(seed: u64, seen: &'a mut Seen) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut run = Self {
            now: random::start(&mut rng),
            changed_at: 0,
            longest_pause: rng.choice([3, 60, 40_000, 400_000]).unwrap(),
            rng,
            model: Model::default(),
            ledger: Ledger::new(Policy::default()),
            rules: Vec::new(),
            plans: BTreeSet::new(),
            grants: Vec::new(),
            history: vec![format!("seed {seed}")],
            seen,
        };
        (0..run.rng.usize(1..8)).for_each(|_| run.add_rule());
        run
    }

    fn time(&self) -> Time {
        Time::from_nanos(self.now)
    }

    fn note(&mut self, event: String) {
        self.history.push(format!("{}: {event}", self.now));
    }

    fn count(&mut self, kind: &'static str) {
        *self.seen.entry(kind).or_default() += 1;
    }

    fn pass(&mut self, time: Nanos) {
        self.now += time;
        while let Some((end, _)) = self.model.next_end().filter(|(end, _)| *end <= self.now) {
            self.model.end_temporary_rules(end);
            self.follow_up(end);
        }
    }

    fn step(&mut self) {
        let pause = random::pause(&mut self.rng, self.longest_pause);
        self.pass(pause);
        match self.rng.u8(..100) {
            0..8 => self.change_a_rule(),
            8..11 => while self.ledger.sweep(self.time()) {},
            11..16 => self.record(),
            16..23 => {
                let subjects = random::subjects(&mut self.rng);
                self.compare_counts(&subjects);
            }
            23..52 => self.end_a_request(),
            _ => self.request(),
        }
    }

    /// A plan that no rule has ever named is an error, which the model leaves out.
    fn with_known_plan(&self, subjects: Subjects<'static>) -> Subjects<'static> {
        if self.plans.contains(subjects.plan) { subjects } else { subjects.plan("") }
    }

    fn record(&mut self) {
        let (subjects, usage) = (random::subjects(&mut self.rng), random::usage(&mut self.rng));
        // Usage with no plan leaves a bucket's pace as it is, and a full bucket may have forgotten it.
        let plan = random::PLANS.into_iter().find(|plan| self.plans.contains(*plan));
        let subjects = subjects.plan(plan.unwrap_or_default());
        self.note(format!("record {usage:?} for {subjects:?}"));
        self.model.record(&subjects, usage, self.now);
        self.ledger.record(&subjects, &usage, self.time(), self.time()).unwrap();
        self.compare_counts(&subjects);
    }

    fn end_a_request(&mut self) {
        let Some(index) = self.rng.choice(0..self.grants.len()) else { return };
        let mut grant = self.grants.remove(index);
        let usage = match self.rng.u8(..5) {
            0 => Usage::default(),
            1 => grant.abandoned(),
            _ => random::usage(&mut self.rng),
        };
        self.note(format!("settle {index} with {usage:?}"));
        self.model.settle(index, usage, self.now);
        self.ledger.settle(&mut grant, &usage, self.time());
    }

    fn request(&mut self) {
        let mut request = random::request(&mut self.rng);
        request.subjects = self.with_known_plan(request.subjects);
        let is_spent = |refused: &Exceeded| refused.cause == Cause::Spent;
        let wait = self.acquire(&request).filter(is_spent).and_then(|refused| refused.retry_after);
        // Some waits are of years, and would leave nothing of the other counters.
        let wait = wait.map(nanos).filter(|wait| *wait < 1 << 52);
        let wait = wait.filter(|_| self.model.endings_change_only_caps());
        if let Some(wait) = wait.filter(|_| self.rng.u8(..6) == 0) {
            self.pass(wait - 1);
            assert!(self.acquire(&request).is_some(), "passed a nanosecond early");
            self.pass(1);
            let again = self.acquire(&request).map(|refused| refused.cause);
            assert!(
                matches!(again, None | Some(Cause::Held | Cause::Slots)),
                "{again:?} at the advertised time"
            );
            *self.seen.entry("retried").or_default() += usize::from(again.is_none());
        }
        self.compare_counts(&request.subjects);
    }

    fn acquire(&mut self, request: &Request<'_>) -> Option<Exceeded> {
        self.note(format!("acquire {:?} {:?}", request.subjects, request.estimate));
        let expected = self.model.acquire(request, self.now);
        let mut hold = Hold::default();
        let answer =
            self.ledger.admit(request, Manner::AtOnce, &mut hold, self.time()).map(|_| hold);
        let exceeded = answer.as_ref().err().and_then(Refusal::exceeded).cloned();
        let kind = match (answer, expected) {
            (Ok(grant), Answer::Admitted(requests, tokens)) => {
                let headers = grant.headers();
                let left = [headers.requests, headers.tokens].map(|room| Some(room?.remaining));
                assert_eq!(left, [requests, tokens]);
                assert_eq!(grant.abandoned().input_tokens, request.estimate.input_tokens);
                self.grants.push(grant);
                "admitted"
            }
            (Err(Refusal::Denied(_)), Answer::Denied) => "denied",
            (Err(Refusal::Exceeded(refused)), Answer::Blocked(blocks)) => {
                self.compare_refusal(request, &refused, &blocks);
                match refused.cause {
                    Cause::TooLarge => "too large",
                    Cause::Spent => "spent",
                    Cause::Slots => "slots",
                    Cause::Held => "held",
                    cause => panic!("a lone instance with no queue refused with {cause:?}"),
                }
            }
            (answer, expected) => panic!("the engine says {answer:?}, the model {expected:?}"),
        };
        self.count(kind);
        exceeded
    }

    fn compare_refusal(&mut self, request: &Request<'_>, refused: &Exceeded, blocks: &[Block]) {
        let is_named = |block: &&Block| {
            (self.rules[block.rule].id, block.dimension, block.limit)
                == (refused.rule.id(), refused.dimension, refused.limit)
        };
        let named = blocks.iter().find(is_named);
        let named = named.unwrap_or_else(|| panic!("{refused:?} is none of {blocks:?}"));
        let wait = refused.retry_after.map(nanos);
        let length = |block: &Block| block.wait.unwrap_or(Nanos::MAX);
        let longest = blocks.iter().map(length).max().unwrap();
        if self.model.next_end().is_none_or(|(end, _)| end - self.now > longest) {
            assert_eq!((wait, length(named)), (named.wait, longest), "{blocks:?}");
        } else if !named.is_held && self.model.endings_change_only_caps() {
            assert_eq!(wait, self.model.time_to_fit(request, self.now), "{blocks:?}");
            self.count("past an end");
        }
    }

    fn compare_counts(&mut self, subjects: &Subjects<'static>) {
        let subjects = self.with_known_plan(*subjects);
        self.note(format!("status {subjects:?}"));
        let mut statuses = self.ledger.statuses_matching(&subjects, self.time()).unwrap();
        statuses.retain(|status| !status.rule.spec().deny);
        let mut met = meetings(&self.model.rules, &subjects);
        met.retain(|meeting| !meeting.terms.deny && meeting.binds);
        assert_eq!(statuses.len(), met.len(), "{met:?}");
        for meeting in met {
            let id = self.rules[meeting.rule].id;
            let status = statuses.iter().find(|status| status.rule.id() == id).unwrap();
            assert_eq!(status.template, meeting.template.map(|index| self.rules[index].id));
            if meeting.template.is_some() || !meeting.terms.overrides {
                assert_eq!(status.child.as_deref().unwrap_or_default(), meeting.place.1);
            }
            let caps = limits(&meeting.terms, subjects.plan).1;
            assert_eq!(Dimension::COUNTED.map(|d| status.limit(d)), caps, "caps of {id}");
            let used = self.model.used(&meeting.place, self.now);
            assert_eq!(Dimension::COUNTED.map(|d| status.used[d]), used, "used of {id}");
            let held = self.model.held(&meeting.place);
            if meeting.terms.period == Some(Period::Concurrent) {
                assert_eq!(status.in_flight(), held[0], "in flight of {id}");
            } else {
                let shown = Dimension::COUNTED.map(|d| status.held[d]);
                assert_eq!(shown[1..], held[1..], "held of {id}");
            }
            if let Some(template) = meeting.template {
                let rule = |index: usize| self.model.rules[index].as_ref().unwrap();
                self.count(match kind(rule(meeting.rule), rule(template)) {
                    matching::Kind::OnTheTemplate => "on the template",
                    matching::Kind::Beside => "beside it",
                    matching::Kind::Pool => "in a pool",
                });
            }
        }
    }
}
