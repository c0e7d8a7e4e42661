//! The commands behind the calls on rows, writers and marks.

use std::collections::HashMap;
use std::error::Error;

use mongodb::bson::{Bson, RawArrayBuf, RawDocument, RawDocumentBuf, doc, rawdoc};
use mongodb::options::{FindOptions, Hint};
use serde::Deserialize;

use super::db::{BATCH, Db, MARKS, ROWS, WRITERS, decode};
use super::log;
use crate::store::format::readable;
use crate::store::network::signed;
use crate::store::{CounterKey, Mark, Page, Partitions, Row, StoreError, Survey, WriterRecord};

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Deserialize)]
struct StoredRow<'a> {
    counter: &'a str,
    writer: u64,
    seq: u64,
    expires_at: u64,
    data: String,
}

#[derive(Deserialize)]
struct StoredWriter {
    _id: u64,
    beat: u64,
    expires_at: u64,
    data: String,
}

#[derive(Deserialize)]
struct StoredMark {
    _id: String,
    value: u64,
}

#[derive(Deserialize)]
struct Id {
    _id: Bson,
}

fn counter_name(counter: &CounterKey) -> String {
    [&counter.rule, ":", &counter.partition].concat()
}

fn decode_row(document: &RawDocument) -> Result<Row, Box<dyn Error>> {
    let StoredRow { counter, writer, seq, expires_at, data } = decode(document)?;
    let (rule, partition) = counter.split_once(':').ok_or("its counter has no rule")?;
    let counter = CounterKey { rule: rule.into(), partition: partition.into() };
    Ok(Row { counter, writer, seq, expires_at, data })
}

fn readable_writer(document: &RawDocument) -> Option<WriterRecord> {
    let StoredWriter { _id, beat, expires_at, data } = readable("writer record", decode(document))?;
    Some(WriterRecord { writer: _id, beat, expires_at, data })
}

pub(super) async fn exchange(db: &Db, rows: &[Row], read: &[CounterKey]) -> Result<Vec<Row>> {
    for batch in rows.chunks(BATCH) {
        // A conflict means that the stored row is newer, or that another call inserted it in the
        // same instant. Only a second try can tell which.
        let conflicts = save_rows(db, batch.iter()).await?;
        if !conflicts.is_empty() {
            save_rows(db, conflicts.into_iter().filter_map(|index| batch.get(index))).await?;
        }
    }
    let mut found = Vec::with_capacity(read.len());
    for batch in read.chunks(BATCH) {
        let names: Vec<_> = batch.iter().map(counter_name).collect();
        let documents = db.find(ROWS, doc! { "counter": { "$in": names } }, None).await?;
        found.extend(documents.iter().filter_map(|row| readable("row", decode_row(row))));
    }
    Ok(found)
}

async fn save_rows(db: &Db, rows: impl Iterator<Item = &Row>) -> Result<Vec<usize>> {
    let updates: RawArrayBuf = rows.map(upsert).collect();
    db.write(rawdoc! { "update": ROWS, "updates": updates }).await
}

fn upsert(row: &Row) -> RawDocumentBuf {
    let counter = counter_name(&row.counter);
    let seq = signed(row.seq);
    rawdoc! {
        "q": { "_id": format!("{}:{counter}", row.writer), "seq": { "$not": { "$gte": seq } } },
        "u": {
            "counter": counter, "writer": signed(row.writer), "seq": seq,
            "expires_at": signed(row.expires_at), "data": row.data.as_str(),
        },
        "upsert": true,
    }
}

pub(super) async fn rows_after(
    db: &Db,
    writer: u64,
    seq: u64,
    limit: i64,
) -> Result<Vec<Option<Row>>> {
    let filter = doc! { "writer": signed(writer), "seq": { "$gt": signed(seq) } };
    let options = FindOptions::builder().sort(doc! { "seq": 1 }).limit(limit).build();
    let documents = db.find(ROWS, filter, options).await?;
    Ok(documents.iter().map(|row| readable("row", decode_row(row))).collect())
}

pub(super) async fn rows_after_except(
    db: &Db,
    writer: u64,
    seq: u64,
    limit: usize,
    rules: &[String],
) -> Result<Page> {
    // To MongoDB, a limit of zero is no limit.
    if limit == 0 {
        return Ok(Page::default());
    }
    if rules.is_empty() {
        let rows = rows_after(db, writer, seq, signed(limit)).await?;
        // If a row cannot be read, the page's end has to be asked for.
        if let Some(rows) = rows.into_iter().collect::<Option<Vec<_>>>() {
            let next = rows.last().filter(|_| rows.len() == limit).map(|row| row.seq);
            return Ok(Page { rows, next });
        }
    }
    let next = end_of_page(db, writer, seq, limit).await?;
    let page = doc! { "$gt": signed(seq), "$lte": next.map_or(i64::MAX, signed) };
    let mut filter = doc! { "writer": signed(writer), "seq": page };
    if !rules.is_empty() {
        let of_rule = |rule| doc! { "counter": { "$regex": format!("^{rule}:") } };
        filter.insert("$nor", rules.iter().map(of_rule).collect::<Vec<_>>());
    }
    let options = FindOptions::builder().sort(doc! { "seq": 1 }).build();
    let documents = db.find(ROWS, filter, options).await?;
    let rows = documents.iter().filter_map(|row| readable("row", decode_row(row))).collect();
    Ok(Page { rows, next })
}

/// The `seq` of the last of so many rows, if there are that many. Only the index is read.
async fn end_of_page(db: &Db, writer: u64, seq: u64, limit: usize) -> Result<Option<u64>> {
    #[derive(Deserialize)]
    struct Last {
        seq: u64,
    }
    let filter = doc! { "writer": signed(writer), "seq": { "$gt": signed(seq) } };
    let options = FindOptions::builder()
        .projection(doc! { "_id": 0, "seq": 1 })
        .sort(doc! { "seq": 1 })
        .skip(signed(limit - 1).unsigned_abs())
        .limit(1);
    let found = db.find(ROWS, filter, options.build()).await?;
    Ok(found.first().and_then(|last| readable("row", decode::<Last>(last))).map(|last| last.seq))
}

pub(super) async fn partitions_of(
    db: &Db,
    rule: &str,
    from: Option<&str>,
    limit: usize,
) -> Result<Partitions> {
    let prefix = format!("{rule}:");
    // A semicolon is the character after a colon.
    let mut range = doc! { "$lt": format!("{rule};") };
    match from {
        Some(last) => range.insert("$gt", format!("{prefix}{last}")),
        None => range.insert("$gte", &prefix),
    };
    let options = FindOptions::builder()
        .projection(doc! { "_id": 0, "counter": 1 })
        .sort(doc! { "counter": 1 })
        .limit(signed(limit));
    let documents = db.find(ROWS, doc! { "counter": range }, options.build()).await?;
    let names = documents.iter().filter_map(|row| readable("row", row.get_str("counter")));
    let found = names.filter_map(|name| name.strip_prefix(&prefix)).map(str::to_owned);
    Ok(Partitions::in_order(found.collect(), limit))
}

pub(super) async fn announce(db: &Db, record: &WriterRecord) -> Result<Option<u64>> {
    let id = signed(record.writer);
    let beat = signed(record.beat);
    let new = doc! {
        "_id": id, "beat": beat, "expires_at": signed(record.expires_at), "data": &record.data,
    };
    let is_stale = doc! { "$and": [{ "$isNumber": "$beat" }, { "$gte": ["$beat", beat] }] };
    let update = doc! { "$replaceWith": { "$cond": [is_stale, "$$ROOT", { "$literal": new }] } };
    let writers = db.collection(WRITERS);
    let before = writers.find_one_and_update(doc! { "_id": id }, vec![update]).upsert(true).await?;
    Ok(before.as_deref().and_then(readable_writer).map(|before| before.beat))
}

pub(super) async fn survey(db: &Db) -> Result<Survey> {
    let writers = db.find(WRITERS, doc! {}, None).await?;
    let writers = writers.iter().filter_map(|document| readable_writer(document)).collect();
    Ok(Survey { writers, time_ms: db.time_ms().await?, head: log::head(db).await? })
}

pub(super) async fn claim(db: &Db, marks: &[Mark]) -> Result<Vec<u64>> {
    let document = |Mark { id, value, expires_at }: &Mark| {
        rawdoc! { "_id": id.as_str(), "value": signed(*value), "expires_at": signed(*expires_at) }
    };
    let mut earlier = HashMap::new();
    for batch in marks.chunks(BATCH) {
        let documents: RawArrayBuf = batch.iter().map(document).collect();
        let taken = db.write(rawdoc! { "insert": MARKS, "documents": documents }).await?;
        let ids: Vec<_> = taken.iter().filter_map(|&index| Some(&*batch.get(index)?.id)).collect();
        if !ids.is_empty() {
            earlier.extend(values_of(db, &ids).await?);
        }
    }
    Ok(marks.iter().map(|mark| earlier.get(&mark.id).copied().unwrap_or(mark.value)).collect())
}

pub(super) async fn values_of(db: &Db, ids: &[&str]) -> Result<HashMap<String, u64>> {
    let documents = db.find(MARKS, doc! { "_id": { "$in": ids } }, None).await?;
    let marks = documents.iter().filter_map(|mark| readable("mark", decode::<StoredMark>(mark)));
    Ok(marks.map(|mark| (mark._id, mark.value)).collect())
}

pub(super) async fn collect(db: &Db, now: u64, limit: usize) -> Result<bool> {
    // To MongoDB, a limit of zero is no limit.
    if limit == 0 {
        return Ok(true);
    }
    let mut more = false;
    for name in [ROWS, WRITERS, MARKS] {
        let expired = doc! { "expires_at": { "$lte": signed(now) } };
        let only_ids = FindOptions::builder().projection(doc! { "_id": 1 }).limit(signed(limit));
        let found = db.find(name, expired.clone(), only_ids.build()).await?;
        more |= found.len() == limit;
        for batch in found.chunks(BATCH) {
            let ids: Vec<_> =
                batch.iter().filter_map(|id| Some(decode::<Id>(id).ok()?._id)).collect();
            // The expiry is checked again, since a record may have been rewritten meanwhile.
            let filter = doc! { "$and": [{ "_id": { "$in": ids } }, &expired] };
            db.collection(name).delete_many(filter).hint(Hint::Keys(doc! { "_id": 1 })).await?;
        }
    }
    Ok(more)
}
