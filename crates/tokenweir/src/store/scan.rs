//! Scans a rule's counters in a store that can list rows only by their writer.

use std::collections::HashSet;

use super::{CounterKey, Partitions, Store, StoreError};

/// Goes through the writers in order. A step ends at `"<writer> <seq>"`.
pub(super) async fn by_writer(
    store: &(impl Store + ?Sized),
    rule: &str,
    from: Option<&str>,
    limit: usize,
) -> Result<Partitions, StoreError> {
    let (least_writer, seq) = from.and_then(decode).unwrap_or_default();
    let writers = store.survey().await?.writers.into_iter().map(|record| record.writer);
    let Some(writer) = writers.filter(|writer| *writer >= least_writer).min() else {
        return Ok(Partitions::default());
    };
    let seq = if writer == least_writer { seq } else { 0 };
    let rows = store.rows_after(writer, seq, limit).await?;
    let next = match rows.last().filter(|_| rows.len() == limit) {
        Some(last) => format!("{writer} {}", last.seq),
        None => format!("{} 0", writer + 1),
    };
    let counters = rows.into_iter().map(|row| row.counter);
    let counters: Vec<_> = counters.filter(|counter| counter.rule == rule).collect();

    // A counter with several writers was found with the first of them.
    let all_rows = store.exchange(&[], &counters).await?.into_iter();
    let found_before: HashSet<CounterKey> =
        all_rows.filter(|row| row.writer < writer).map(|row| row.counter).collect();
    let new = counters.into_iter().filter(|counter| !found_before.contains(counter));
    Ok(Partitions { found: new.map(|counter| counter.partition).collect(), next: Some(next) })
}

fn decode(place: &str) -> Option<(u64, u64)> {
    let (writer, seq) = place.split_once(' ')?;
    Some((writer.parse().ok()?, seq.parse().ok()?))
}
