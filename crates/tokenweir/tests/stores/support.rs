//! Sample records, and ways to reach a store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mongodb::{Client, Database};
use tokenweir::store::{
    self, CounterKey, LogEntry, LogHead, Mark, Row, Store, StoreError, WriterRecord,
};

pub const LATER: u64 = 4_000_000_000;
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Two instances' handles on one store.
pub struct Pair(pub Arc<dyn Store>, pub Arc<dyn Store>);

impl Pair {
    pub async fn open(url: &str) -> Self {
        let first = open(url).await;
        let second = if url == "memory" { first.clone() } else { open(url).await };
        Self(first, second)
    }
}

pub async fn open(url: &str) -> Arc<dyn Store> {
    store::open(url).await.unwrap()
}

pub async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let since = Instant::now();
    while !is_so().await {
        assert!(since.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn refusal(url: &str) -> StoreError {
    store::open(url).await.expect_err(url)
}

pub fn counter(partition: impl ToString) -> CounterKey {
    CounterKey { rule: "r1".into(), partition: partition.to_string() }
}

pub fn row(partition: impl ToString, writer: u64, seq: u64) -> Row {
    let data = format!(r#"{{"used": {seq}, "note": "é $x \" '"}}"#);
    Row { counter: counter(partition), writer, seq, expires_at: LATER, data }
}

pub fn counters(rows: &[Row]) -> Vec<CounterKey> {
    rows.iter().map(|row| row.counter.clone()).collect()
}

pub fn record(writer: u64, beat: u64) -> WriterRecord {
    WriterRecord {
        writer,
        beat,
        expires_at: LATER + beat % 7,
        data: format!(r#"{{"$b": {beat}}}"#),
    }
}

pub fn entry(revision: u64, lineage: u64) -> LogEntry {
    LogEntry {
        head: LogHead { revision, lineage },
        data: format!(r#"["ü", {revision}, {lineage}]"#),
    }
}

pub fn mark(id: impl ToString, value: u64) -> Mark {
    Mark { id: id.to_string(), value, expires_at: LATER }
}

pub async fn save(store: &Arc<dyn Store>, rows: &[Row]) {
    assert_eq!(store.exchange(rows, &[]).await.unwrap(), []);
}

/// Returns the rows of some counters, by writer and seq.
pub async fn read(store: &Arc<dyn Store>, counters: &[CounterKey]) -> Vec<Row> {
    sorted(store.exchange(&[], counters).await.unwrap())
}

/// Returns all that a scan finds, in order.
pub async fn scan(store: &dyn Store, rule: &str, limit: usize) -> Vec<String> {
    let mut step = store.partitions_of(rule, None, limit).await.unwrap();
    let mut found = step.found;
    while let Some(from) = step.next {
        step = store.partitions_of(rule, Some(&from), limit).await.unwrap();
        found.extend(step.found);
    }
    found.sort();
    found
}

pub fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_key(|row| (row.writer, row.seq));
    rows
}

/// Writes one record of each kind.
pub async fn fill(store: &Arc<dyn Store>) {
    save(store, &[row("kept", 1, 1)]).await;
    store.announce(&record(1, 1)).await.unwrap();
    assert!(store.append(&entry(1, 9)).await.unwrap());
    store.claim(&[mark("kept", 5)]).await.unwrap();
}

pub async fn assert_filled(store: &Arc<dyn Store>) {
    check_filled(store).await.unwrap();
}

/// Fails if a call does, and panics if an answer is wrong.
pub async fn check_filled(store: &Arc<dyn Store>) -> Result<(), StoreError> {
    assert_eq!(store.exchange(&[], &[counter("kept")]).await?, [row("kept", 1, 1)]);
    assert_eq!(store.survey().await?.writers, [record(1, 1)]);
    assert_eq!(store.log_after(0).await?, [entry(1, 9)]);
    assert_eq!(store.mark("kept").await?, Some(5));
    Ok(())
}

pub async fn mongo_database(url: &str) -> Database {
    Client::with_uri_str(url).await.unwrap().default_database().unwrap()
}

pub fn postgres_pool(url: &str) -> deadpool_postgres::Pool {
    let manager = deadpool_postgres::Manager::new(url.parse().unwrap(), tokio_postgres::NoTls);
    deadpool_postgres::Pool::builder(manager).build().unwrap()
}

pub async fn redis_connection(url: &str) -> redis::aio::ConnectionManager {
    let patient = redis::aio::ConnectionManagerConfig::new()
        .set_response_timeout(None)
        .set_connection_timeout(None);
    redis::Client::open(url).unwrap().get_connection_manager_with_config(patient).await.unwrap()
}
