//! The decision API behind a load balancer.

use std::time::Instant;

use serde_json::{Value, json};

use crate::common::{Client, Reply, Server, eventually};
use crate::fleet::{Fleet, acquire, count_at_once};
use crate::store::Store;

/// Asks for a hold of 100 tokens, 30 of them input, until there is an answer other than "wait".
async fn reserve(client: &Client, path: &str, lease_seconds: u64) -> Value {
    let request = json!({
        "user_path": path, "input_tokens": 30, "max_output_tokens": 70,
        "lease_seconds": lease_seconds, "max_wait_seconds": 30,
    });
    acquire(client, request).await.expect("there is room")
}

/// Reports 50 tokens.
async fn settle(client: &Client, reservation: &Value) -> Reply {
    client
        .post(
            "settle",
            json!({ "reservation": reservation, "input_tokens": 30, "output_tokens": 20 }),
        )
        .await
}

async fn renew(client: &Client, reservation: &Value) -> Reply {
    client.post("renew", json!({ "reservation": reservation, "lease_seconds": 600 })).await
}

async fn a_reservation_may_end_on_any_instance(store: Store) {
    let rules = json!([
        { "user_path": "/tokens", "per_child": true, "period": "day", "max_tokens": 100_000 },
        { "user_path": "/slots", "per_child": true, "period": "concurrent", "max_requests": 4 },
    ]);
    let mut fleet = Fleet::start(&store, 4, rules);
    a_settle_counts_once_wherever_it_goes(&fleet, &store).await;
    a_renewal_reaches_the_holder(&fleet).await;
    a_freed_slot_goes_to_exactly_one_request(&fleet, &store).await;
    an_id_that_was_not_issued_is_unknown(&fleet).await;
    the_death_of_the_holder_loses_no_slot_and_doubles_no_charge(&mut fleet, &store).await;
}
on_every_store!(a_reservation_may_end_on_any_instance);

async fn a_settle_counts_once_wherever_it_goes(fleet: &Fleet, store: &Store) {
    let path = "/tokens/settled";
    let first = reserve(fleet.client(0), path, 600).await;
    fleet.agree(path, "tokens_held", 100).await;
    let began = Instant::now();
    settle(fleet.client(1), &first).await.ok();
    fleet.agree(path, "tokens_held", 0).await;
    fleet.agree(path, "in_flight", 0).await;
    println!("| {store} | settled elsewhere, free everywhere | {:.2?} |", began.elapsed());
    for client in fleet.clients() {
        settle(client, &first).await.ok();
    }
    for holder in 0..20 {
        let raced = reserve(fleet.client(holder), path, 600).await;
        assert_eq!(
            count_at_once(8, async |turn| settle(fleet.client(turn), &raced).await.status == 200)
                .await,
            8
        );
    }
    fleet.agree(path, "tokens_held", 0).await;
    fleet.agree(path, "tokens_used", 21 * 50).await;
}

async fn a_renewal_reaches_the_holder(fleet: &Fleet) {
    let trial = async |name: &str| {
        let (renewed_path, lapsed_path) =
            (format!("/tokens/{name}"), format!("/tokens/{name}-lapsed"));
        let renewed = reserve(fleet.client(0), &renewed_path, 2).await;
        let lapsed = reserve(fleet.client(0), &lapsed_path, 2).await;
        let in_time = renew(fleet.client(1), &renewed).await.status;
        fleet.agree(&lapsed_path, "tokens_used", 30).await;
        let held =
            fleet.client(0).status(&format!("user_path={renewed_path}")).await["tokens_held"]
                .take();
        let too_late = renew(fleet.client(2), &lapsed).await.status;

        for client in fleet.clients() {
            settle(client, &lapsed).await.ok();
        }
        fleet.agree(&lapsed_path, "tokens_used", 50).await;
        settle(fleet.client(2), &renewed).await.ok();
        let after_settling = renew(fleet.client(3), &renewed).await.status;
        (held, [in_time, too_late, after_settling])
    };
    if let Ok(outcome) = fleet.undisturbed(trial).await {
        assert_eq!(outcome, (json!(100), [200, 404, 404]));
    }
}

async fn a_freed_slot_goes_to_exactly_one_request(fleet: &Fleet, store: &Store) {
    let trial = async |name: &str| {
        let path = format!("/slots/{name}");
        let ask = async |turn| acquire(fleet.client(turn), json!({ "user_path": path })).await;
        let held = [ask(0).await, ask(0).await, ask(0).await, ask(0).await];
        let while_full = fleet.burst(&path, 10, |_| 1).await;
        let began = Instant::now();
        fleet.client(0).post("settle", json!({ "reservation": held[0] })).await.ok();
        eventually("the slot is free", async || while_full > 0 || ask(1).await.is_some()).await;
        let took = began.elapsed();
        (
            [held.iter().flatten().count(), while_full, fleet.burst(&path, 10, |turn| turn).await],
            took,
        )
    };
    let Ok((admitted, took)) = fleet.undisturbed(trial).await else { return };
    assert_eq!(admitted, [4, 0, 0]);
    println!("| {store} | slot freed, taken on another instance | {took:.2?} |");
}

async fn an_id_that_was_not_issued_is_unknown(fleet: &Fleet) {
    let path = "/tokens/guarded";
    let real = reserve(fleet.client(0), path, 600).await;
    let real = real.as_str().unwrap();
    let stranger =
        Server::start("store: memory\nrules: [{ user_path: /, period: day, max_tokens: 1000 }]");
    let foreign = reserve(&stranger.admin, path, 600).await;
    let altered = (0..real.len()).step_by(5).map(|at| {
        let other = if &real[at..=at] == "A" { "B" } else { "A" };
        json!([&real[..at], other, &real[at + 1..]].concat())
    });
    let made_up =
        [json!("1"), json!(real[..real.len() - 4]), json!(format!("{real}AAAA")), foreign];
    for (turn, id) in altered.chain(made_up).enumerate() {
        settle(fleet.client(turn), &id).await.error(404);
        renew(fleet.client(turn), &id).await.error(404);
    }
    fleet.agree(path, "tokens_held", 100).await;
    fleet.agree(path, "tokens_used", 0).await;
}

async fn the_death_of_the_holder_loses_no_slot_and_doubles_no_charge(
    fleet: &mut Fleet,
    store: &Store,
) {
    let (slots, tokens) = ("/slots/orphaned", "/tokens/orphaned");
    fleet.recover().await;
    let settled = reserve(fleet.client(0), tokens, 600).await;
    let open = reserve(fleet.client(0), tokens, 600).await;
    reserve(fleet.client(0), slots, 600).await;
    settle(fleet.client(0), &settled).await.ok();
    fleet.agree(tokens, "tokens_used", 50).await;
    fleet.agree(slots, "in_flight", 1).await;

    let began = Instant::now();
    fleet.servers.remove(0).kill();
    for client in fleet.clients() {
        settle(client, &settled).await.ok();
        settle(client, &open).await.ok();
    }
    fleet.agree(slots, "in_flight", 0).await;
    fleet.agree(tokens, "tokens_held", 0).await;
    println!("| {store} | holder killed, free everywhere | {:.2?} |", began.elapsed());
    fleet.agree(tokens, "tokens_used", 100).await;
}
