//! Compares the engine with a plain model, on random rules and traffic.
//!
//! `TOKENWEIR_MODEL_RUNS` sets the number of runs, each of which has its number as its seed.

mod matching;
mod model;
mod random;

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use model::{Answer, Model};
use tokenweir_core::{
    Cause, Dimension, Exceeded, Grant, Ledger, Nanos, Policy, Refusal, Request, Rule, RuleId,
    RuleSpec, Subjects, Usage, nanos,
};

const STEPS: usize = 200;

/// How often each kind of answer was compared.
type Seen = BTreeMap<&'static str, usize>;

#[test]
fn the_engine_agrees_with_a_plain_model() {
    let runs = std::env::var("TOKENWEIR_MODEL_RUNS").map_or(400, |runs| runs.parse().unwrap());
    let mut seen = Seen::new();
    for seed in 0..runs {
        let mut run = Run::new(seed, &mut seen);
        (0..STEPS).for_each(|_| run.step());
    }
    println!("{seen:?}");
    for kind in ["admitted", "denied", "too large", "spent", "slots", "held", "retried"] {
        assert!(seen.get(kind) > Some(&(runs as usize)), "too few were {kind}: {seen:?}");
    }
}

struct Run<'a> {
    rng: Rng,
    now: Nanos,
    longest_pause: u64,
    model: Model,
    ledger: Ledger,
    /// The id and epoch of each of the model's rules.
    rules: Vec<(RuleId, u64)>,
    grants: Vec<Grant>,
    history: Vec<String>,
    seen: &'a mut Seen,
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
            longest_pause: rng.choice([3, 60, 40_000, 400_000]).unwrap(),
            rng,
            model: Model::default(),
            ledger: Ledger::new(Policy::default()),
            rules: Vec::new(),
            grants: Vec::new(),
            history: vec![format!("seed {seed}")],
            seen,
        };
        (0..run.rng.usize(1..8)).for_each(|_| run.add_rule());
        run
    }

    fn note(&mut self, event: String) {
        self.history.push(format!("{}: {event}", self.now));
    }

    fn step(&mut self) {
        self.now += random::pause(&mut self.rng, self.longest_pause);
        match self.rng.u8(..100) {
            0 => self.add_rule(),
            1 | 2 => self.edit_caps(),
            3 => self.reset(),
            4..7 => while self.ledger.sweep(self.now) {},
            7..12 => self.record(),
            12..20 => {
                let subjects = random::subjects(&mut self.rng);
                self.compare_counts(&subjects);
            }
            20..50 => self.end_a_request(),
            _ => self.request(),
        }
    }

    fn install(&mut self, rule: Rule, epoch: u64) {
        self.note(format!("epoch {epoch} of {}", serde_json::to_string(&rule).unwrap()));
        self.ledger.set_rule(Arc::new(rule), epoch, self.now);
    }

    fn add_rule(&mut self) {
        let spec = match self.rng.choice(&self.model.rules) {
            Some(other) if self.rng.bool() => random::override_of(&mut self.rng, other),
            _ => random::rule(&mut self.rng),
        };
        match Rule::new(spec.clone()) {
            Ok(rule) if self.rules.iter().all(|(id, _)| *id != rule.id()) => {
                self.rules.push((rule.id(), 1));
                self.model.rules.push(spec);
                self.install(rule, 1);
            }
            _ => self.add_rule(),
        }
    }

    fn some_rule(&mut self) -> (usize, RuleSpec) {
        let index = self.rng.usize(..self.rules.len());
        (index, self.model.rules[index].clone())
    }

    fn edit_caps(&mut self) {
        let (index, spec) = self.some_rule();
        let spec = random::with_new_caps(&mut self.rng, spec);
        if let Ok(rule) = Rule::new(spec.clone()) {
            self.model.edit(index, spec, self.now);
            self.install(rule, self.rules[index].1);
        }
    }

    fn reset(&mut self) {
        let (index, spec) = self.some_rule();
        self.rules[index].1 += 1;
        self.model.reset(index);
        self.install(Rule::new(spec).unwrap(), self.rules[index].1);
    }

    /// A plan that no rule names is an error, which the model leaves out.
    fn with_known_plan(&self, subjects: Subjects<'static>) -> Subjects<'static> {
        let is_known = self.model.rules.iter().any(|rule| rule.plans.contains_key(subjects.plan));
        if is_known { subjects } else { subjects.plan("") }
    }

    fn record(&mut self) {
        let (subjects, usage) = (random::subjects(&mut self.rng), random::usage(&mut self.rng));
        // Usage with no plan leaves a bucket's pace as it is, and a full bucket may have forgotten it.
        let mut plans = self.model.rules.iter().flat_map(|rule| rule.plans.keys());
        let plan = plans.find_map(|named| random::PLANS.into_iter().find(|plan| plan == named));
        let subjects = subjects.plan(plan.unwrap_or_default());
        self.note(format!("record {usage:?} for {subjects:?}"));
        self.model.record(&subjects, usage, self.now);
        self.ledger.record(&subjects, &usage, self.now, self.now).unwrap();
        self.compare_counts(&subjects);
    }

    fn end_a_request(&mut self) {
        let Some(index) = self.rng.choice(0..self.grants.len()) else { return };
        let grant = self.grants.remove(index);
        let usage = match self.rng.u8(..5) {
            0 => Usage::default(),
            1 => grant.abandoned(),
            _ => random::usage(&mut self.rng),
        };
        self.note(format!("settle {index} with {usage:?}"));
        self.model.settle(index, usage, self.now);
        self.ledger.settle(grant, &usage, self.now);
    }

    fn request(&mut self) {
        let mut request = random::request(&mut self.rng);
        request.subjects = self.with_known_plan(request.subjects);
        let is_spent = |refused: &Exceeded| refused.cause == Cause::Spent;
        let wait = self.acquire(&request).filter(is_spent).map(|refused| refused.retry_after);
        // Some waits are of years, and would leave nothing of the other counters.
        let wait = wait.map(|wait| nanos(wait.unwrap())).filter(|wait| *wait < 1 << 52);
        if let Some(wait) = wait.filter(|_| self.rng.u8(..6) == 0) {
            self.now += wait - 1;
            assert!(self.acquire(&request).is_some(), "passed a nanosecond early");
            self.now += 1;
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
        let answer = self.ledger.try_acquire(request, self.now);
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
                let rule = self.rules.iter().position(|(id, _)| *id == refused.rule.id()).unwrap();
                let Exceeded { dimension, limit, retry_after, .. } = *refused;
                let named = model::Block { rule, dimension, limit, wait: retry_after.map(nanos) };
                let length = |block: &model::Block| block.wait.unwrap_or(Nanos::MAX);
                assert!(blocks.contains(&named), "{named:?} is none of {blocks:?}");
                assert_eq!(blocks.iter().map(length).max(), Some(length(&named)), "{blocks:?}");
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
        *self.seen.entry(kind).or_default() += 1;
        exceeded
    }

    fn compare_counts(&mut self, subjects: &Subjects<'static>) {
        let subjects = self.with_known_plan(*subjects);
        self.note(format!("status {subjects:?}"));
        let mut statuses = self.ledger.statuses_matching(&subjects, self.now).unwrap();
        statuses.retain(|status| !status.rule.spec().deny);
        let mut places = matching::matches(&self.model.rules, &subjects);
        places.retain(|(rule, _)| !self.model.rules[*rule].deny);
        assert_eq!(statuses.len(), places.len(), "{places:?}");
        for place in places {
            let id = self.rules[place.0].0;
            let status = statuses.iter().find(|status| status.rule.id() == id).unwrap();
            assert_eq!(status.child.as_deref().unwrap_or_default(), place.1);
            let (used, held) = (self.model.used(&place, self.now), self.model.held(&place));
            assert_eq!(Dimension::COUNTED.map(|d| status.used[d]), used, "used of {id}");
            if self.model.is_concurrent(place.0) {
                assert_eq!(status.in_flight(), held[0], "in flight of {id}");
            } else {
                assert_eq!(
                    Dimension::COUNTED.map(|d| status.held[d])[1..],
                    held[1..],
                    "held of {id}"
                );
            }
        }
    }
}
