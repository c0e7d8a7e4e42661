//! The SQL behind each call.
//!
//! Statements are sent unprepared, each as its own transaction. That takes one round trip, works
//! through connection poolers, and never keeps a plan that was made for an empty table.

use std::collections::HashMap;
use std::error::Error;

use futures_util::future::{try_join, try_join_all};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row as Record};

use super::schema::{EXPIRING, exclusive};
use crate::store::format::{damaged_log, readable};
use crate::store::network::signed;
use crate::store::{
    CounterKey, LogEntry, LogHead, Mark, Page, Partitions, Row, StoreError, Survey, WriterRecord,
};

type Result<T, E = StoreError> = std::result::Result<T, E>;
type Decoded<T> = Result<T, Box<dyn Error>>;

pub(super) fn number(record: &Record, column: usize) -> Decoded<u64> {
    Ok(record.try_get::<_, i64>(column)?.try_into()?)
}

fn decode_row(record: &Record) -> Decoded<Row> {
    Ok(Row {
        counter: CounterKey { rule: record.try_get(0)?, partition: record.try_get(1)? },
        writer: number(record, 2)?,
        seq: number(record, 3)?,
        expires_at: number(record, 4)?,
        data: record.try_get(5)?,
    })
}

fn decode_writer(record: &Record) -> Decoded<WriterRecord> {
    Ok(WriterRecord {
        writer: number(record, 0)?,
        beat: number(record, 1)?,
        expires_at: number(record, 2)?,
        data: record.try_get(3)?,
    })
}

fn decode_head(record: &Record) -> Decoded<LogHead> {
    Ok(LogHead { revision: number(record, 0)?, lineage: number(record, 1)? })
}

fn column<'a, T, U>(items: &'a [T], field: impl Fn(&'a T) -> U) -> Vec<U> {
    items.iter().map(field).collect()
}

/// Sends both statements at once. The server commits the first before it starts the second.
async fn write_then_read<T>(
    write: impl Future<Output = Result<()>>,
    read: impl Future<Output = Result<T>>,
) -> Result<T> {
    // The driver sends a statement when it is first polled, and this polls from left to right.
    Ok(try_join(write, read).await?.1)
}

pub(super) async fn exchange(db: &Client, rows: &[Row], read: &[CounterKey]) -> Result<Vec<Row>> {
    write_then_read(save_rows(db, rows), rows_of(db, read)).await
}

async fn save_rows(db: &Client, rows: &[Row]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    // Batches lock their rows in one order, so they cannot deadlock.
    let sql = r#"INSERT INTO tokenweir_rows AS stored
        SELECT * FROM unnest($1, $2, $3, $4, $5, $6) AS batch (rule, partition)
        ORDER BY rule COLLATE "C", partition COLLATE "C"
        ON CONFLICT (rule, partition, writer) DO UPDATE
        SET seq = excluded.seq, expires_at = excluded.expires_at, data = excluded.data
        WHERE excluded.seq > stored.seq"#;
    db.query_typed(
        sql,
        &[
            (&column(rows, |row| &row.counter.rule), Type::TEXT_ARRAY),
            (&column(rows, |row| &row.counter.partition), Type::TEXT_ARRAY),
            (&column(rows, |row| signed(row.writer)), Type::INT8_ARRAY),
            (&column(rows, |row| signed(row.seq)), Type::INT8_ARRAY),
            (&column(rows, |row| signed(row.expires_at)), Type::INT8_ARRAY),
            (&column(rows, |row| &row.data), Type::TEXT_ARRAY),
        ],
    )
    .await?;
    Ok(())
}

async fn rows_of(db: &Client, counters: &[CounterKey]) -> Result<Vec<Row>> {
    if counters.is_empty() {
        return Ok(Vec::new());
    }
    // OFFSET 0 keeps the planner from trading the index look-ups for a scan of the whole table.
    let sql = "SELECT found.* FROM unnest($1, $2) AS wanted (rule, partition), LATERAL (
        SELECT * FROM tokenweir_rows
        WHERE rule = wanted.rule AND partition = wanted.partition OFFSET 0) AS found";
    let rules = column(counters, |counter| &counter.rule);
    let partitions = column(counters, |counter| &counter.partition);
    let records =
        db.query_typed(sql, &[(&rules, Type::TEXT_ARRAY), (&partitions, Type::TEXT_ARRAY)]).await?;
    Ok(records.iter().filter_map(|record| readable("row", decode_row(record))).collect())
}

async fn with_numbers<const N: usize>(
    db: &Client,
    sql: &str,
    numbers: [i64; N],
) -> Result<Vec<Record>> {
    let parameters = numbers.each_ref().map(|number| (number as _, Type::INT8));
    Ok(db.query_typed(sql, &parameters).await?)
}

pub(super) async fn rows_after(
    db: &Client,
    writer: u64,
    seq: u64,
    limit: i64,
) -> Result<Vec<Option<Row>>> {
    // With the limit hidden in a subquery, the planner favours the first rows and so walks the
    // index. Told the limit, and with stale statistics, it may sort all of the writer's rows.
    let sql = "SELECT * FROM tokenweir_rows WHERE writer = $1 AND seq > $2
        ORDER BY seq LIMIT (SELECT $3)";
    let records = with_numbers(db, sql, [signed(writer), signed(seq), limit]).await?;
    Ok(column(&records, |record| readable("row", decode_row(record))))
}

pub(super) async fn rows_after_except(
    db: &Client,
    writer: u64,
    seq: u64,
    limit: usize,
    rules: &[String],
) -> Result<Page> {
    // A full page's last row always comes, to say where the page ends. The limit is hidden as above.
    let sql = "SELECT * FROM (
            SELECT *, row_number() OVER (ORDER BY seq) = $3 AS is_last FROM (
                SELECT * FROM tokenweir_rows WHERE writer = $1 AND seq > $2
                ORDER BY seq LIMIT (SELECT $3)) AS page) AS numbered
        WHERE is_last OR rule <> ALL ($4) ORDER BY seq";
    let records = db
        .query_typed(
            sql,
            &[
                (&signed(writer), Type::INT8),
                (&signed(seq), Type::INT8),
                (&signed(limit), Type::INT8),
                (&rules, Type::TEXT_ARRAY),
            ],
        )
        .await?;
    let last = records.last().filter(|record| record.try_get("is_last").unwrap_or(false));
    let next = last.and_then(|record| readable("row", number(record, 3)));
    let mut rows: Vec<_> =
        records.iter().filter_map(|record| readable("row", decode_row(record))).collect();
    rows.pop_if(|row| rules.contains(&row.counter.rule));
    Ok(Page { rows, next })
}

pub(super) async fn partitions_of(
    db: &Client,
    rule: &str,
    from: Option<&str>,
    limit: usize,
) -> Result<Partitions> {
    let above = if from.is_some() { ">" } else { ">=" };
    // The limit is hidden as above, and so is the rule, which stale statistics may say has no rows.
    let sql = format!(
        "SELECT partition FROM tokenweir_rows WHERE rule = (SELECT $1) AND partition {above} $2
        ORDER BY partition LIMIT (SELECT $3)"
    );
    let from = from.unwrap_or_default();
    let records = db
        .query_typed(
            &sql,
            &[(&rule, Type::TEXT), (&from, Type::TEXT), (&signed(limit), Type::INT8)],
        )
        .await?;
    let found = records.iter().map(|record| record.try_get(0)).collect::<Result<_, _>>()?;
    Ok(Partitions::in_order(found, limit))
}

pub(super) async fn announce(db: &Client, record: &WriterRecord) -> Result<Option<u64>> {
    // RETURNING sees only the new row, so the old beat is carried over in a column.
    let sql = "INSERT INTO tokenweir_writers AS stored VALUES ($1, $2, $3, $4)
        ON CONFLICT (writer) DO UPDATE SET
            previous_beat = stored.beat,
            beat = greatest(stored.beat, $2),
            expires_at = CASE WHEN $2 > stored.beat THEN $3 ELSE stored.expires_at END,
            data = CASE WHEN $2 > stored.beat THEN $4 ELSE stored.data END
        RETURNING previous_beat";
    let before = db
        .query_typed_one(
            sql,
            &[
                (&signed(record.writer), Type::INT8),
                (&signed(record.beat), Type::INT8),
                (&signed(record.expires_at), Type::INT8),
                (&record.data, Type::TEXT),
            ],
        )
        .await?;
    Ok(before.try_get::<_, Option<i64>>(0)?.map(i64::cast_unsigned))
}

pub(super) async fn survey(db: &Client) -> Result<Survey> {
    let head_and_time = "SELECT head.*, (extract(epoch FROM clock_timestamp()) * 1000)::bigint
        FROM (SELECT) AS one LEFT JOIN
        (SELECT revision, lineage FROM tokenweir_log ORDER BY 1 DESC LIMIT 1) AS head ON true";
    let writers = db.query_typed("SELECT * FROM tokenweir_writers", &[]);
    let (writers, head) = try_join(writers, db.query_typed_one(head_and_time, &[])).await?;
    let writers =
        writers.iter().filter_map(|record| readable("writer record", decode_writer(record)));
    Ok(Survey {
        writers: writers.collect(),
        head: decode_head(&head).ok(),
        time_ms: number(&head, 2).ok(),
    })
}

pub(super) async fn append(client: &mut Client, entry: &LogEntry) -> Result<bool> {
    // Revisions may skip numbers, so the primary key alone would let a lower one follow a higher.
    let db = exclusive(client).await?;
    let sql = "INSERT INTO tokenweir_log SELECT $1, $2, $3
        WHERE $1 > (SELECT coalesce(max(revision), 0) FROM tokenweir_log) RETURNING true";
    let added = db
        .query_typed(
            sql,
            &[
                (&signed(entry.head.revision), Type::INT8),
                (&signed(entry.head.lineage), Type::INT8),
                (&entry.data, Type::TEXT),
            ],
        )
        .await?;
    db.commit().await?;
    Ok(!added.is_empty())
}

pub(super) async fn log_after(db: &Client, revision: u64) -> Result<Vec<LogEntry>> {
    let sql = "SELECT * FROM tokenweir_log WHERE revision > $1 ORDER BY revision";
    let decode = |record| Ok(LogEntry { head: decode_head(record)?, data: record.try_get(2)? });
    let records = with_numbers(db, sql, [signed(revision)]).await?;
    records.iter().map(decode).collect::<Decoded<_>>().map_err(damaged_log)
}

pub(super) async fn trim_log(client: &mut Client, revision: u64) -> Result<()> {
    let db = exclusive(client).await?;
    let sql = "DELETE FROM tokenweir_log WHERE revision < $1";
    with_numbers(db.client(), sql, [signed(revision)]).await?;
    Ok(db.commit().await?)
}

pub(super) async fn claim(db: &Client, marks: &[Mark]) -> Result<Vec<u64>> {
    let ids = column(marks, |mark| mark.id.as_str());
    let insert = async {
        let sql = r#"INSERT INTO tokenweir_marks SELECT * FROM unnest($1, $2, $3) AS batch (id)
            ORDER BY id COLLATE "C" ON CONFLICT DO NOTHING"#;
        db.query_typed(
            sql,
            &[
                (&ids, Type::TEXT_ARRAY),
                (&column(marks, |mark| signed(mark.value)), Type::INT8_ARRAY),
                (&column(marks, |mark| signed(mark.expires_at)), Type::INT8_ARRAY),
            ],
        )
        .await?;
        Ok(())
    };
    let stored = write_then_read(insert, values_of(db, &ids)).await?;
    // A mark that is gone again had expired, and was collected between the two statements.
    Ok(column(marks, |mark| stored.get(&mark.id).copied().unwrap_or(mark.value)))
}

pub(super) async fn values_of(db: &Client, ids: &[&str]) -> Result<HashMap<String, u64>> {
    let sql = "SELECT found.* FROM unnest($1) AS wanted (id), LATERAL (
        SELECT id, value FROM tokenweir_marks WHERE id = wanted.id OFFSET 0) AS found";
    let decode = |record: &Record| Decoded::Ok((record.try_get(0)?, number(record, 1)?));
    let records = db.query_typed(sql, &[(&ids, Type::TEXT_ARRAY)]).await?;
    Ok(records.iter().filter_map(|record| readable("mark", decode(record))).collect())
}

pub(super) async fn collect(db: &Client, now: u64, limit: usize) -> Result<bool> {
    // Locking checks the expiry again on a row that was just rewritten. Skipping locked rows means
    // that this never waits, and so never deadlocks.
    let statements = EXPIRING.map(|table| {
        format!(
            "DELETE FROM {table} WHERE ctid = ANY (ARRAY (
                SELECT ctid FROM {table} WHERE expires_at <= $1
                ORDER BY expires_at LIMIT (SELECT $2) FOR UPDATE SKIP LOCKED)) RETURNING true"
        )
    });
    let bounds = [signed(now), signed(limit)];
    let deleted = try_join_all(statements.iter().map(|sql| with_numbers(db, sql, bounds))).await?;
    Ok(deleted.iter().any(|records| records.len() == limit))
}
