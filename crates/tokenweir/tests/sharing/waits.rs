//! How long a request waits for the store.

use std::time::Duration;

use fastrand::Rng;
use tokenweir::{Policy, Tolerance};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::world::*;

async fn waits_of_a_caller(instance: Instance, seed: u64, longest_pause: u64) -> Vec<Duration> {
    let mut random = Rng::with_seed(seed);
    let mut waits = Vec::new();
    for _ in 0..25 {
        sleep(ms(random.u64(..=longest_pause))).await;
        let began = Instant::now();
        assert_eq!(instance.ask("/a", 1).await, 1);
        waits.push(began.elapsed());
    }
    waits
}

#[tokio::test(start_paused = true)]
async fn a_request_with_no_slack_waits_little_more_than_one_round_trip() {
    let exact = Policy { tolerance: Tolerance::percent(0), ..Policy::default() };
    for (round_trip, callers, longest_pause) in [(6, 4, 0), (6, 32, 9), (30, 4, 0), (30, 64, 50)] {
        let (_world, instances) = World::with_policy::<4>(exact, [hourly(100_000)]).await;
        instances.iter().for_each(|it| it.link.faults.lock().round_trip = Some(ms(round_trip)));
        let callers = (0..callers).zip(instances.iter().cycle());
        let callers = callers.map(|(seed, it)| waits_of_a_caller(it.clone(), seed, longest_pause));
        let mut waits = JoinSet::from_iter(callers).join_all().await.concat();
        waits.sort();
        let median = waits[waits.len() / 2];
        assert!(median <= ms(round_trip * 5 / 4), "{median:?} at {round_trip} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn steady_traffic_stops_waiting_after_a_burst_although_its_syncs_overlap() {
    let (_world, instances) = World::with::<2>([hourly(20_000)]).await;
    instances.iter().for_each(|it| it.link.faults.lock().round_trip = Some(ms(30)));
    let mut calls = JoinSet::new();
    let mut ask = |count| {
        for instance in std::iter::repeat_n(instances[0].clone(), count) {
            calls.spawn(async move { instance.ask("/a", 1).await });
        }
    };
    ask(1_500);
    for _ in 0..500 {
        sleep(ms(1)).await;
        ask(4);
    }
    assert_eq!(calls.join_all().await.into_iter().sum::<usize>(), 3_500);
    let waited = instances[0].stats().waited_for_store;
    assert!((500..700).contains(&waited), "{waited}");
}
