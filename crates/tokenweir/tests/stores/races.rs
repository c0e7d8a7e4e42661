//! What the trait promises to calls that run at the same time.

use std::sync::Arc;
use std::time::Duration;

use tokenweir::store::{Row, Store};
use tokio::task::JoinSet;

use crate::support::*;

/// Runs `count` calls at once, on each instance in turn.
async fn race<T, F>(pair: &Pair, count: u64, call: impl Fn(Arc<dyn Store>, u64) -> F) -> Vec<T>
where
    T: Send + 'static,
    F: Future<Output = T> + Send + 'static,
{
    let stores = [&pair.0, &pair.1].into_iter().cycle();
    let calls = (0..count).zip(stores).map(|(racer, store)| call(store.clone(), racer));
    calls.collect::<JoinSet<_>>().join_all().await
}

pub async fn instances_may_start_together(url: &str) {
    let starts = (1..=6).map(|writer| {
        let url = url.to_owned();
        async move { save(&open(&url).await, &[row("x", writer, 1)]).await }
    });
    starts.collect::<JoinSet<_>>().join_all().await;
    assert_eq!(read(&open(url).await, &[counter("x")]).await.len(), 6);
}

pub async fn racing_exchanges_never_both_miss_each_other(pair: Pair) {
    for round in 1..=200 {
        let seen = race(&pair, 2, |store, writer| async move {
            store.exchange(&[row(round, writer, round)], &[counter(round)]).await.unwrap().len()
        })
        .await;
        assert!(seen.contains(&2) && !seen.contains(&0), "round {round} saw {seen:?}");
    }
}

/// The batches come in opposite orders, which invites a deadlock too.
pub async fn the_greatest_seq_wins_a_race(pair: Pair) {
    for writer in 1..=5 {
        let batch = move |racer| (1..=100).map(move |key| row(key, writer, racer * 100 + key));
        race(&pair, 4, |store, racer| async move {
            let mut rows: Vec<_> = batch(racer).collect();
            if racer % 2 == 1 {
                rows.reverse();
            }
            save(&store, &rows).await;
        })
        .await;
        assert_eq!(pair.0.rows_after(writer, 0, 999).await.unwrap(), batch(3).collect::<Vec<_>>());
    }
}

pub async fn one_racing_append_wins(pair: Pair) {
    let mut winners = Vec::new();
    for round in 0..15 {
        let outcomes = race(&pair, 6, |store, racer| async move {
            let entry = entry(round * 2 + 1 + racer / 3, racer);
            store.append(&entry).await.unwrap().then_some(entry)
        });
        winners.extend(outcomes.await.into_iter().flatten());
        winners.sort_by_key(|entry| entry.head.revision);
        assert_eq!(winners.last().unwrap().head.revision, round * 2 + 2);
    }
    assert!(winners.is_sorted_by(|a, b| a.head.revision < b.head.revision));
    assert_eq!(pair.0.log_after(0).await.unwrap(), winners);
}

/// Every third entry stands for a snapshot, below which the log is then trimmed.
pub async fn a_reader_never_finds_a_hole_in_the_log(Pair(a, b): Pair) {
    a.append(&entry(3, 1)).await.unwrap();
    let writer = tokio::spawn(async move {
        for revision in 4..=45 {
            assert!(a.append(&entry(revision, 1)).await.unwrap());
            a.trim_log(revision / 3 * 3).await.unwrap();
        }
    });
    while !writer.is_finished() {
        let log = b.log_after(0).await.unwrap();
        let first = log[0].head.revision;
        assert_eq!(first % 3, 0);
        assert!((first..).zip(&log).all(|(revision, found)| *found == entry(revision, 1)));
    }
    writer.await.unwrap();
}

pub async fn racing_announcements_are_atomic(pair: Pair) {
    for round in 0..30 {
        let (writer, beat) = (round / 2, round % 2 + 1);
        let before = race(&pair, 4, |store, _| async move {
            store.announce(&record(writer, beat)).await.unwrap()
        })
        .await;
        assert_eq!(before.iter().filter(|before| **before != Some(beat)).count(), 1, "{before:?}");
    }
}

pub async fn racing_claims_agree(pair: Pair) {
    for round in 0..5 {
        let answers = race(&pair, 4, |store, racer| async move {
            let mut marks: Vec<_> = (0..100).map(|id| mark(round * 100 + id, racer)).collect();
            marks.rotate_left(racer as usize * 25);
            let mut values = store.claim(&marks).await.unwrap();
            values.rotate_right(racer as usize * 25);
            values
        })
        .await;
        assert!(answers.iter().all(|values| *values == answers[0]), "{answers:?}");
    }
}

pub async fn collect_spares_rows_that_are_being_rewritten(pair: Pair) {
    for writer in 1..=20 {
        let expired: Vec<_> =
            (1..=50).map(|key| Row { expires_at: 100 - key, ..row(key, writer, key) }).collect();
        save(&pair.0, &expired).await;
        let renewed = move || (1..=50).map(|key| row(key, writer, 50 + key)).collect::<Vec<_>>();
        race(&pair, 3, |store, racer| async move {
            match racer {
                1 => save(&store, &renewed()).await,
                _ => drop(store.collect(100, 1_000).await.unwrap()),
            }
        })
        .await;
        assert_eq!(pair.1.rows_after(writer, 0, 999).await.unwrap(), renewed());
    }
}

pub async fn dropped_calls_do_no_harm(Pair(a, b): Pair) {
    for round in 1..=20 {
        let (rows, entry) = ([row(round, 1, round)], entry(round, 1));
        let wanted = counters(&rows);
        let calls = async { tokio::join!(a.exchange(&rows, &wanted), a.append(&entry)) };
        let _ = tokio::time::timeout(Duration::from_millis(round % 4), calls).await;
        b.append(&entry).await.unwrap();
        assert_eq!(a.exchange(&rows, &wanted).await.unwrap(), rows);
        assert_eq!(a.log_after(round - 1).await.unwrap(), [entry]);
    }
}
