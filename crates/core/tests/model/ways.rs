//! Calls that can be served in several ways, and gates.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokenweir_core::{
    Comeback, Estimate, Gate, Hold, Ledger, Length, Period, Policy, Request, Rule, RuleSpec,
    Subjects, Ticket, Time, Usage, Way,
};

/// Lets one request through each second.
#[derive(Debug, Default)]
pub struct Turnstile {
    opens_at: Mutex<Time>,
}

impl Gate for Turnstile {
    fn id(&self) -> u64 {
        1
    }

    fn wait(&self, _: &Estimate, now: Time) -> Length {
        self.opens_at.lock().unwrap().since(now)
    }

    fn pass(&self, _: &Estimate, now: Time) {
        *self.opens_at.lock().unwrap() = now + Length::SECOND;
    }

    fn service(&self, _: &Estimate) -> u64 {
        1
    }
}

struct Desk {
    ledger: Ledger,
    now: Time,
    gate: Arc<dyn Gate>,
    waiting: BTreeMap<Ticket, &'static str>,
    running: VecDeque<Hold>,
    /// Who was admitted, and by which way.
    admitted: Vec<String>,
}

impl Desk {
    fn under(rules: impl IntoIterator<Item = RuleSpec>) -> Self {
        let mut ledger = Ledger::new(Policy::default());
        for rule in rules {
            ledger.set_rule(Rule::new(rule).unwrap().into(), 0, Time::EPOCH);
        }
        Self {
            ledger,
            now: Time::EPOCH,
            gate: Arc::<Turnstile>::default(),
            waiting: BTreeMap::new(),
            running: VecDeque::new(),
            admitted: Vec::new(),
        }
    }

    /// The provider `gated` is behind the gate.
    fn ask(&mut self, who: &'static str, providers: &[&str], wait: u64, back: Option<Comeback>) {
        let ways = providers.iter().map(|provider| {
            let request = Request::new(Subjects::user_path(who).provider(provider));
            let gate = (*provider == "gated").then_some(&self.gate);
            Way { request: request.max_wait(Duration::from_secs(wait)), gate }
        });
        let mut hold = Hold::default();
        let ways = Vec::from_iter(ways);
        let admission = match back {
            Some(back) => {
                self.ledger.admit_again(&ways, back, &mut Hold::default(), &mut hold, self.now)
            }
            None => self.ledger.admit_any(&ways, &mut hold, self.now),
        };
        match admission.unwrap() {
            Some(ticket) => assert!(self.waiting.insert(ticket, who).is_none()),
            None => self.start(who, hold),
        }
        self.take_answers();
    }

    fn start(&mut self, who: &str, hold: Hold) {
        self.admitted.push(format!("{who}{}", hold.way()));
        self.running.push_back(hold);
    }

    fn take_answers(&mut self) {
        while let Some((ticket, decision)) = self.ledger.poll_decided() {
            let who = self.waiting.remove(&ticket).unwrap();
            self.start(who, decision.unwrap());
        }
    }

    fn end_oldest(&mut self) {
        let mut hold = self.running.pop_front().unwrap();
        self.ledger.settle(&mut hold, &Usage::default(), self.now);
        self.take_answers();
    }

    fn pass(&mut self, seconds: u64) {
        let until = self.now + Length::seconds(seconds);
        while let Some(at) = self.ledger.poll_timeout().filter(|at| *at <= until) {
            self.ledger.handle_timeout(at);
            self.take_answers();
        }
        self.now = until;
    }
}

fn slots(rule: RuleSpec, count: u64) -> RuleSpec {
    rule.per(Period::Concurrent).max_requests(count)
}

#[test]
fn calls_that_wait_for_their_own_slots_take_the_earlier_way() {
    let own = slots(RuleSpec::user_path("/").per_child(), 2);
    let mut desk = Desk::under([own, slots(RuleSpec::provider("local"), 4)]);
    (0..20).for_each(|_| desk.ask("/a", &["local", "paid"], 60, None));
    (0..20).for_each(|_| desk.end_oldest());
    assert_eq!(desk.admitted, ["/a0"; 20]);
}

#[test]
fn a_waiting_call_takes_whichever_way_has_room_first() {
    let mut desk = Desk::under(["p", "q"].map(|name| slots(RuleSpec::provider(name), 1)));
    (0..4).for_each(|_| desk.ask("/a", &["p", "q"], 60, None));
    desk.running.swap(0, 1);
    (0..2).for_each(|_| desk.end_oldest());
    assert_eq!(desk.admitted, ["/a0", "/a1", "/a1", "/a0"]);
}

#[test]
fn a_gate_is_passed_in_the_fair_order_and_first_by_a_call_that_was_sent_back() {
    let mut desk = Desk::under([]);
    (0..4).for_each(|_| desk.ask("/a", &["gated"], 60, None));
    (0..2).for_each(|_| desk.ask("/b", &["gated"], 60, None));
    desk.ask("/c", &["gated"], 60, Some(Comeback::First));
    desk.pass(3);
    assert_eq!(desk.admitted, ["/a0", "/c0", "/b0", "/a0"]);
    desk.pass(3);
    assert_eq!(desk.admitted[4..], ["/b0", "/a0", "/a0"]);
}

#[test]
fn a_gate_only_delays_a_call_or_sends_it_another_way() {
    let mut desk = Desk::under([slots(RuleSpec::provider("other"), 1)]);
    (0..3).for_each(|_| desk.ask("/a", &["gated", "other"], 0, None));
    assert_eq!(desk.admitted, ["/a0", "/a1", "/a0"]);
    (0..5).for_each(|_| desk.ask("/b", &["gated"], 2, None));
    desk.pass(1);
    assert_eq!(desk.waiting.len(), 4);
    desk.pass(1);
    assert_eq!(desk.admitted[3..], ["/b0"; 5]);
}

#[test]
fn a_call_that_comes_from_another_target_passes_only_its_own_flow() {
    let mut desk = Desk::under([
        slots(RuleSpec::provider("p"), 1),
        RuleSpec { deny: true, ..RuleSpec::provider("full") },
    ]);
    for who in ["/b", "/b", "/b", "/b", "/b", "/a"] {
        desk.ask(who, &["p"], 60, None);
    }
    (0..2).for_each(|_| desk.ask("/a", &["full", "p"], 60, Some(Comeback::FirstOfFlow)));
    for _ in 0..6 {
        desk.pass(1);
        desk.end_oldest();
    }
    assert_eq!(desk.admitted[1..], ["/a1", "/b0", "/a1", "/b0", "/a0", "/b0"]);
}

#[test]
fn calls_that_wait_at_a_gate_keep_no_slot_from_the_providers_other_models() {
    let mut desk = Desk::under([slots(RuleSpec::user_path("/"), 1)]);
    (0..20).for_each(|_| desk.ask("/a", &["gated"], 600, None));
    (0..60).for_each(|_| desk.ask("/b", &["open"], 600, None));
    for _ in 0..10 {
        (0..5).for_each(|_| desk.end_oldest());
        desk.pass(1);
    }
    assert!(desk.admitted.iter().filter(|who| *who == "/a0").count() >= 9, "{:?}", desk.admitted);
}
