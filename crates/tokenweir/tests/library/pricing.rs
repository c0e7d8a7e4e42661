//! Every call that has a price is priced, and a cost rule never takes tokens to be free.

use std::time::Duration;

use tokenweir::pricing::{Bill, Price, Prices, Report};
use tokenweir::{
    Dimension, Refusal, Request, Service, Subjects, Usage, UsageEntry, UsageLogger, UsageTap,
};

use crate::support::*;

const BUDGET: &str = "[{ period: month, max_cost: 5 }]";
const MINUTE: Duration = Duration::from_secs(60);
/// What a thousand tokens in and a hundred out cost on `gpt-4o`, at $2.50 and $10 a million.
const CALL: u64 = 3_500_000;
/// The same at the last resort of $15 and $75.
const UNPRICED_CALL: u64 = 22_500_000;

fn gpt() -> Subjects<'static> {
    path("/team/alice").provider("openai").model("gpt-4o")
}

fn call() -> Usage {
    Usage::tokens(1_000, 100)
}

fn cost(service: &Service) -> u64 {
    used(service, Dimension::Cost)[0]
}

fn held(service: &Service) -> u64 {
    service.statuses()[0].held[Dimension::Cost]
}

#[tokio::test(start_paused = true)]
async fn a_cost_rule_binds_requests_that_tell_only_tokens() {
    let service = service(BUDGET).await;
    let request = Request::new(gpt()).tokens(400_000, 100_000);
    let mut admitted = 0;
    for _ in 0..9 {
        if let Ok(mut reservation) = service.acquire(&request).await {
            assert_eq!(held(&service), 2_000_000_000);
            reservation.settle(Usage::tokens(400_000, 100_000));
            admitted += 1;
        }
    }
    assert_eq!((admitted, cost(&service)), (3, 6_000_000_000));
    assert!(service.check(&request).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_cost_cap_that_is_added_later_finds_what_was_spent() {
    let service = service("[{ period: month, max_tokens: 9000000 }]").await;
    service.try_acquire(&gpt().into()).unwrap().settle(Usage::tokens(1_000_000, 1_000_000));
    let capped = specs("[{ period: month, max_tokens: 9000000, max_cost: 5 }]");
    service.replace_config_rules(capped).await.unwrap();
    assert_eq!(refusal(&service, gpt()).observed, 12_500_000_000);
}

#[tokio::test(start_paused = true)]
async fn every_way_of_charging_prices_tokens() {
    let service = service(BUDGET).await;
    let request = Request::new(gpt()).tokens(1_000, 100);
    let mut before = 0;
    let mut charged = || {
        let added = cost(&service) as i64 - before;
        before += added;
        added
    };
    let whole = CALL as i64;

    drop(service.try_acquire(&request).unwrap());
    assert_eq!(charged(), 2_500_000, "a drop");
    service.record(gpt(), call()).unwrap();
    assert_eq!(charged(), whole, "record");
    service.refund(gpt(), call()).unwrap();
    assert_eq!(charged(), -whole, "refund");
    service.record_all(&[(gpt(), call())]).unwrap();
    assert_eq!(charged(), whole, "record_all");
    service.refund_all(&[(gpt(), call())]).unwrap();
    assert_eq!(charged(), -whole, "refund_all");
    assert!(service.record_once("key", gpt(), call()).await.unwrap());
    assert_eq!(charged(), whole, "record_once");

    let mut session = service.try_acquire(&gpt().into()).unwrap();
    session.grow_hold(call());
    assert_eq!(held(&service), CALL);
    session.record(call()).unwrap();
    assert_eq!(charged(), whole, "a part of a session");
    session.release();

    let lease = |lasts| {
        let text = service.lease(service.try_acquire(&request).unwrap(), gpt(), lasts);
        service.find_lease(&text.unwrap().unwrap()).unwrap()
    };
    assert!(service.settle_lease(&lease(MINUTE), call()).await.unwrap());
    assert_eq!(charged(), whole, "a lease");
    let lapsed = lease(MINUTE);
    pass(61.0).await;
    assert_eq!(charged(), 2_500_000, "a lapse");
    assert!(service.settle_lease(&lapsed, call()).await.unwrap());
    assert_eq!(charged(), 1_000_000, "a late settle");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_switches_targets_is_priced_by_the_last() {
    let service = service(BUDGET).await;
    let mini = Request::new(gpt().model("gpt-4o-mini")).tokens(1_000, 100);
    let mut reservation = service.try_acquire(&mini).unwrap();
    reservation.switch_to(&Request::new(gpt()).tokens(1_000, 100)).await.unwrap();
    assert_eq!(held(&service), CALL);
    let unpriced = reservation.switch_to(&gpt().model("mystery").into()).await;
    assert!(matches!(unpriced, Err(Refusal::Unpriced(_))));
    reservation.settle(call());
    assert_eq!(cost(&service), CALL);
}

#[tokio::test(start_paused = true)]
async fn tokens_with_no_price_are_refused_only_under_a_cost_rule() {
    let service = service(
        "[{ user_path: /team, period: month, max_cost: 5 },
          { user_path: /trial, period: month, max_cost: 5, shadow: true }]",
    )
    .await;
    for model in ["", "mystery"] {
        let subjects = path("/team").model(model);
        let request = Request::new(subjects).tokens(10, 0);
        assert!(matches!(service.try_acquire(&request), Err(Refusal::Unpriced(_))));
        let Err(Refusal::Unpriced(unpriced)) = service.check(&request) else { panic!("priced") };
        assert_eq!(unpriced.model, request.subjects.model);
        assert!(unpriced.to_string().contains(request.subjects.model), "{unpriced}");
        assert!(matches!(service.admit_all(&[request]).await[0], Err(Refusal::Unpriced(_))));
        assert_eq!(service.try_priced(subjects, call()).unwrap_err().field, "cost");

        let elsewhere = path("/trial").model(model);
        service.try_acquire(&Request::new(elsewhere).tokens(10, 0)).unwrap().settle(call());
        service.record(elsewhere, call()).unwrap();
    }
    assert_eq!(used(&service, Dimension::Tokens), [0, 4_400]);
    assert_eq!(used(&service, Dimension::Cost), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stated_cost_wins_even_if_it_is_zero() {
    let service = service(BUDGET).await;
    let mut reservation =
        service.try_acquire(&Request::new(gpt()).cost(0, 0).tokens(9, 9)).unwrap();
    assert_eq!(held(&service), 0);
    reservation.settle(call().costing(0));
    service.try_acquire(&tokens(9, 9).cost(0, 0)).unwrap().settle(call());
    service.record(path("/"), call().costing(0)).unwrap();
    assert_eq!(cost(&service), 0);
    service.try_acquire(&path("/").into()).unwrap().settle(call().costing(7));
    assert_eq!(cost(&service), 7);
}

#[tokio::test(start_paused = true)]
async fn tokens_take_the_rates_of_the_cost_that_was_stated_for_their_estimate() {
    for (request, expected) in [
        (tokens(500, 1_000).cost(1_000, 8_000), 2_000 + 800),
        (tokens(500, 0).cost(1_000, 0), 2_200),
        (tokens(500, 600).cost(0, 3_300), 3_300),
        (tokens(0, 0).cost(40, 2), 42),
    ] {
        let service = service(BUDGET).await;
        service.try_acquire(&request).unwrap().settle(call());
        assert_eq!(cost(&service), expected, "{request:?}");
    }
}

struct Entry;
struct NoLog;

impl UsageEntry for Entry {
    fn subjects(&self) -> Subjects<'_> {
        path("/")
    }

    fn usage(&self) -> Usage {
        call()
    }
}

impl UsageLogger for NoLog {
    type Entry = Entry;

    fn write(&self, _: Entry) {}
}

#[tokio::test(start_paused = true)]
async fn tokens_that_are_too_late_to_refuse_cost_the_last_resort() {
    let service = service(BUDGET).await;
    service.try_acquire(&path("/").into()).unwrap().settle(call());
    assert_eq!(cost(&service), UNPRICED_CALL);
    UsageTap::new(NoLog, service.clone()).write(Entry);
    assert_eq!(cost(&service), 2 * UNPRICED_CALL);
    service.record_all(&[(path("/").model("mystery"), call())]).unwrap();
    service.record_once("key", path("/"), call()).await.unwrap();
    assert_eq!(cost(&service), 4 * UNPRICED_CALL);
}

#[tokio::test(start_paused = true)]
async fn a_lease_with_no_model_is_priced_by_the_one_that_its_bill_names() {
    let service = service(BUDGET).await;
    let reservation = service.try_acquire(&path("/").into()).unwrap();
    let text = service.lease(reservation, path("/"), MINUTE).unwrap().unwrap();
    let lease = service.find_lease(&text).unwrap();
    let refused = service.try_priced(lease.subjects(), call()).unwrap_err();
    assert_eq!(
        refused.to_string(),
        "cost: is needed, since a cost limit applies and no model is named"
    );
    assert!(service.settle_lease(&lease, Bill::from(call()).model("gpt-4o")).await.unwrap());
    assert_eq!(cost(&service), CALL);
}

#[tokio::test(start_paused = true)]
async fn each_service_prices_by_the_prices_that_it_was_last_given() {
    let ours = service(BUDGET).await;
    let other = service(BUDGET).await;
    for dollars in [1, 2] {
        let mut prices = Prices::default();
        prices.add_override("gpt-4o", Price::new(dollars as f64, 0.0)).unwrap();
        prices.set_fallback(Price::new(0.0, dollars as f64)).unwrap();
        ours.set_prices(prices);
        assert_eq!(ours.price(gpt(), call()).cost, dollars * 1_000_000);
        assert_eq!(ours.price(path("/"), call()).cost, dollars * 100_000);
        assert_eq!(other.price(gpt(), call()).cost, CALL);
    }
}

#[tokio::test(start_paused = true)]
async fn prices_follow_the_date_the_length_the_tier_and_the_model_that_served() {
    let table = r#"[{"id": "acme", "name": "Acme", "api_pattern": "acme", "models": [
        {"id": "small", "match": {"equals": "small"}, "prices": {"input_mtok": 0.5}},
        {"id": "big", "match": {"equals": "big"},
         "price_variants": [{"when": {"service_tier": "flex"}, "prices": {"input_mtok": 0.25}}],
         "prices": [
            {"prices": {"input_mtok": {"base": 1, "tiers": [{"start": 1000, "price": 2}]}}},
            {"constraint": {"start_date": "2027-01-05"}, "prices": {"input_mtok": 3}}]}]}]"#;
    let mut prices = Prices::default();
    prices.load_table(table).unwrap();
    let service = service("[]").await;
    service.set_prices(prices);
    let big = path("/").model("acme/big");
    let cost_of = |tokens| service.price(big, Usage::tokens(tokens, 0)).cost;
    assert_eq!([1, 1_000, 1_001].map(cost_of), [1_000, 1_000_000, 2_002_000]);

    let plain = || Report::from(tokenweir_usage::Usage::new(100, 0));
    let flex = Report { service_tier: Some("flex".into()), ..plain() };
    let served = Report { model: Some("small".into()), ..plain() };
    let costs = [plain(), flex, served].map(|report| service.price(big, &report).cost);
    assert_eq!(costs, [100_000, 25_000, 50_000]);

    tokio::time::advance(Duration::from_secs(86_399)).await;
    assert_eq!(cost_of(1), 1_000);
    pass(1.0).await;
    assert_eq!(cost_of(1), 3_000);
}

#[tokio::test(start_paused = true)]
async fn a_cost_that_the_answer_states_goes_before_all_but_your_own() {
    let service = service("[]").await;
    let mut prices = Prices::default();
    prices.add_override("own", Price::new(1.0, 0.0)).unwrap();
    service.set_prices(prices);
    let report = Report { stated_cost: Some(77), ..tokenweir_usage::Usage::new(100, 0).into() };
    for (model, cost) in
        [("gpt-4o", 77), ("gpt-19", 77), ("stranger", 77), ("", 77), ("own", 100_000)]
    {
        let subjects = path("/").model(model);
        assert_eq!(service.price(subjects, &report).cost, cost, "{model}");
        assert_eq!(service.try_acquire(&subjects.into()).unwrap().price(&report).cost, cost);
    }
    assert_eq!(service.price_guesses(), []);
}

#[tokio::test(start_paused = true)]
async fn a_guess_is_marked_however_its_call_ends_and_listed_until_there_is_a_price() {
    let service = service(BUDGET).await;
    let (sender, marks) = std::sync::mpsc::channel();
    let _subscription = service.subscribe(move |event| {
        if let tokenweir::events::Event::Charged(charge) = event {
            sender.send(charge.is_price_guessed).unwrap();
        }
    });
    let new = gpt().model("gpt-19-mini");
    let request = Request::new(new).tokens(1_000, 100);
    service.try_acquire(&request).unwrap().settle(call());
    assert!(cost(&service) > 0);
    drop(service.try_acquire(&request).unwrap());
    service.record(new, call()).unwrap();
    service.record(new, call().costing(1)).unwrap();
    service.record(gpt(), call()).unwrap();
    assert_eq!(Vec::from_iter(marks.try_iter()), [true, true, true, false, false]);

    let guessed = || Vec::from_iter(service.price_guesses().into_iter().map(|guess| guess.model));
    service.set_prices(Prices::default());
    assert_eq!(guessed(), ["gpt-19-mini"]);
    let mut prices = Prices::default();
    prices.add_override("gpt-19*", Price::new(1.0, 1.0)).unwrap();
    service.set_prices(prices);
    assert!(guessed().is_empty());
}

#[tokio::test(start_paused = true)]
async fn only_a_model_whose_every_rate_is_zero_passes_a_spent_budget() {
    let service = service(BUDGET).await;
    let mut prices = Prices::default();
    prices.add_override("house", Price::new(0.0, 0.0)).unwrap();
    prices.add_override("sells-output", Price::new(0.0, 1.0)).unwrap();
    service.set_prices(prices);
    service.record(gpt(), Usage::default().costing(6_000_000_000)).unwrap();
    for (model, passes) in [
        ("house", true),
        ("omni-moderation-latest", true),
        ("sells-output", false),
        ("whisper-1", false),
        ("tts-1", false),
    ] {
        let request = Request::new(gpt().model(model)).tokens(100, 0);
        match service.try_acquire(&request) {
            Ok(_) => assert!(passes, "{model}"),
            Err(refusal) => assert!(!passes && refusal.exceeded().is_some(), "{model}: {refusal}"),
        }
    }
}
