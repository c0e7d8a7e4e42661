//! What a service tells its subscribers.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokenweir::events::{Charge, Ending, Event, Subscription};
use tokenweir::store::MemoryStore;
use tokenweir::{Dimension, Lease, Request, SECOND, Service, Subjects, Usage};

use crate::support::*;

const RULES: &str = "[{ user_path: /team, period: day, max_tokens: 1000, max_requests: 9 }]";

struct Heard {
    events: mpsc::Receiver<Event>,
    _subscription: Subscription,
}

impl Heard {
    fn of(service: &Service) -> Self {
        let (sender, events) = mpsc::channel();
        let _subscription = service.subscribe(move |event| sender.send(event.clone()).unwrap());
        Self { events, _subscription }
    }

    fn charges(&self) -> Vec<Charge> {
        let charge = |event| match event {
            Event::Charged(charge) => charge,
            other => panic!("{other:?}"),
        };
        self.events.try_iter().map(charge).collect()
    }

    /// The ending, requests and tokens of each charge.
    fn totals(&self) -> Vec<(Ending, u64, u64)> {
        let total =
            |charge: Charge| (charge.ending, charge.usage.requests, charge.usage.total_tokens());
        self.charges().into_iter().map(total).collect()
    }
}

fn alice() -> Subjects<'static> {
    path("/team/alice").model("gpt-4o")
}

fn request() -> Request<'static> {
    Request::new(alice()).tokens(10, 50)
}

async fn lease(service: &Service) -> Lease {
    let reservation = service.acquire(&request()).await.unwrap();
    let text = service.lease(reservation, alice(), Duration::from_secs(60));
    service.find_lease(&text.unwrap().unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_charge_tells_who_used_what_and_when() {
    let service = service(RULES).await;
    let heard = Heard::of(&service);
    let began_at = service.now();
    let mut reservation = service.with_source("jobs").acquire(&request()).await.unwrap();
    pass(2.0).await;
    reservation.settle(Usage::tokens(10, 5));
    reservation.settle(Usage::tokens(99, 99));
    drop(reservation);

    let [charge] = heard.charges().try_into().unwrap();
    assert_eq!((charge.source, charge.subjects.get()), ("jobs", alice()));
    assert_eq!(charge.usage, Usage { requests: 1, ..Usage::tokens(10, 5).costing(75_000) });
    assert_eq!([charge.began_at, charge.ended_at], [began_at, began_at + 2 * SECOND]);
    assert_eq!((charge.max_output_tokens, charge.is_estimated), (50, false));
}

#[tokio::test(start_paused = true)]
async fn every_ending_is_told_once_whether_or_not_a_rule_matches() {
    for rules in [RULES, "[]"] {
        let service = service(rules).await;
        let heard = Heard::of(&service);
        drop(service.try_acquire(&request()).unwrap());
        let mut session = service.try_acquire(&request()).unwrap();
        session.record(Usage::tokens(1, 2)).unwrap();
        session.switch_to(&alice().model("gpt-4o-mini").into()).await.unwrap();
        session.release();
        service.try_acquire(&request()).unwrap().release_unmetered();
        service.record(alice(), Usage::tokens(4, 0)).unwrap();
        for _ in 0..2 {
            service.record_once("key", alice(), Usage::tokens(5, 0)).await.unwrap();
        }
        let expected = [
            (Ending::Dropped, 1, 10),
            (Ending::Partial, 0, 3),
            (Ending::Settled, 1, 0),
            (Ending::Unmetered, 1, 10),
            (Ending::Recorded, 0, 4),
            (Ending::Recorded, 0, 5),
        ];
        assert_eq!(heard.totals(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_told_as_it_settles_lapses_or_is_ended_by_a_close() {
    let service = service(RULES).await;
    let heard = Heard::of(&service);
    let settled = lease(&service).await;
    for _ in 0..2 {
        service.settle_lease(&settled, Usage::tokens(10, 5)).await.unwrap();
    }
    assert_eq!(heard.totals(), [(Ending::Settled, 1, 15)]);

    let lapsed = lease(&service).await;
    pass(60.1).await;
    assert_eq!(heard.totals(), [(Ending::Lapsed, 1, 10)]);
    service.settle_lease(&lapsed, Usage::tokens(10, 7)).await.unwrap();
    assert_eq!(heard.totals(), [(Ending::SettledLate, 0, 7)]);

    lease(&service).await;
    service.close().await.unwrap();
    assert_eq!(heard.totals(), [(Ending::Lapsed, 1, 10)]);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_settled_on_two_instances_is_told_by_one() {
    let store = Arc::new(MemoryStore::new());
    let holder = service_on(store.clone(), options(), RULES).await;
    let peer = service_on(store, options(), RULES).await;
    pass(2.0).await;
    let heard = [Heard::of(&holder), Heard::of(&peer)];
    for order in [[&holder, &peer], [&peer, &holder]] {
        let lease = lease(&holder).await;
        let settle = |service| Service::settle_lease(service, &lease, Usage::tokens(10, 5));
        let (first, second) = tokio::join!(settle(order[0]), settle(order[1]));
        assert_ne!(first.unwrap(), second.unwrap());
        pass(2.0).await;
        assert_eq!([heard[0].totals(), heard[1].totals()].concat(), [(Ending::Settled, 1, 15)]);
    }
    assert_eq!(used(&holder, Dimension::Tokens), [30]);
}

#[tokio::test(start_paused = true)]
async fn a_charge_that_an_outage_let_count_twice_is_told_as_refunded() {
    let store = Arc::new(FlakyStore::default());
    let service = service_on(store.clone(), options(), RULES).await;
    service.record_once("key", alice(), Usage::tokens(5, 0)).await.unwrap();
    store.go_down();
    pass(10.0).await;
    let heard = Heard::of(&service);
    service.record_once("key", alice(), Usage::tokens(5, 0)).await.unwrap();
    assert_eq!(heard.totals(), [(Ending::Recorded, 0, 5)]);
    store.come_back();
    pass(10.0).await;
    let events: Vec<_> = heard.events.try_iter().collect();
    assert!(matches!(&events[..], [Event::Refunded(charge)] if charge.usage.input_tokens == 5));
}

#[tokio::test(start_paused = true)]
async fn refusals_are_told_but_checks_and_mistakes_are_not() {
    let service = service(RULES).await;
    let heard = Heard::of(&service);
    let huge = request().tokens(2_000, 0);
    assert!(service.check(&huge).is_err());
    assert!(service.try_acquire(&path("/..").into()).is_err());
    assert!(service.try_acquire(&huge).is_err());
    assert!(service.acquire(&huge).await.is_err());
    assert!(service.admit_all(&[huge, huge]).await[0].is_err());
    let is_ours = |event| match event {
        Event::Refused(call) => call.subjects.get() == alice() && call.refusal.rule().is_some(),
        _ => false,
    };
    assert_eq!(heard.events.try_iter().map(is_ours).collect::<Vec<_>>(), [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn the_parts_of_one_request_are_told_as_one_call() {
    let service = service(RULES).await;
    let heard = Heard::of(&service);
    let parts = [path("/team"), alice(), Subjects::default().category("ai", "u:1")];
    service.admit_all(&parts.map(Request::new)).await;
    service.record_all(&parts.map(|part| (part, Usage::tokens(3, 4)))).unwrap();
    let [admitted, recorded] = heard.charges().try_into().unwrap();
    assert_eq!(admitted.subjects.get(), alice().category("ai", "u:1"));
    assert_eq!([admitted.usage.requests, recorded.usage.requests], [1, 0]);
    assert_eq!(recorded.usage, Usage::tokens(3, 4).costing(47_500));
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_call_the_service_until_its_subscription_is_dropped() {
    let service = service(RULES).await;
    let (sender, seen) = mpsc::channel();
    let own = service.clone();
    let subscription =
        service.subscribe(move |_| sender.send(used(&own, Dimension::Tokens)).unwrap());
    service.try_acquire(&request()).unwrap().settle(Usage::tokens(1, 1));
    lease(&service).await;
    pass(61.0).await;
    drop(subscription);
    service.record(alice(), Usage::tokens(1, 1)).unwrap();
    assert_eq!(seen.iter().collect::<Vec<_>>(), [[2], [12]]);
}

#[tokio::test(start_paused = true)]
async fn every_instance_tells_of_each_rule_that_comes_changes_or_goes() {
    let store = Arc::new(MemoryStore::new());
    let editor = service_on(store.clone(), options(), "[]").await;
    let peer = service_on(store, options(), "[]").await;
    let heard = [Heard::of(&editor), Heard::of(&peer)];
    for cap in [1, 2] {
        let rule = specs(&format!("[{{ period: day, max_requests: {cap} }}]"));
        editor.upsert_rules(rule).await.unwrap();
        pass(3.0).await;
    }
    editor.delete_rule(editor.rules()[0].id()).await.unwrap();
    pass(3.0).await;
    let caps = |event| match event {
        Event::RuleChanged(change) => {
            [change.before, change.after].map(|rule| rule?.spec().max_requests)
        }
        other => panic!("{other:?}"),
    };
    for heard in heard {
        let changes: Vec<_> = heard.events.try_iter().map(caps).collect();
        assert_eq!(changes, [[None, Some(1)], [Some(1), Some(2)], [Some(2), None]]);
    }
}
