//! The SQL behind each call. Functions that write expect to be inside a transaction.

use std::collections::HashSet;

use rusqlite::{Connection, OptionalExtension, Result, Rows, params};

use super::schema::EXPIRING;
use crate::store::format::{damaged_log, readable};
use crate::store::{
    CounterKey, LogEntry, LogHead, Mark, Page, Partitions, Row, StoreError, Survey, WriterRecord,
};

type Record<'a> = rusqlite::Row<'a>;

const ROWS_AFTER: &str = "SELECT rule, partition, writer, seq, expires_at, data FROM tokenweir_rows
    WHERE writer = ? AND seq > ? ORDER BY seq";

fn decode_row(record: &Record) -> Result<Row> {
    let (rule, partition, writer, seq, expires_at, data) = record.try_into()?;
    Ok(Row { counter: CounterKey { rule, partition }, writer, seq, expires_at, data })
}

fn decode_writer(record: &Record) -> Result<WriterRecord> {
    let (writer, beat, expires_at, data) = record.try_into()?;
    Ok(WriterRecord { writer, beat, expires_at, data })
}

fn decode_head(record: &Record) -> Result<LogHead> {
    Ok(LogHead { revision: record.get(0)?, lineage: record.get(1)? })
}

fn readable_rows(records: Rows) -> impl Iterator<Item = Result<Row>> {
    records.mapped(|record| Ok(readable("row", decode_row(record)))).filter_map(Result::transpose)
}

pub(super) fn save_rows(db: &Connection, rows: &[Row]) -> Result<()> {
    let mut upsert = db.prepare_cached(
        "INSERT INTO tokenweir_rows (rule, partition, writer, seq, expires_at, data)
         VALUES (?, ?, ?, ?, ?, ?)
         ON CONFLICT (rule, partition, writer) DO UPDATE
         SET seq = excluded.seq, expires_at = excluded.expires_at, data = excluded.data
         WHERE excluded.seq > seq",
    )?;
    // Within a window a row's expiry stays, and setting it all the same would rewrite its index.
    let mut update = db.prepare_cached(
        "UPDATE tokenweir_rows SET seq = ?4, data = ?6
         WHERE rule = ?1 AND partition = ?2 AND writer = ?3 AND seq < ?4 AND expires_at = ?5",
    )?;
    // New rows and new expiries come in runs, so after one the rest are not tried twice.
    let mut is_updating = true;
    for Row { counter, writer, seq, expires_at, data } in rows {
        let values = params![counter.rule, counter.partition, writer, seq, expires_at, data];
        is_updating = is_updating && update.execute(values)? == 1;
        if !is_updating {
            upsert.execute(values)?;
        }
    }
    Ok(())
}

pub(super) fn rows_of(db: &mut Connection, counters: &[CounterKey]) -> Result<Vec<Row>> {
    // One snapshot for all of them saves taking the read lock each time.
    let snapshot = (counters.len() > 1).then(|| db.unchecked_transaction()).transpose()?;
    let mut select = db.prepare_cached(
        "SELECT rule, partition, writer, seq, expires_at, data FROM tokenweir_rows
         WHERE rule = ? AND partition = ?",
    )?;
    let mut rows = Vec::with_capacity(counters.len());
    for counter in counters {
        for row in readable_rows(select.query([&counter.rule, &counter.partition])?) {
            rows.push(row?);
        }
    }
    drop(snapshot);
    Ok(rows)
}

pub(super) fn rows_after(db: &Connection, writer: u64, seq: u64, limit: usize) -> Result<Vec<Row>> {
    let mut select = db.prepare_cached(ROWS_AFTER)?;
    readable_rows(select.query([writer, seq])?).take(limit).collect()
}

pub(super) fn rows_after_except(
    db: &Connection,
    writer: u64,
    seq: u64,
    limit: usize,
    rules: &HashSet<String>,
) -> Result<Page> {
    let mut select = db.prepare_cached(ROWS_AFTER)?;
    let mut records = select.query([writer, seq])?;
    let mut page = Page::default();
    for _ in 0..limit {
        let Some(record) = records.next()? else { return Ok(Page { next: None, ..page }) };
        page.next = Some(record.get(3)?);
        if !record.get_ref(0)?.as_str().is_ok_and(|rule| rules.contains(rule)) {
            page.rows.extend(readable("row", decode_row(record)));
        }
    }
    Ok(page)
}

pub(super) fn partitions_of(
    db: &Connection,
    rule: &str,
    from: Option<&str>,
    limit: usize,
) -> Result<Partitions> {
    let above = if from.is_some() { ">" } else { ">=" };
    let mut select = db.prepare_cached(&format!(
        "SELECT partition FROM tokenweir_rows
         WHERE rule = ? AND partition {above} ? ORDER BY partition"
    ))?;
    let decode = |record: &Record| Ok(readable("row", record.get(0)));
    let found = select.query_map([rule, from.unwrap_or_default()], decode)?;
    let found = found.filter_map(Result::transpose).take(limit).collect::<Result<_>>()?;
    Ok(Partitions::in_order(found, limit))
}

pub(super) fn announce(db: &Connection, record: &WriterRecord) -> Result<Option<u64>> {
    let mut select = db.prepare_cached("SELECT beat FROM tokenweir_writers WHERE writer = ?")?;
    let before = select.query_row([record.writer], |row| row.get(0)).optional()?;
    if before < Some(record.beat) {
        db.prepare_cached("INSERT OR REPLACE INTO tokenweir_writers VALUES (?, ?, ?, ?)")?
            .execute(params![record.writer, record.beat, record.expires_at, record.data])?;
    }
    Ok(before)
}

pub(super) fn survey(db: &Connection) -> Result<Survey> {
    let writers = db
        .prepare_cached("SELECT writer, beat, expires_at, data FROM tokenweir_writers")?
        .query_map([], |record| Ok(readable("writer record", decode_writer(record))))?
        .filter_map(Result::transpose)
        .collect::<Result<_>>()?;
    let head = db
        .prepare_cached("SELECT revision, lineage FROM tokenweir_log ORDER BY 1 DESC LIMIT 1")?
        .query_row([], decode_head)
        .optional()?;
    Ok(Survey { writers, head, time_ms: None })
}

pub(super) fn append(db: &Connection, entry: &LogEntry) -> Result<bool> {
    let mut insert = db.prepare_cached(
        "INSERT INTO tokenweir_log SELECT ?1, ?2, ?3
         WHERE NOT EXISTS (SELECT 1 FROM tokenweir_log WHERE revision >= ?1)",
    )?;
    let added = insert.execute(params![entry.head.revision, entry.head.lineage, entry.data])?;
    // The cached statement would keep its copy of a large snapshot.
    insert.discard();
    Ok(added == 1)
}

pub(super) fn log_after(db: &Connection, revision: u64) -> Result<Vec<LogEntry>, StoreError> {
    let decode = |record: &Record| {
        let data = record.get(2).map_err(damaged_log)?;
        Ok(LogEntry { head: decode_head(record)?, data })
    };
    db.prepare_cached("SELECT * FROM tokenweir_log WHERE revision > ? ORDER BY revision")?
        .query_and_then([revision], decode)?
        .collect()
}

pub(super) fn trim_log(db: &Connection, revision: u64) -> Result<()> {
    db.execute("DELETE FROM tokenweir_log WHERE revision < ?", [revision]).map(drop)
}

pub(super) fn claim(db: &Connection, marks: &[Mark]) -> Result<Vec<u64>> {
    let mut insert =
        db.prepare_cached("INSERT INTO tokenweir_marks VALUES (?, ?, ?) ON CONFLICT DO NOTHING")?;
    let claim = |Mark { id, value, expires_at }: &Mark| {
        let is_first = insert.execute(params![id, value, expires_at])? == 1;
        Ok(if is_first { *value } else { mark(db, id)?.unwrap_or(*value) })
    };
    marks.iter().map(claim).collect()
}

pub(super) fn mark(db: &Connection, id: &str) -> Result<Option<u64>> {
    let mut select = db.prepare_cached("SELECT value FROM tokenweir_marks WHERE id = ?")?;
    select.query_row([id], |row| row.get(0)).optional()
}

pub(super) fn collect(db: &Connection, now: u64, limit: usize) -> Result<bool> {
    let mut more = false;
    for table in EXPIRING {
        let mut delete = db.prepare_cached(&format!(
            "DELETE FROM {table}
             WHERE rowid IN (SELECT rowid FROM {table} WHERE expires_at <= ? LIMIT ?)"
        ))?;
        more |= delete.execute(params![now, i64::try_from(limit).unwrap_or(i64::MAX)])? == limit;
    }
    Ok(more)
}
