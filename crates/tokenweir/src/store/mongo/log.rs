//! The log, without transactions and with entries beyond the size of a document.
//!
//! An append first writes its entry in parts, tagged as one *attempt*, and then commits by swapping
//! the head, which lives in a single document. Before it does, it flags the old head's parts as
//! committed. So the log is the flagged parts and the head's; any others are left-overs.

use mongodb::bson::oid::ObjectId;
use mongodb::bson::{RawDocumentBuf, doc, rawdoc};
use mongodb::options::FindOptions;
use serde::Deserialize;

use super::db::{Db, LOG, META, decode, meta_id};
use super::schema;
use crate::store::format::damaged_log;
use crate::store::network::signed;
use crate::store::{LogEntry, LogHead, StoreError};

const PART_BYTES: usize = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    revision: u64,
    lineage: u64,
    attempt: Option<ObjectId>,
    /// Entries below this revision are trimmed, though their parts may linger.
    floor: u64,
}

#[derive(Deserialize)]
struct Part<'a> {
    revision: u64,
    lineage: u64,
    index: u64,
    count: u64,
    data: &'a str,
}

impl State {
    async fn read(db: &Db) -> Result<Self, StoreError> {
        Self::of(db, db.meta().await?).await
    }

    async fn of(db: &Db, meta: Option<RawDocumentBuf>) -> Result<Self, StoreError> {
        match meta {
            Some(meta) => decode(&meta).map_err(damaged_log),
            // The database was dropped under us, and its indexes with it.
            None => schema::migrate(db).await.map(|()| Self::default()),
        }
    }

    fn head(&self) -> Option<LogHead> {
        let Self { revision, lineage, floor, .. } = *self;
        (revision >= floor.max(1)).then_some(LogHead { revision, lineage })
    }

    fn has_reached(&self, revision: u64) -> bool {
        self.head().is_some_and(|head| head.revision >= revision)
    }
}

pub(super) async fn head(db: &Db) -> Result<Option<LogHead>, StoreError> {
    Ok(State::of(db, db.meta_as_polled().await?).await?.head())
}

pub(super) async fn append(db: &Db, entry: &LogEntry) -> Result<bool, StoreError> {
    let mut state = State::read(db).await?;
    if state.has_reached(entry.head.revision) {
        return Ok(false);
    }
    let attempt = ObjectId::new();
    let revision = signed(entry.head.revision);
    let lineage = signed(entry.head.lineage);
    let log = db.collection(LOG);
    let parts = split(&entry.data);
    for (index, data) in parts.iter().enumerate() {
        log.insert_one(rawdoc! {
            "revision": revision, "lineage": lineage, "attempt": attempt,
            "index": signed(index), "count": signed(parts.len()), "data": *data,
        })
        .await?;
    }

    while !state.has_reached(entry.head.revision) {
        let mut head = doc! { "revision": revision, "lineage": lineage, "attempt": attempt };
        if state.head().is_some() {
            let parts = doc! { "revision": signed(state.revision), "attempt": state.attempt };
            log.update_many(parts, doc! { "$set": { "committed": true } }).await?;
        } else {
            head.insert("floor", revision);
        }
        let mut unchanged = meta_id();
        unchanged.insert("attempt", state.attempt);
        if db.collection(META).update_one(unchanged, doc! { "$set": head }).await?.matched_count > 0
        {
            return Ok(true);
        }
        state = State::read(db).await?;
    }
    log.delete_many(doc! { "revision": revision, "attempt": attempt }).await?;
    Ok(false)
}

fn split(mut data: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while parts.is_empty() || !data.is_empty() {
        let (part, rest) = data.split_at(data.floor_char_boundary(PART_BYTES));
        parts.push(part);
        data = rest;
    }
    parts
}

pub(super) async fn entries_after(db: &Db, revision: u64) -> Result<Vec<LogEntry>, StoreError> {
    let mut state = State::read(db).await?;
    while state.has_reached(revision.saturating_add(1)) {
        let first = signed(state.floor.max(revision + 1));
        let filter = doc! {
            "revision": { "$gte": first, "$lte": signed(state.revision) },
            "$or": [{ "committed": true }, { "attempt": state.attempt }],
        };
        let in_order = FindOptions::builder().sort(doc! { "revision": 1, "index": 1 }).build();
        let documents = db.find(LOG, filter, in_order).await?;
        // A trim in the meantime would have left holes in what was read.
        let later = State::read(db).await?;
        if later.floor == state.floor {
            let parts = documents.iter().map(|document| decode(document).map_err(damaged_log));
            return join(&parts.collect::<Result<Vec<_>, _>>()?, state.revision);
        }
        state = later;
    }
    Ok(Vec::new())
}

fn join(parts: &[Part], head_revision: u64) -> Result<Vec<LogEntry>, StoreError> {
    let incomplete = |revision| damaged_log(format!("a part of revision {revision} is missing"));
    if parts.last().is_none_or(|part| part.revision != head_revision) {
        return Err(incomplete(head_revision));
    }
    let entry = |parts: &[Part]| {
        let Part { revision, lineage, count, .. } = parts[0];
        if !parts.iter().map(|part| part.index).eq(0..count) {
            return Err(incomplete(revision));
        }
        let data = parts.iter().map(|part| part.data).collect();
        Ok(LogEntry { head: LogHead { revision, lineage }, data })
    };
    parts.chunk_by(|a, b| a.revision == b.revision).map(entry).collect()
}

pub(super) async fn trim(db: &Db, revision: u64) -> Result<(), StoreError> {
    // Parts beyond the head may belong to an append that is about to succeed.
    let floor = signed(revision.min(State::read(db).await?.revision.saturating_add(1)));
    db.collection(META).update_one(meta_id(), doc! { "$max": { "floor": floor } }).await?;
    db.collection(LOG).delete_many(doc! { "revision": { "$lt": floor } }).await?;
    Ok(())
}
