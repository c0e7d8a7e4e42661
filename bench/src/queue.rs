//! What a decision costs as the queue grows.
//!
//! Every slot is taken. In one step a call ends, the next in the fair order is admitted, and its
//! caller queues another, so the queue keeps its length.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokenweir_core::{
    Hold, Ledger, Length, Manner, Period, Policy, Request, Rule, RuleSpec, Subjects, Ticket, Time,
    Usage,
};

use crate::measure::table;

const SLOTS: u64 = 20;
const RUNS: usize = 7;
const STEPS: u32 = 50_000;
/// A call of 256 output tokens at 42 ms each.
const CALL: Length = Length::millis(10_752);
/// How many requests wait, and in how many flows. An instance has room for no more than the last.
const SIZES: [(usize, usize); 4] = [(100, 10), (100, 100), (10_000, 1_000), (100_000, 10_000)];

pub fn measure() {
    let title = "Ending a call, admitting the next and queueing another, in nanoseconds";
    table(title, &["Waiting", "Flows", "Siblings", "In teams of 100"]);
    let mut queues = SIZES.map(|(waiting, flows)| {
        let siblings = (0..flows).map(|user| format!("/users/{user}"));
        let teams = (0..flows).map(|user| format!("/{}/{user}", user / 100));
        [Busy::new(waiting, siblings.collect()), Busy::new(waiting, teams.collect())]
    });
    // The sizes take turns, so that whatever else the machine does falls on all of them.
    for _ in 0..RUNS {
        queues.iter_mut().flatten().for_each(Busy::run);
    }
    for ((waiting, flows), queues) in SIZES.into_iter().zip(queues) {
        let [siblings, teams] = queues.map(Busy::median);
        println!("| {waiting} | {flows} | {siblings} | {teams} |");
    }
}

struct Busy {
    ledger: Ledger,
    now: Time,
    paths: Vec<String>,
    /// The flow of each request that waits.
    flows: foldhash::HashMap<Ticket, usize>,
    running: VecDeque<Hold>,
    times: Vec<Duration>,
}

impl Busy {
    fn new(waiting: usize, paths: Vec<String>) -> Self {
        let mut ledger = Ledger::new(Policy { max_queue: waiting, ..Policy::default() });
        let rule = RuleSpec::user_path("/").per(Period::Concurrent).max_requests(SLOTS);
        ledger.set_rule(Rule::new(rule).unwrap().into(), 0, Time::EPOCH);
        let mut busy = Self {
            ledger,
            now: Time::EPOCH,
            paths,
            flows: foldhash::HashMap::default(),
            running: VecDeque::new(),
            times: Vec::new(),
        };
        for call in 0..waiting + SLOTS as usize {
            busy.ask(call % busy.paths.len());
        }
        assert_eq!(busy.ledger.stats().waiting, waiting);
        busy
    }

    fn ask(&mut self, flow: usize) {
        let request = Request::new(Subjects::user_path(&self.paths[flow]));
        let request = request.tokens(256, 256).max_wait(Duration::from_hours(24 * 365));
        let mut hold = Hold::default();
        match self.ledger.admit(&request, Manner::InTurn, &mut hold, self.now).unwrap() {
            Some(ticket) => self.flows.extend([(ticket, flow)]),
            None => self.running.push_back(hold),
        }
    }

    fn step(&mut self) {
        self.now = self.now + CALL / SLOTS;
        let mut ended = self.running.pop_front().unwrap();
        self.ledger.settle(&mut ended, &Usage::tokens(256, 256), self.now);
        let (ticket, decision) = self.ledger.poll_decided().unwrap();
        self.running.push_back(decision.unwrap());
        let flow = self.flows.remove(&ticket).unwrap();
        self.ask(flow);
    }

    fn run(&mut self) {
        let began = Instant::now();
        (0..STEPS).for_each(|_| self.step());
        self.times.push(began.elapsed() / STEPS);
    }

    fn median(mut self) -> u128 {
        self.times.sort();
        self.times[RUNS / 2].as_nanos()
    }
}
