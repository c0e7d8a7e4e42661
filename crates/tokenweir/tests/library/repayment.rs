//! How a rate is paid back for long answers, of which it held only a part.

use std::sync::Arc;

use tokenweir::store::MemoryStore;
use tokenweir::{Cause, Dimension, Reservation, Service, Usage};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::support::*;

const RATE: &str = "[{ period: minute, max_tokens: 400000 }]";

/// The output of ten minutes from a cold start, while agents make calls of 30,000 tokens.
async fn output_of_ten_minutes(instances: &[Service], agents: usize, call_seconds: f64) -> u64 {
    let end = Instant::now() + seconds(600.0);
    let mut running = JoinSet::new();
    for service in instances.iter().cycle().take(agents) {
        let service = service.clone();
        running.spawn(async move {
            let mut output = 0;
            while Instant::now() + seconds(call_seconds) < end {
                let mut call = match service.acquire(&tokens(0, 128_000)).await {
                    Ok(call) => call,
                    Err(refusal) => {
                        tokio::time::sleep(refusal.exceeded().unwrap().retry_after.unwrap()).await;
                        continue;
                    }
                };
                for third in 1..=3 {
                    pass(call_seconds / 3.0).await;
                    call.grow_hold(Usage::tokens(0, third * 10_000));
                }
                call.settle(Usage::tokens(0, 30_000));
                output += 30_000;
            }
            output
        });
    }
    running.join_all().await.into_iter().sum()
}

async fn instances(count: usize, rules: &str) -> Vec<Service> {
    let store = Arc::new(MemoryStore::new());
    let options = options();
    let mut instances = Vec::new();
    for _ in 0..count {
        instances.push(service_on(store.clone(), options.clone(), rules).await);
    }
    instances
}

fn begin(service: &Service, calls: usize) -> Vec<Reservation> {
    (0..calls).map(|_| service.try_acquire(&tokens(0, 128_000)).unwrap()).collect()
}

fn end(calls: Vec<Reservation>, output: u64) {
    calls.into_iter().for_each(|mut call| call.settle(Usage::tokens(0, output)));
}

#[tokio::test(start_paused = true)]
async fn long_answers_average_no_more_than_the_cap_from_a_cold_start() {
    let mut shares = Vec::new();
    for (count, cap, agents) in
        [(1, 400_000, 10), (1, 400_000, 30), (1, 400_000, 100), (1, 50_000, 20), (2, 200_000, 50)]
    {
        for call_seconds in [6.0, 120.0] {
            let rules = format!("[{{ period: minute, max_tokens: {cap} }}]");
            let instances = instances(count, &rules).await;
            let output = output_of_ten_minutes(&instances, agents, call_seconds).await;
            shares.push((count, cap, agents, call_seconds, output as f64 / f64::from(cap * 10)));
        }
    }
    println!("{shares:?}");
    for (.., call_seconds, share) in &shares {
        let least = if *call_seconds < 60.0 { 0.7 } else { 0.2 };
        assert!((least..=1.1).contains(share), "{shares:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_window_pays_one_cap_of_an_excess() {
    let service = service(RATE).await;
    end(begin(&service, 20), 50_000);
    let mut counts = Vec::new();
    for _ in 0..5 {
        counts.extend(used(&service, Dimension::Tokens));
        pass(60.0).await;
    }
    assert_eq!(counts, [1_000_000, 1_000_000, 600_000, 200_000, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_retry_time_is_when_enough_is_paid() {
    for window in ["sliding", "bucket"] {
        for (calls, input) in [(14, 1), (30, 1), (30, 390_000), (90, 150_000)] {
            let rules = format!("[{{ period: minute, max_tokens: 400000, window: {window} }}]");
            let service = service(&rules).await;
            pass(17.0).await;
            end(begin(&service, calls), 30_000);
            let call = tokens(input, 128_000);
            let wait = refusal(&service, call).retry_after.unwrap().as_secs_f64();
            pass(wait / 2.0).await;
            let rest = refusal(&service, call).retry_after.unwrap().as_secs_f64();
            assert!((rest - wait / 2.0).abs() < 0.002, "{window}, {calls}: {wait}, {rest}");
            pass(rest - 0.002).await;
            assert_eq!(refusal(&service, call).cause, Cause::Spent);
            pass(0.004).await;
            assert_eq!(passing(&service, call, 1), 1, "{window}, {calls}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_debt_outlives_the_instances_that_ran_it_up() {
    let store = Arc::new(MemoryStore::new());
    let options = options();
    let start = || service_on(store.clone(), options.clone(), RATE);
    let began = Instant::now();
    let instances = [start().await, start().await];
    pass(3.0).await;
    let mut calls = Vec::new();
    for service in instances.iter().cycle().take(80) {
        calls.push(service.acquire(&tokens(0, 128_000)).await.unwrap());
    }
    end(calls, 30_000);
    pass(3.0).await;
    for service in instances {
        service.close().await.unwrap();
    }
    pass(200.0).await;
    let next = start().await;
    tokio::time::sleep_until(began + seconds(240.0)).await;
    assert_eq!(used(&next, Dimension::Tokens), [1_200_000]);
    assert_eq!(retry_seconds(&next, tokens(1, 0)), 121);
}

#[tokio::test(start_paused = true)]
async fn leases_that_a_peer_settles_are_paid_for_too() {
    let [holder, peer] = instances(2, RATE).await.try_into().unwrap();
    pass(3.0).await;
    let mut leases = Vec::new();
    for _ in 0..80 {
        let call = holder.acquire(&tokens(0, 128_000)).await.unwrap();
        leases.extend(holder.lease(call, path("/"), seconds(60.0)).unwrap());
    }
    for lease in leases {
        let lease = peer.find_lease(&lease).unwrap();
        peer.settle_lease(&lease, Usage::tokens(0, 30_000)).await.unwrap();
    }
    pass(240.0).await;
    for service in [holder, peer] {
        assert!(refusal(&service, tokens(1, 0)).observed > 1_100_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_clears_a_debt() {
    let service = service(RATE).await;
    end(begin(&service, 90), 30_000);
    pass(200.0).await;
    service.reset_rule(refusal(&service, tokens(1, 0)).rule.id()).await.unwrap();
    assert_eq!(used(&service, Dimension::Tokens), [0]);
}

#[tokio::test(start_paused = true)]
async fn lowering_a_cap_makes_no_debt_of_what_fitted() {
    let service = service(RATE).await;
    let calls = begin(&service, 10);
    service.replace_config_rules(specs("[{ period: minute, max_tokens: 5000 }]")).await.unwrap();
    end(calls, 30_000);
    pass(120.0).await;
    assert_eq!(used(&service, Dimension::Tokens), [0]);
}
