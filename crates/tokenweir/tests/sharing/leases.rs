//! Reservations that are settled and renewed through any instance.

use std::sync::mpsc;
use std::time::Duration;

use tokenweir::events::Event;
use tokenweir::{Dimension, Period, RuleSpec, Subjects, Usage};

use crate::link::Cut;
use crate::world::{Instance, World, pass, request};

async fn three() -> [Instance; 3] {
    World::with([RuleSpec::user_path("/a").per(Period::HOUR).max_tokens(1_000)]).await.1
}

async fn lease(instance: &Instance, seconds: u64) -> String {
    let call = request("/a").tokens(100, 700);
    let reservation = instance.acquire(&call).await.unwrap();
    instance.lease(reservation, call.subjects, Duration::from_secs(seconds)).unwrap().unwrap()
}

async fn settle(instance: &Instance, token: &str, output: u64) {
    let lease = instance.find_lease(token).unwrap();
    instance.settle_lease(&lease, Usage::tokens(100, output)).await.unwrap();
}

async fn renew(instance: &Instance, token: &str, seconds: u64) -> bool {
    instance
        .renew_lease(&instance.find_lease(token).unwrap(), Duration::from_secs(seconds))
        .await
        .unwrap()
}

#[track_caller]
fn assert_all(instances: &[Instance], used: u64, held: u64) {
    for instance in instances {
        let status = instance.counter("/a");
        assert_eq!((status.used[Dimension::Tokens], status.held[Dimension::Tokens]), (used, held));
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_settle_counts_wherever_it_and_its_repeats_arrive() {
    for order in [[0, 1, 2], [1, 0, 2], [1, 1, 0], [2, 1, 1]] {
        let instances = three().await;
        let token = lease(&instances[0], 600).await;
        for (output, at) in [50, 60, 70].into_iter().zip(order) {
            settle(&instances[at], &token, output).await;
        }
        pass(3.0).await;
        assert_all(&instances, 150, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn settles_that_race_during_an_outage_count_once_afterwards() {
    let instances = three().await;
    let token = lease(&instances[0], 600).await;
    for instance in &instances {
        instance.link.cut(Cut::Refusing);
        settle(instance, &token, 50).await;
    }
    for instance in instances.iter().rev() {
        instance.link.cut(Cut::No);
        pass(1.0).await;
    }
    pass(3.0).await;
    assert_all(&instances, 150, 0);
}

#[tokio::test(start_paused = true)]
async fn a_settle_counts_once_whether_the_holder_dies_before_it_or_after() {
    for settles_first in [false, true] {
        let [holder, others @ ..] = three().await;
        let token = lease(&holder, 600).await;
        if settles_first {
            settle(&holder, &token, 50).await;
        }
        holder.crash();
        settle(&others[0], &token, 50).await;
        settle(&others[1], &token, 50).await;
        pass(6.5).await;
        assert_all(&others, 150, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_settle_elsewhere_adds_what_goes_beyond_the_estimate_once() {
    let instances = three().await;
    let token = lease(&instances[0], 5).await;
    pass(9.0).await;
    assert_all(&instances, 100, 0);
    settle(&instances[1], &token, 100).await;
    settle(&instances[2], &token, 100).await;
    pass(2.0).await;
    assert_all(&instances, 200, 0);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_elsewhere_keeps_the_hold_until_the_lease_is_settled() {
    let instances = three().await;
    let token = lease(&instances[0], 5).await;
    pass(4.9).await;
    assert!(renew(&instances[1], &token, 30).await);
    pass(20.0).await;
    assert_all(&instances, 0, 800);
    settle(&instances[2], &token, 1).await;
    for instance in &instances {
        assert!(!renew(instance, &token, 30).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_was_renewed_for_hours_is_still_settled_once() {
    let (_, instances) =
        World::with::<2>([RuleSpec::user_path("/a").per(Period::DAY).max_tokens(1_000)]).await;
    let token = lease(&instances[0], 5).await;
    assert!(renew(&instances[0], &token, 4_000).await);
    pass(3_700.0).await;
    settle(&instances[1], &token, 50).await;
    settle(&instances[1], &token, 50).await;
    pass(3.0).await;
    assert_all(&instances, 150, 0);
}

#[tokio::test(start_paused = true)]
async fn a_record_with_an_idempotency_key_counts_once_across_instances() {
    let instances = three().await;
    for (instance, key) in instances.iter().zip(["k", "k", "other"]) {
        instance.record_once(key, Subjects::user_path("/a"), Usage::tokens(7, 0)).await.unwrap();
    }
    pass(2.0).await;
    assert_all(&instances, 14, 0);
}

#[tokio::test(start_paused = true)]
async fn a_record_with_a_key_limits_during_an_outage_and_still_counts_once() {
    let instances = three().await;
    let record = async |instance: &Instance, key| {
        instance.record_once(key, Subjects::user_path("/a"), Usage::tokens(7, 0)).await.unwrap()
    };
    record(&instances[1], "before").await;
    pass(1.1).await;
    instances[0].link.cut(Cut::Refusing);
    pass(1.1).await;
    record(&instances[0], "during").await;
    record(&instances[0], "during").await;
    assert_eq!(instances[0].tokens("/a"), 14);
    record(&instances[0], "before").await;
    instances[0].link.cut(Cut::No);
    pass(3.0).await;
    assert_all(&instances, 14, 0);
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_stops_tells_only_of_leases_that_no_peer_has_settled() {
    let [holder, other, _] = three().await;
    let (sender, charges) = mpsc::channel();
    let _subscription = holder.subscribe(move |event| {
        if let Event::Charged(charge) = event {
            sender.send(charge.usage.input_tokens).unwrap();
        }
    });
    let token = lease(&holder, 600).await;
    let call = request("/a").tokens(7, 0);
    let unsettled = holder.acquire(&call).await.unwrap();
    holder.lease(unsettled, call.subjects, Duration::from_secs(600)).unwrap();
    settle(&other, &token, 50).await;
    assert_eq!(holder.counter("/a").held[Dimension::Tokens], 807, "it has not heard yet");
    holder.close().await.unwrap();
    assert_eq!(Vec::from_iter(charges.try_iter()), [7]);
}

#[tokio::test(start_paused = true)]
async fn a_closed_instance_sends_a_settle_elsewhere() {
    let [closed, others @ ..] = three().await;
    let token = lease(&closed, 600).await;
    closed.close().await.unwrap();
    assert!(
        closed
            .settle_lease(&closed.find_lease(&token).unwrap(), Usage::tokens(100, 50))
            .await
            .is_err()
    );
    settle(&others[0], &token, 50).await;
    pass(2.0).await;
    assert_all(&others, 150, 0);
}

#[tokio::test(start_paused = true)]
async fn an_unserved_call_is_given_back_to_budgets_once_through_any_instance() {
    let requests = |period| RuleSpec::user_path("/a").per(period).max_requests(9);
    // With a cap on tokens the lease is open on its instance, and without one it is open nowhere.
    for budget in [requests(Period::Month), requests(Period::Month).max_tokens(9_000)] {
        for (order, seconds) in [([0, 1], 600), ([1, 0], 600), ([1, 1], 600), ([1, 0], 1)] {
            let rate = requests(Period::MINUTE);
            let (world, instances) = World::with::<2>([budget.clone(), rate]).await;
            world.next_window(60).await;
            let (sender, events) = mpsc::channel();
            let _subscriptions = instances.each_ref().map(|instance| {
                let sender = sender.clone();
                instance.subscribe(move |event| _ = sender.send(event.clone()))
            });
            let served = lease(&instances[0], 600).await;
            let unserved = lease(&instances[0], seconds).await;
            settle(&instances[0], &served, 0).await;
            pass(if seconds == 1 { 5.0 } else { 0.0 }).await;
            for (token, at) in [(&unserved, order[0]), (&unserved, order[1]), (&served, 1)] {
                let lease = instances[at].find_lease(token).unwrap();
                instances[at].release_lease_unserved(&lease).await.unwrap();
                pass(2.0).await;
            }
            for instance in &instances {
                let statuses = instance.statuses_for(Subjects::user_path("/a")).unwrap();
                for status in statuses {
                    let expected = if status.rule.period() == Some(Period::Month) { 1 } else { 2 };
                    assert_eq!(status.used[Dimension::Requests], expected, "{order:?} {status:?}");
                    assert_eq!(status.held[Dimension::Tokens], 0);
                }
            }
            let told = events.try_iter().map(|event| match event {
                Event::Charged(charge) => charge.usage.requests as i64,
                Event::Refunded(charge) => -(charge.usage.requests as i64),
                _ => 0,
            });
            assert_eq!(told.sum::<i64>(), 1, "{order:?} after {seconds} s");
        }
    }
}
